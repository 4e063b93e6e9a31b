//! A processor's window on one key: its state, its timers and the output ports.

use std::cell::RefCell;
use std::fmt;
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

use super::Row;
use crate::record::{Origin, Record, Time, Trace, Unfit};
use crate::state::{self, KeyState, Name, Range, ReadRequest, Writes};
use crate::trust::Verdict;

/// The most fields, or keys, that are read at once.
pub(crate) const MAX_PAGE: usize = 100_000;

/// A key with more fields than this is not loaded to be cleared. The simulation's keys are tiny.
pub(crate) const SMALL_KEY: usize = if cfg!(test) { 4 } else { 1_000 };

/// The result of a processor's method.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call cannot go on. Pass it up with `?`.
///
/// Most often the state that was asked for is still in Redis: the call's effects are dropped, the state is
/// fetched for the whole batch, and the call runs again. Any other error stops the task, with nothing lost.
pub struct Error(Option<String>);

impl Error {
    /// A broken invariant, which stops the task. Bad input is a dead letter instead.
    pub fn new(message: impl Into<String>) -> Self {
        Self(Some(message.into()))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.0.as_deref().unwrap_or("the state is not loaded yet"))
    }
}

/// It is what a `main` that returns the error prints.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}

/// Marks a key as holding things that need a person. Flags feed the status page and the `held` metrics.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Flag {
    /// How many things.
    pub count: u64,
    /// When the oldest arrived.
    pub since: Time,
}

/// What set a call off.
#[derive(Clone, Debug)]
pub(crate) struct Cause<'a> {
    pub key: &'a str,
    pub now: Time,
    pub time: Time,
    pub verdict: &'a Verdict,
    pub input: &'a str,
    pub before_reset: bool,
    pub generation: u32,
    pub stream_time: Option<Time>,
    pub step_time: Option<Time>,
    pub origin: Option<Origin<'a>>,
    pub trace: Option<&'a Trace>,
}

/// What a call wrote to a port.
#[derive(Debug)]
pub(crate) struct Emitted {
    pub port: &'static str,
    pub payload: Payload,
    pub verdict: Verdict,
}

#[derive(Debug)]
pub(crate) enum Payload {
    Event { ty: &'static str, serial: u64, data: Vec<u8> },
    Row(Box<Row>),
}

/// When a call is undone for what becomes of its outputs. Its record is then a dead letter.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum Undo {
    /// If a sink that one reaches as it is cannot take it.
    #[default]
    IfUnwritable,
    /// Also if the stateless steps that follow fail on one. They run twice for that.
    IfAnyStepFails,
    /// Not for a row or a plain record, which is a dead letter itself if it cannot be written.
    Never,
}

/// All that a call did. It takes effect whole or not at all.
#[derive(Debug, Default)]
pub(crate) struct Effects {
    /// Every field that the key had is gone. `writes` come after that.
    pub cleared: bool,
    pub writes: Writes,
    pub timers: Vec<(String, Option<Time>)>,
    /// Each with whether it is set or cancelled.
    pub event_timers: Vec<(Name, Time, bool)>,
    pub flag: Option<Option<Flag>>,
    pub pending: Option<Option<Flag>>,
    pub trace: Option<Trace>,
    pub outputs: Vec<Emitted>,
    pub dead_letter: Option<Unfit>,
    pub refused_rows: Vec<(Row, Unfit)>,
    pub notes: Vec<state::Note>,
    pub undo: Undo,
}

/// One call's access to its key. The key's state is a set of named fields, each read and written alone.
pub struct Context<'a> {
    cause: Cause<'a>,
    format: u8,
    state: &'a KeyState,
    /// The call only runs to learn what it reads.
    rehearsal: bool,
    missing: RefCell<ReadRequest>,
    effects: Effects,
}

impl<'a> Context<'a> {
    pub(crate) fn new(cause: Cause<'a>, format: u8, state: &'a KeyState, rehearsal: bool) -> Self {
        Self { cause, format, state, rehearsal, missing: RefCell::default(), effects: Effects::default() }
    }

    /// The call's effects, or the state that it lacked, even if the processor swallowed that error.
    pub(crate) fn finish(self) -> Result<Effects, ReadRequest> {
        let missing = self.missing.into_inner();
        if missing.is_empty() { Ok(self.effects) } else { Err(missing) }
    }

    /// The key that this call concerns.
    pub fn key(&self) -> &'a str {
        self.cause.key
    }

    /// The clock that timers run on: the system's under `run`, the events' own under `replay`.
    pub fn now(&self) -> Time {
        self.cause.now
    }

    /// The event's time, or the time that the timer was set for.
    pub fn time(&self) -> Time {
        self.cause.time
    }

    /// The event's [stream time](super::Incoming::stream_time).
    pub fn stream_time(&self) -> Option<Time> {
        self.cause.stream_time
    }

    /// The step's time, if it [uses event time](super::Processor::uses_event_time) and has one yet. It never goes back.
    /// No record that is still to come has an earlier stream time, unless its partition was idle.
    pub fn step_time(&self) -> Option<Time> {
        self.cause.step_time
    }

    /// The event's verdict. Unverified where there is no event.
    pub fn verdict(&self) -> &'a Verdict {
        self.cause.verdict
    }

    /// The entry of the processor's `inputs` that the event came by. Empty where there is no event.
    pub fn input(&self) -> &'a str {
        self.cause.input
    }

    /// Where a source read the event. `None` where there is no event, or an earlier processor wrote it.
    pub fn origin(&self) -> Option<Origin<'a>> {
        self.cause.origin
    }

    /// The event's place in its trace, if it has one.
    pub fn trace(&self) -> Option<&'a Trace> {
        self.cause.trace
    }

    /// It is 0 at first. A reset, a restore, and the processor's being added to a running application each give it one above
    /// any that the application has had.
    pub fn generation(&self) -> u32 {
        self.cause.generation
    }

    /// True if the event was already in its topic when this generation began, so it may refer to state that is gone.
    pub fn before_reset(&self) -> bool {
        self.cause.before_reset
    }

    /// Reads a field.
    pub fn get<'s, T: Deserialize<'s>>(&'s self, field: &str) -> Result<Option<T>> {
        self.bytes(field)?.map(|bytes| self.decode(field, bytes)).transpose()
    }

    /// Names fields that the call is about to read, so that they are fetched together.
    pub fn need<S: AsRef<str>>(&self, fields: impl IntoIterator<Item = S>) -> Result<()> {
        if self.state().is_complete() {
            return Ok(());
        }
        let lacking = fields.into_iter().filter(|field| self.bytes(field.as_ref()).is_err()).count();
        if lacking == 0 { Ok(()) } else { Err(Error(None)) }
    }

    /// Reads the first `limit` fields of a range, up to 100,000. Only those are fetched of a large key, unless
    /// [`ORDERED`](super::Processor::ORDERED) is off.
    pub fn range<'s, T: Deserialize<'s>>(&'s self, range: &Range, limit: usize) -> Result<Vec<(&'s str, T)>> {
        if limit > MAX_PAGE {
            return Err(Error::new(format!("a range gives at most {MAX_PAGE} fields at once, not {limit}")));
        }
        self.decode_all(self.page(range, limit)?)
    }

    /// Reads every field whose name starts with `prefix`, in order of name. It loads all of the key's state.
    pub fn scan<'s, T: Deserialize<'s>>(&'s self, prefix: &str) -> Result<Vec<(&'s str, T)>> {
        if !self.state().is_complete() {
            return Err(self.lacks(ReadRequest::all()));
        }
        self.decode_all(self.page(&Range::prefix(prefix), usize::MAX)?)
    }

    /// Writes a field.
    pub fn put<T: Serialize + ?Sized>(&mut self, field: &str, value: &T) -> Result<()> {
        let bytes = state::encode(self.format, value).map_err(|why| Error::new(format!("field {field:?}: {why}")))?;
        self.effects.writes.insert(field.into(), Some(bytes.into()));
        Ok(())
    }

    /// Removes a field.
    pub fn delete(&mut self, field: &str) {
        self.effects.writes.insert(field.into(), None);
    }

    /// Removes every field. It costs what a [`range`](Self::range) of 1,001 does. Timers and the flag stay.
    pub fn clear(&mut self) -> Result<()> {
        let fields = self.page(&Range::all(), SMALL_KEY + 1)?;
        if fields.len() > SMALL_KEY {
            (self.effects.cleared, self.effects.writes) = (true, Writes::new());
        } else {
            let removals: Vec<_> = fields.into_iter().map(|(field, _)| (Name::from(field), None)).collect();
            self.effects.writes.extend(removals);
        }
        Ok(())
    }

    /// Sets the key's timer of this name, in place of any earlier setting. It fires once.
    pub fn set_timer(&mut self, name: &str, at: Time) {
        self.effects.timers.push((name.to_owned(), Some(at)));
    }

    /// Cancels the key's timer of this name.
    pub fn cancel_timer(&mut self, name: &str) {
        self.effects.timers.push((name.to_owned(), None));
    }

    /// Has [`on_event_timer`](super::Processor::on_event_timer) called once the step's time has reached `at`. A timer is
    /// its name and its time together, so one name may be set for many times.
    ///
    /// In a processor that does not use event time it goes by the clock, and waits for no earlier stage. One for
    /// [`Time::MIN`] fires as soon as it can, in any processor. That spreads long work over many commits.
    pub fn set_event_timer(&mut self, name: &str, at: Time) {
        self.effects.event_timers.push((name.into(), at, true));
    }

    /// Cancels the key's event timer of this name and time.
    pub fn cancel_event_timer(&mut self, name: &str, at: Time) {
        self.effects.event_timers.push((name.into(), at, false));
    }

    /// Sets or removes the key's flag.
    pub fn set_flag(&mut self, flag: Option<Flag>) {
        self.effects.flag = Some(flag);
    }

    /// Says how many things wait in this key and since when, for the `pending` metrics, or that none does.
    pub fn set_pending(&mut self, pending: Option<Flag>) {
        self.effects.pending = Some(pending);
    }

    /// Makes this call and its outputs part of a trace that was kept, as a timer's are of none.
    pub fn continue_trace(&mut self, trace: Trace) {
        self.effects.trace = Some(trace);
    }

    /// Writes an event of type `ty` to a port, keyed by this key and timed as [`time`](Self::time).
    ///
    /// Its id is a hash of the key, the type, the time, the data and `serial`, so it is the same on every run
    /// and never names other content. `serial` tells apart events that are otherwise alike.
    pub fn emit<T: Serialize>(&mut self, port: &'static str, ty: &'static str, serial: u64, data: &T) -> Result<()> {
        self.emit_derived(port, ty, serial, data, false)
    }

    /// As [`emit`](Self::emit), and later processors see the event as verified if `verified` is true.
    pub fn emit_derived<T: Serialize>(
        &mut self,
        port: &'static str,
        ty: &'static str,
        serial: u64,
        data: &T,
        verified: bool,
    ) -> Result<()> {
        if self.rehearsal {
            return Ok(());
        }
        let mut json = Vec::with_capacity(384);
        serde_json::to_writer(&mut json, data).map_err(|why| Error::new(format!("event {ty}: {why}")))?;
        self.emit_json(port, ty, serial, json, verified);
        Ok(())
    }

    /// As [`emit_derived`](Self::emit_derived), for data that is JSON already. Nothing checks that it is.
    pub fn emit_json(&mut self, port: &'static str, ty: &'static str, serial: u64, json: Vec<u8>, verified: bool) {
        let payload = Payload::Event { ty, serial, data: json };
        self.effects.outputs.push(Emitted { port, payload, verdict: Verdict::of_output(verified) });
    }

    /// Writes a plain record to a port, unverified. If it has no time it gets [`time`](Self::time).
    pub fn emit_record(&mut self, port: &'static str, record: Record<'static>) {
        self.emit_row(port, Row::of(record, false), false);
    }

    /// Writes a row to a port, timed likewise. If it `is_derived` it has the event's verdict, and must then rest only on
    /// what that one's signature covers.
    pub fn emit_row(&mut self, port: &'static str, mut row: Row, is_derived: bool) {
        row.record.stamp(Some(self.time()));
        let verdict = if is_derived { self.verdict().clone() } else { Verdict::UNVERIFIED };
        self.effects.outputs.push(Emitted { port, payload: Payload::Row(row.into()), verdict });
    }

    /// Chooses when this call is undone.
    pub fn set_undo(&mut self, undo: Undo) {
        self.effects.undo = undo;
    }

    /// Writes the event's record to the dead-letter topic. The call's other effects stand.
    pub fn dead_letter(&mut self, cause: Unfit) {
        self.effects.dead_letter = Some(cause);
    }

    /// Writes a row of the call's own making to the dead-letter topic, as for one of several results that has failed.
    pub fn dead_letter_row(&mut self, row: Row, cause: Unfit) {
        self.effects.refused_rows.push((row, cause));
    }

    /// Counts an occurrence under the label `kind`, and shows it on the record's span.
    pub fn note(&mut self, kind: &'static str, detail: impl Into<String>) {
        self.effects.notes.push(state::Note { kind, detail: detail.into(), warn: false });
    }

    /// As [`note`](Self::note), with a warning in the log once the call is committed.
    pub fn warn(&mut self, kind: &'static str, detail: impl Into<String>) {
        self.effects.notes.push(state::Note { kind, detail: detail.into(), warn: true });
    }

    fn bytes(&self, field: &str) -> Result<Option<&[u8]>> {
        if let Some(written) = self.effects.writes.get(field) {
            return Ok(written.as_deref());
        }
        self.state().get(field).ok_or_else(|| {
            self.missing.borrow_mut().fields.insert(field.into());
            Error(None)
        })
    }

    /// What lies under the call's own writes.
    fn state(&self) -> &'a KeyState {
        static EMPTY: LazyLock<KeyState> = LazyLock::new(KeyState::empty);
        if self.effects.cleared { &EMPTY } else { self.state }
    }

    fn page(&self, range: &Range, limit: usize) -> Result<Vec<(&str, &[u8])>> {
        self.state().range(range, limit, &self.effects.writes).map_err(|request| self.lacks(request))
    }

    fn lacks(&self, request: ReadRequest) -> Error {
        self.missing.borrow_mut().add(request);
        Error(None)
    }

    fn decode_all<'s, T: Deserialize<'s>>(&self, fields: Vec<(&'s str, &'s [u8])>) -> Result<Vec<(&'s str, T)>> {
        fields.into_iter().map(|(field, bytes)| Ok((field, self.decode(field, bytes)?))).collect()
    }

    fn decode<'s, T: Deserialize<'s>>(&self, field: &str, bytes: &'s [u8]) -> Result<T> {
        state::decode(self.format, bytes)
            .map_err(|why| Error::new(format!("field {field:?} of key {:?}: {why}", self.cause.key)))
    }
}
