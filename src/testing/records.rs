//! What a test sends, and what it gets back.

use std::collections::BTreeMap;
use std::fmt;

use serde_json::{Map, Value, json};

use crate::record::Record;

/// The time of an event that a test gives none.
const DEFAULT_TIME: &str = "2026-01-01T00:00:00Z";

/// A CloudEvent to send. Unless they are set, it gets an `id` of its own, the `source` `test`, and the `time`
/// 2026-01-01T00:00:00Z.
#[derive(Clone, Debug)]
#[must_use]
pub struct Input {
    attributes: BTreeMap<String, String>,
    data: Option<Value>,
    pub(super) kid: Option<String>,
}

impl Input {
    /// An event of this `type`, with no data.
    pub fn new(ty: &str) -> Self {
        let usual = [("specversion", "1.0"), ("type", ty), ("source", "test"), ("time", DEFAULT_TIME)];
        Self { attributes: usual.map(|(name, value)| (name.into(), value.into())).into(), data: None, kid: None }
    }

    /// Sets an attribute, such as `subject` or `time`.
    pub fn attribute(mut self, name: &str, value: impl fmt::Display) -> Self {
        self.attributes.insert(name.to_owned(), value.to_string());
        self
    }

    /// Sets JSON data.
    pub fn data(self, data: Value) -> Self {
        Self { data: Some(data), ..self }
    }

    /// Has the event signed, as it is sent, with the stand-in key of this id.
    pub fn signed_by(self, kid: &str) -> Self {
        Self { kid: Some(kid.to_owned()), ..self }
    }

    /// Puts the event into a record line, under any headers that the line has.
    pub(super) fn fill(self, line: &mut Value, number: u64) {
        let mut headers = Map::from_iter([("ce_id".into(), format!("test-{number}").into())]);
        headers.extend(self.data.as_ref().map(|_| ("content-type".into(), "application/json".into())));
        headers.extend(self.attributes.into_iter().map(|(name, value)| (format!("ce_{name}"), value.into())));
        headers.extend(line["headers"].as_object().cloned().unwrap_or_default());
        line["headers"] = headers.into();
        line["payload"] = self.data.map(|data| data.to_string()).into();
    }
}

/// A record that a topology wrote. [`key`](Self::key) and [`json`](Self::json) decode a sink's binary formats.
#[derive(Clone, PartialEq)]
pub struct Output(pub(super) Record<'static>, pub(super) Option<Record<'static>>);

impl Output {
    /// The whole record.
    pub fn record(&self) -> &Record<'static> {
        &self.0
    }

    /// The record's key, if it is text.
    pub fn key(&self) -> Option<&str> {
        str::from_utf8(self.decoded().key()?).ok()
    }

    /// A header, such as `ce_type` or `tidemark.reason`, if it is text.
    pub fn header(&self, name: &str) -> Option<&str> {
        str::from_utf8(self.0.header(name)?).ok()
    }

    /// The value's bytes; empty if there is none.
    pub fn value(&self) -> &[u8] {
        self.0.value.as_deref().unwrap_or_default()
    }

    /// The value as JSON. One that is not JSON is given as a string, and an empty one as null.
    pub fn json(&self) -> Value {
        match self.decoded().value().unwrap_or_default() {
            [] => Value::Null,
            bytes => serde_json::from_slice(bytes).unwrap_or_else(|_| String::from_utf8_lossy(bytes).into()),
        }
    }

    fn decoded(&self) -> &Record<'static> {
        self.1.as_ref().unwrap_or(&self.0)
    }
}

impl fmt::Debug for Output {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let text = String::from_utf8_lossy;
        let headers: Value =
            self.0.headers.iter().map(|(name, value)| (text(name), value.as_deref().map(text))).collect();
        write!(f, "{}", json!({"key": self.key(), "headers": headers, "payload": self.json()}))
    }
}
