//! Runs a topology in a test, with no servers.
//!
//! ```
//! use serde_json::json;
//! use tidemark::Registry;
//! use tidemark::testing::{Driver, Input};
//!
//! let topology = "
//!   application: example
//!   dead_letter: dead-letters
//!   sources: {wakes: {topic: wakes}}
//!   processors: {lanes: {type: lanes, inputs: [wakes]}}
//!   sinks: {digests: {topic: digests, inputs: [lanes.digests]}}
//! ";
//! let mut driver = Driver::new(topology, &Registry::default())?;
//! let wake = json!({"lane": "ops", "kind": "claim", "id": "disk", "summary": "Disk is nearly full"});
//! driver.send("wakes", Input::new("dev.tidemark.wake.v1").data(wake))?;
//!
//! assert_eq!(driver.take("digests")?[0].json()["held_total"], 1);
//! assert_eq!(driver.take("dead-letters")?[0].header("tidemark.reason"), Some("held"));
//! # Ok::<(), tidemark::Error>(())
//! ```

mod compare;
mod records;
pub(crate) mod suite;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

pub use self::records::{Input, Output};
use crate::api::{Error, Query, Result};
use crate::engine::{self, MemoryDriver, Plan, Resets, Written};
use crate::record::lines::{Line, Parser};
use crate::record::{Record, Time};
use crate::state::Range;
use crate::text::{advice, quote};
use crate::topology::{self, Environment, Registry, Roles, Topology};
use crate::trust::{Keys, Signer};

/// A key that every test has, and that holds no role unless the topology gives it one.
const TEST_KID: &str = "test";

/// Drives the same engine as `run`, one record at a time, with state in memory.
///
/// The topology's key file is not read. Each key id under its `roles`, and the id `test`, gets a stand-in key that
/// [`Input::signed_by`] signs with.
pub struct Driver {
    driver: MemoryDriver,
    topology: Topology,
    parser: Parser,
    sent: u64,
    /// What each output topic has that was not taken yet.
    outputs: BTreeMap<Arc<str>, Vec<Output>>,
}

impl Driver {
    /// Starts from a topology's YAML text.
    pub fn new(topology: &str, registry: &Registry) -> Result<Self> {
        let environment = Environment { keys: &|_, roles| stand_in_keys(roles, &[]), ..Environment::REAL };
        let checked = topology::parse(topology, Path::new("topology"), registry, environment).map_err(Error::new)?;
        Ok(Self::of(&checked))
    }

    /// Starts from a topology that is already made. Its own keys hold, not stand-ins.
    pub fn of(topology: &Topology) -> Self {
        let outputs = topology.plan.output_topics().into_iter().map(|topic| (topic, Vec::new())).collect();
        Self {
            driver: MemoryDriver::new(topology.plan.clone()),
            topology: topology.clone(),
            parser: Parser::new(None),
            sent: 0,
            outputs,
        }
    }

    /// Takes an event through the whole topology, as the next record of a source's topic. No timer fires.
    pub fn send(&mut self, topic: &str, input: Input) -> Result<()> {
        self.send_with(json!({"topic": topic}), input).map_err(Error::new)
    }

    /// Takes a record of any format through the whole topology, as the next of a source's topic.
    pub fn send_record(&mut self, topic: &str, record: Record<'static>) -> Result<()> {
        let line = self.parser.parse(json!({"topic": topic, "payload": null}).to_string().as_bytes());
        line.and_then(|line| self.feed(&Line { record, ..line })).map_err(Error::new)
    }

    /// Takes a record line through the whole topology: one JSON object, as `kcat -C -J` prints them.
    pub fn send_line(&mut self, line: &str) -> Result<()> {
        self.parser.parse(line.as_bytes()).and_then(|line| self.feed(&line)).map_err(Error::new)
    }

    /// Goes on to `now`, as if every partition were idle. Records that wait for a table go on, and timers that are due fire,
    /// earliest first. Windows close that would have by then, and a record that is sent for one afterwards is late.
    pub fn advance(&mut self, now: Time) -> Result<()> {
        let plan = self.driver.plan().clone();
        self.driver.advance(now, &mut |written| keep(&mut self.outputs, &plan, written)).map_err(Error::new)
    }

    /// Ends the input, as `replay` does: every window closes, and the timers fire that are due at the latest record's time.
    pub fn finish(&mut self) -> Result<()> {
        let plan = self.driver.plan().clone();
        self.driver.finish(&mut |written| keep(&mut self.outputs, &plan, written)).map_err(Error::new)
    }

    /// What was written to a sink's topic or the dead-letter topic since the last call, in order.
    pub fn take(&mut self, topic: &str) -> Result<Vec<Output>> {
        self.check_output(topic).map_err(Error::new)?;
        Ok(self.outputs.get_mut(topic).map(std::mem::take).unwrap_or_default())
    }

    /// What a processor's [`view`](crate::Processor::view) says of a key.
    pub fn view(&self, processor: &str, key: &str, query: &Query) -> Result<Option<Value>> {
        self.driver.view(self.topology.processor(processor)?, key, query).map_err(Error::new)
    }

    /// A processor's first `limit` keys in a range, of those that have any field.
    pub fn keys(&self, processor: &str, range: &Range, limit: usize) -> Result<Vec<String>> {
        Ok(self.driver.keys(self.topology.processor(processor)?, range, limit))
    }

    /// Goes on with another topology or other types on the same state, as a new build would. Fields are migrated, and
    /// flagged keys are revisited. The processors with state must have the same names, in the same order.
    pub fn restart(&mut self, topology: &str, registry: &Registry) -> Result<()> {
        let Self { topology, mut outputs, .. } = Self::new(topology, registry)?;
        outputs.append(&mut self.outputs);
        self.outputs = outputs;
        let keep = &mut |written| keep(&mut self.outputs, &topology.plan, written);
        self.driver.restart(topology.plan.clone(), Resets::default(), keep).map_err(Error::new)
    }

    /// `line` has the topic, and may have any other field of a record line but the payload.
    fn send_with(&mut self, mut line: Value, input: Input) -> Result<(), String> {
        self.sent += 1;
        let signer = input.kid.as_deref().map(stand_in);
        input.fill(&mut line, self.sent);
        let mut line = self.parser.parse(line.to_string().as_bytes())?;
        if let Some(signer) = signer {
            signer.sign(&mut line.record).map_err(|why| format!("the event cannot be signed: {why}"))?;
        }
        self.feed(&line)
    }

    fn feed(&mut self, line: &Line) -> Result<(), String> {
        let plan = self.driver.plan();
        let source = plan.source_of(&line.topic).ok_or_else(|| topology::no_source(plan, &line.topic))?;
        let (plan, mut line) = (plan.clone(), line.clone());
        line.encode(&plan.sources[source].formats)?;
        let input = engine::Input { origin: line.origin(), record: &line.record };
        self.driver.feed(&[input], &mut |written| keep(&mut self.outputs, &plan, written))
    }

    fn check_output(&self, topic: &str) -> Result<(), String> {
        let topics: Vec<&str> = self.outputs.keys().map(|topic| &**topic).collect();
        let why = || format!("the topology does not write the topic {}; {}", quote(topic), advice(topic, &topics));
        topics.contains(&topic).then_some(()).ok_or_else(why)
    }
}

fn keep(outputs: &mut BTreeMap<Arc<str>, Vec<Output>>, plan: &Plan, Written { topic, record }: Written) {
    let decoded = plan.decoded(&topic, &record);
    outputs.entry(topic).or_default().push(Output(record, decoded));
}

/// The key whose seed is the SHA-256 of its id.
fn stand_in(kid: &str) -> Signer {
    Signer::new(Sha256::digest(kid).into(), kid)
}

fn stand_in_keys(roles: Roles, others: &[String]) -> Result<Keys, String> {
    let kids: BTreeSet<&str> = roles.values().flatten().chain(others).map(String::as_str).chain([TEST_KID]).collect();
    let file: Value = kids.into_iter().map(|kid| (kid, hex::encode(stand_in(kid).public_key()))).collect();
    Keys::from_json(&file.to_string(), roles)
}

/// Compiles the manual's examples.
#[cfg(doctest)]
#[doc = include_str!("../../docs/streams.md")]
#[doc = include_str!("../../docs/library.md")]
struct Manual;
