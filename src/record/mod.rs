//! Kafka records, apart from any client library, and the formats that they come in.

mod cloudevents;
mod contents;
mod fields;
mod format;
pub(crate) mod json;
pub(crate) mod lines;
pub(crate) mod schema;
mod time;
mod unfit;
mod value;
mod window;

use std::borrow::Cow;

pub use cloudevents::Event;
#[cfg(test)]
pub(crate) use cloudevents::SIGNED;
pub use cloudevents::Trace;
pub(crate) use cloudevents::members;
pub(crate) use contents::{Contents, Lineage};
pub use fields::Fields;
pub(crate) use format::{Format, Formats, MAX_HEADERS, MAX_RECORD, check_limits, finite_json};
use serde::Deserialize;
pub use time::{Period, Time};
pub use unfit::{Reason, Unfit};
pub(crate) use value::MAX_DEPTH;
pub use value::{Object, Value};
pub use window::Span;
pub(crate) use window::with_window_key;

use crate::text::clip;

/// A header. Kafka allows any bytes in either half, and a null value.
pub(crate) type Header<'a> = (Cow<'a, [u8]>, Option<Cow<'a, [u8]>>);

/// A Kafka record: a key, a value, headers and a time. One with no value is a tombstone, as the default is.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Record<'a> {
    pub(crate) key: Option<Cow<'a, [u8]>>,
    pub(crate) value: Option<Cow<'a, [u8]>>,
    pub(crate) headers: Vec<Header<'a>>,
    /// Milliseconds since 1970. The producer stamps a record that has none.
    pub(crate) timestamp: Option<i64>,
}

/// A record in a fact. It is apart so that it is no part of the public type.
#[derive(serde::Serialize, Deserialize)]
#[serde(remote = "Record")]
pub(crate) struct RecordLayout<'a> {
    key: Option<Cow<'a, [u8]>>,
    value: Option<Cow<'a, [u8]>>,
    headers: Vec<Header<'a>>,
    timestamp: Option<i64>,
}

/// Where a record was read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct Origin<'a> {
    /// Its topic.
    pub topic: &'a str,
    /// Its partition.
    pub partition: i32,
    /// Its offset.
    pub offset: i64,
}

impl<'a> Origin<'a> {
    /// A place in a topic.
    pub fn new(topic: &'a str, partition: i32, offset: i64) -> Self {
        Self { topic, partition, offset }
    }
}

impl<'a> Record<'a> {
    /// The key's bytes.
    pub fn key(&self) -> Option<&[u8]> {
        self.key.as_deref()
    }

    /// The value's bytes; `None` for a tombstone.
    pub fn value(&self) -> Option<&[u8]> {
        self.value.as_deref()
    }

    /// The value as text; `None` for a tombstone.
    pub fn text(&self) -> Result<Option<&str>, Unfit> {
        self.value().map(str::from_utf8).transpose().map_err(|_| Unfit::malformed("the value is not UTF-8"))
    }

    /// The value as JSON. A tombstone is `null`.
    pub fn json<'s, T: Deserialize<'s>>(&'s self) -> Result<T, Unfit> {
        let text = self.text()?.map_or("null", |text| text.trim_start_matches('\u{feff}'));
        serde_json::from_str(text).map_err(|why| Unfit::malformed(format!("value: {}", clip(&why.to_string(), 200))))
    }

    /// The record's timestamp.
    pub fn time(&self) -> Option<Time> {
        self.timestamp.map(Time::from_millis)
    }

    /// Each header's name and value, in order.
    pub fn headers(&self) -> impl Iterator<Item = (&[u8], Option<&[u8]>)> {
        self.headers.iter().map(|(name, value)| (&**name, value.as_deref()))
    }

    /// The same record with this key.
    #[must_use]
    pub fn with_key(self, key: impl Into<Vec<u8>>) -> Self {
        Self { key: Some(key.into().into()), ..self }
    }

    /// The same record with this value.
    #[must_use]
    pub fn with_value(self, value: impl Into<Vec<u8>>) -> Self {
        Self { value: Some(value.into().into()), ..self }
    }

    /// The same record with one more header.
    #[must_use]
    pub fn with_header(mut self, name: impl Into<Vec<u8>>, value: impl Into<Vec<u8>>) -> Self {
        self.headers.push((name.into().into(), Some(value.into().into())));
        self
    }

    /// The same record with this timestamp. On Kafka, one that is not after 1970 becomes the time of writing.
    #[must_use]
    pub fn with_time(self, time: Time) -> Self {
        Self { timestamp: Some(time.millis()), ..self }
    }

    /// Gives a record that has no timestamp this one.
    pub(crate) fn stamp(&mut self, time: Option<Time>) {
        self.timestamp = self.timestamp.or(time.map(Time::millis));
    }

    /// The value of the last header of this name.
    #[inline]
    pub fn header(&self, name: &str) -> Option<&[u8]> {
        let (_, value) = self.headers.iter().rfind(|(n, _)| **n == *name.as_bytes())?;
        value.as_deref()
    }

    /// Appends a header.
    pub(crate) fn push_header(&mut self, name: &'static str, value: impl Into<Vec<u8>>) {
        self.headers.push((name.as_bytes().into(), Some(value.into().into())));
    }

    /// Takes off the headers that make it a CloudEvent, and gives it this value.
    pub(crate) fn unwrap_event(&mut self, value: Option<Cow<'a, [u8]>>) {
        self.headers.retain(|(name, _)| !Self::is_event_header(name));
        self.value = value;
    }

    /// True for the name of a header that has a meaning in a CloudEvent.
    pub fn is_event_header(name: &[u8]) -> bool {
        name.get(..3).is_some_and(|start| start.eq_ignore_ascii_case(b"ce_"))
            || name.eq_ignore_ascii_case(b"content-type")
    }

    /// An upper bound on the bytes that the record takes in a Kafka batch.
    pub(crate) fn size(&self) -> usize {
        const RECORD_FRAME: usize = 32;
        const HEADER_FRAME: usize = 8;
        let len = |part: &Option<Cow<'a, [u8]>>| part.as_ref().map_or(0, |bytes| bytes.len());
        let headers: usize = self.headers.iter().map(|(n, v)| HEADER_FRAME + n.len() + len(v)).sum();
        RECORD_FRAME + len(&self.key) + len(&self.value) + headers
    }

    /// A copy that borrows nothing.
    pub fn to_static(&self) -> Record<'static> {
        let own = |part: &Option<Cow<'a, [u8]>>| part.as_ref().map(|bytes| bytes.to_vec().into());
        Record {
            key: own(&self.key),
            value: own(&self.value),
            headers: self.headers.iter().map(|(n, v)| (n.to_vec().into(), own(v))).collect(),
            timestamp: self.timestamp,
        }
    }
}
