//! The canonical form, against its definition and against Python itself.

use std::io::{Seek, Write};
use std::process::Command;

use fastrand::Rng;

use super::scan::MAX_DEPTH;
use super::*;

fn canonical(text: &str) -> Result<String, SyntaxError> {
    Canonical::default().of(text).map(|bytes| String::from_utf8(bytes.to_vec()).unwrap())
}

#[test]
fn each_rule_of_the_canonical_form_holds() {
    for (text, expected) in [
        (r#" {"b": [1, {"z": 1, "y": {}}], "a": 1, "a": 2} "#, r#"{"a":2,"b":[1,{"y":{},"z":1}]}"#),
        (r#"{"🌊":1,"\uffff":2,"é":3,"z":4,"\n":5}"#, r#"{"\n":5,"z":4,"\u00e9":3,"\uffff":2,"\ud83c\udf0a":1}"#),
        (r#"{"a":1,"\u0061":2}"#, r#"{"a":2}"#),
        ("\"\\/\u{7f}\\u00E9\\u0008\\uD800x\\u0041\"", r#""/\u007f\u00e9\b\ud800xA""#),
        ("[123456789012345678901234567890,-0,-0.0,1E2,1.50]", "[123456789012345678901234567890,0,-0.0,100.0,1.5]"),
        ("[0.0001,0.00001,1e15,1e16,1e-400,1e400]", "[0.0001,1e-05,1000000000000000.0,1e+16,0.0,Infinity]"),
        ("[NaN,Infinity,-Infinity]", "[NaN,Infinity,-Infinity]"),
    ] {
        assert_eq!(canonical(text).as_deref(), Ok(expected), "{text}");
    }
}

#[test]
fn what_python_does_not_parse_is_refused() {
    for text in
        ["", "01", "1.", ".5", "+1", "1e", "-", "-NaN", "[1,]", "{\"a\":1,}", "{1:2}", "\"\t\"", "\"\\x\"", "\u{feff}1"]
    {
        assert!(canonical(text).is_err(), "{text:?}");
    }
}

#[test]
fn nesting_is_read_up_to_its_limit_and_refused_past_it() {
    let nested = |depth| "{\"b\":0,\"a\":".repeat(depth) + "0" + &"}".repeat(depth);
    assert!(canonical(&nested(MAX_DEPTH)).unwrap().starts_with("{\"a\":{\"a\":"));
    assert_eq!(canonical(&nested(MAX_DEPTH + 1)), Err(SyntaxError::TooDeep));
    assert_eq!(Scanner::new("[".repeat(1 << 20).as_bytes()).value(), Err(SyntaxError::TooDeep));
}

#[test]
fn a_plain_run_ends_at_exactly_the_bytes_that_need_care() {
    for (byte, at) in (0..=255u8).flat_map(|byte| (0..19).map(move |at| (byte, at))) {
        let mut text = *b"~ !#[]~ !#[]~ !#[]~";
        text[at] = byte;
        let plain = (b' '..=b'~').contains(&byte) && !b"\"\\".contains(&byte);
        assert_eq!(scan::plain_run(&text), if plain { text.len() } else { at }, "{byte} at {at}");
    }
}

/// For each text, a line with its canonical form or `!`, and one with the text as a JSON string.
const PYTHON: &str = r#"
import json, sys
for line in sys.stdin:
    text = bytes.fromhex(line.strip()).decode()
    try:
        print(json.dumps(json.loads(text), separators=(",", ":"), sort_keys=True))
    except ValueError:
        print("!")
    print(json.dumps(text))
"#;

#[test]
fn generated_documents_come_out_as_python_writes_them() {
    let mut rng = Rng::with_seed(20);
    let mut texts: Vec<String> = (0..20_000).map(|_| document(&mut rng, 4)).collect();
    texts.extend((0..10_000).map(|n| damaged(&texts[n], &mut rng)).collect::<Vec<_>>());
    texts.extend((0..30_000).map(|_| number(&mut rng)));
    texts.extend((-1074..1024).map(|power| format!("{:e}", 2f64.powi(power / 2) * 2f64.powi(power - power / 2))));

    let mut input = tempfile::tempfile().unwrap();
    input.write_all(texts.iter().map(|text| hex::encode(text) + "\n").collect::<String>().as_bytes()).unwrap();
    input.rewind().unwrap();
    let python = Command::new("python3").args(["-c", PYTHON]).stdin(input).output().expect("this test needs python3");
    let answers = String::from_utf8(python.stdout).unwrap();
    let answers: Vec<&str> = answers.lines().collect();
    assert_eq!(answers.len(), 2 * texts.len(), "{}", String::from_utf8_lossy(&python.stderr));

    let mut writer = Canonical::default();
    for (text, answer) in texts.iter().zip(answers.chunks(2)) {
        assert_eq!(str::from_utf8(writer.of(text).unwrap_or(b"!")), Ok(answer[0]), "{text:?}");
        let mut quoted = Vec::new();
        quote(text, &mut quoted);
        assert_eq!(quoted, answer[1].as_bytes(), "{text:?}");
    }
    let refused = answers.iter().filter(|answer| **answer == "!").count();
    assert!((3_000..10_000).contains(&refused), "only damaged texts are refused, and many are: {refused}");
}

fn pick<'a>(rng: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[rng.usize(..choices.len())]
}

fn document(rng: &mut Rng, depth: u32) -> String {
    let space = pick(rng, &["", "", "", " ", "\n\t", "\r\n  "]);
    let items = |rng: &mut Rng, named: bool| {
        let item = |rng: &mut Rng| if named { string(rng, 2) + space + ":" } else { String::new() } + &document(rng, depth - 1);
        (0..rng.usize(..6)).map(|_| item(rng)).collect::<Vec<_>>().join(",")
    };
    let value = match rng.u8(if depth == 0 { 3 } else { 0 }..7) {
        0 | 1 => format!("{{{space}{}}}", items(rng, true)),
        2 => format!("[{}{space}]", items(rng, false)),
        3 => pick(rng, &["null", "true", "false", "NaN", "Infinity", "-Infinity"]).into(),
        4 => number(rng),
        _ => string(rng, 12),
    };
    format!("{space}{value}{space}")
}

fn string(rng: &mut Rng, most: usize) -> String {
    let piece = |rng: &mut Rng| match rng.u8(..10) {
        0 => format!("\\u{:04X}", rng.u16(..)),
        1 => format!("\\u{:04x}", rng.u16(..0x90)),
        2 => rng.char('\u{7f}'..).into(),
        3 => pick(rng, &["\\\"", "\\\\", "\\/", "\\b", "\\f", "\\n", "\\r", "\\t"]).into(),
        4 => pick(rng, &["\\ud83c", "\\uDF0A", "\\ud83c\\udf0a", "🌊", "\u{ffff}", "é", "\\u00e9", "\u{7f}"]).into(),
        _ => pick(rng, &["a", "b", "A", " ", "!", "#", "/", "]", "~", "u", "a longer run"]).into(),
    };
    format!("\"{}\"", (0..rng.usize(..=most)).map(|_| piece(rng)).collect::<String>())
}

fn number(rng: &mut Rng) -> String {
    let digits = |rng: &mut Rng, most| {
        (0..rng.usize(1..most)).map(|_| pick(rng, &["0", "0", "1", "2", "5", "7", "9"])).collect::<String>()
    };
    let whole = if rng.bool() { "0".to_owned() } else { rng.u8(1..10).to_string() + &digits(rng, 18)[1..] };
    let number = match rng.u8(..7) {
        0 => whole,
        1 => format!("1{}", digits(rng, 60)),
        2 | 3 => format!("{whole}.{}", digits(rng, 20)),
        4 => format!("{whole}{}{}", pick(rng, &["e", "E", ".0e+", "e-", ".5E-0"]), rng.u16(..330) >> rng.u8(..6)),
        5 => format!("{:e}", f64::from_bits(rng.u64(..0x7ff0 << 48))),
        // These often lie midway between their two shortest forms.
        _ => format!("{:.6}", rng.u64(1 << 52..1 << 53) as f64 / f64::from(1 << rng.u8(1..6))),
    };
    pick(rng, &["", "-"]).to_owned() + &number
}

fn damaged(text: &str, rng: &mut Rng) -> String {
    let mut chars: Vec<char> = text.chars().collect();
    let at = rng.usize(..chars.len());
    let other = rng.choice("{}[],:\"\\0.eE+-u \u{0}\u{b}\u{a0}٣".chars().collect::<Vec<_>>()).unwrap();
    match rng.u8(..4) {
        0 => chars.truncate(at),
        1 => drop(chars.remove(at)),
        2 => chars.insert(at, other),
        _ => chars[at] = other,
    }
    chars.into_iter().collect()
}
