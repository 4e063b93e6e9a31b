//! Yesterday's runs through a join and two windows in a row. What comes out must be what `replay` gives, each row once.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::Ordering::Relaxed;
use std::thread::sleep;
use std::time::{Duration, Instant};

use rdkafka::Message;
use serde_json::{Value, json};

use crate::job::{Findings, scan};
use crate::load::{Dials, Throttle};
use crate::rig::{APP, PARTITIONS, RECOVERY, Rig};
use crate::support::Client;

pub const OUTPUTS: [&str; 3] = ["rates", "spells", "dead-letters"];

const TEAMS: usize = 300;

/// One line in so many is a change of the table.
const CHANGE_EVERY: usize = 20;

/// The milliseconds between one line and the next.
const STEP: i64 = 10;

pub fn describe(topology: &mut Value) {
    let sink = |step: &str| json!({"topic": format!("{APP}-{step}"), "inputs": [step], "format": "json"});
    let rates = json!({"runs": "count", "sum": {"sum": "value.n"}, "last": {"last": "value.n"}});
    // A fault can keep the load away for any time.
    topology["idle"] = "off".into();
    topology["sources"] = json!({"runs": {"topic": "runs", "format": "json"}, "teams": {"topic": "teams", "format": "json", "table": true}});
    topology["processors"] = json!({
        "owned": {"type": "join", "inputs": ["runs", "teams"], "via": "left.team", "as_of": "event", "history": "20s",
                  "value": {"lane": "right.lane", "n": "left.n"}},
        "rates": {"type": "aggregate", "inputs": ["owned"], "by": "value.lane", "window": {"tumbling": "5s"},
                  "grace": "3s", "emit": "final", "fields": rates},
        "spells": {"type": "aggregate", "inputs": ["rates"], "by": "key / 10", "window": {"hopping": "30s", "every": "10s"},
                   "grace": "0s", "emit": "final", "fields": {"runs": {"sum": "value.runs"}, "first": {"first": "value.sum"}}},
    });
    topology["sinks"] = json!({"rates": sink("rates"), "spells": sink("spells")});
}

pub struct Backfill {
    records: usize,
    /// When the first record is timed.
    start: i64,
}

/// A result's topic, key and value. A dead letter's value is its record's.
type Row = (String, String, String);

impl Backfill {
    pub fn new(records: usize) -> Self {
        Self { records, start: jiff::Timestamp::now().as_millisecond() - 86_400_000 }
    }

    /// A fifth is there before the first instance.
    pub fn history(&self) -> usize {
        self.records / 5
    }

    /// The partitions' times differ by up to a minute, and one record in fifty is out of order. The table is in order, and
    /// ahead of them all. At the end, a record for each partition closes every window before it.
    fn line(&self, index: usize) -> Value {
        let (mut random, now) = (fastrand::Rng::with_seed(index as u64), self.start + index as i64 * STEP);
        let (team, partition) = (random.usize(..TEAMS), random.i32(0..PARTITIONS));
        let run = |partition: i32, ts: i64| json!({"topic": "runs", "partition": partition, "ts": ts, "key": index.to_string(), "payload": {"team": team, "n": index}});
        match self.records - index {
            left if left <= PARTITIONS as usize => run(left as i32 - 1, now + 600_000),
            _ if index.is_multiple_of(CHANGE_EVERY) => {
                let row = (random.u8(..10) > 0).then(|| json!({"lane": random.u8(..100)}));
                json!({"topic": "teams", "partition": team % PARTITIONS as usize, "ts": now, "key": team.to_string(), "payload": row})
            }
            _ => run(
                partition,
                now - 5_000
                    - i64::from(partition) * 12_000
                    - if random.u8(..50) == 0 { random.i64(0..30_000) } else { 0 },
            ),
        }
    }

    /// Sends these lines, at the rate on the dial if there is one.
    pub fn send(&self, kafka: &Client, lines: std::ops::Range<usize>, dials: Option<&Dials>) {
        let (producer, mut throttle) = (kafka.producer(), dials.map(Throttle::new));
        for line in lines.map(|index| self.line(index)) {
            producer.send_line(line["topic"].as_str().unwrap(), &line);
            // No run may reach its topic before an earlier change does, and runs are five seconds behind the table.
            if line["topic"] == "teams" && (line["ts"].as_i64().unwrap() - self.start) % 4_000 == 0 {
                producer.flush_for(RECOVERY * 3);
            }
            if throttle.as_mut().is_some_and(|throttle| !throttle.sent(1)) {
                return;
            }
        }
        producer.flush();
    }

    /// The lines that the sources have, each partition's in its own order. When a broker is lost, a producer with no
    /// transactions can write a batch again under a new epoch, and those copies are input like any other.
    pub fn received(&self, kafka: &Client) -> Vec<usize> {
        let (mut lines, mut latest) = (Vec::new(), HashMap::new());
        for topic in ["runs", "teams"] {
            scan(kafka, topic, |message| {
                // A run's time is disordered, and a change's key is its team.
                let index: usize = match topic {
                    "runs" => message.key_view::<str>().unwrap().unwrap().parse().unwrap(),
                    _ => ((message.timestamp().to_millis().unwrap() - self.start) / STEP) as usize,
                };
                let place = latest.entry((topic, message.partition())).or_default();
                *place = index.max(*place);
                lines.push((*place, index));
            });
        }
        lines.sort_by_key(|(place, _)| *place);
        let lines = Vec::from_iter(lines.into_iter().map(|(_, index)| index));
        assert_eq!(HashSet::<&usize>::from_iter(&lines).len(), self.records, "the sources lack some of the load");
        lines
    }

    pub fn expected(&self, rig: &Rig, received: &[usize]) -> Vec<Row> {
        let replayed = rig.replay(received.iter().map(|index| format!("{}\n", self.line(*index))).collect());
        let row = |line: &str| {
            let line: Value = serde_json::from_str(line).unwrap();
            let value = line["payload"].as_str().map_or(line["payload"].clone(), |text| text.parse().unwrap());
            (line["topic"].as_str().unwrap().to_owned(), line["key"].as_str().unwrap().to_owned(), value.to_string())
        };
        let rows = Vec::from_iter(replayed.lines().map(row));
        assert!(
            OUTPUTS.iter().all(|name| rows.iter().any(|row| row.0 == format!("{APP}-{name}"))),
            "a topic gets nothing"
        );
        rows
    }

    pub fn written(kafka: &Client) -> Vec<Row> {
        let mut rows = Vec::new();
        for topic in OUTPUTS.map(|name| format!("{APP}-{name}")) {
            scan(kafka, &topic, |message| {
                let value: Value = serde_json::from_slice(message.payload().unwrap()).unwrap();
                rows.push((topic.clone(), String::from_utf8_lossy(message.key().unwrap()).into(), value.to_string()));
            });
        }
        rows
    }

    /// Returns when there are as many rows as are expected, or when no more have come for long.
    pub fn wait_for(expected: usize, rig: &Rig, dials: &Dials) {
        let mut moved = Instant::now();
        while moved.elapsed() < RECOVERY {
            match Self::written(&rig.brokers.client).len() {
                count if count >= expected => return,
                count if dials.consumed.swap(count, Relaxed) < count => moved = Instant::now(),
                _ => sleep(Duration::from_millis(250)),
            }
        }
        rig.save_tasks();
    }

    pub fn check(expected: &[Row], written: &[Row], findings: &mut Findings) {
        findings.compare("the row", expected, written);
    }
}
