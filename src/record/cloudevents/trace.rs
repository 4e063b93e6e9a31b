//! The W3C trace context that travels with an event.

use serde::{Deserialize, Serialize};

use super::Event;
use super::headers::Headers;
use crate::record::{Contents, Record};

/// W3C Trace Context asks that at least this much `tracestate` be passed on.
const MAX_STATE: usize = 512;

/// When `tracestate` must be cut, entries longer than this go first.
const LONG_ENTRY: usize = 128;

/// A place in a trace: a well-formed `traceparent`, and its `tracestate`. It can be stored.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trace {
    pub(crate) parent: String,
    pub(crate) state: Option<String>,
}

impl Trace {
    /// The record's own trace headers, else the event's tracing extension. A malformed one is none.
    pub(crate) fn of(record: &Record, event: Option<&Event>) -> Option<Self> {
        let headers = Headers::of(record);
        let header = |name| String::from_utf8(headers.get(name)?.into_owned()).ok();
        let attribute = |name| event?.attribute(name).map(str::to_owned);
        let (parent, state) = match header("traceparent").filter(|parent| well_formed(parent)) {
            Some(parent) => (parent, header("tracestate")),
            None => (attribute("traceparent").filter(|parent| well_formed(parent))?, attribute("tracestate")),
        };
        Some(Self { parent, state: state.map(truncated).filter(|state| !state.is_empty()) })
    }

    /// Writes the context as Kafka instrumentation does. One that the record has stays, unless it was only copied.
    pub(crate) fn write_on(&self, record: &mut Record, contents: &Contents) {
        if contents.lineage.is_some() {
            record.headers.retain(|(name, _)| **name != *b"traceparent" && **name != *b"tracestate");
        }
        if record.header("traceparent").is_none() {
            record.push_header("traceparent", &*self.parent);
            self.state.iter().for_each(|state| record.push_header("tracestate", &**state));
        }
    }

    /// Writes the context both ways, for Kafka instrumentation and for CloudEvents readers.
    pub(crate) fn write(&self, record: &mut Record) {
        record.push_header("traceparent", &*self.parent);
        record.push_header("ce_traceparent", &*self.parent);
        if let Some(state) = &self.state {
            record.push_header("tracestate", &**state);
            record.push_header("ce_tracestate", &**state);
        }
    }
}

/// Drops whole entries until the rest fits, as W3C Trace Context asks: the long ones, and then the last.
fn truncated(state: String) -> String {
    if state.len() <= MAX_STATE {
        return state;
    }
    let mut entries: Vec<&str> = state.rsplit(',').map(str::trim).filter(|entry| !entry.is_empty()).collect();
    // Each entry is counted with a comma, which the last one lacks.
    let mut size: usize = entries.iter().map(|entry| entry.len() + 1).sum();
    for longest_kept in [LONG_ENTRY, 0] {
        entries.retain(|entry| {
            let stays = size <= MAX_STATE + 1 || entry.len() <= longest_kept;
            size -= if stays { 0 } else { entry.len() + 1 };
            stays
        });
    }
    entries.reverse();
    entries.join(",")
}

fn well_formed(parent: &str) -> bool {
    parent.len() == 55
        && parent.bytes().enumerate().all(|(at, byte)| match at {
            2 | 35 | 52 => byte == b'-',
            _ => matches!(byte, b'0'..=b'9' | b'a'..=b'f'),
        })
}
