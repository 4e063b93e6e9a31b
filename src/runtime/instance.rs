//! What all of an instance's actors share.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::Instant;

use super::checkpoints::Claims;
use super::config::Running;
use super::doubts::Doubts;
use super::event_time::EventTime;
use super::{Config, Fault, Lineage, Listener, Log, Meta, Shard, StatusBoard, Store, TaskId, TaskKind, lock};
use crate::engine::{Engine, Plan, Stage};
use crate::record::{Period, Time};

const LONGEST_PAUSE: Period = Period::seconds(10);

/// A processor's changelog topic.
#[derive(Clone, Debug)]
pub(crate) struct Changelog {
    pub topic: Arc<str>,
    pub lineage: Lineage,
    /// The topic's `delete.retention.ms`.
    pub tombstones_last: Duration,
}

impl Changelog {
    /// Why a shard in Redis is not this changelog's to take, if it is not. One from before a reset is.
    pub fn disowns(&self, shard: &Shard, meta: &Meta) -> Option<String> {
        (meta.lineage != self.lineage && meta.lineage.generation >= self.lineage.generation).then(|| {
            format!(
                "shard {shard} in Redis was built from another topic than today's {}: the topic was recreated, or \
                 two clusters share this Redis and application name; use another Redis database, or `tidemark reset`",
                self.topic
            )
        })
    }
}

/// What was learnt of the cluster before the first task.
#[derive(Clone, Debug, Default)]
pub(crate) struct TopicMetadata {
    /// For each processor.
    pub changelogs: Vec<Changelog>,
    /// For each source that starts at `latest`, its ends when the application began.
    pub starts: BTreeMap<String, Vec<i64>>,
    /// The id of the claims topic.
    pub claims_id: String,
    /// The partitions that take transactions in doubt; none if the cluster does not allow their topic.
    pub in_doubt: Vec<TaskId>,
}

/// The servers and the observers.
#[derive(Clone)]
pub(crate) struct Services {
    pub log: Arc<dyn Log>,
    pub store: Arc<dyn Store>,
    pub schemas: Option<Arc<dyn super::Schemas>>,
    pub board: Arc<StatusBoard>,
    pub listener: Arc<dyn Listener>,
    pub clock: Arc<dyn Fn() -> Time + Send + Sync>,
}

/// A committer's call to its tasks for their batches.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct BatchRequest {
    /// When they should seal them.
    pub at: Instant,
    /// The transaction has begun.
    pub is_over: bool,
}

pub(crate) struct Instance {
    pub(super) name: String,
    pub(super) engine: Engine,
    pub(super) services: Services,
    pub(super) config: Config,
    pub(super) metadata: TopicMetadata,
    pub(super) input_topics: Vec<Arc<str>>,
    /// How many tasks hold a place within `max_tasks`.
    pub(super) load: Mutex<u64>,
    /// For each processor, the latest time that its earlier stages are known to have passed.
    pub(super) barriers: Vec<tokio::sync::Mutex<Option<Time>>>,
    pub(super) batch_request: [watch::Sender<BatchRequest>; 2],
    pub(super) claims: Claims,
    pub(super) doubts: Doubts,
    pub(super) event_time: EventTime,
    /// For each kind of task, the latest transactional id that a process of this name is known to have taken.
    pub(super) noted_serials: Mutex<[u64; 2]>,
    pub(super) started: Instant,
    pub(super) stateful_tasks: Running,
    /// When the last ingest transaction ended, if one of its tasks had a backlog.
    pub(super) ingest_behind: Mutex<Option<Instant>>,
    /// How often a task has found that Redis had lost its state.
    pub(super) lost_shards: AtomicU64,
    /// How many stateful tasks have started.
    pub(super) shards_watched: AtomicU32,
    /// No transaction begins in this time.
    pause: Mutex<Option<Range<Instant>>>,
}

impl Instance {
    pub fn new(name: &str, engine: Engine, services: Services, config: Config, metadata: TopicMetadata) -> Arc<Self> {
        let plan = &engine.plan;
        let config = config.for_plan(plan);
        let input_topics: Vec<Arc<str>> =
            (0..plan.processors.len()).map(|index| plan.input_topic(index).into()).collect();
        Arc::new(Self {
            pause: Mutex::default(),
            barriers: input_topics.iter().map(|_| tokio::sync::Mutex::default()).collect(),
            input_topics,
            load: Mutex::default(),
            batch_request: [(); 2].map(|()| watch::Sender::new(BatchRequest { at: Instant::now(), is_over: false })),
            claims: Claims::default(),
            doubts: Doubts::default(),
            event_time: EventTime::default(),
            noted_serials: Mutex::default(),
            started: Instant::now(),
            stateful_tasks: Running::default(),
            ingest_behind: Mutex::default(),
            lost_shards: AtomicU64::default(),
            shards_watched: AtomicU32::default(),
            name: name.to_owned(),
            engine,
            services,
            config,
            metadata,
        })
    }

    /// Has no transaction begin in this time, or at most in its first seconds.
    pub fn pause(&self, during: &Range<Time>) {
        let (now, clock) = (Instant::now(), self.now());
        let [start, end] = [during.start, during.end.min(during.start + LONGEST_PAUSE)]
            .map(|time| now + Duration::from_millis((time.millis() - clock.millis()).max(0).unsigned_abs()));
        *lock(&self.pause) = Some(start..end);
    }

    /// The first time, from this one on, at which a transaction may begin.
    pub(super) fn unpaused(&self, at: Instant) -> Instant {
        lock(&self.pause).as_ref().filter(|pause| pause.contains(&at.max(Instant::now()))).map_or(at, |pause| pause.end)
    }

    pub(super) fn plan(&self) -> &Plan {
        &self.engine.plan
    }

    pub(super) fn now(&self) -> Time {
        (self.services.clock)()
    }

    /// Tells the engine what the output topics take now.
    pub(super) async fn read_rules(&self) -> Result<(), Fault> {
        let topics: Vec<_> = self.plan().output_topics().iter().map(ToString::to_string).collect();
        self.services.log.rules(&topics).await.map(|rules| self.engine.set_rules(rules))
    }

    pub(super) fn role(&self, task: &TaskId) -> Option<Stage> {
        let stateful = self.input_topics.iter().position(|topic| *topic == task.topic).map(Stage::Processor);
        stateful.or_else(|| self.plan().source_of(&task.topic).map(Stage::Source))
    }

    /// A stage's tasks as they are now. A topic that is missing has none.
    pub(super) async fn tasks(&self, stage: Stage) -> Result<Vec<TaskId>, Fault> {
        let source = match stage {
            Stage::Processor(processor) => {
                return Ok(TaskId::all(&self.input_topics[processor], self.plan().partitions));
            }
            Stage::Source(source) => source,
        };
        let own = &self.plan().sources[source].topics;
        let mut topics = Vec::from_iter(own.names.iter().map(ToString::to_string));
        if own.pattern().is_some() {
            topics = self.services.log.source_topics().await?;
            topics.retain(|topic| self.plan().source_of(topic) == Some(source));
        }
        self.services.log.partitions(&topics).await
    }

    /// The generation of a task's checkpoints.
    pub(super) fn generation(&self, task: &TaskId) -> u32 {
        self.engine.generation(self.role(task).unwrap_or(Stage::Source(0)))
    }

    /// The id of the topic that has a task's checkpoints.
    pub(super) fn lineage(&self, task: &TaskId) -> &str {
        match self.role(task) {
            Some(Stage::Processor(processor)) => &self.metadata.changelogs[processor].lineage.topic_id,
            _ => &self.metadata.claims_id,
        }
    }

    pub(super) fn kind(&self, task: &TaskId) -> TaskKind {
        if let Some(Stage::Processor(_)) = self.role(task) { TaskKind::Stateful } else { TaskKind::Ingest }
    }

    /// The name of a task's source or processor.
    pub(super) fn stage(&self, task: &TaskId) -> &str {
        match self.role(task) {
            Some(Stage::Source(source)) => &self.plan().sources[source].stream.name,
            Some(Stage::Processor(processor)) => &self.plan().processors[processor].name,
            None => "",
        }
    }

    pub(super) fn batch_times(&self) -> usize {
        self.config.times_for(*super::lock(&self.load))
    }

    /// The partition that takes a task's claims and checkpoints.
    pub(super) fn checkpoint_log(&self, task: &TaskId) -> TaskId {
        match self.role(task) {
            Some(Stage::Processor(processor)) => {
                TaskId { topic: self.metadata.changelogs[processor].topic.clone(), partition: task.partition }
            }
            _ => TaskId { topic: self.plan().claims_topic().into(), partition: 0 },
        }
    }
}
