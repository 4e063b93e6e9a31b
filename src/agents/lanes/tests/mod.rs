//! A rig that drives the lane `ops` through the engine, and the tests that use it.

mod acks;
mod bounds;
mod delivery;
mod forget;
pub(crate) mod model;
mod schemas;
mod wakes;

use std::sync::Arc;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::engine::{Input, MemoryDriver, Plan, Resets, Written};
use crate::record::{Period, Record, Time};
use crate::topology::{self, Registry};
use crate::trust::Signer;

const START: &str = "2026-12-01T09:00:00Z";

/// `options` is the inside of a YAML flow mapping.
fn plan(options: &str) -> Result<Arc<Plan>, String> {
    let yaml = format!(
        "application: test
dead_letter: dead
keys: {{file: tests/data/scenarios/keys.json, roles: {{operator: [operator-1], processor: [runner-2]}}}}
sources:
  in: {{topic: in, trust: prefer}}
  other: {{topic: other, trust: prefer}}
processors:
  lanes: {{type: lanes, inputs: [in, other], {options}}}
sinks:
  digests: {{topic: digests, inputs: [lanes.digests]}}
  watermarks: {{topic: watermarks, inputs: [lanes.watermarks]}}
  alarms: {{topic: alarms, inputs: [lanes.alarms]}}
"
    );
    topology::from_text(&yaml, &Registry::default()).map(Arc::new)
}

/// A binary-mode event of the type `dev.tidemark.{kind}.v1`.
fn event(kind: &str, id: &str, time: Time, data: &str) -> Record<'static> {
    let mut record = Record { value: Some(data.as_bytes().to_vec().into()), ..Record::default() };
    record.push_header("ce_specversion", "1.0");
    record.push_header("ce_type", format!("dev.tidemark.{kind}.v1"));
    record.push_header("ce_source", "test");
    record.push_header("ce_id", id);
    record.push_header("ce_time", time.to_string());
    record
}

/// `base` with the fields of `over`.
fn with(mut base: Value, over: Value) -> Value {
    base.as_object_mut().unwrap().extend(over.as_object().unwrap().clone());
    base
}

pub(crate) fn data(written: &Written) -> Value {
    serde_json::from_slice(written.record.value.as_deref().unwrap()).unwrap()
}

pub(crate) fn seqs(rows: &Value) -> Vec<u64> {
    rows.as_array().unwrap().iter().map(|row| row["seq"].as_u64().unwrap()).collect()
}

pub(crate) struct Rig {
    driver: MemoryDriver,
    pub written: Vec<Written>,
    now: Time,
    sent: i64,
}

impl Rig {
    pub fn new(options: &str) -> Self {
        Self::on(plan(options).unwrap())
    }

    fn on(plan: Arc<Plan>) -> Self {
        Self { driver: MemoryDriver::new(plan), written: Vec::new(), now: START.parse().unwrap(), sent: 0 }
    }

    /// A rig whose first `old` records were in their topic at the last reset.
    pub fn after_resets(generation: u32, old: i64) -> Self {
        let mut rig = Self::new("");
        let resets = Resets { generation, reset_at: crate::engine::Ends([("in".to_owned(), vec![old])].into()) };
        rig.driver.restart(plan("").unwrap(), resets, &mut |_| {}).unwrap();
        rig
    }

    fn restart(&mut self, options: &str) {
        self.driver.restart(plan(options).unwrap(), Resets::default(), &mut |out| self.written.push(out)).unwrap();
        self.wait(Period::seconds(0));
    }

    fn wait(&mut self, period: Period) {
        self.now = self.now + period;
        self.driver.advance(self.now, &mut |out| self.written.push(out)).unwrap();
    }

    fn feed(&mut self, source: usize, mut record: Record, kid: Option<&str>) {
        if let Some(kid) = kid {
            Signer::new(Sha256::digest(kid).into(), kid).sign(&mut record).unwrap();
        }
        let topic = self.driver.plan().sources[source].topics.to_string();
        let input = Input { origin: crate::record::Origin::new(&topic, 0, self.sent), record: &record };
        self.sent += 1;
        self.driver.feed(&[input], &mut |out| self.written.push(out)).unwrap();
    }

    fn send_text(&mut self, kind: &str, text: &str, kid: Option<&str>) {
        self.feed(0, event(kind, &format!("e-{}", self.sent), self.now, text), kid);
    }

    pub fn send(&mut self, kind: &str, data: Value, kid: Option<&str>) {
        self.send_text(kind, &with(json!({"lane": "ops"}), data).to_string(), kid);
    }

    pub fn operator(&mut self, kind: &str, data: Value) {
        self.send(kind, data, Some("operator-1"));
    }

    /// A wake that passes the gate, but for what `fields` changes.
    pub fn wake(&mut self, fields: Value) {
        let id = self.sent.to_string();
        self.send(
            "wake",
            with(json!({"kind": "pr", "id": id, "summary": "s", "locator": {"path": "p"}}), fields),
            None,
        );
    }

    pub fn sound(&mut self, count: u64) {
        (0..count).for_each(|_| self.wake(json!({})));
    }

    /// A wake that is held.
    pub fn soft(&mut self) {
        self.wake(json!({"locator": null}));
    }

    /// Sends an unsigned ack, and gives its watermark.
    pub fn ack(&mut self, data: Value) -> Value {
        self.ack_as(None, data)
    }

    fn ack_as(&mut self, kid: Option<&str>, data: Value) -> Value {
        let id = format!("e-{}", self.sent);
        self.send("ack", data, kid);
        let watermark = self.last("watermarks");
        assert_eq!(watermark["ack"], id);
        watermark
    }

    pub fn all(&self, topic: &str) -> Vec<Value> {
        self.written.iter().filter(|written| *written.topic == *topic).map(data).collect()
    }

    pub fn last(&self, topic: &str) -> Value {
        data(self.written.iter().rfind(|written| *written.topic == *topic).expect(topic))
    }

    pub fn alarm_kinds(&self) -> Vec<String> {
        self.all("alarms").iter().map(|alarm| alarm["kind"].as_str().unwrap().to_owned()).collect()
    }

    /// The reasons of the dead letters.
    fn dead(&self) -> Vec<&str> {
        let reasons = self.written.iter().filter_map(|written| written.record.header("tidemark.reason"));
        reasons.map(|reason| str::from_utf8(reason).unwrap()).collect()
    }

    /// The latest digest as the HTTP route gives it.
    fn written_digest(&self, lane: &str) -> Option<Value> {
        self.driver.view(0, lane, &super::written_after(super::events::Revision(0))).unwrap()
    }

    pub fn view(&self, query: &[(&str, &str)]) -> Value {
        let query = query.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
        self.driver.view(0, "ops", &query).unwrap().unwrap()
    }
}
