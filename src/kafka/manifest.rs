//! The application's own record of its resets and of which topics are its topics.
//!
//! It is one small partition that is never compacted. Instances may write the same thing at once; the first counts.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Cluster, Error};
use crate::engine::Plan;
use crate::record::Record;
use crate::runtime::Edge;

const FORMAT: u64 = 1;

/// A topic as it was when the application first saw it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Known {
    pub id: String,
    pub partitions: i32,
    /// Where each partition is first read, for a source that starts at `latest`.
    pub starts: Vec<i64>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub(crate) enum Entry {
    Topic {
        generation: u32,
        name: String,
        known: Known,
    },
    /// A reset has begun. No instance may run until it ends or is called off.
    Resetting,
    CalledOff,
    /// A reset has ended. `ends` has each source topic's end offsets.
    Reset {
        ends: BTreeMap<String, Vec<i64>>,
    },
}

#[derive(Serialize)]
struct Versioned<'a> {
    format: u64,
    #[serde(flatten)]
    entry: &'a Entry,
}

/// The sum of the entries read so far.
#[derive(Clone, Debug, Default)]
pub(crate) struct Manifest {
    pub generation: u32,
    pub resetting: bool,
    pub reset_at: BTreeMap<String, Vec<i64>>,
    pub topics: BTreeMap<String, Known>,
    /// Why an entry could not be read.
    pub unreadable: Option<String>,
    read_to: i64,
}

impl Manifest {
    /// Reads the entries that are new.
    pub fn refresh(&mut self, cluster: &Cluster, plan: &Plan) -> Result<(), Error> {
        let topic = plan.manifest_topic();
        let end = cluster.offsets(&topic, Edge::End)?.first().copied().unwrap_or_default();
        let _ = cluster.read(&topic, 0, self.read_to..end, &mut |origin, record| {
            match read(record) {
                Some(entry) => self.add(entry),
                None => {
                    self.unreadable = Some(format!(
                        "offset {} of {topic} is not of format {FORMAT}; a newer tidemark or another program wrote it",
                        origin.offset
                    ))
                }
            }
            self.read_to = origin.offset + 1;
            ControlFlow::Continue(())
        })?;
        Ok(())
    }

    /// Writes entries, and reads up to them.
    pub fn append(&mut self, cluster: &Cluster, plan: &Plan, entries: &[Entry]) -> Result<(), Error> {
        let mut sender = cluster.sender()?;
        for entry in entries {
            let json = serde_json::to_vec(&Versioned { format: FORMAT, entry }).expect("an entry is JSON");
            sender.send(&plan.manifest_topic(), Some(0), &Record { value: Some(json.into()), ..Record::default() })?;
        }
        sender.flush(Duration::from_secs(10))?;
        self.refresh(cluster, plan)
    }

    /// The id of a topic that it knows.
    pub fn id_of(&self, topic: &str) -> String {
        self.topics.get(topic).map(|known| known.id.clone()).unwrap_or_default()
    }

    fn add(&mut self, entry: Entry) {
        match entry {
            Entry::Topic { generation, name, known } if generation == self.generation => {
                _ = self.topics.entry(name).or_insert(known)
            }
            Entry::Topic { .. } => {}
            Entry::Resetting => self.resetting = true,
            Entry::CalledOff => self.resetting = false,
            Entry::Reset { ends } => {
                *self =
                    Self { generation: self.generation + 1, reset_at: ends, read_to: self.read_to, ..Self::default() };
            }
        }
    }
}

fn read(record: &Record) -> Option<Entry> {
    let json: serde_json::Value = serde_json::from_slice(record.value.as_deref()?).ok()?;
    (json["format"] == FORMAT).then(|| serde_json::from_value(json).ok())?
}
