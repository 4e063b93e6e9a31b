//! Simulated jobs of windows and joins, whose results must be those of `replay`.

use std::collections::BTreeMap;

use serde_json::json;

use super::link::Model;
use super::world::{Job, Sent, plan};
use crate::engine::{Input, MemoryDriver, Written};
use crate::record::{Origin, Record, Time};

/// A stream meets a table as of its time, and then two windows in a row. Most of it is history, and the rest comes
/// between the faults. No partition is ever idle.
pub const BACKFILL: usize = 0;

/// All is history, and only idleness can close the last windows. One partition stays empty.
pub const QUIET: usize = 1;

/// Two tables, joined by a foreign key, are met by a stream that waits for all of that.
pub const FOREIGN_KEY: usize = 2;

const TOPOLOGIES: [&str; 3] = [
    "
application: sim
partitions: 2
idle: off
dead_letter: dead
sources: {a: {topic: a, format: json}, b: {topic: b, format: json, table: true}}
processors:
  met: {type: join, inputs: [a, b], via: left.ref, as_of: event, history: 6s, value: {n: left.n, of: right.ref}}
  short: {type: aggregate, inputs: [met], by: value.of, window: {tumbling: 4s}, grace: 1s, emit: final,
          fields: {sum: {sum: value.n}, last: {last: value.n}}}
  long: {type: aggregate, inputs: [short], by: \"'all'\", window: {hopping: 12s, every: 6s}, grace: 0s, emit: final,
         fields: {sum: {sum: value.sum}, first: {first: value.last}}}
sinks: {short: {topic: short, inputs: [short], format: json}, long: {topic: long, inputs: [long], format: json}}
",
    "
application: sim
partitions: 2
idle: 3s
dead_letter: dead
sources: {a: {topic: a, format: json}, b: {topic: b, format: json}}
processors:
  paired: {type: join, inputs: [a, b], how: outer, within: {before: 1s, after: 3s}, grace: 2s,
           value: {n: 'left.?n.orValue(0) + right.?n.orValue(0)'}}
  runs: {type: aggregate, inputs: [paired], window: {session: 2s}, grace: 0s, emit: final, fields: {n: {sum: value.n}}}
  near: {type: aggregate, inputs: [runs], by: '1', window: {sliding: 3s}, grace: 0s, emit: final, fields: {n: {sum: value.n}}}
sinks: {all: {topic: all, inputs: [paired, runs, near], format: json}}
",
    "
application: sim
partitions: 2
dead_letter: dead
sources: {a: {topic: a, format: json, table: true}, b: {topic: b, format: json, table: true}, c: {topic: c, format: json}}
processors:
  rows: {type: join, inputs: [a, b], how: left, via: left.ref, value: {n: left.n, other: right.?n}}
  met: {type: join, inputs: [c, rows], how: left, as_of: latest}
sinks: {rows: {topic: rows, inputs: [rows], format: json}, met: {topic: met, inputs: [met], format: json}}
",
];

/// How many inputs are history.
const HISTORY: usize = 90;

#[derive(Default)]
pub struct Replayed<const WHICH: usize> {
    sent: Vec<Sent>,
    /// The latest time in each partition of `a`, and in `b`.
    latest: [i64; 3],
    expected: Vec<String>,
}

/// Each record as text, in no order. Of the table `rows`, only the last of each key.
fn outline<'r>(written: impl Iterator<Item = (&'r str, &'r Record<'static>)>) -> Vec<String> {
    let (mut all, mut rows) = (Vec::new(), BTreeMap::new());
    for (topic, record) in written {
        let [key, value] = [record.key(), record.value()].map(|part| String::from_utf8_lossy(part.unwrap_or_default()));
        let line = format!("{topic} {key} {value}");
        if topic == "rows" { drop(rows.insert(key.clone(), record.value().and(Some(line)))) } else { all.push(line) }
    }
    all.extend(rows.into_values().flatten());
    all.sort();
    all
}

impl<const WHICH: usize> Replayed<WHICH> {
    fn send(&mut self, topic: &'static str, partition: i32, key: u8, time: i64, value: Option<(u8, u8)>) -> Sent {
        let value = value.map(|(n, other)| json!({"n": n, "ref": other.to_string()}).to_string().into_bytes().into());
        let record = Record { value, ..Record::default().with_key(key.to_string()).with_time(Time::from_millis(time)) };
        self.sent.push_mut((topic, partition, record)).clone()
    }
}

impl<const WHICH: usize> Job for Replayed<WHICH> {
    const TOPOLOGY: &str = TOPOLOGIES[WHICH];
    const INPUTS: (usize, u8) = (HISTORY, if WHICH == BACKFILL { 2 } else { 0 });

    fn instances(seed: u64) -> (usize, usize) {
        if seed.is_multiple_of(3) { (1, 1) } else { (3, 3) }
    }

    fn next(&mut self, _: Time, random: &mut fastrand::Rng) -> Sent {
        let (key, value, count) = (random.u8(..4), (random.u8(..100), random.u8(..4)), self.sent.len());
        let (row, of_key) = (Some(value).filter(|_| random.u8(..6) > 0), i32::from(key % 2));
        match WHICH {
            FOREIGN_KEY if count >= HISTORY - 10 => self.send("c", of_key, key, 0, Some(value)),
            FOREIGN_KEY => self.send(if random.bool() { "a" } else { "b" }, of_key, key, 0, row),
            // The table is in order, and no later change of it is for a time that the stream has had.
            BACKFILL if random.u8(..5) < if count < HISTORY { 3 } else { 1 } => {
                let floor = if count < HISTORY { 0 } else { self.latest[0].max(self.latest[1]) };
                self.latest[2] = self.latest[2].max(floor) + random.i64(1..900);
                self.send("b", of_key, key, self.latest[2], row)
            }
            _ => {
                // One partition's time runs far ahead of the other's, and some records are out of order, or late.
                let which = random.usize(..if WHICH == QUIET { 3 } else { 2 });
                self.latest[which] += random.i64(0..[400, 3_000, 1_000][which]);
                let time = (self.latest[which] - if random.u8(..4) == 0 { random.i64(0..8_000) } else { 0 }).max(0);
                self.send(["a", "a", "b"][which], which as i32 % 2, key, time, Some(value))
            }
        }
    }

    fn end(&mut self) -> Vec<Sent> {
        let far = self.latest.iter().max().unwrap() + 60_000;
        let last =
            (0..2).filter(|_| WHICH == BACKFILL).map(|partition| self.send("a", partition, 0, far, Some((0, 0))));
        let (last, plan, mut written) = (last.collect(), plan::<Self>(), Vec::new());
        let inputs = self.sent.iter().zip(0..).map(|((topic, partition, record), offset)| Input {
            origin: Origin::new(topic, *partition, offset),
            record,
        });
        let (mut driver, emit) = (MemoryDriver::new(plan.clone()), &mut |one: Written| written.push(one));
        driver.feed(&Vec::from_iter(inputs), emit).and_then(|()| driver.advance(Time::from_millis(far), emit)).unwrap();
        self.expected = outline(written.iter().map(|one| (&*one.topic, &one.record)));
        last
    }

    fn outputs(&self) -> usize {
        self.expected.len()
    }

    fn check(&self, model: &Model) -> Result<(), String> {
        let topics = plan::<Self>().output_topics();
        let own = model.broker.history.iter().filter(|(id, _)| topics.contains(&id.topic));
        let found = outline(own.flat_map(|(id, records)| records.values().map(|record| (&*id.topic, record))));
        let beyond =
            |one: &[String], other: &[String]| Vec::from_iter(one.iter().filter(|it| !other.contains(it)).cloned());
        if found != self.expected {
            let (missing, extra) = (beyond(&self.expected, &found), beyond(&found, &self.expected));
            return Err(format!(
                "{} of {} results: it lacks {missing:?}, and has {extra:?}",
                found.len(),
                self.outputs()
            ));
        }
        let fields: usize = model.redis.shards.values().map(|held| held.contents.len()).sum();
        if WHICH == QUIET && fields > 0 { Err(format!("{fields} fields outlast their windows")) } else { Ok(()) }
    }
}
