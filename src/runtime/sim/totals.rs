//! A simulated job: an aggregate over a table, whose rows move between groups and are deleted.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::link::Model;
use super::world::{Job, Sent};
use crate::record::{Record, Time};
use crate::runtime::TaskId;

/// Each change so far: a row, and unless it is deleted its group and its number.
#[derive(Default)]
pub struct Totals(Vec<(u8, Option<(u8, u8)>)>);

impl Totals {
    /// The rows at the end, and how many updates each group has had.
    fn expected(&self) -> (BTreeMap<u8, (u8, u8)>, [usize; 3]) {
        let (mut rows, mut updates) = (BTreeMap::new(), [0; 3]);
        for (row, new) in &self.0 {
            let groups = [rows.remove(row), *new].map(|it| it.map(|(group, _)| usize::from(group)));
            (0..3).filter(|group| groups.contains(&Some(*group))).for_each(|group| updates[group] += 1);
            rows.extend(new.map(|new| (*row, new)));
        }
        (rows, updates)
    }
}

impl Job for Totals {
    const TOPOLOGY: &str = "
application: sim
partitions: 2
dead_letter: dead
sources: {in: {topic: in, format: json, table: true}}
processors:
  totals:
    type: aggregate
    inputs: [in]
    by: value.group
    fields: {rows: count, sum: {sum: value.n}, most: {max: value.n}}
sinks: {out: {topic: out, inputs: [totals], format: json}}
";

    fn next(&mut self, _: Time, random: &mut fastrand::Rng) -> Sent {
        let (row, new) = (random.u8(..6), (random.u8(..5) > 0).then(|| (random.u8(..3), random.u8(..))));
        self.0.push((row, new));
        let value = new.map(|(group, n)| json!({"group": group, "n": n}).to_string().into_bytes().into());
        ("in", (row % 2).into(), Record { value, ..Record::default().with_key(row.to_string()) })
    }

    fn outputs(&self) -> usize {
        self.expected().1.iter().sum()
    }

    fn check(&self, model: &Model) -> Result<(), String> {
        let (rows, updates) = self.expected();
        let written = model.broker.history.get(&TaskId { topic: "out".into(), partition: 0 });
        for (group, updates) in (0..).zip(updates) {
            let numbers = Vec::from_iter(rows.values().filter(|row| row.0 == group).map(|row| u64::from(row.1)));
            let sum: u64 = numbers.iter().sum();
            let wanted = numbers.iter().max().map(|most| json!({"rows": numbers.len(), "sum": sum, "most": most}));
            let is_its = |record: &&Record| record.key() == Some(group.to_string().as_bytes());
            let its = Vec::from_iter(written.into_iter().flat_map(BTreeMap::values).filter(is_its));
            let last: Option<Value> = its.last().and_then(|record| serde_json::from_slice(record.value()?).ok());
            if (its.len(), &last) != (updates, &wanted) {
                return Err(format!("group {group} is {last:?} after {}, not {wanted:?} after {updates}", its.len()));
            }
        }
        Ok(())
    }
}
