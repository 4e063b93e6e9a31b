//! A record as a step gets it.

use serde::Deserialize;

use crate::record::{Event, Record, Time, Unfit};
use crate::trust::Verdict;

/// A record on its way into a step, with what is known of it.
#[derive(Clone, Copy, Debug)]
pub struct Incoming<'a> {
    pub(crate) record: &'a Record<'a>,
    pub(crate) event: Option<&'a Event<'a>>,
    pub(crate) verdict: &'a Verdict,
    pub(crate) input: &'a str,
}

impl<'a> Incoming<'a> {
    /// The record. A signature covers none of its bytes as they stand: not its key, its timestamp, its other headers or
    /// the spelling of its value. What is to be believed must come from [`event`](Self::event) or [`json`](Self::json).
    pub fn record(&self) -> &'a Record<'a> {
        self.record
    }

    /// Its CloudEvent, if its source has the format `cloudevents`, or a step sent it as an event.
    pub fn event(&self) -> Option<&'a Event<'a>> {
        self.event
    }

    /// Its verdict.
    pub fn verdict(&self) -> &'a Verdict {
        self.verdict
    }

    /// The source or the port that it came from, such as `orders` or `totals.out`.
    pub fn input(&self) -> &'a str {
        self.input
    }

    /// The event's time, else the record's timestamp.
    pub fn time(&self) -> Option<Time> {
        self.event.map_or_else(|| self.record.time(), Event::time)
    }

    /// An event's data, or any other record's value, as JSON. A tombstone is `null`.
    pub fn json<T: Deserialize<'a>>(&self) -> Result<T, Unfit> {
        self.event.map_or_else(|| self.record.json(), Event::json)
    }

    pub(crate) fn required_event(&self) -> Result<&'a Event<'a>, Unfit> {
        self.event.ok_or_else(|| {
            let why =
                "takes CloudEvents, as a router does and a processor with no select_record; this is a plain record";
            Unfit::malformed(format!("a step that reads {} {why}", self.input))
        })
    }
}
