//! The W3C trace context that travels with an event.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use serde::{Deserialize, Serialize};

use super::Event;
use super::headers::Headers;
use crate::record::{Contents, Record};

/// W3C Trace Context asks that at least this much `tracestate` be passed on.
const MAX_STATE: usize = 512;

/// When `tracestate` must be cut, entries longer than this go first.
const LONG_ENTRY: usize = 128;

/// And W3C Baggage this much `baggage`.
const MAX_BAGGAGE: usize = 8_192;

/// Baggage is stored as a last entry of `tracestate`, in base64, since the first release knows no other place.
const BAGGAGE_ENTRY: &str = "tidemark-baggage=";

/// A place in a trace: a well-formed `traceparent`, with its `tracestate` and its `baggage`. It can be stored.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "Stored", into = "Stored")]
pub struct Trace {
    pub(crate) parent: String,
    pub(crate) state: Option<String>,
    pub(crate) baggage: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    parent: String,
    state: Option<String>,
}

impl From<Trace> for Stored {
    fn from(Trace { parent, state, baggage }: Trace) -> Self {
        let Some(baggage) = baggage else { return Self { parent, state } };
        let others = state.map(|state| state + ",").unwrap_or_default();
        Self { parent, state: Some(format!("{others}{BAGGAGE_ENTRY}{}", BASE64.encode(baggage))) }
    }
}

impl From<Stored> for Trace {
    fn from(Stored { parent, state }: Stored) -> Self {
        let split = |state: &String| {
            let (others, baggage) = state.rsplit_once(BAGGAGE_ENTRY)?;
            let baggage = fitting_baggage(String::from_utf8(BASE64.decode(baggage).ok()?).ok()?)?;
            Some((others.strip_suffix(',').map(str::to_owned), Some(baggage)))
        };
        let (state, baggage) = state.as_ref().and_then(split).unwrap_or((state, None));
        Self { parent, state, baggage }
    }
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
        let baggage = header("baggage").or_else(|| attribute("baggage")).and_then(fitting_baggage);
        Some(Self { parent, state: state.map(truncated).filter(|state| !state.is_empty()), baggage })
    }

    /// What its baggage adds to a record's size.
    pub(crate) fn baggage_size(&self) -> usize {
        self.baggage.as_ref().map_or(0, |baggage| baggage.len() + 16)
    }

    fn write_baggage(&self, record: &mut Record) {
        if let Some(baggage) = self.baggage.as_ref().filter(|_| record.header("baggage").is_none()) {
            record.push_header("baggage", &**baggage);
        }
    }

    /// Writes the context as Kafka instrumentation does. One that the record has stays, unless it was only copied.
    pub(crate) fn write_on(&self, record: &mut Record, contents: &Contents) {
        if contents.lineage.is_some() {
            record.headers.retain(|(name, _)| **name != *b"traceparent" && **name != *b"tracestate");
        }
        if record.header("traceparent").is_none() {
            record.push_header("traceparent", &*self.parent);
            self.state.iter().for_each(|state| record.push_header("tracestate", &**state));
            self.write_baggage(record);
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
        self.write_baggage(record);
    }
}

/// As many whole entries as fit. `None` if that is none, or it is not the printable ASCII that baggage is.
fn fitting_baggage(mut baggage: String) -> Option<String> {
    baggage.bytes().all(|byte| matches!(byte, b' '..=b'~' | b'\t')).then_some(())?;
    if baggage.len() > MAX_BAGGAGE {
        baggage.truncate(baggage[..=MAX_BAGGAGE].rfind(',')?);
    }
    Some(baggage).filter(|baggage| !baggage.is_empty())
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
