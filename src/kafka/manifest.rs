//! The application's own record of its generations, of its topologies, and of which topics are its topics.
//!
//! It is one small partition that is never compacted. Instances may write the same thing at once; the first counts.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{ControlFlow, Range};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Cluster, Error};
use crate::engine::{Ends, Plan, Resets};
use crate::record::{Record, Time};
use crate::runtime::Edge;
use crate::topology::layout::Layout;
use crate::topology::rollouts::{Choice, Rollouts};

const FORMAT: u64 = 1;

/// A topic as it was when the application first saw it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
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
    Layout {
        generation: u32,
        layout: Layout,
    },
    Choice(Choice),
    /// A backup asks that nothing be committed in this time.
    Pause(Range<Time>),
    /// A reset has begun. No instance may run until it ends or is called off.
    Resetting,
    CalledOff,
    /// A reset has ended. `ends` has each source topic's end offsets.
    Reset {
        ends: Ends,
    },
    /// The same, where a processor had a later generation than the application.
    ResetTo {
        generation: u32,
        ends: Ends,
    },
    Rebuilding(Rebuild),
    Rebuilt(Rebuilt),
}

/// A restore or a repartition that has begun. No instance may run until it ends or is called off.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Rebuild {
    /// Random. A command that is run again takes over, and the earlier run can then record nothing.
    pub run: String,
    pub work: Work,
    /// Those whose topics it, or a run before it, may have made.
    pub stores: BTreeSet<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Work {
    Restore {
        generation: u32,
    },
    /// The state is being copied to the staging topic.
    Stage,
    /// That has all of it, and the other topics may be in any state.
    Refill,
}

/// The application as a restore or a repartition has left it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Rebuilt {
    pub run: String,
    pub generation: u32,
    pub reset_at: Ends,
    pub layout: Layout,
    pub topics: BTreeMap<String, Known>,
    /// The checksum of the backup that was restored.
    pub backup: Option<String>,
}

/// The sum of the entries read so far.
#[derive(Clone, Debug, Default)]
pub(crate) struct Manifest {
    pub resets: Resets,
    pub resetting: bool,
    pub rebuild: Option<Rebuild>,
    /// How often the internal topics have been replaced.
    pub renewals: u32,
    /// The checksum of the backup that they were last filled from.
    pub backup: Option<String>,
    pub topics: BTreeMap<String, Known>,
    pub rollouts: Rollouts,
    /// The steps whose state has been dropped.
    pub dropped: BTreeSet<String>,
    pub pause: Option<Range<Time>>,
    /// Why an entry could not be read.
    pub unreadable: Option<String>,
    read_to: i64,
}

impl Manifest {
    /// All of it. It is empty if its topic is missing.
    pub fn read(cluster: &Cluster, plan: &Plan) -> Result<Self, Error> {
        let mut manifest = Self::default();
        manifest.refresh(cluster, plan).map(|()| manifest)
    }

    /// Reads the entries that are new.
    pub fn refresh(&mut self, cluster: &Cluster, plan: &Plan) -> Result<(), Error> {
        let topic = plan.manifest_topic();
        let end = cluster.offsets(&topic, Edge::End)?.first().copied().unwrap_or_default();
        let _ = cluster.read(&topic, 0, self.read_to..end, &mut |origin, record| {
            match read(record) {
                Some(entry) => self.add(plan, entry),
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
            let json = write(entry).to_string().into_bytes();
            sender.send(&plan.manifest_topic(), Some(0), &Record { value: Some(json.into()), ..Record::default() })?;
        }
        sender.flush(Duration::from_secs(10))?;
        self.refresh(cluster, plan)
    }

    /// Records a layout. False if another has come first.
    pub fn append_layout(&mut self, cluster: &Cluster, plan: &Plan, layout: &Layout) -> Result<bool, Error> {
        self.append(cluster, plan, &[Entry::Layout { generation: self.resets.generation, layout: layout.clone() }])?;
        Ok(self.rollouts.current.as_ref() == Some(layout))
    }

    /// The id of a topic that it knows.
    pub fn id_of(&self, topic: &str) -> String {
        self.topics.get(topic).map(|known| known.id.clone()).unwrap_or_default()
    }

    /// Why the application must be left alone for now, if it must.
    pub fn obstacle(&self) -> Option<String> {
        let unfinished = |what: &str, command: &str| {
            format!(
                "a {what} of this application has begun and not ended; let it end, or run `tidemark {command} --apply` again"
            )
        };
        let rebuild = self.rebuild.as_ref().map(|rebuild| match rebuild.work {
            Work::Restore { .. } => unfinished("restore", "restore FILE"),
            Work::Stage | Work::Refill => unfinished("repartition", "repartition"),
        });
        self.unreadable.clone().or(self.resetting.then(|| unfinished("reset", "reset"))).or(rebuild)
    }

    /// The same for an instance that began after so many renewals.
    pub fn obstacle_since(&self, renewals: u32) -> Option<String> {
        let renewed =
            "the application was reset, restored or repartitioned while this instance was away; start it again";
        self.obstacle().or_else(|| (self.renewals != renewals).then(|| renewed.into()))
    }

    /// False until an instance has made all of its topics. Until then a first layout can take the place of another.
    pub fn has_run(&self, plan: &Plan) -> bool {
        self.topics.contains_key(&plan.claims_topic())
    }

    /// The layout of an application that the first release began, and that has recorded none yet.
    pub fn inferred_layout(&self, plan: &Plan) -> Option<Layout> {
        (self.rollouts.current.is_none() && self.has_run(plan))
            .then(|| Layout::inferred(self.known_stores(plan), self.resets.generation))
    }

    /// The stores whose topics it knows, with their partitions.
    pub fn known_stores<'a>(&'a self, plan: &'a Plan) -> impl Iterator<Item = (&'a str, i32)> {
        let stores = self.topics.iter().filter_map(|(name, known)| Some((plan.store_of(name)?, known.partitions)));
        stores.filter(|(store, _)| self.topics.contains_key(&plan.store_topics(store).input))
    }

    /// The recorded layout, or else the inferred one.
    pub fn layout(&self, plan: &Plan) -> Option<Layout> {
        self.rollouts.current.clone().filter(|_| self.has_run(plan)).or_else(|| self.inferred_layout(plan))
    }

    /// The highest generation that the application or any of its processors has had.
    pub fn highest_generation(&self) -> u32 {
        self.rollouts.highest.max(self.resets.generation)
    }

    /// The entry that ends a reset.
    pub fn reset(&self, ends: Ends) -> Entry {
        match self.highest_generation() {
            highest if highest == self.resets.generation => Entry::Reset { ends },
            highest => Entry::ResetTo { generation: highest + 1, ends },
        }
    }

    /// Takes the next entry in.
    pub fn add(&mut self, plan: &Plan, entry: Entry) {
        let is_current = |generation| generation == self.resets.generation;
        match entry {
            Entry::Topic { generation, name, known } if is_current(generation) => {
                _ = self.topics.entry(name).or_insert(known)
            }
            Entry::Layout { generation, mut layout } if is_current(generation) && self.obstacle().is_none() => {
                if layout.serial == 0 && !self.has_run(plan) {
                    layout.serial = self.rollouts.next_serial();
                    return self.rollouts.replace(Some(layout));
                }
                let old = self.rollouts.current.iter().flat_map(|current| &current.stores);
                let dropped = old.filter(|old| layout.stores.iter().all(|store| store.id() != old.id()));
                let dropped =
                    Vec::from_iter(dropped.map(|store| (store.part_of.clone(), plan.store_topics(store.id()))));
                for (step, topics) in self.rollouts.add(layout).then_some(dropped).into_iter().flatten() {
                    self.topics.retain(|name, _| *name != topics.input && *name != topics.changelog);
                    self.dropped.insert(step);
                }
            }
            Entry::Topic { .. } | Entry::Layout { .. } => {}
            Entry::Choice(choice) => self.rollouts.chosen = Some(choice),
            Entry::Pause(pause) => self.pause = Some(pause),
            Entry::Resetting => self.resetting = true,
            Entry::CalledOff => {
                self.resetting = false;
                self.rebuild.take_if(|rebuild| rebuild.work != Work::Refill);
            }
            Entry::Reset { ends } => self.renew(self.resets.generation + 1, ends, None),
            Entry::ResetTo { generation, ends } => self.renew(generation, ends, None),
            Entry::Rebuilding(mut new) => {
                new.stores.extend(self.rebuild.iter().flat_map(|old| old.stores.clone()));
                // Only the run that has staged the state knows that it is whole, and once it is, that is the only copy.
                let follows = match (self.rebuild.as_ref().map(|old| (old.work, &old.run)), new.work) {
                    (Some((Work::Refill, _)), work) => work == Work::Refill,
                    (old, Work::Refill) => old == Some((Work::Stage, &new.run)),
                    _ => true,
                };
                if let Work::Restore { generation } = new.work {
                    self.rollouts.highest = self.rollouts.highest.max(generation);
                }
                self.rebuild = Some(new).filter(|_| follows).or(self.rebuild.take());
            }
            Entry::Rebuilt(Rebuilt { run, generation, reset_at, mut layout, topics, backup }) => {
                if self.rebuild.as_ref().is_some_and(|rebuild| rebuild.run == run) {
                    layout.serial = self.rollouts.next_serial() + 1;
                    self.renew(generation, reset_at, Some(layout));
                    (self.topics, self.backup) = (topics, backup);
                }
            }
        }
    }

    fn renew(&mut self, generation: u32, reset_at: Ends, layout: Option<Layout>) {
        let Self { mut rollouts, renewals, read_to, .. } = std::mem::take(self);
        rollouts.replace(layout);
        *self = Self {
            resets: Resets { generation, reset_at },
            rollouts,
            renewals: renewals + 1,
            read_to,
            ..Self::default()
        };
    }
}

/// The first release stops at a kind that it does not know. An entry that it may ignore is put inside one that it does.
fn write(entry: &Entry) -> Value {
    let is_hidden = match entry {
        Entry::Layout { generation, layout } => layout.is_plain(*generation),
        entry => matches!(entry, Entry::Choice(_) | Entry::Pause(_)),
    };
    let mut json = json!({"format": FORMAT});
    let fields = if is_hidden {
        json!(Entry::Topic { generation: 0, name: String::new(), known: Known::default() })
    } else {
        json!(entry)
    };
    let fields = fields.as_object().into_iter().flatten().map(|(name, value)| (name.clone(), value.clone()));
    json.as_object_mut().expect("it is one").extend(fields.chain(is_hidden.then(|| ("entry".into(), json!(entry)))));
    json
}

fn read(record: &Record) -> Option<Entry> {
    let json: Value = serde_json::from_slice(record.value.as_deref()?).ok()?;
    (json["format"] == FORMAT).then(|| Entry::deserialize(json.get("entry").unwrap_or(&json)).ok())?
}
