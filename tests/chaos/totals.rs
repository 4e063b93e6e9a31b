//! An aggregate over a table: the changes that go in, and the check of what comes out.

use std::collections::HashMap;

use rdkafka::Message;
use serde_json::{Value, json};

use crate::job::{Findings, scan};
use crate::rig::APP;
use crate::support::Client;

const ROWS: usize = 3_000;
/// So few that some have over 512 fields, at which Redis keeps them in order. Five more groups are often empty.
const LARGE_GROUPS: usize = 8;

/// The row that a change is of, and unless it is deleted its group and its number.
pub type Change = (String, Option<(usize, u64)>);

pub fn change(index: usize) -> Change {
    let mut random = fastrand::Rng::with_seed(index as u64);
    let (row, groups) = match random.u8(..4) {
        0 => (ROWS + random.usize(..4), LARGE_GROUPS..LARGE_GROUPS + 5),
        _ => (random.usize(..ROWS), 0..LARGE_GROUPS),
    };
    (format!("row-{row}"), (random.u8(..8) > 0).then(|| (random.usize(groups), random.u64(..1_000_000))))
}

/// Each group's updates, in order.
#[derive(Clone, Default)]
pub struct Totals(pub HashMap<usize, Vec<Value>>);

impl Totals {
    pub fn read(kafka: &Client) -> Self {
        let mut totals = Self::default();
        scan(kafka, &format!("{APP}-totals"), |message| {
            let group = str::from_utf8(message.key().unwrap()).unwrap().parse().unwrap();
            let row = message.payload().map_or(Value::Null, |bytes| serde_json::from_slice(bytes).unwrap());
            totals.0.entry(group).or_default().push(row);
        });
        totals
    }

    /// A change updates the group that its row was in and the one that it is in, once each.
    pub fn check(&self, changes: &[Change], findings: &mut Findings) {
        let (mut rows, mut updates) = (HashMap::<String, (usize, u64)>::new(), HashMap::<usize, usize>::new());
        for (row, new) in changes.iter().cloned() {
            let mut groups = Vec::from_iter(rows.remove(&row).into_iter().chain(new).map(|(group, _)| group));
            groups.dedup();
            groups.into_iter().for_each(|group| *updates.entry(group).or_default() += 1);
            rows.extend(new.map(|new| (row, new)));
        }
        for (group, due) in updates {
            let numbers = Vec::from_iter(rows.values().filter(|row| row.0 == group).map(|row| row.1));
            let sum: u64 = numbers.iter().sum();
            let wanted = numbers.iter().max().map(|most| json!({"rows": numbers.len(), "sum": sum, "most": most}));
            let written = self.0.get(&group).map_or(&[][..], Vec::as_slice);
            let what =
                format_args!("total {group} has {} updates of {due}, and is {:?}", written.len(), written.last());
            if written.len() > due {
                findings.duplicate((written.len() - due) as u64, what);
            } else if written.len() < due || written.last() != Some(&wanted.unwrap_or_default()) {
                findings.lose((due - written.len()).max(1) as u64, what);
            }
        }
    }
}
