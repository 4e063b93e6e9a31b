//! A record as a step gets it.

use serde::Deserialize;

use super::row::{Row, identity, identity_by_content};
use crate::record::{Contents, Event, Lineage, Origin, Record, Time, Unfit, Value};
use crate::text::hex_digits;
use crate::trust::Verdict;

/// A record on its way into a step, with what is known of it.
#[derive(Clone, Copy, Debug)]
pub struct Incoming<'a> {
    pub(crate) record: &'a Record<'a>,
    pub(crate) event: Option<&'a Event<'a>>,
    pub(crate) verdict: &'a Verdict,
    pub(crate) input: &'a str,
    pub(crate) contents: &'a Contents,
    /// `None` if a processor wrote it.
    pub(crate) origin: Option<Origin<'a>>,
    pub(crate) stream_time: Option<Time>,
    /// A step chose its event's type.
    pub(crate) is_made: bool,
}

impl<'a> Incoming<'a> {
    /// The record. A signature covers none of its bytes as they stand: not its key, its timestamp, its other headers or
    /// the spelling of its value. What is to be believed must come from [`event`](Self::event) or [`json`](Self::json).
    ///
    /// A key or a value in a binary format is JSON here, and a key is without the quotes of a string.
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

    /// False for an event that a processor made, or a step made of a processor's result. One that a processor only passed
    /// on, as `dedupe` does, is still from its source.
    pub fn is_from_a_source(&self) -> bool {
        self.origin.is_some() || !self.is_made
    }

    /// What its source's `time` gave, else the event's time, else the record's timestamp.
    pub fn time(&self) -> Option<Time> {
        let own = || self.event.map_or_else(|| self.record.time(), Event::time);
        self.contents.time.map(|(time, _)| time).or_else(own)
    }

    /// The greatest time that its source partition had reached with it, by which it is late or not. `None` where nothing
    /// ahead uses event time, and for a record that is never late, such as a window's result.
    pub fn stream_time(&self) -> Option<Time> {
        self.stream_time
    }

    /// True if its time comes from nothing but what a signature covers.
    pub fn is_time_covered(&self) -> bool {
        let own = || self.event.is_some_and(|event| event.attribute("time").is_some());
        self.contents.time.map_or_else(own, |(_, is_covered)| is_covered)
    }

    /// Its key, decoded.
    pub fn key(&self) -> Result<Value, Unfit> {
        self.contents.key(self.record)
    }

    /// An event's data, or any other record's value, decoded. A tombstone's is null.
    pub fn value(&self) -> Result<Value, Unfit> {
        self.contents.value(self.record, self.event)
    }

    /// A copy to change, or to keep in a fact.
    pub fn row(&self) -> Row {
        let lineage =
            self.contents.lineage.clone().unwrap_or_else(|| Lineage { place: self.place(), identity: self.identity() });
        let time = self.time().map(|time| (time, self.is_time_covered()));
        let contents = Contents { time, lineage: Some(lineage), ..self.contents.clone() };
        Row { record: self.record.to_static(), contents, is_event: self.event.is_some() }
    }

    /// Text that sorts records by their time, and then by the topic, the partition and the offset that they came from.
    pub fn order(&self) -> String {
        let time = self.time().map_or(i64::MIN, Time::millis).cast_unsigned() ^ 1 << 63;
        [hex_digits(time, &mut [0; 16]), &self.place()].concat()
    }

    fn place(&self) -> String {
        match (&self.contents.lineage, self.origin) {
            (Some(lineage), _) => lineage.place.clone(),
            (None, Some(Origin { topic, partition, offset })) => {
                let digits = &mut [[0; 16]; 2];
                let [high, low] = digits.each_mut();
                [
                    topic,
                    " ",
                    &hex_digits(partition.cast_unsigned().into(), high)[8..],
                    hex_digits(offset.cast_unsigned(), low),
                ]
                .concat()
            }
            (None, None) => String::new(),
        }
    }

    fn identity(&self) -> [u8; 16] {
        let (record, time) = (self.record, self.record.timestamp.unwrap_or(0).to_le_bytes());
        match (self.event, self.origin) {
            (Some(event), _) => {
                let trust = if self.verdict.is_verified() { "verified" } else { "unverified" };
                identity([trust, self.verdict.kid().unwrap_or_default(), event.source(), event.id()].map(str::as_bytes))
            }
            (None, Some(_)) => identity([self.place().as_bytes(), &time]),
            // Where a processor's output lies differs from run to run.
            (None, None) => identity_by_content(record),
        }
    }

    /// An event's data, or any other record's value, as JSON. A tombstone is `null`.
    pub fn json<T: Deserialize<'a>>(&self) -> Result<T, Unfit> {
        self.event.map_or_else(|| self.record.json(), Event::json)
    }

    /// Its CloudEvent, or the cause of a dead letter if it has none.
    pub fn required_event(&self) -> Result<&'a Event<'a>, Unfit> {
        self.event.ok_or_else(|| {
            let why =
                "takes CloudEvents, as a router does and a processor with no select_record; this is a plain record";
            Unfit::malformed(format!("a step that reads {} {why}", self.input))
        })
    }
}
