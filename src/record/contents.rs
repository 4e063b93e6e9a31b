//! What is known of a record's key and value beyond their bytes.
//!
//! On its way through the steps a record's bytes are text, JSON or raw. A source turns any other format into JSON,
//! and keeps the decoded value beside it, with the types that JSON lacks.

use std::borrow::Cow;
use std::sync::OnceLock;

use serde::{Deserialize, Serialize};

use super::value::Members;
use super::{Event, Record, Time, Unfit, Value};

/// How a key's or a value's bytes are read.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Part {
    Text,
    Bytes,
    Json(#[serde(skip)] Json),
    /// The bytes were made of this.
    Made(Value),
}

/// What has been read of JSON so far.
#[derive(Clone, Debug, Default)]
pub(crate) struct Json {
    whole: OnceLock<Value>,
    members: Option<Members>,
}

impl Json {
    /// Checks all of it. Most steps read few of an object's members, so those are left until they are asked for.
    pub(super) fn checked(bytes: &[u8]) -> Result<Self, Unfit> {
        match Members::of(utf8(bytes)?) {
            None => read_json(bytes).map(Self::from),
            members => Ok(Self { members, whole: OnceLock::new() }),
        }
    }

    fn read(&self, bytes: &[u8]) -> Result<Value, Unfit> {
        cached(&self.whole, || {
            self.members.as_ref().and_then(|it| it.whole(bytes)).map_or_else(|| read_json(bytes), Ok)
        })
    }
}

impl From<Value> for Json {
    fn from(value: Value) -> Self {
        Self { whole: value.into(), members: None }
    }
}

/// Where a record that steps have changed began.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Lineage {
    /// Sorts by topic, partition and offset.
    pub place: String,
    /// The same for the copies of one record.
    pub identity: [u8; 16],
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Contents {
    pub key: Part,
    pub value: Part,
    /// In place of the event's time and the timestamp, with whether a signature would cover it.
    pub time: Option<(Time, bool)>,
    pub lineage: Option<Lineage>,
}

impl Default for Contents {
    fn default() -> Self {
        Self { key: Part::Text, value: Part::Json(Json::default()), time: None, lineage: None }
    }
}

impl Part {
    pub(super) fn read(&self, bytes: Option<&[u8]>) -> Result<Value, Unfit> {
        let Some(bytes) = bytes else { return Ok(Value::Null) };
        match self {
            Self::Made(value) => Ok(value.clone()),
            Self::Bytes => Ok(Value::Bytes(bytes.into())),
            Self::Text => Ok(utf8(bytes)?.into()),
            Self::Json(json) => json.read(bytes),
        }
    }
}

pub(super) fn utf8(bytes: &[u8]) -> Result<&str, Unfit> {
    str::from_utf8(bytes).map_err(|_| Unfit::malformed("it is not UTF-8"))
}

pub(super) fn read_json(bytes: &[u8]) -> Result<Value, Unfit> {
    Value::of_json(utf8(bytes)?.trim_start_matches('\u{feff}'))
}

fn cached(cache: &OnceLock<Value>, read: impl FnOnce() -> Result<Value, Unfit>) -> Result<Value, Unfit> {
    cache.get().cloned().map_or_else(|| read().map(|value| cache.get_or_init(|| value).clone()), Ok)
}

impl Contents {
    pub fn key(&self, record: &Record) -> Result<Value, Unfit> {
        self.key.read(record.key()).map_err(|why| why.of("the key"))
    }

    pub fn value(&self, record: &Record, event: Option<&Event>) -> Result<Value, Unfit> {
        match (&self.value, event) {
            (Part::Json(json), Some(event)) => cached(&json.whole, || event.value()),
            (part, _) => part.read(record.value()).map_err(|why| why.of("the value")),
        }
    }

    /// A field of the value, or that it has none, where that is known without the whole.
    pub fn field(&self, record: &Record, name: &str) -> Option<Option<Value>> {
        let Part::Json(Json { members: Some(members), .. }) = &self.value else { return None };
        Some(members.get(record.value()?, name))
    }

    pub fn is_null(&self, record: &Record, event: Option<&Event>) -> bool {
        let is_object = matches!(self.value, Part::Json(Json { members: Some(_), .. })) && record.value.is_some();
        !is_object && self.value(record, event).is_ok_and(|value| value.is_null())
    }

    pub fn set_key(&mut self, record: &mut Record, key: Value) {
        record.key = match &key {
            Value::Null => None,
            Value::Bytes(bytes) => Some(bytes.to_vec().into()),
            key => Some(key.text().into_owned().into_bytes().into()),
        };
        self.key = if matches!(key, Value::String(_)) { Part::Text } else { Part::Made(key) };
    }

    pub fn set_value(&mut self, record: &mut Record, value: Value) {
        record.value = (!value.is_null()).then(|| Cow::from(value.json().into_bytes()));
        self.value = Part::Made(value);
    }
}
