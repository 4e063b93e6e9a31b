//! Writes a JSON value in any of the spellings that share its signature.

use fastrand::Rng;
use serde_json::Value;

/// Strings that stand for what Python reads and `Value` cannot hold.
pub const INFINITY: &str = "$infinity";
pub const NAN: &str = "$nan";
pub const LONE_SURROGATE: &str = "$surrogate";

pub fn pick<'a>(rng: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[rng.usize(..choices.len())]
}

pub fn spell(rng: &mut Rng, value: &Value) -> String {
    let text = match value {
        Value::String(text) if text == INFINITY => pick(rng, &["Infinity", "1e999", "2.5E+400"]).into(),
        Value::String(text) if text == NAN => "NaN".into(),
        Value::String(text) if text == LONE_SURROGATE => pick(rng, &[r#""\ud800""#, r#""\uD800""#]).into(),
        Value::String(text) => string(rng, text),
        Value::Number(number) if number.is_f64() => {
            let number = number.as_f64().unwrap();
            [format!("{number:e}"), format!("{number:?}000"), format!("{number:.30E}")][rng.usize(..3)].clone()
        }
        Value::Number(number) if number.as_u64() == Some(0) => pick(rng, &["0", "-0"]).into(),
        Value::Array(items) => format!("[{}]", items.iter().map(|item| spell(rng, item)).collect::<Vec<_>>().join(",")),
        Value::Object(fields) => {
            let members = fields.iter().map(|(name, value)| (name.clone(), spell(rng, value))).collect();
            object(rng, members)
        }
        _ => value.to_string(),
    };
    [space(rng), text, space(rng)].concat()
}

/// An object of these members, in any order, some of which shadow an earlier one.
pub fn object(rng: &mut Rng, mut members: Vec<(String, String)>) -> String {
    rng.shuffle(&mut members);
    for _ in 0..if members.is_empty() { 0 } else { rng.usize(..3) } {
        let at = rng.usize(..members.len());
        members.insert(rng.usize(..=at), (members[at].0.clone(), hostile(rng)));
    }
    let member = |(name, value): &(String, String)| format!("{}{}:{value}", string(rng, name), space(rng));
    format!("{{{}}}", members.iter().map(member).collect::<Vec<_>>().join(","))
}

/// A value that would change the outcome if anything read it.
fn hostile(rng: &mut Rng) -> String {
    let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
    match rng.u8(..100) {
        0 => nested(1_100),
        1..4 => nested(200),
        4 => format!("\"{}\"", "x".repeat(40_000)),
        _ => {
            let scalars = [r#""\ud800""#, r#""other""#, r#""""#, "NaN", "1e999", "-1", "99", "null", "true", "false"];
            let objects = [r#"{"\udc00":1}"#, r#"{"is_error":true}"#, r#"{"is_error":false}"#, r#"{"reason":"x"}"#];
            pick(rng, &[&scalars[..], &objects].concat()).into()
        }
    }
}

pub fn string(rng: &mut Rng, text: &str) -> String {
    let escapes = rng.u8(..3) == 0;
    let one = |c: char| match c {
        _ if escapes && rng.bool() => c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04X}")).collect(),
        '/' if escapes => "\\/".to_owned(),
        '"' | '\\' => format!("\\{c}"),
        ..' ' => format!("\\u{:04x}", u32::from(c)),
        _ => c.to_string(),
    };
    format!("\"{}\"", text.chars().map(one).collect::<String>())
}

/// Now and then so much that the text is over a limit that its meaning is not.
fn space(rng: &mut Rng) -> String {
    if rng.u16(..2_000) == 0 { " ".repeat(40_000) } else { pick(rng, &["", "", "", " ", "\r\n\t"]).into() }
}
