//! Logic with keyed state.

use std::collections::BTreeMap;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Context, Incoming, Result, Setup, Stored};
use crate::record::{Event, Reason, Time, Unfit};
use crate::trust::Verdict;

/// Logic with keyed state, timers and output ports.
///
/// [`select`](Self::select) runs where a record is read, and extracts the key and the fields that `process` needs: its
/// fact. Facts cross an internal topic to the task that owns the key, where [`process`](Self::process) runs.
///
/// Every method must be pure: no I/O, no clock, no blocking, no state but the [`Context`]. A method may
/// run more than once for one input; the effects of exactly one run are kept. The other runs only show what
/// state to fetch, and may see a key as it was before the inputs just ahead. Their errors and panics mean nothing.
///
/// A panic in the run that counts undoes the call, and makes its record a dead letter.
pub trait Processor: Sized + Send + Sync + 'static {
    /// The keys beside `type` and `inputs` in the topology file.
    type Options: DeserializeOwned;

    /// What `process` needs of an event. It is stored in a compact form without field names, so
    /// `skip_serializing_if`, `flatten`, tagged enums and `serde_json::Value` do not work in it, nor in state.
    type Fact: Serialize + DeserializeOwned;

    /// The names of the output ports.
    const PORTS: &'static [&'static str];

    /// The version stored with each fact and field. Raise it when their types change, and migrate the older ones with
    /// [`migrate_fact`](Self::migrate_fact) and [`migrate_field`](Self::migrate_field). A task that must read a value
    /// that is newer, or was not migrated, stops with nothing lost.
    const FORMAT: u8 = 1;

    /// Whether Redis keeps the order of a large key's fields, which about doubles that key's memory. If not,
    /// [`Context::range`] and [`Context::clear`] read the whole key.
    const ORDERED: bool = true;

    /// Builds the processor, or says what is wrong with the options.
    fn new(options: Self::Options, setup: &Setup) -> Result<Self, String>;

    /// Picks a CloudEvent's key and fact. `None` drops the event, and an error makes it a dead letter.
    fn select(&self, _event: &Event, _verdict: &Verdict) -> Result<Option<Keyed<Self::Fact>>, Unfit> {
        Err(Unfit::malformed("the processor has neither select nor select_record"))
    }

    /// In place of [`select`](Self::select): takes a record of any format, and picks up to 10,000 keys, each with a fact.
    fn select_record(&self, incoming: &Incoming) -> Result<Vec<Keyed<Self::Fact>>, Unfit> {
        Ok(self.select(incoming.required_event()?, incoming.verdict())?.into_iter().collect())
    }

    /// Takes note of an event that its source rejected. It is a dead letter already, and must not be believed.
    fn rejected(&self, _event: &Event, _reason: Reason) -> Option<Keyed<Self::Fact>> {
        None
    }

    /// Applies a fact to its key's state.
    fn process(&self, fact: Self::Fact, ctx: &mut Context) -> Result<()>;

    /// Handles a timer, once every record that was in the source topics when it fell due has been processed.
    fn on_timer(&self, _name: &str, _ctx: &mut Context) -> Result<()> {
        Ok(())
    }

    /// Whether it has a [step's time](Context::step_time) and [event timers](Context::set_event_timer).
    fn uses_event_time(&self) -> bool {
        false
    }

    /// Handles an event timer, whose time is [`Context::time`]. A task fires them in order of time, between facts. One
    /// whose call is undone is a dead letter, and does not fire again.
    fn on_event_timer(&self, _name: &str, _ctx: &mut Context) -> Result<()> {
        Ok(())
    }

    /// For a processor whose results have times of their own: the least that a fact can still lead to once the step's
    /// time is `time`. Later steps wait for those results, which are never late.
    ///
    /// By default it is `None`: results keep their fact's time and stream time.
    fn earliest_result(&self, _time: Time) -> Option<Time> {
        None
    }

    /// The least time of any result of an event timer that is set for `at` or later. `None` if they write nothing.
    fn earliest_timer_result(&self, at: Time) -> Option<Time> {
        Some(at)
    }

    /// Revisits a key that has a [`Flag`](super::Flag) whenever its task starts, perhaps with new options.
    fn on_start(&self, _ctx: &mut Context) -> Result<()> {
        Ok(())
    }

    /// The options that its stored keys depend on, as text. When a task starts with other text than it last did, or after a restore,
    /// [`on_start`](Self::on_start) revisits every key, before any input.
    fn settings(&self) -> Option<String> {
        None
    }

    /// Describes a key for the HTTP API and the command line, or `None` if it is unknown. Effects are discarded.
    fn view(&self, _query: &Query, _ctx: &mut Context) -> Result<Option<serde_json::Value>> {
        Ok(None)
    }

    /// Describes a key in a list, as an object whose first field is the key. `None` leaves it out, as when it does not
    /// fit the `filter`.
    fn list_item(&self, _filter: &Query, ctx: &mut Context) -> Result<Option<serde_json::Value>> {
        Ok(Some(serde_json::json!({"key": ctx.key()})))
    }

    /// Brings up to date a fact that was still unread when [`FORMAT`](Self::FORMAT) was raised.
    fn migrate_fact(&self, _fact: &mut Stored) -> Result<()> {
        Ok(())
    }

    /// Brings a field of an earlier [`FORMAT`](Self::FORMAT) up to date when it is fetched.
    fn migrate_field(&self, _name: &str, _value: &mut Stored) -> Result<()> {
        Ok(())
    }
}

/// The parameters of a look-up, such as which page to give.
pub type Query = BTreeMap<String, String>;

/// A fact, and the key whose state it concerns.
#[derive(Debug)]
pub struct Keyed<F> {
    pub(crate) key: String,
    pub(crate) fact: F,
    pub(crate) idempotent: bool,
    pub(crate) with_record: bool,
}

impl<F> Keyed<F> {
    /// A fact for a key of 1 to 1,024 bytes.
    pub fn new(key: impl Into<String>, fact: F) -> Self {
        Self { key: key.into(), fact, idempotent: false, with_record: false }
    }

    /// Says that a repeat of this key and fact changes nothing, so repeats may be left out.
    pub fn idempotent(self) -> Self {
        Self { idempotent: true, ..self }
    }

    /// Sends the record along, because `process` will probably make it a dead letter. Without this, such a
    /// record is read from its topic again.
    pub fn with_record(self) -> Self {
        Self { with_record: true, ..self }
    }
}
