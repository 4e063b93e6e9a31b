//! Reads the rows of a lane that was kept in files.

use serde_json::{Map, Value};

use crate::agents::lanes::events::{Seq, WakeFields};
use crate::agents::lanes::limits;
use tidemark::text;

/// A row larger than this could not be sent.
const MAX_ROW: usize = 256 * 1024;
/// Reading stops after this many bad rows.
const MAX_PROBLEMS: usize = 10;

#[derive(Clone, Debug)]
pub(super) struct Row {
    /// As `FILE:LINE`.
    pub place: String,
    pub seq: Seq,
    pub kind: String,
    pub id: String,
    pub hash: Option<String>,
    /// The summary, class and locator, where the row has them.
    pub rest: WakeFields,
}

pub(super) fn read(file: &str, bytes: &[u8]) -> Result<Vec<Row>, String> {
    parse(file, &text::decode(bytes).map_err(|why| format!("{file}: {why}"))?)
}

/// Takes JSON objects, one a line or laid out over several, or in an array. Any bad row fails the file: an import
/// happens once, and a row left out would be an entry lost.
pub(super) fn parse(file: &str, text: &str) -> Result<Vec<Row>, String> {
    // Files that were joined keep their byte order marks, and some editors end lines with a lone CR.
    let text = text.replace("\r\n", "\n").replace('\r', "\n").replace("\n\u{feff}", "\n");
    let (mut rows, mut problems) = (Vec::new(), Vec::new());
    let mut values = serde_json::Deserializer::from_str(&text).into_iter::<Value>();
    let (mut counted, mut line) = (0, 1);
    while problems.len() < MAX_PROBLEMS {
        let start = text.len() - text[values.byte_offset()..].trim_start().len();
        line += text[counted..start].matches('\n').count();
        counted = start;
        let items = match values.next() {
            None => break,
            Some(Ok(Value::Array(items))) => (1..).map(|n| format!("{file}:{line}, item {n}")).zip(items).collect(),
            Some(Ok(item)) => vec![(format!("{file}:{line}"), item)],
            Some(Err(why)) => {
                problems.push(format!("{file}:{line}: it is not JSON: {}", cause(&text[start..], &why)));
                break;
            }
        };
        for (place, item) in items {
            match row(&place, item) {
                Ok(row) => rows.push(row),
                Err(why) => problems.push(format!("{place}: {why}")),
            }
        }
    }
    problems.truncate(MAX_PROBLEMS);
    if problems.is_empty() { Ok(rows) } else { Err(problems.join("\n")) }
}

/// What is wrong with the text that starts at a row, where the parser's own words would not say.
fn cause(rest: &str, error: &serde_json::Error) -> String {
    let line = rest.lines().next().unwrap_or_default();
    let values = || line.split(':').skip(1).map(|value| value.trim_start_matches([' ', '-']));
    if line.starts_with("```") {
        "remove the Markdown fence".into()
    } else if line.starts_with('#') || line.starts_with("//") {
        "remove the comment".into()
    } else if line.starts_with("{'") {
        "JSON needs double quotes".into()
    } else if values().any(|value| value.starts_with("NaN") || value.starts_with("Infinity")) {
        "JSON has no NaN or Infinity; write a number or null".into()
    } else {
        error.to_string()
    }
}

fn row(place: &str, item: Value) -> Result<Row, String> {
    let Value::Object(mut fields) = item else { return Err("a row must be a JSON object".into()) };
    let mut other = |name| fields.remove(name).filter(|value| !value.is_null());
    let rest = WakeFields {
        summary: other("summary"),
        class: other("class"),
        locator: other("locator"),
        ..WakeFields::default()
    };
    if serde_json::to_vec(&rest).map_or(0, |json| json.len()) > MAX_ROW {
        return Err(format!("the row is larger than {} KiB", MAX_ROW / 1024));
    }
    let required = |name, max| string(&fields, name, max)?.ok_or_else(|| format!("{name} is missing or blank"));
    Ok(Row {
        place: place.into(),
        seq: seq(fields.get("observed_seq").ok_or("observed_seq is missing")?)?,
        kind: required("kind", limits::KIND)?,
        id: required("id", limits::ID)?,
        hash: string(&fields, "observed_hash", limits::HASH)?,
        rest,
    })
}

/// Takes `12`, `12.0` and `"12"`, as other tools write them.
fn seq(value: &Value) -> Result<Seq, String> {
    let whole = value.as_f64().filter(|number| number.fract() == 0.0).map(|number| number as u64);
    let seq =
        whole.or_else(|| value.as_str()?.trim().parse().ok()).filter(|seq| (1..=limits::IMPORT_SEQ).contains(seq));
    seq.map(Seq).ok_or_else(|| format!("observed_seq must be a whole number from 1 to {}", limits::IMPORT_SEQ))
}

/// A string that is not blank. A whole number stands for its digits.
fn string(fields: &Map<String, Value>, name: &str, max: usize) -> Result<Option<String>, String> {
    let text = match fields.get(name) {
        None | Some(Value::Null) => return Ok(None),
        Some(Value::String(text)) => text.clone(),
        Some(Value::Number(number)) if !number.is_f64() => number.to_string(),
        Some(_) => return Err(format!("{name} must be a string")),
    };
    if limits::json_len(&text) > max {
        return Err(format!("{name} is longer than {max} bytes"));
    }
    Ok(Some(text).filter(|text| !text.trim().is_empty()))
}
