//! What must not grow: outputs with their fields, and a step's cost with the backlog.

use std::collections::BTreeMap;

use super::*;
use crate::agents::lanes::{Lanes, limits};
use crate::api::Cause;
use crate::state::{KeyState, ReadResult};
use crate::{Context, Event, Processor, Setup, Verdict};

#[test]
fn the_largest_fields_on_the_largest_page_fit_a_default_broker() {
    let lane = "\u{1}".repeat(limits::LANE);
    let text = |bytes: usize| "\"".repeat(bytes / 2);
    let wake = |locator: &str| {
        json!({
            "lane": lane, "kind": text(limits::KIND), "id": text(limits::ID), "hash": text(limits::HASH),
            "summary": text(limits::SUMMARY), "locator": {locator: text(limits::LOCATOR - 11)},
        })
    };
    let mut rig = Rig::new("page: 1");
    (0..110).for_each(|_| rig.wake(wake("path")));
    (0..250).for_each(|_| rig.wake(wake("soft")));
    rig.restart(&format!("page: {}", limits::PAGE));
    rig.wake(wake("soft"));
    let digest = rig.last("digests");
    assert!((100..110).contains(&seqs(&digest["entries"]).len()) && (100..250).contains(&seqs(&digest["held"]).len()));
    assert_eq!(seqs(&digest["entries"]).len() as u64 + digest["more"].as_u64().unwrap(), 110);

    let mut acked = Rig::new("gate: [url], page: 1");
    (0..1000)
        .for_each(|_| acked.wake(with(wake("path"), json!({"summary": "", "locator": {"path": "p"}, "kind": "k"}))));
    acked.restart("page: 1000");
    let watermark = acked.ack(json!({"lane": lane, "upto": 1000, "digest": acked.last("digests")["revision"]}));
    let row = json!({"seq": limits::IMPORT_SEQ, "kind": text(limits::KIND), "id": text(limits::ID), "hash": text(limits::HASH)});
    assert!(seqs(&watermark["consumed"]).len() > 800 && row.to_string().len() as u64 * limits::ACK_SPAN < 890_000);

    for rig in [rig, acked] {
        assert!(rig.dead().iter().all(|reason| *reason == "held"));
        assert!(rig.written.iter().all(|written| written.record.size() < 900_000));
    }
}

/// Runs steps as a task does when its cache is empty, and counts what they fetch and write.
struct Cold {
    lanes: Lanes,
    store: BTreeMap<Box<str>, Box<[u8]>>,
    sent: u64,
}

#[derive(Debug, Default)]
struct Cost {
    rounds: usize,
    fields: usize,
    bytes: usize,
}

impl Cold {
    fn step(&mut self, kind: &str, data: Value) -> Cost {
        self.sent += 1;
        let record =
            event(kind, &self.sent.to_string(), Time::default(), &with(json!({"lane": "ops"}), data).to_string());
        let (event, verdict) = (Event::decode(&record).unwrap(), Verdict::default());
        let (mut scope, mut cost) = (KeyState::default(), Cost::default());
        loop {
            let (now, time) = Default::default();
            let cause = Cause {
                key: "ops",
                now,
                time,
                verdict: &verdict,
                input: "in",
                before_reset: false,
                generation: 0,
                stream_time: None,
                step_time: None,
                origin: None,
                trace: None,
            };
            let mut ctx = Context::new(cause, Lanes::FORMAT, &scope, false);
            let keyed = crate::agents::lanes::input::select(&event, self.lanes.gate, |_| Ok(()));
            let outcome = self.lanes.process(keyed.unwrap().unwrap().fact, &mut ctx);
            match ctx.finish() {
                Err(want) => {
                    assert!(!want.all && want.ranges.is_empty());
                    let fields: Vec<_> =
                        want.fields.into_iter().map(|name| (name.clone(), self.store.get(&name).cloned())).collect();
                    cost.rounds += 1;
                    cost.count(fields.iter().map(|(_, value)| value));
                    scope.fill(ReadResult { fields, ..ReadResult::default() });
                }
                Ok(effects) => {
                    outcome.unwrap();
                    cost.count(effects.writes.values());
                    for (name, value) in effects.writes {
                        match value {
                            Some(value) => self.store.insert(name.as_str().into(), value),
                            None => self.store.remove(name.as_str()),
                        };
                    }
                    return cost;
                }
            }
        }
    }

    fn wake(&mut self, held: bool) -> Cost {
        let class = if held { "actionable" } else { "digest" };
        self.step("wake", json!({"kind": "k", "id": self.sent.to_string(), "summary": "", "hash": "h", "class": class}))
    }
}

impl Cost {
    fn count<'a>(&mut self, values: impl Iterator<Item = &'a Option<Box<[u8]>>>) {
        for value in values {
            self.fields += 1;
            self.bytes += value.as_ref().map_or(0, |value| value.len());
        }
    }
}

#[test]
fn a_step_costs_the_same_whatever_the_backlog_and_its_mix() {
    let mixes: [fn(u64) -> bool; 3] = [|n| n % 2 == 0, |n| n % 700 != 0, |n| n % 700 == 0];
    for is_held in mixes {
        let options = serde_json::from_value(json!({"page": 3})).unwrap();
        let mut cold = Cold { lanes: Lanes::new(options, &Setup::default()).unwrap(), store: BTreeMap::new(), sent: 0 };
        (0..3).for_each(|_| _ = cold.wake(false));
        (0..3000).for_each(|n| _ = cold.wake(is_held(n)));
        let costs = [
            cold.wake(true),
            cold.wake(false),
            cold.step("release", json!({"seq": 4, "class": "digest"})),
            cold.step("ack", json!({"upto": 1_000_000})),
        ];
        assert!(costs[3].fields > 30, "the ack consumed entries");
        assert!(costs.iter().all(|cost| cost.rounds <= 12 && cost.fields < 80 && cost.bytes < 10_000), "{costs:?}");
    }
}
