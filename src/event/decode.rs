//! Reads a record as a CloudEvent.

use std::borrow::Cow;

use serde::Deserialize;

use super::{Record, Time};
use crate::api::Unfit;

/// A CloudEvent 1.0, read from either Kafka content mode.
#[derive(Debug)]
pub struct Event<'a> {
    record: &'a Record<'a>,
    attributes: Vec<(Cow<'a, str>, Cow<'a, str>)>,
    data: Cow<'a, [u8]>,
    time: Option<Time>,
}

impl<'a> Event<'a> {
    /// Reads a record, or says why it holds no event.
    pub(crate) fn decode(record: &'a Record<'a>) -> Result<Self, Unfit> {
        let mut attributes = Vec::with_capacity(record.headers.len());
        for (name, value) in &record.headers {
            let name = name.strip_prefix(b"ce_").and_then(|name| std::str::from_utf8(name).ok());
            if let Some((name, value)) = name.zip(value.as_deref()) {
                let value = std::str::from_utf8(value)
                    .map_err(|_| Unfit::malformed(format!("attribute {name} is not UTF-8")))?;
                attributes.push((name.into(), value.into()));
            }
        }
        let data = record.value.as_deref().unwrap_or_default().into();
        let mut event = Self { record, attributes, data, time: None };
        event.time = match event.attribute("time") {
            Some(time) => Some(time.parse().map_err(|why| Unfit::malformed(format!("time is {why}")))?),
            None => record.timestamp.map(Time::from_millis),
        };
        Ok(event)
    }

    /// The record that carried the event.
    pub(crate) fn record(&self) -> &'a Record<'a> {
        self.record
    }

    /// An attribute in its string form, or `None` if it is absent or empty.
    pub fn attribute(&self, name: &str) -> Option<&str> {
        let (_, value) = self.attributes.iter().rfind(|(n, _)| n == name)?;
        Some(&**value).filter(|value| !value.is_empty())
    }

    /// The attribute `id`.
    pub fn id(&self) -> &str {
        self.attribute("id").unwrap_or_default()
    }

    /// The attribute `source`.
    pub fn source(&self) -> &str {
        self.attribute("source").unwrap_or_default()
    }

    /// The attribute `type`.
    pub fn ty(&self) -> &str {
        self.attribute("type").unwrap_or_default()
    }

    /// The attribute `time`, else the record's timestamp.
    pub fn time(&self) -> Option<Time> {
        self.time
    }

    /// The data's bytes; empty if there is none.
    pub fn data(&self) -> &[u8] {
        &self.data
    }

    /// The data, read as JSON.
    pub fn json<'s, T: Deserialize<'s>>(&'s self) -> Result<T, Unfit> {
        serde_json::from_slice(&self.data).map_err(|error| Unfit::malformed(format!("data: {error}")))
    }
}
