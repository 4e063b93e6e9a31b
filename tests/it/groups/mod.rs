//! Signed events and group ledgers, through the binary.

mod commands;
mod recovery;
mod scenarios;
mod size;
mod timers;

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::support::{App, Event, Message, wait_for};

const COMPLETED: &str = "dev.tidemark.group.completed.v1";

/// Asserts the fields that `expected` has.
#[track_caller]
fn assert_shows(found: &Value, expected: &Value) {
    assert!(shows(found, expected), "expected {expected} in {found}");
}

fn shows(found: &Value, expected: &Value) -> bool {
    expected.as_object().unwrap().iter().all(|(name, value)| found[name] == *value)
}

/// Each group's last ledger event, given that its revisions count from 1 and it completes exactly once.
#[track_caller]
fn completed_once(events: impl IntoIterator<Item = (String, Value)>) -> BTreeMap<String, Value> {
    let mut groups: BTreeMap<String, (Value, u64, u64)> = BTreeMap::new();
    for (ty, event) in events {
        let (last, revisions, completions) = groups.entry(event["group"].as_str().unwrap().into()).or_default();
        *revisions += 1;
        *completions += u64::from(ty == COMPLETED);
        assert_eq!(event["revision"], *revisions, "a revision is missing or repeated before {event}");
        *last = event;
    }
    for (last, _, completions) in groups.values() {
        assert_eq!(*completions, 1, "completions of {last}");
    }
    groups.into_iter().map(|(group, (last, ..))| (group, last)).collect()
}

#[track_caller]
fn ledger(app: &App) -> BTreeMap<String, Value> {
    completed_once(app.read("ledger").iter().map(|event| (event.header("ce_type").unwrap().into(), event.json())))
}

/// Waits for a ledger event with these fields.
#[track_caller]
fn reaches(app: &App, expected: &Value) -> Value {
    app.wait_for("ledger", &expected.to_string(), |event| shows(event, expected))
}

/// Waits until `tidemark group` shows these fields, which is a moment after the ledger topic does.
#[track_caller]
fn wait_for_view(app: &App, group: &str, expected: &Value) {
    wait_for(&format!("group {group} to show {expected}"), || {
        let output = app.cli(&["group", group, "--limit", "0", "--format", "json"]);
        output.code == 0 && shows(&output.json(), expected)
    });
}

fn reasons(dead_letters: &[Message]) -> Vec<&str> {
    dead_letters.iter().map(|letter| letter.header("tidemark.reason").unwrap()).collect()
}

fn started(group: &str, expected: usize) -> Event {
    Event::started(group, json!({"expected": expected})).signed("bridge-1")
}

fn success(group: &str, member: &str) -> Event {
    Event::terminal(group, member, true).signed("runner-1")
}
