//! What the sources have of the load. When a broker is lost, a producer with no transactions can write a batch again
//! under a new epoch, and those copies are input like any other.

use std::collections::{HashMap, HashSet};

use rdkafka::Message;
use serde_json::Value;

use crate::job::{Workload, header, scan};
use crate::load::Load;
use crate::support::Client;
use crate::totals::{self, Change};

/// The inputs of which a copy has an effect. A copy of any other must have none.
#[derive(Clone)]
pub struct Received {
    /// The table's changes, each row's in order.
    pub changes: Vec<Change>,
    /// The member of each forged terminal that came before.
    pub repeated_forgeries: Vec<usize>,
}

impl Received {
    pub fn read(kafka: &Client, sent: &Load) -> Self {
        Self { changes: changes(kafka, sent.changes), repeated_forgeries: repeated_forgeries(kafka, &sent.workload) }
    }
}

fn changes(kafka: &Client, sent: usize) -> Vec<Change> {
    let mut changes = Vec::new();
    if sent > 0 {
        scan(kafka, "rows", |message| {
            let row = message.payload().map(|bytes| serde_json::from_slice::<Value>(bytes).unwrap());
            let new = row.map(|row| (row["group"].as_u64().unwrap() as usize, row["n"].as_u64().unwrap()));
            changes.push((message.key_view::<str>().unwrap().unwrap().to_owned(), new));
        });
    }
    let distinct = HashSet::<Change>::from_iter(changes.iter().cloned());
    assert!(distinct == (0..sent).map(totals::change).collect(), "the source has other changes than were sent");
    changes
}

fn repeated_forgeries(kafka: &Client, sent: &Workload) -> Vec<usize> {
    let members: HashMap<String, usize> =
        sent.forged_members().map(|member| (Workload::forgery_id(member), member)).collect();
    let (mut seen, mut repeated) = (HashSet::new(), Vec::new());
    scan(kafka, "responses", |message| {
        repeated.extend(members.get(header(message, "ce_id")).filter(|member| !seen.insert(**member)));
    });
    repeated
}
