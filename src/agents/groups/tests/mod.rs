//! Drives groups through the engine, signatures and all.

mod forgery;
mod outcomes;
mod retention;
mod roster;
mod rules;

use std::sync::Arc;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::agents::platform;
use crate::engine::{Input, MemoryDriver, Written};
use crate::record::Record;
use crate::trust::Signer;
use crate::{Registry, Time, topology};

const DAY: i64 = 86_400;

/// An event of group `g`, timed at second 0.
#[derive(Clone, Debug)]
struct Sent(Record<'static>);

impl Sent {
    fn new(ty: &str, data: &Value) -> Self {
        let record = Record { value: Some(data.to_string().into_bytes().into()), ..Record::default() };
        let event = Self(record).with("ce_specversion", "1.0").with("ce_id", "e").with("ce_source", "s");
        event.with("ce_type", ty).with("ce_groupid", "g").at(0)
    }

    fn with(mut self, header: &'static str, value: &str) -> Self {
        self.0.push_header(header, value);
        self
    }

    fn at(self, second: i64) -> Self {
        self.with("ce_time", &time(second).to_string())
    }

    fn by(mut self, kid: &str) -> Self {
        Signer::new(Sha256::digest(kid).into(), kid).sign(&mut self.0).unwrap();
        self
    }

    /// Signs it with a key of the right role.
    fn signed(self) -> Self {
        let is_response = self.0.header("ce_type") == Some(platform::RESPONSE.as_bytes());
        self.by(if is_response { "runner-1" } else { "bridge-1" })
    }
}

fn time(second: i64) -> Time {
    Time::from_millis(1_800_000_000_000 + second * 1_000)
}

fn started(data: Value) -> Sent {
    Sent::new(platform::STARTED, &data)
}

fn completed(reason: &str, members: u64) -> Sent {
    Sent::new(platform::COMPLETED, &json!({"reason": reason, "members": members}))
}

fn frame(member: &str) -> Sent {
    Sent::new(platform::RESPONSE, &json!({"text": "x"})).with("ce_correlationid", member)
}

fn success(member: &str) -> Sent {
    frame(member).with("ce_final", "true").with("ce_phase", "result")
}

fn failure(member: &str) -> Sent {
    success(member).with("ce_phase", "error")
}

/// A topology of `groups` and the lanes that it wakes, and all that it has written.
struct Job {
    driver: MemoryDriver,
    written: Vec<Written>,
}

impl Job {
    fn new(trust: &str) -> Self {
        Self::with_options(trust, "")
    }

    fn with_options(trust: &str, options: &str) -> Self {
        let yaml = format!(
            "
application: test
dead_letter: dead
keys: {{file: tests/data/scenarios/keys.json, roles: {{runner: [runner-1, runner-2], bridge: [bridge-1], operator: [operator-1]}}}}
sources:
  responses: {{topic: responses, trust: {trust}}}
processors:
  groups: {{type: groups, inputs: [responses], {options}}}
  lanes: {{type: lanes, inputs: [groups.wakes]}}
sinks:
  ledger: {{topic: ledger, inputs: [groups.ledger]}}
  wakes: {{topic: wakes, inputs: [groups.wakes]}}
  digests: {{topic: digests, inputs: [lanes.digests]}}
"
        );
        let plan = topology::from_text(&yaml, &Registry::default()).unwrap();
        Self { driver: MemoryDriver::new(Arc::new(plan)), written: Vec::new() }
    }

    fn feed(&mut self, events: impl IntoIterator<Item = Sent>) -> &mut Self {
        let events: Vec<Sent> = events.into_iter().collect();
        let inputs: Vec<_> = events
            .iter()
            .map(|sent| Input { origin: crate::record::Origin::new("responses", 0, 0), record: &sent.0 })
            .collect();
        self.driver.feed(&inputs, &mut |written| self.written.push(written)).unwrap();
        self
    }

    fn advance(&mut self, second: i64) -> &mut Self {
        self.driver.advance(time(second), &mut |written| self.written.push(written)).unwrap();
        self
    }

    fn records(&self, topic: &str) -> impl Iterator<Item = &Record<'static>> {
        self.written.iter().filter(move |written| *written.topic == *topic).map(|written| &written.record)
    }

    fn events(&self, topic: &str) -> Vec<Value> {
        self.records(topic).map(|record| serde_json::from_slice(record.value.as_deref().unwrap()).unwrap()).collect()
    }

    /// One field of each event of a topic.
    fn column(&self, topic: &str, field: &str) -> Value {
        self.events(topic).iter().map(|event| event[field].clone()).collect()
    }

    fn dead_letters(&self) -> Vec<&str> {
        self.records("dead").map(|record| str::from_utf8(record.header("tidemark.reason").unwrap()).unwrap()).collect()
    }

    fn view(&self, group: &str, query: &[(&str, &str)]) -> Option<Value> {
        let query = query.iter().map(|(name, value)| ((*name).to_owned(), (*value).to_owned())).collect();
        self.driver.view(self.groups(), group, &query).unwrap()
    }

    fn groups(&self) -> usize {
        self.driver.plan().processor("groups").unwrap()
    }

    /// Asserts these fields of the last ledger event.
    #[track_caller]
    fn shows(&mut self, expected: Value) -> &mut Self {
        let last = self.events("ledger").pop().unwrap();
        let found: Value =
            expected.as_object().unwrap().keys().map(|name| (name.clone(), last[name].clone())).collect();
        assert_eq!(found, expected, "{last}");
        self
    }
}
