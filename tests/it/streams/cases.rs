//! The cases of tests/data/streams, whose expected rows are those that Kafka Streams gave.

use std::collections::BTreeMap;
use std::fs;

use serde_json::{Value, json};

use super::{rows, send, table};
use crate::offline::{json_lines, run_in};
use crate::support::{App, Kafka, data, scratch, wait_for};

struct Case(Value);

impl Case {
    fn all() -> Vec<Self> {
        let cases = json_lines(&fs::read_to_string(data("streams/cases.jsonl")).unwrap());
        assert!(!cases.is_empty());
        cases.into_iter().map(Self).collect()
    }

    /// Its records, with `suffix` after each key and group, so that several copies can share a topic.
    fn records(&self, suffix: &str) -> Vec<Value> {
        let mut records = self.0["records"].as_array().unwrap().clone();
        for record in &mut records {
            for place in ["/key", "/payload/ref"] {
                if let Some(Value::String(name)) = record.pointer_mut(place) {
                    name.push_str(suffix);
                }
            }
        }
        records
    }

    fn expected(&self, suffix: &str) -> BTreeMap<String, Value> {
        let row = |row: &Value| {
            let mut fields = row.as_object().unwrap().clone();
            (format!("{}{suffix}", fields.remove("key").unwrap().as_str().unwrap()), fields.into())
        };
        self.0["expected"].as_array().unwrap().iter().map(row).collect()
    }
}

#[test]
fn replay_gives_each_cases_rows() {
    for case in Case::all() {
        let dir = scratch();
        fs::write(dir.path().join("case.yaml"), case.0["topology"].to_string()).unwrap();
        let lines: String = case.records("").iter().map(|line| format!("{line}\n")).collect();
        let written = run_in(dir.path(), &["replay", "-t", "case.yaml", "--format", "json"], &lines).ok();
        let change = |line: Value| {
            assert_eq!(line["topic"], "out", "{line}");
            let value = line["payload"].as_str().map_or(line["payload"].clone(), |text| text.parse().unwrap());
            (line["key"].as_str().unwrap().to_owned(), value)
        };
        assert_eq!(table(json_lines(&written).into_iter().map(change)), case.expected(""), "{}", case.0["name"]);
    }
}

#[test]
fn two_instances_give_each_cases_rows_though_one_is_killed() {
    const COPIES: usize = 300;
    for case in Case::all() {
        let app = App::from_yaml(Kafka::shared(), &case.0["topology"].to_string());
        app.create_sources(4);
        let (first, second) = (app.run(&[]), app.run(&[]));
        let runs = |tasks: Vec<Value>| !tasks.is_empty() && tasks.iter().all(|task| task["state"] == "running");
        wait_for("both to have tasks", || runs(first.tasks()) && runs(second.tasks()));

        // The case itself and its copies take turns, so that each has state when the instance dies.
        let suffixes =
            Vec::from_iter((0..COPIES).map(|copy| if copy == 0 { String::new() } else { format!("-{copy}") }));
        let copies = Vec::from_iter(suffixes.iter().map(|suffix| case.records(suffix)));
        let lines = Vec::from_iter((0..copies[0].len()).flat_map(|at| copies.iter().map(move |copy| copy[at].clone())));
        let mut thirds = lines.chunks(lines.len().div_ceil(3)).map(<[Value]>::to_vec);
        send(&app, thirds.next().unwrap());
        app.wait_for("out", "a first row", |row| *row != json!(null));
        send(&app, thirds.next().unwrap());
        first.kill();
        send(&app, thirds.next().unwrap());

        let expected: BTreeMap<_, _> = suffixes.iter().flat_map(|suffix| case.expected(suffix)).collect();
        second.wait_until("the expected rows", || (rows(&app, "out") == expected).then_some(()));
        wait_for("all input to be read", || second.tasks().iter().all(|task| task["lag"] == 0));
        assert!(second.terminate().success());
        assert_eq!(rows(&app, "out"), expected, "{}", case.0["name"]);
        assert_eq!(app.read("dead-letters").len(), 0);
    }
}
