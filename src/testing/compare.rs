//! Finds where a record differs from what a test expects of it.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use super::Output;
use crate::record::Event;
use crate::text;

/// What a test says of one record. Whatever it leaves out may be anything.
#[derive(Deserialize)]
pub(super) struct Expected {
    key: Option<String>,
    #[serde(rename = "type")]
    ty: Option<String>,
    /// A dead letter's.
    reason: Option<String>,
    /// Null stands for a header that is absent.
    #[serde(default)]
    headers: BTreeMap<String, Option<String>>,
    /// An event's data, or any other record's value.
    #[serde(default, deserialize_with = "even_null")]
    value: Option<Value>,
    /// The same.
    #[serde(default, deserialize_with = "even_null")]
    data: Option<Value>,
}

/// Tells `key: null` from a key that is left out.
pub(super) fn even_null<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Option<Value>, D::Error> {
    Value::deserialize(deserializer).map(Some)
}

/// One value that is not as expected.
pub(super) struct Difference {
    /// Within the expectation.
    pub path: Vec<String>,
    pub message: String,
}

impl Expected {
    pub fn differences(&self, output: &Output) -> Vec<Difference> {
        let (ty, data) = type_and_data(output);
        let mut found = Vec::new();
        let mut text = |path: &[&str], wanted: Option<&str>, got: Option<&str>| {
            if wanted != got {
                let path: Vec<_> = path.iter().map(|step| (*step).to_owned()).collect();
                found.push(differs(&path, &wanted.into(), got.map(Value::from).as_ref()));
            }
        };
        let named = [
            ("key", &self.key, output.key()),
            ("type", &self.ty, ty.as_deref()),
            ("reason", &self.reason, output.header("tidemark.reason")),
        ];
        for (name, wanted, got) in named.into_iter().filter(|(_, wanted, _)| wanted.is_some()) {
            text(&[name], wanted.as_deref(), got);
        }
        for (name, wanted) in &self.headers {
            text(&["headers", name], wanted.as_deref(), output.header(name));
        }
        // Text such as 5 is JSON too.
        let is_other = |wanted: &&Value| wanted.as_str().is_none_or(|text| Some(text.as_bytes()) != output.0.value());
        for (name, wanted) in [("value", &self.value), ("data", &self.data)] {
            if let Some(wanted) = wanted.as_ref().filter(is_other) {
                compare(&mut vec![name.into()], wanted, Some(&data), &mut found);
            }
        }
        found
    }
}

/// The event's, in either content mode. Of a record that holds no event, the value stands for the data.
fn type_and_data(output: &Output) -> (Option<String>, Value) {
    match Event::decode(&output.0) {
        Ok(event) => (Some(event.ty().to_owned()), event.json().unwrap_or_else(|_| output.json())),
        Err(_) => (None, output.json()),
    }
}

/// An object may have more keys than expected. A list must have the same length.
fn compare(path: &mut Vec<String>, wanted: &Value, got: Option<&Value>, found: &mut Vec<Difference>) {
    let pairs: Vec<_> = match (wanted, got) {
        (Value::Object(wanted), Some(Value::Object(got))) => {
            wanted.iter().map(|(key, wanted)| (key.clone(), wanted, got.get(key))).collect()
        }
        (Value::Array(wanted), Some(Value::Array(got))) if wanted.len() == got.len() => {
            wanted.iter().enumerate().map(|(index, wanted)| (index.to_string(), wanted, got.get(index))).collect()
        }
        (Value::Number(a), Some(Value::Number(b))) if (a.is_f64() || b.is_f64()) && a.as_f64() == b.as_f64() => return,
        _ if Some(wanted) == got => return,
        _ => return found.push(differs(path, wanted, got)),
    };
    for (step, wanted, got) in pairs {
        path.push(step);
        compare(path, wanted, got, found);
        path.pop();
    }
}

fn differs(path: &[String], wanted: &Value, got: Option<&Value>) -> Difference {
    let show = |value: &Value| text::clip(&value.to_string(), 300).into_owned();
    let message = format!("{}: expected {}, got {}", path.join("."), show(wanted), got.map_or("nothing".into(), show));
    Difference { path: path.to_vec(), message }
}

/// A record on one line, for a person who is looking for what went wrong.
pub(super) fn outline(output: &Output) -> String {
    let line = match output.header("tidemark.reason").zip(output.header("tidemark.detail")) {
        Some((reason, detail)) => format!("{reason}: {detail}"),
        None => type_and_data(output).1.to_string(),
    };
    text::clip(&line, 600).into_owned()
}
