//! Logic without state. It runs where its input is, with no topic in between.

use serde::de::DeserializeOwned;

use super::{Incoming, Row, Setup};
use crate::record::{Event, Record, Unfit};

/// The most keys that a processor selects for one record, and the most records that a transform sends on for one.
pub(crate) const MAX_OUTPUTS: usize = 10_000;

/// The most bytes that all steps together make of one record, or of one call's outputs, as records and as facts.
pub(crate) const MAX_MADE: usize = 64 << 20;

/// Logic without state, which makes any number of records of each that it gets. It must be pure, as a processor must.
pub trait Transform: Sized + Send + Sync + 'static {
    /// The keys beside `type` and `inputs` in the topology file.
    type Options: DeserializeOwned;

    /// Builds the transform, or says what is wrong with the options.
    fn new(options: Self::Options, setup: &Setup) -> Result<Self, String>;

    /// The names of the output ports.
    fn ports(&self) -> Vec<String> {
        vec!["out".into()]
    }

    /// Says what goes on. With an error or a panic nothing does, and the record is a dead letter.
    fn apply(&self, incoming: &Incoming, out: &mut Forward) -> Result<(), Unfit>;
}

/// What a [`Transform`] sends on for one record, in order. A new record with no time gets the incoming one's.
///
/// Each method panics if the transform has no such port.
#[derive(Debug)]
pub struct Forward<'a> {
    ports: &'a [String],
    pub(crate) sent: Vec<(usize, Sent)>,
    bytes: usize,
}

#[derive(Debug)]
pub(crate) enum Sent {
    Unchanged,
    New(Box<Made>),
}

#[derive(Debug)]
pub(crate) struct Made {
    pub row: Row,
    pub is_derived: bool,
}

impl<'a> Forward<'a> {
    pub(crate) fn new(ports: &'a [String]) -> Self {
        Self { ports, sent: Vec::new(), bytes: 0 }
    }

    /// Passes the incoming record on as it is, with its verdict. Anyone can send a signed event again under another key
    /// or with other headers, so a choice that rests on those vouches for nothing.
    #[track_caller]
    pub fn pass(&mut self, port: &str) {
        self.send(port, Sent::Unchanged);
    }

    /// Sends a new plain record, which is unverified.
    #[track_caller]
    pub fn emit(&mut self, port: &str, record: Record<'static>) {
        self.emit_row(port, Row::of(record, false), false);
    }

    /// Sends a new plain record with the incoming one's verdict. It must rest only on what that one's signature covers.
    #[track_caller]
    pub fn emit_derived(&mut self, port: &str, record: Record<'static>) {
        self.emit_row(port, Row::of(record, false), true);
    }

    /// Sends a new record that holds a CloudEvent, in either mode. It has the incoming one's verdict if `is_derived`,
    /// as for [`emit_derived`](Self::emit_derived), and its key then needs the roles that the new event does.
    #[track_caller]
    pub fn emit_event(&mut self, port: &str, record: Record<'static>, is_derived: bool) {
        self.emit_row(port, Row::of(record, true), is_derived);
    }

    /// Sends a row. It has the incoming record's verdict if `is_derived`, as for [`emit_event`](Self::emit_event).
    #[track_caller]
    pub fn emit_row(&mut self, port: &str, row: Row, is_derived: bool) {
        self.bytes += row.record.size();
        self.send(port, Sent::New(Made { row, is_derived }.into()));
    }

    /// True once it is over a limit, so that the record is a dead letter whatever else is sent.
    pub fn is_full(&self) -> bool {
        self.sent.len() > MAX_OUTPUTS || self.bytes > MAX_MADE
    }

    #[track_caller]
    fn send(&mut self, port: &str, sent: Sent) {
        let Some(index) = self.ports.iter().position(|own| own == port) else {
            panic!("it has no port {port:?}, only {}", self.ports.join(", "));
        };
        self.sent.push((index, sent));
    }
}

/// Logic without state, which passes each event on unchanged, with its verdict, to at most one port.
pub trait Router: Sized + Send + Sync + 'static {
    /// The keys beside `type` and `inputs` in the topology file.
    type Options: DeserializeOwned;

    /// Builds the router, or says what is wrong with the options.
    fn new(options: Self::Options, setup: &Setup) -> Result<Self, String>;

    /// The names of the output ports.
    fn ports(&self) -> Vec<String>;

    /// The index in `ports` of the event's port. `None` drops the event.
    fn route(&self, event: &Event) -> Option<usize>;
}
