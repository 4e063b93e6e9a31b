//! An application is repartitioned, backed up and restored, and gives what an untouched twin on the same sources gives.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::{ack, app, held_wake, ids, interrupt, lose_everything, report, wake};
use crate::support::{App, Event, Instance, wait_for};

const TOPOLOGY: &str = "
idle: off
sources:
  responses: {topic: responses}
  wakes: {topic: wakes}
  acks: {topic: acks}
  asks: {topic: asks, format: json, time: value.at}
  answers: {topic: answers, format: json, time: value.at}
  rows: {topic: rows, format: json, table: true}
processors:
  groups: {type: groups, inputs: [responses]}
  lanes: {type: lanes, inputs: [wakes, acks]}
  pairs: {type: join, inputs: [asks, answers], how: left, within: {before: 0s, after: 10s}, grace: 1s, value: {at: left.at, found: right != null}}
  windows: {type: aggregate, inputs: [pairs], by: string(value.found), window: {tumbling: 10s}, grace: 0s, emit: final, fields: {n: count}}
  sessions: {type: aggregate, inputs: [asks], by: value.user, window: {session: 8s}, grace: 1s, emit: final, fields: {n: count}}
  totals: {type: aggregate, inputs: [rows], by: value.team, fields: {n: count}}
sinks:
  ledger: {topic: ledger, inputs: [groups.ledger]}
  digests: {topic: digests, inputs: [lanes.digests]}
  watermarks: {topic: watermarks, inputs: [lanes.watermarks]}
  alarms: {topic: alarms, inputs: [lanes.alarms]}
  pairs: {topic: pairs, inputs: [pairs], format: json, timestamp: now}
  windows: {topic: windows, inputs: [windows, sessions], format: json, timestamp: now}
  totals: {topic: totals, inputs: [totals], format: json}";

const PHASES: usize = 5;
const GROUP: usize = 100;
const LANES: usize = 20;

/// Each phase leaves members running, entries held, deadlines pending, windows open and asks unanswered.
fn send(app: &App, members: usize, phase: usize) {
    let (producer, keys) = (app.kafka.producer(), (members / 100).max(60));
    let respond = |event| producer.send(&app.topic("responses"), &event);
    for member in 0..members {
        let (group, name) = (format!("g-{}", member / GROUP), format!("m-{member}"));
        if phase == 0 && member % GROUP == 0 {
            respond(Event::started(&group, json!({"expected": GROUP})));
        }
        match phase {
            0 => respond(Event::frame(&group, &name)),
            _ if 1 + member % (PHASES - 1) == phase => respond(Event::terminal(&group, &name, member % 7 > 0)),
            _ => {}
        }
    }
    for (name, seconds) in [("near", 6), ("far", 86_400)] {
        let deadline = Timestamp::now() + SignedDuration::from_secs(seconds);
        respond(Event::started(
            &format!("{name}-{phase}"),
            json!({"expected": 1, "deadline_utc": deadline.to_string()}),
        ));
    }
    for lane in (0..LANES).map(|lane| format!("lane-{lane}")) {
        for event in [wake(&lane, &format!("shown-{phase}")), held_wake(&lane, &format!("held-{phase}"))] {
            producer.send(&app.topic("wakes"), &event);
        }
    }
    let json = |topic, key: String, value| producer.send_json(&app.topic(topic), &key, &value);
    for key in 0..keys {
        let at = phase * 7_000 + key * 1_000 / keys;
        json(
            "asks",
            format!("{phase}-{key}"),
            json!({"at": at, "user": format!("u-{}", (key + phase * keys / 4) % (2 * keys))}),
        );
        if key % 3 > 0 {
            json("answers", format!("{}-{key}", phase.wrapping_sub(1)), json!({"at": at}));
        }
        json("rows", key.to_string(), json!({"team": format!("t-{}", (key + phase) % (5 + phase))}));
    }
    for (topic, partition) in ["asks", "answers"].into_iter().flat_map(|topic| [(topic, 0), (topic, 1)]) {
        let at = if phase + 1 == PHASES { 1_000_000 } else { phase * 7_000 + 1_000 };
        let (key, ts) = (format!("{topic}-{phase}-{partition}"), Timestamp::now().as_millisecond());
        let line = json!({"partition": partition, "ts": ts, "key": key, "payload": {"at": at, "user": key}});
        producer.send_line(&app.topic(topic), &line);
    }
    producer.flush();
}

/// What the outputs come to. A key's last record counts, or each final result as often as it was written.
#[derive(Default, PartialEq)]
struct Results {
    latest: BTreeMap<String, Value>,
    finals: BTreeMap<String, usize>,
    /// Records whose revision does not follow their key's last in its generation.
    gaps: usize,
}

impl Results {
    fn of(app: &App) -> Self {
        let mut results = Self::default();
        let ledger = ["status", "reason", "expected", "running", "succeeded", "failed"];
        let digests = ["observed_seq", "consumed_seq", "held_total", "ack"];
        for (topic, fields) in [("ledger", &ledger[..]), ("digests", &digests), ("totals", &["n"])] {
            let mut revisions = BTreeMap::new();
            app.kafka.scan(&app.topic(topic), &[], |record| {
                let (key, data) = (format!("{topic} {}", String::from_utf8_lossy(&record.key)), record.json());
                let mut picked = Vec::from_iter(fields.iter().map(|field| data[field].clone()));
                if topic == "digests" {
                    picked[3] = json!([data["ack"]["upto"], ids(&data["entries"]), ids(&data["held"])]);
                }
                if let Some(revision) = data["revision"].as_u64() {
                    let last = revisions.insert((key.clone(), record.header("ce_source").map(str::to_owned)), revision);
                    results.gaps += usize::from(last.is_some_and(|last| last + 1 != revision));
                }
                results.latest.insert(key, picked.into());
            });
        }
        for topic in ["pairs", "windows", "dead"] {
            app.kafka.scan(&app.topic(topic), &[], |record| {
                let result = format!("{topic} {} {}", String::from_utf8_lossy(&record.key), record.json());
                *results.finals.entry(result).or_default() += 1;
            });
        }
        results
    }

    fn count(&self, is_it: impl Fn(&str, &Value) -> bool) -> usize {
        self.latest.iter().filter(|(key, value)| is_it(key, value)).count()
    }

    /// The first few things that only one of the two has.
    fn differences(&self, other: &Self) -> Vec<String> {
        let lines = |it: &Self| {
            let latest = it.latest.iter().map(|(key, value)| format!("{key}: {value}"));
            BTreeSet::from_iter(latest.chain(it.finals.iter().map(|(result, times)| format!("{result}: {times}"))))
        };
        lines(self).symmetric_difference(&lines(other)).take(10).cloned().collect()
    }
}

fn catch_up(instance: &Instance) {
    let mut best = i64::MAX;
    // Each wait is for progress, so a large backlog may take as long as it needs.
    while best > 0 {
        let lag = || instance.tasks().iter().map(|task| task["lag"].as_i64().unwrap_or(1)).sum::<i64>();
        best = instance.wait_until("less lag", || Some(lag()).filter(|lag| *lag < best));
    }
}

/// Waits until both have done with a phase, and agree.
#[track_caller]
fn assert_same([twin, subject]: [(&App, &Instance); 2], phase: usize, may_repeat: bool) -> Results {
    [twin.1, subject.1].into_iter().for_each(catch_up);
    let mut last = None;
    wait_for("the same results", || {
        let (expected, mut found) = (Results::of(twin.0), Results::of(subject.0));
        found.finals.values_mut().filter(|_| may_repeat).for_each(|times| *times = 1);
        let (differences, fired) = (found.differences(&expected), found.count(|_, value| value[1] == "deadline"));
        eprintln!("phase {phase}: {fired} deadlines, and these differ: {differences:#?}");
        assert_eq!(found.gaps, 0);
        last = Some(found);
        differences.is_empty() && fired == phase + 1
    });
    last.unwrap()
}

fn moves_and_is_restored(members: usize, kills: usize) {
    let seed = std::env::var("SEED").map_or(1, |seed| seed.parse().unwrap());
    let (mut twin, mut subject, mut random) = (app(TOPOLOGY), app(TOPOLOGY), fastrand::Rng::with_seed(seed));
    let sources = subject.topology()["sources"].clone();
    subject.edit(|topology| topology["partitions"] = 12.into());
    twin.edit(|topology| topology["sources"] = sources);
    let mut survive = |app: &App, args: &[&str]| {
        let (cut_short, began) = (interrupt(app, args, kills, &mut random), Instant::now());
        let report = report(app, args);
        eprintln!("{args:?} was cut short {cut_short} times, and then took {:.1?}: {report}", began.elapsed());
        report
    };
    let (untouched, mut instance) = (twin.run(&[]), subject.run(&[]));

    for (phase, partitions) in [(0, 5), (1, 48)] {
        send(&subject, members, phase);
        // It stops with its newest deadline set, and at once, so that some input is unread.
        subject.wait_for("ledger", "the deadline to be set", |group| group["group"] == format!("near-{phase}"));
        assert!(instance.terminate().success());
        subject.edit(|topology| topology["partitions"] = partitions.into());
        let has = report(&subject, &["repartition"]);
        assert!(has["state"].as_array().unwrap().iter().any(|state| state["timers"].as_u64() > Some(0)), "{has}");
        survive(&subject, &["repartition", "--apply"]);
        instance = subject.run(&[]);
        assert_eq!(instance.tasks().iter().filter(|task| task["stage"] == "groups").count(), partitions);
        assert_same([(&twin, &untouched), (&subject, &instance)], phase, false);
    }
    let first = subject.wait_for("digests", "a first digest", |digest| digest["lane"] == "lane-0");
    assert_eq!(ids(&ack(&subject, &first)["consumed"]), ["shown-0"]);

    send(&subject, members, 2);
    survive(&subject, &["backup", "all.backup"]);
    send(&subject, members, 3);
    assert_same([(&twin, &untouched), (&subject, &instance)], 3, false);
    assert!(instance.terminate().success());
    lose_everything(&subject);
    subject.edit(|topology| topology["partitions"] = 12.into());
    survive(&subject, &["restore", "all.backup", "--apply"]);
    instance = subject.run(&[]);
    send(&subject, members, 4);
    let results = assert_same([(&twin, &untouched), (&subject, &instance)], 4, true);

    assert_eq!(results.count(|key, value| key.starts_with("ledger g-") && value[1] == "all"), members / GROUP);
    assert_eq!(results.count(|key, value| key.starts_with("digests") && value[2] == PHASES), LANES);
    for kind in ["\"found\":true", "\"found\":false", "windows true", "windows u-"] {
        assert!(results.finals.keys().filter(|result| result.contains(kind)).count() >= 3, "few of {kind}");
    }
    assert!(instance.terminate().success());
    subject.cli(&["audit"]).ok();
    subject.cli(&["verify"]).ok();
}

#[test]
fn from_12_partitions_to_5_and_48_and_through_a_backup_the_results_are_the_same() {
    moves_and_is_restored(2_000, 2);
}

#[test]
#[ignore = "it is long: `make test-operations`"]
fn with_a_million_members_too() {
    moves_and_is_restored(1_000_000, 5);
}
