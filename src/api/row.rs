//! A record that a step owns, and changes by its decoded key and value.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::record::{Contents, Event, Lineage, Reason, Record, RecordLayout, Time, Unfit, Value, finite_json};

/// A record on its way out of a step. A sink encodes its key and value in its own formats.
///
/// One that [`Incoming::row`](super::Incoming::row) gives keeps all that is not changed. It can be a fact as it is.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[must_use]
pub struct Row {
    #[serde(with = "RecordLayout")]
    pub(crate) record: Record<'static>,
    pub(crate) contents: Contents,
    pub(crate) is_event: bool,
}

impl Row {
    /// A row with no headers. A null value makes it a tombstone.
    pub fn new(key: Value, value: Value) -> Self {
        Self::of(Record::default(), false).with_key(key).with_value(value)
    }

    /// One whose key is text and whose value is JSON.
    pub(crate) fn of(record: Record<'static>, is_event: bool) -> Self {
        Self { record, contents: Contents::default(), is_event }
    }

    /// Its key and its value, decoded as [`Incoming`](super::Incoming) has them.
    pub fn contents(&self) -> Result<(Value, Value), Unfit> {
        let event = self.is_event.then(|| Event::decode(&self.record)).transpose()?;
        Ok((self.contents.key(&self.record)?, self.contents.value(&self.record, event.as_ref())?))
    }

    /// The same row with this key.
    pub fn with_key(mut self, key: Value) -> Self {
        self.contents.set_key(&mut self.record, key);
        self
    }

    /// The same row with this value. If it was a CloudEvent, it is one no longer.
    pub fn with_value(mut self, value: Value) -> Self {
        if std::mem::take(&mut self.is_event) {
            self.record.unwrap_event(None);
            self.record.timestamp = self.contents.time.map(|(time, _)| time.millis());
        }
        self.contents.set_value(&mut self.record, value);
        self
    }

    /// The same row with this header in place of any of its name. Null removes it, and all but bytes become text.
    pub fn with_header(mut self, name: &str, value: &Value) -> Self {
        self.record.headers.retain(|(own, _)| **own != *name.as_bytes());
        self.record = match value {
            Value::Null => self.record,
            Value::Bytes(bytes) => self.record.with_header(name, &**bytes),
            _ => self.record.with_header(name, value.text().as_ref()),
        };
        self
    }

    /// The same row with this time.
    pub fn with_time(mut self, time: Time) -> Self {
        (self.record.timestamp, self.contents.time) = (Some(time.millis()), None);
        self
    }

    /// Says where a new row comes from, in text with no NUL that is the same on every run. Rows of one time are
    /// [ordered](super::Incoming::order) by that, and as events their ids derive from it and from what they hold by now.
    pub fn placed(mut self, place: String) -> Self {
        let identity = identity([place.as_bytes(), &identity_by_content(&self.record)]);
        self.contents.lineage = Some(Lineage { place, identity });
        self
    }

    /// Tells it from the others that `step` makes of the same record, so that as events they have different ids.
    pub fn numbered(mut self, step: &str, number: usize) -> Self {
        let own = || Lineage { place: String::new(), identity: identity_by_content(&self.record) };
        let lineage = self.contents.lineage.get_or_insert_with(own);
        lineage.identity = identity([&lineage.identity[..], step.as_bytes(), &(number as u64).to_le_bytes()]);
        self
    }

    /// A CloudEvent with its key and its time, none of its headers, and this data. The `attributes` must have `type`
    /// and `source`. By default `id` is the same for all copies of the record that it was made of.
    ///
    /// One that `is_verified` gets no `time` that a signature did not cover.
    pub fn into_event(self, data: Value, attributes: &[(&str, String)], is_verified: bool) -> Result<Self, Unfit> {
        let Self { record, mut contents, .. } = self;
        let json = finite_json(&data).map_err(|why| Unfit::new(Reason::Unwritable, why).of("the data"))?;
        let (timestamp, time) = (contents.time.map(|(time, _)| time.millis()).or(record.timestamp), contents.time);
        let id = match &contents.lineage {
            Some(Lineage { identity: of, .. }) => identity([&of[..], &[u8::from(is_verified)]]),
            None => identity([record.key().unwrap_or_default(), &json, &timestamp.unwrap_or(0).to_le_bytes()]),
        };
        let mut usual = vec![("specversion", "1.0".to_owned()), ("id", hex::encode(id))];
        usual.extend(
            time.filter(|(_, is_covered)| *is_covered || !is_verified).map(|(time, _)| ("time", time.to_string())),
        );
        usual.retain(|(name, _)| attributes.iter().all(|(given, _)| given != name));
        let mut event = Record { key: record.key, value: None, headers: Vec::new(), timestamp };
        for (name, value) in usual.iter().chain(attributes) {
            event = event.with_header(format!("ce_{name}"), &**value);
        }
        if !data.is_null() {
            event = event.with_header("content-type", "application/json").with_value(json);
        }
        contents.value = Contents::default().value;
        contents.time = time.filter(|_| attributes.iter().all(|(name, _)| *name != "time"));
        Ok(Self { record: event, contents, is_event: true })
    }
}

pub(super) fn identity<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> [u8; 16] {
    let add = |hash: Sha256, part: &[u8]| hash.chain_update((part.len() as u64).to_le_bytes()).chain_update(part);
    *parts.into_iter().fold(Sha256::new(), add).finalize().first_chunk().expect("a SHA-256 has 32 bytes")
}

pub(super) fn identity_by_content(record: &Record) -> [u8; 16] {
    let time = record.timestamp.unwrap_or(0).to_le_bytes();
    identity([record.key().unwrap_or_default(), record.value().unwrap_or_default(), &time])
}
