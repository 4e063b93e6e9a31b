//! The W3C trace context that travels with an event.

use serde::{Deserialize, Serialize};

use super::{Event, Record};

/// W3C Trace Context asks that at least this much `tracestate` be passed on.
const MAX_STATE: usize = 512;

/// A well-formed `traceparent`, and its `tracestate`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Trace {
    pub parent: String,
    pub state: Option<String>,
}

impl Trace {
    /// The record's own trace headers, else the event's tracing extension. A malformed one is none.
    pub fn of(event: &Event) -> Option<Self> {
        let header = |name| std::str::from_utf8(event.record().header(name)?).ok();
        let (parent, state) = match header("traceparent").filter(|parent| well_formed(parent)) {
            Some(parent) => (parent, header("tracestate")),
            None => (event.attribute("traceparent").filter(|p| well_formed(p))?, event.attribute("tracestate")),
        };
        let state = state.filter(|state| !state.is_empty() && state.len() <= MAX_STATE);
        Some(Self { parent: parent.to_owned(), state: state.map(str::to_owned) })
    }

    /// Writes the context both ways, for Kafka instrumentation and for CloudEvents readers.
    pub fn write(&self, record: &mut Record) {
        record.push_header("traceparent", &*self.parent);
        record.push_header("ce_traceparent", &*self.parent);
        if let Some(state) = &self.state {
            record.push_header("tracestate", &**state);
            record.push_header("ce_tracestate", &**state);
        }
    }
}

fn well_formed(parent: &str) -> bool {
    parent.len() == 55
        && parent.bytes().enumerate().all(|(at, byte)| match at {
            2 | 35 | 52 => byte == b'-',
            _ => matches!(byte, b'0'..=b'9' | b'a'..=b'f'),
        })
}
