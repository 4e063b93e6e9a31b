//! The cases of tests/data/streams, whose expected rows are those that Kafka Streams gave.

use std::collections::BTreeMap;
use std::fs;

use serde_json::{Value, json};

use crate::offline::{json_lines, run_in};
use crate::support::{App, Kafka, data, scratch, wait_for, wait_for_some};

struct Case(Value);

/// A result's key, the bounds in its headers, and its value.
type Written = (String, [Option<String>; 2], Value);

impl Case {
    fn all() -> Vec<Self> {
        let cases = json_lines(&fs::read_to_string(data("streams/cases.jsonl")).unwrap());
        assert!(!cases.is_empty());
        cases.into_iter().map(Self).collect()
    }

    /// Its records in partitions by key, with `suffix` after each key and group, so that copies can share a topic.
    fn records(&self, suffix: &str, partitions: usize) -> Vec<Value> {
        let mut records = self.0["records"].as_array().unwrap().clone();
        for record in &mut records {
            let number = record["key"].as_str().unwrap().bytes().chain(suffix.bytes()).map(usize::from).sum::<usize>();
            record["partition"] = if self.0["one_partition"] == true { 0 } else { number % partitions }.into();
            for place in ["/key", "/payload/ref"] {
                if let Some(Value::String(name)) = record.pointer_mut(place) {
                    name.push_str(suffix);
                }
            }
        }
        records
    }

    fn expected(&self, suffixes: &[String]) -> Vec<String> {
        let row = |(row, suffix): (&Value, &String)| {
            let mut fields = row.as_object().unwrap().clone();
            outline(&format!("{}{suffix}", fields.remove("key").unwrap().as_str().unwrap()), &fields.into())
        };
        let rows =
            self.0["expected"].as_array().unwrap().iter().flat_map(|row| suffixes.iter().map(move |it| (row, it)));
        sorted(rows.map(row))
    }

    /// Every record of a stream, and of a table the last of each key and window.
    fn rows(&self, written: impl Iterator<Item = Written>) -> Vec<String> {
        let is_table = self.0["result"] == "table";
        let rows =
            written.enumerate().map(|(at, (key, span, value))| ((key, span, if is_table { 0 } else { at }), value));
        let rows = BTreeMap::from_iter(rows).into_iter().filter(|(_, value)| !value.is_null());
        sorted(rows.map(|((key, ..), value)| outline(&key, &value)))
    }
}

fn outline(key: &str, value: &Value) -> String {
    format!(
        "{key} {:?}",
        BTreeMap::from_iter(value.as_object().unwrap().iter().map(|(name, it)| (name, it.to_string())))
    )
}

fn sorted(rows: impl Iterator<Item = String>) -> Vec<String> {
    let mut rows = Vec::from_iter(rows);
    rows.sort();
    rows
}

/// The same lines in another order, but with each partition's in theirs.
fn interleaved(lines: Vec<Value>, random: &mut fastrand::Rng) -> Vec<Value> {
    let mut partitions = BTreeMap::<_, Vec<Value>>::new();
    lines
        .into_iter()
        .rev()
        .for_each(|line| partitions.entry(format!("{} {}", line["topic"], line["partition"])).or_default().push(line));
    let mut turns = Vec::from_iter(partitions.iter().flat_map(|(name, lines)| vec![name.clone(); lines.len()]));
    if random.bool() {
        random.shuffle(&mut turns)
    } else {
        turns.rotate_left(random.usize(..8))
    }
    turns.iter().map(|name| partitions.get_mut(name).unwrap().pop().unwrap()).collect()
}

#[test]
fn replay_gives_each_cases_rows_however_the_partitions_interleave() {
    for case in Case::all() {
        let dir = scratch();
        fs::write(dir.path().join("case.yaml"), case.0["topology"].to_string()).unwrap();
        for seed in 0..8 {
            let lines = case.records("", 1 + seed % 4);
            let lines = if seed == 0 { lines } else { interleaved(lines, &mut fastrand::Rng::with_seed(seed as u64)) };
            let lines: String = lines.iter().map(|line| format!("{line}\n")).collect();
            let written =
                json_lines(&run_in(dir.path(), &["replay", "-t", "case.yaml", "--format", "json"], &lines).ok());
            let is_late =
                |line: &Value| case.0["one_partition"] == true && line["headers"]["tidemark.reason"] == "late";
            let result = |line: Value| {
                assert_eq!(line["topic"], "out", "{line}");
                let value = line["payload"].as_str().map_or(line["payload"].clone(), |text| text.parse().unwrap());
                let span = ["window.start", "window.end"].map(|name| line["headers"][name].as_str().map(str::to_owned));
                (line["key"].as_str().unwrap().to_owned(), span, value)
            };
            let found = case.rows(written.into_iter().filter(|line| !is_late(line)).map(result));
            assert_eq!(found, case.expected(&[String::new()]), "{}, seed {seed}", case.0["name"]);
        }
    }
}

/// All cases as one application, in which each has its own topics and its own step.
fn together(cases: &[Case]) -> App {
    let mut all = json!({"application": "a", "partitions": 2, "idle": "2s", "dead_letter": "dead"});
    for (number, Case(case)) in cases.iter().enumerate() {
        let own = |name: &Value| json!(format!("{}{number}", name.as_str().unwrap()));
        for section in ["sources", "processors", "sinks"] {
            for (name, mut part) in case["topology"][section].as_object().unwrap().clone() {
                part.get_mut("topic").into_iter().for_each(|topic| *topic = own(topic));
                let inputs = part.get_mut("inputs").and_then(Value::as_array_mut);
                inputs.into_iter().flatten().for_each(|input| *input = own(input));
                all[section][format!("{name}{number}")] = part;
            }
        }
    }
    App::from_yaml(Kafka::shared(), &all.to_string())
}

#[test]
fn two_instances_give_each_cases_rows_though_one_is_killed() {
    let suffixes = Vec::from_iter((0..40).map(|copy| if copy == 0 { String::new() } else { format!("-{copy}") }));
    let (cases, now) = (Case::all(), jiff::Timestamp::now().as_millisecond());
    let app = together(&cases);
    app.create_sources(3);
    // Their times are long past, and the broker must keep them. Whole minutes keep every window's place.
    let shift = (now - 3_600_000 - cases[0].0["records"][0]["ts"].as_i64().unwrap()) / 60_000 * 60_000;
    let producer = app.kafka.producer();
    for (number, case) in cases.iter().enumerate() {
        let copies = Vec::from_iter(suffixes.iter().map(|suffix| case.records(suffix, 3)));
        for mut line in (0..copies[0].len()).flat_map(|at| copies.iter().map(move |copy| copy[at].clone())) {
            line["ts"] = (line["ts"].as_i64().unwrap() + shift).into();
            producer.send_line(&app.topic(&format!("{}{number}", line["topic"].as_str().unwrap())), &line);
        }
    }
    producer.flush();

    let both = [app.spawn(&[]), app.spawn(&[])];
    let has_worked =
        |task: &Value| task["topic"].as_str().unwrap().ends_with("-input") && task["offset"].as_i64() > Some(0);
    let first = wait_for_some("one to have state", || both.iter().position(|it| it.tasks().iter().any(has_worked)));
    both[first].kill();
    let second = &both[1 - first];

    let rows = |number: usize| {
        let result = |message: crate::support::Message| {
            let (span, mut value) =
                (["window.start", "window.end"].map(|it| message.header(it).map(str::to_owned)), message.json());
            for bound in ["window_start", "window_end"] {
                value.get_mut(bound).into_iter().for_each(|bound| *bound = (bound.as_i64().unwrap() - shift).into());
            }
            (String::from_utf8_lossy(&message.key).into_owned(), span, value)
        };
        cases[number].rows(app.read(&format!("out{number}")).into_iter().map(result))
    };
    for (number, case) in cases.iter().enumerate() {
        second.wait_until(&format!("the rows of {}", case.0["name"]), || {
            (rows(number) == case.expected(&suffixes)).then_some(())
        });
    }
    wait_for("all input to be read", || second.tasks().iter().all(|task| task["lag"] == 0));
    assert!(second.terminate().success());
    for (number, case) in cases.iter().enumerate() {
        assert_eq!(rows(number), case.expected(&suffixes), "{}", case.0["name"]);
    }
    assert!(super::dead_letters(&app).iter().all(|letter| letter.starts_with("late: ") && !letter.contains("idle")));
}
