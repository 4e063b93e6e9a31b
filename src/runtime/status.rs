//! What an instance says of itself: its tasks, and what it waits for.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Mutex;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::{TaskId, lock};
use crate::api::Flag;
use crate::record::Time;

/// The poll loop turns ten times a second, except that a rebalance may hold it for a transaction's timeout.
const STUCK_AFTER: Duration = Duration::from_secs(60);

/// The most flagged keys that a task's status names.
pub(crate) const MAX_FLAGGED: usize = 20;

/// ```text
///              ┌──────────────────── lost its lease, or Redis lost its state ───┐
///              ▼                                                                │
/// assigned ─► Claiming ─► admission ─► Restoring ─► Running ────────────────────┤
///              ▲              │                                                 │
///              ├── Refused ◄──┘                                                 │
///              ├── Waiting ◄──── a server is away ──────────────────────────────┤
///              └── Failed  ◄──── a gap, unreadable state, or a panic ───────────┘
/// ```
/// A revocation ends the task in any state. A running task that has input and commits none is shown as `Stalled`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum TaskState {
    #[default]
    Claiming,
    Refused,
    Restoring,
    Running,
    Stalled,
    Waiting,
    Failed,
}

/// What a task is doing or waiting for, which explains a stall.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Activity {
    AwaitingEarlierOwner,
    Restoring,
    Reading,
    Processing,
    ReadingState,
    /// Reading a dead letter's record from its source again.
    Rereading,
    FetchingSchemas,
    /// A new task begins by asking the committer for a lease.
    #[default]
    Committing,
    WritingState,
}

/// A task's having input and committing none of it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Stall {
    pub lasted: Duration,
    pub cause: String,
}

impl fmt::Display for Stall {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "no progress for {} s: {}", self.lasted.as_secs(), self.cause)
    }
}

/// How far a restore has come, in changelog offsets.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Progress {
    pub done: i64,
    pub total: i64,
}

/// A task's flagged keys.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Flagged {
    pub keys: u64,
    /// The sum of their counts.
    pub count: u64,
    /// The keys with the oldest flags, oldest first.
    pub oldest: Vec<(String, Flag)>,
}

impl Flagged {
    pub(super) fn of(flags: &BTreeMap<String, Flag>) -> Self {
        let mut oldest: Vec<_> = flags.iter().collect();
        oldest.sort_by_key(|(_, flag)| flag.since);
        Self {
            keys: flags.len() as u64,
            count: flags.values().map(|flag| flag.count).sum(),
            oldest: oldest.into_iter().take(MAX_FLAGGED).map(|(key, flag)| (key.clone(), *flag)).collect(),
        }
    }
}

/// What is pending in a task's keys.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Pending {
    pub keys: u64,
    pub count: u64,
    pub since: Option<Time>,
}

impl Pending {
    pub(super) fn of(by_key: &BTreeMap<String, Flag>) -> Self {
        let (count, since) = (by_key.values().map(|it| it.count).sum(), by_key.values().map(|it| it.since).min());
        Self { keys: by_key.len() as u64, count, since }
    }
}

/// One row of `/v1/tasks`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct TaskStatus {
    pub topic: String,
    pub partition: i32,
    pub state: TaskState,
    pub epoch: Option<i64>,
    /// The committed offset: the next to be read.
    pub offset: Option<i64>,
    pub lag: Option<i64>,
    /// The admission rules that the last attempt violated.
    pub refusal: Option<Vec<String>>,
    /// The source or processor.
    pub stage: String,
    /// Why it is stalled, refused, waiting or failed.
    pub detail: Option<String>,
    pub restore: Option<Progress>,
    /// How long a due timer has waited for earlier stages, in seconds.
    pub barrier_wait: Option<f64>,
    pub flagged: Flagged,
    pub pending: Pending,
    /// A source partition's stream time, or how far a step's task has come.
    pub time: Option<Time>,
    /// The partition, or the missing topic, that holds the step's time back.
    pub held_by: Option<String>,
    /// The one for which it takes no input: it has run far ahead of that, or its records wait for that table.
    pub paused_for: Option<String>,
    #[serde(skip)]
    pub activity: Activity,
    #[serde(skip)]
    pub stall: Option<Stall>,
}

/// An instance as it last described itself to the others.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct InstanceStatus {
    pub instance: String,
    pub version: String,
    pub tasks: Vec<TaskStatus>,
    pub waiting: Vec<String>,
    /// The fingerprint of its topology.
    pub topology: String,
    pub phase: Phase,
    /// For how many milliseconds it has said nothing since.
    #[serde(skip)]
    pub silence: i64,
}

/// What an instance does about its topology.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Phase {
    /// It has not joined the group yet.
    Starting,
    /// It has. An instance of the first release says nothing else.
    #[default]
    Working,
    /// Its topology was replaced, so it stays out of the group.
    StandingBy,
}

/// Something that an instance lacks.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Dependency {
    Kafka,
    Redis,
    SchemaRegistry,
    /// Room in Redis. Look-ups are answered meanwhile, so the instance is ready.
    RedisMemory,
    /// Transactions that go through.
    Commits(super::TaskKind),
    /// A place in the consumer group, which refuses it.
    Group,
    /// A source topic. The other sources are read meanwhile, so the instance is ready.
    Topic(String),
}

#[derive(Default)]
struct Inner {
    tasks: BTreeMap<TaskId, TaskStatus>,
    missing: BTreeMap<Dependency, String>,
    /// The partitions of the sources and the input topics, as last seen.
    expected_tasks: Option<usize>,
    polled: Option<Instant>,
    topology: String,
    joined: bool,
    is_standing_by: bool,
    stopping: bool,
}

/// The live status of this instance. The runtime writes it; HTTP and metrics read it.
#[derive(Default)]
pub(crate) struct StatusBoard(Mutex<Inner>);

impl StatusBoard {
    /// This instance's tasks, by topic and partition.
    pub fn tasks(&self) -> Vec<TaskStatus> {
        let show = |(_, mut task): (TaskId, TaskStatus)| {
            if let Some(stall) = &task.stall {
                task.detail.get_or_insert_with(|| stall.to_string());
                if task.state == TaskState::Running {
                    task.state = TaskState::Stalled;
                }
            }
            task
        };
        self.own_tasks().into_iter().map(show).collect()
    }

    /// The tasks as they describe themselves.
    pub(super) fn own_tasks(&self) -> BTreeMap<TaskId, TaskStatus> {
        lock(&self.0).tasks.clone()
    }

    /// A sentence for each thing that the instance lacks.
    pub fn waiting(&self) -> Vec<String> {
        lock(&self.0).missing.values().cloned().collect()
    }

    /// True while the server or topic is missing.
    pub fn is_missing(&self, dependency: &Dependency) -> bool {
        lock(&self.0).missing.contains_key(dependency)
    }

    /// This instance as it describes itself to the others.
    pub fn describe(&self, instance: &str) -> InstanceStatus {
        let (instance, version) = (instance.to_owned(), env!("CARGO_PKG_VERSION").to_owned());
        let topology = lock(&self.0).topology.clone();
        let phase = self.phase();
        InstanceStatus { instance, version, tasks: self.tasks(), waiting: self.waiting(), topology, phase, silence: 0 }
    }

    /// One for an instance whose topology has this fingerprint.
    pub fn new(topology: String) -> Self {
        Self(Mutex::new(Inner { topology, ..Inner::default() }))
    }

    pub fn phase(&self) -> Phase {
        match &*lock(&self.0) {
            Inner { is_standing_by: true, .. } => Phase::StandingBy,
            Inner { joined: true, .. } => Phase::Working,
            _ => Phase::Starting,
        }
    }

    /// Notes that the instance stays out of the group, or that it is about to join again. True if that is news.
    pub fn set_standing_by(&self, is_standing_by: bool) -> bool {
        let mut inner = lock(&self.0);
        if is_standing_by {
            inner.missing.retain(|it, _| matches!(it, Dependency::Kafka | Dependency::Redis | Dependency::RedisMemory));
            inner.expected_tasks = None;
        }
        (inner.joined, inner.polled) = (false, None);
        std::mem::replace(&mut inner.is_standing_by, is_standing_by) != is_standing_by
    }

    /// How many tasks the whole application has, once Kafka has said.
    pub fn expected_tasks(&self) -> Option<usize> {
        lock(&self.0).expected_tasks
    }

    pub fn expect_tasks(&self, count: usize) {
        lock(&self.0).expected_tasks = Some(count);
    }

    /// The sentence for something that the instance lacks.
    pub fn why(&self, dependency: &Dependency) -> Option<String> {
        lock(&self.0).missing.get(dependency).cloned()
    }

    /// False if the poll loop has started and no longer turns.
    pub fn is_live(&self) -> bool {
        lock(&self.0).polled.is_none_or(|polled| polled.elapsed() < STUCK_AFTER)
    }

    /// Why the instance is not ready; empty if it is. One with no tasks is ready, and so is one with a
    /// refused or failed task, which needs a person and a status page. One that stands by must not hold a rollout up.
    pub fn unready(&self) -> Vec<String> {
        let inner = lock(&self.0);
        let missing = inner
            .missing
            .iter()
            .filter(|(dependency, _)| !matches!(dependency, Dependency::Topic(_) | Dependency::RedisMemory));
        let starting = inner.tasks.iter().filter(|(_, task)| {
            matches!(task.state, TaskState::Claiming | TaskState::Restoring) && task.detail.is_none()
        });
        let phases = [
            (!inner.joined && !inner.is_standing_by, "it has not joined the consumer group yet"),
            (inner.stopping, "it is stopping"),
        ];
        let phases = phases.into_iter().filter(|(holds, _)| *holds).map(|(_, why)| why.to_owned());
        missing
            .map(|(_, why)| why.clone())
            .chain(phases)
            .chain(starting.map(|(id, _)| format!("task {id} is starting")))
            .collect()
    }

    /// Records that something is lacking, or no longer is, and logs the change.
    pub fn set_missing(&self, dependency: Dependency, why: Option<String>) {
        let mut inner = lock(&self.0);
        match why {
            Some(why) if inner.missing.get(&dependency) == Some(&why) => {}
            Some(why) => {
                tracing::warn!("{why}");
                inner.missing.insert(dependency, why);
            }
            None if inner.missing.remove(&dependency).is_some() => match dependency {
                Dependency::Kafka => tracing::info!("Kafka answers"),
                Dependency::Redis => tracing::info!("Redis answers"),
                Dependency::SchemaRegistry => tracing::info!("nothing waits for the Schema Registry now"),
                Dependency::RedisMemory => tracing::info!("Redis has room again"),
                Dependency::Commits(_) => tracing::info!("transactions go through again"),
                Dependency::Group => tracing::info!("joined the consumer group"),
                Dependency::Topic(topic) => tracing::info!("source topic {topic} exists now"),
            },
            None => {}
        }
    }

    /// Notes that the group has given this instance an assignment, though perhaps an empty one.
    pub fn joined(&self) {
        self.set_missing(Dependency::Group, None);
        lock(&self.0).joined = true;
    }

    /// Notes that the instance has been asked to stop.
    pub fn stopping(&self) {
        lock(&self.0).stopping = true;
    }

    pub fn is_stopping(&self) -> bool {
        lock(&self.0).stopping
    }

    /// Notes that the poll loop has turned.
    pub fn polled(&self) {
        let mut inner = lock(&self.0);
        inner.polled = (!inner.is_standing_by).then(Instant::now);
    }

    pub(super) fn add(&self, id: &TaskId, stage: &str) {
        let (topic, stage) = (id.topic.to_string(), stage.to_owned());
        let status = TaskStatus { topic, partition: id.partition, stage, ..TaskStatus::default() };
        lock(&self.0).tasks.insert(id.clone(), status);
    }

    pub(super) fn remove(&self, id: &TaskId) {
        lock(&self.0).tasks.remove(id);
    }

    pub(super) fn doing(&self, id: &TaskId, activity: Activity) {
        self.update(id, |status| status.activity = activity);
    }

    pub(super) fn update(&self, id: &TaskId, change: impl FnOnce(&mut TaskStatus)) {
        if let Some(status) = lock(&self.0).tasks.get_mut(id) {
            change(status);
        }
    }
}
