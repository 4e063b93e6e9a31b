//! The group scenarios, in `replay` and produced by kcat to a real broker.

use std::collections::BTreeSet;

use super::*;
use crate::support::{Spread, data, output, scenario, tidemark, wait_for_some};

struct Case {
    input: &'static str,
    topology: &'static str,
    spread: Spread,
    /// Some fields of each group's last ledger event.
    groups: Value,
    /// Some fields of the event that completes group `g`, where they differ from the last.
    completion: Option<Value>,
    dead_letters: &'static [&'static str],
    /// The class of each entry of lane `default`, where the order of arrival cannot change them.
    entries: Option<&'static [&'static str]>,
}

impl Case {
    fn new(input: &'static str, topology: &'static str, groups: Value) -> Self {
        Self { input, topology, spread: Spread::ByKey, groups, completion: None, dead_letters: &[], entries: None }
    }

    fn holds(&self) {
        self.check(&self.replayed());
        self.check(&self.run_on_a_broker());
    }

    fn replayed(&self) -> Vec<Value> {
        let mut replay = tidemark(&["replay", "--format", "json", "-t"]);
        replay
            .args([format!("{}.yaml", self.topology), format!("{}.jsonl", self.input)])
            .current_dir(data("scenarios"));
        output(replay, "").ok().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// What was written, in the form that `replay` prints.
    fn run_on_a_broker(&self) -> Vec<Value> {
        let app = App::new(self.topology);
        // The deadlines must have passed, as they have by the end of a replay.
        assert!(self.input != "endings" || jiff::Timestamp::now() > "2026-12-01T09:02:00Z".parse().unwrap());
        app.produce(&scenario(self.input), self.spread);
        let used: BTreeSet<_> = app.read("responses").iter().map(|record| record.partition).collect();
        assert_eq!(used.len() > 1, self.spread == Spread::ByKey, "the input lies in partitions {used:?}");

        let _instance = app.run(&[]);
        for (group, expected) in self.groups.as_object().unwrap() {
            app.wait_for("ledger", &format!("{group}: {expected}"), |event| {
                event["group"] == **group && shows(event, expected)
            });
        }
        if let Some(entries) = self.entries {
            app.wait_for("digests", "the last entry", |digest| digest["observed_seq"] == entries.len());
        }
        wait_for_some("the dead letters", || (app.read("dead-letters").len() >= self.dead_letters.len()).then_some(()));
        let line = |topic: &str, message: &Message| {
            let headers: Value = message.headers.iter().cloned().collect();
            json!({"topic": topic, "headers": headers, "payload": message.json()})
        };
        let lines = |topic| app.read(topic).iter().map(|message| line(topic, message)).collect::<Vec<_>>();
        ["ledger", "dead-letters", "digests"].into_iter().flat_map(lines).collect()
    }

    fn check(&self, written: &[Value]) {
        let of = |topic: &'static str| written.iter().filter(move |line| line["topic"] == topic);
        let typed = |line: &Value| (line["headers"]["ce_type"].as_str().unwrap().to_owned(), line["payload"].clone());
        let last = completed_once(of("ledger").map(typed));
        assert_eq!(last.len(), self.groups.as_object().unwrap().len());
        for (group, event) in &last {
            assert_shows(event, &self.groups[group]);
        }
        if let Some(completion) = &self.completion {
            assert_shows(&of("ledger").map(typed).find(|(ty, _)| ty == COMPLETED).unwrap().1, completion);
        }
        let reasons: Vec<_> = of("dead-letters").map(|line| line["headers"]["tidemark.reason"].clone()).collect();
        assert_eq!(reasons, self.dead_letters);
        if let Some(classes) = self.entries {
            let entries = of("digests").next_back().unwrap()["payload"]["entries"].as_array().unwrap();
            assert_eq!(entries.iter().map(|entry| entry["class"].clone()).collect::<Vec<_>>(), classes);
        }
    }
}

#[test]
fn a_forged_terminal_is_rejected_under_require() {
    let g = json!({"reason": "all", "succeeded": 2, "failed": 0, "verified": 2, "rejected": 1});
    Case { dead_letters: &["unsigned"], ..Case::new("forged-terminal", "require", json!({"g": g})) }.holds();
}

#[test]
fn a_forged_terminal_is_outranked_under_prefer() {
    let g = json!({"reason": "all", "succeeded": 2, "failed": 0, "verified": 2, "rejected": 0, "conflicts": 1});
    Case::new("forged-terminal", "prefer", json!({"g": g})).holds();
}

#[test]
fn a_late_correction_wakes_the_lane_again_under_prefer() {
    Case {
        spread: Spread::OnePartition,
        completion: Some(json!({"failed": 1})),
        entries: Some(&["actionable", "digest"]),
        ..Case::new("late-correction", "prefer", json!({"g": {"failed": 0, "conflicts": 2}}))
    }
    .holds();
}

#[test]
fn nothing_needs_correcting_under_require() {
    let groups = json!({"g": {"reason": "all", "failed": 0, "rejected": 2}});
    Case {
        dead_letters: &["unsigned"; 2],
        entries: Some(&["digest"]),
        ..Case::new("late-correction", "require", groups)
    }
    .holds();
}

#[test]
fn unsigned_history_counts_and_later_unsigned_events_do_not() {
    let groups = json!({
        "old": {"succeeded": 1, "failed": 1, "verified": 0},
        "new": {"succeeded": 1, "failed": 0, "rejected": 1},
    });
    Case {
        spread: Spread::OnePartition,
        dead_letters: &["unsigned"],
        ..Case::new("unsigned-history", "cut-over", groups)
    }
    .holds();
}

#[test]
fn each_group_ends_for_its_own_reason() {
    let groups = json!({
        "early": {"reason": "all", "failed": 1},
        "quorum": {"reason": "quorum"},
        "cancelled": {"reason": "cancelled"},
        "closed": {"reason": "all", "expected": 1},
        "late": {"reason": "deadline", "succeeded": 2},
        "in-time": {"reason": "all"},
    });
    Case::new("endings", "require", groups).holds();
}
