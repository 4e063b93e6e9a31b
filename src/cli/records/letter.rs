//! Reads a dead letter.

use sha2::{Digest, Sha256};

use crate::record::{Event, Origin, Record};

/// A dead letter, taken apart.
pub(super) struct Letter<'a> {
    pub reason: &'a str,
    pub detail: &'a str,
    pub origin: Origin<'a>,
    pub cut: bool,
    /// Its source could not read it, so no step has had it.
    pub is_of_source: bool,
    /// The step that refused it, if its detail begins with one.
    pub step: Option<&'a str>,
    /// The record as it came.
    pub record: Record<'a>,
}

impl<'a> Letter<'a> {
    /// `None` for a record that is not a dead letter.
    pub fn open(dead: &'a Record) -> Option<Self> {
        // tidemark's headers come last. Any of the same names before them are the record's own, and mean nothing.
        let (own, added) =
            dead.headers.split_at(dead.headers.iter().rposition(|(name, _)| **name == *b"tidemark.reason")?);
        let header = |wanted: &str| {
            let (_, value) =
                added.iter().find(|(name, _)| name.strip_prefix(b"tidemark.") == Some(wanted.as_bytes()))?;
            str::from_utf8(value.as_deref()?).ok()
        };
        let partition = header("partition")?.parse().ok()?;
        let origin = Origin { topic: header("topic")?, partition, offset: header("offset")?.parse().ok()? };
        let key = dead.key.clone().filter(|_| header("keyless").is_none());
        let mut record = Record { key, value: dead.value.clone(), headers: own.to_vec(), timestamp: None };
        // An old timestamp may have the broker delete the record early, so it is kept only where it is the record's time.
        if !Event::decode(&record).is_ok_and(|event| event.time().is_some()) {
            record.timestamp = header("timestamp").and_then(|millis| millis.parse().ok());
        }
        let detail = header("detail").unwrap_or_default();
        let is_of_source = detail.starts_with("source ");
        let step = detail.strip_prefix("step ").and_then(|rest| Some(rest.split_once(':')?.0));
        Some(Self {
            reason: header("reason")?,
            detail,
            origin,
            cut: header("cut").is_some(),
            is_of_source,
            step,
            record,
        })
    }

    pub fn attribute(&self, name: &str) -> Option<String> {
        Event::decode(&self.record).ok()?.attribute(name).map(str::to_owned)
    }

    /// The same for the letters of a record that was redriven and refused again.
    pub fn fingerprint(&self) -> [u8; 32] {
        let content =
            (self.origin.topic, &self.record.key, &self.record.value, &self.record.headers, self.record.timestamp);
        Sha256::digest(postcard::to_stdvec(&content).expect("bytes and lists can be encoded")).into()
    }
}
