//! What all of an instance's actors share.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::Instant;

use super::checkpoints::Claims;
use super::doubts::Doubts;
use super::event_time::EventTime;
use super::{Fault, Lineage, Listener, Log, Meta, Shard, StatusBoard, Store, TaskId, TaskKind};
use crate::engine::{Engine, Plan, Stage};
use crate::record::Time;

/// The sizes and times that an instance runs with.
#[derive(Clone, Debug)]
pub(crate) struct Config {
    /// The most tasks that this instance runs.
    pub max_tasks: u64,
    /// The least pause between one transaction and the next.
    pub commit_interval: Duration,
    /// The broker aborts a transaction that takes longer.
    pub transaction_timeout: Duration,
    /// The bytes of state that each stateful task caches.
    pub cache_bytes: usize,
    /// A stateful task stops reading when its open batch has this many bytes, and an ingest task at half.
    pub batch_bytes: usize,
    /// The most changes in one script, during which Redis does nothing else.
    pub script_changes: usize,
    /// How long an earlier owner's transaction may stay open before admission says so.
    pub revocation_patience: Duration,
    /// How long a task may have input and commit none before it counts as stalled.
    pub stall_after: Duration,
    /// How many records a task may read once its time has passed that of another with a backlog.
    pub max_lead: u64,
}

impl Config {
    /// The defaults.
    pub fn new(transaction_timeout: Duration) -> Self {
        Self {
            max_tasks: u64::MAX,
            commit_interval: Duration::from_millis(5),
            transaction_timeout,
            cache_bytes: 1 << 20,
            batch_bytes: 224 << 10,
            script_changes: 4_000,
            // The broker looks for timed-out transactions every 10 s by default.
            revocation_patience: transaction_timeout * 2 + Duration::from_secs(10),
            stall_after: Duration::from_secs(30),
            max_lead: 25_000,
        }
    }
}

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
    /// The sources' topics, then the processors' input topics.
    pub(super) subscription: Vec<String>,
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
}

impl Instance {
    pub fn new(name: &str, engine: Engine, services: Services, config: Config, metadata: TopicMetadata) -> Arc<Self> {
        let plan = &engine.plan;
        let input_topics: Vec<Arc<str>> =
            (0..plan.processors.len()).map(|index| plan.input_topic(index).into()).collect();
        let sources = plan.sources.iter().map(|source| &source.topic);
        Arc::new(Self {
            subscription: sources.chain(&input_topics).map(|topic| topic.to_string()).collect(),
            barriers: input_topics.iter().map(|_| tokio::sync::Mutex::default()).collect(),
            input_topics,
            load: Mutex::default(),
            batch_request: [(); 2].map(|()| watch::Sender::new(BatchRequest { at: Instant::now(), is_over: false })),
            claims: Claims::default(),
            doubts: Doubts::default(),
            event_time: EventTime::default(),
            noted_serials: Mutex::default(),
            started: Instant::now(),
            name: name.to_owned(),
            engine,
            services,
            config,
            metadata,
        })
    }

    /// The topics that the consumer group shares out.
    pub fn subscription(&self) -> &[String] {
        &self.subscription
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
        let stateful = || self.input_topics.iter().position(|topic| *topic == task.topic).map(Stage::Processor);
        self.plan().source_of(&task.topic).map(Stage::Source).or_else(stateful)
    }

    /// The topic that a stage's tasks read.
    pub(super) fn topic(&self, stage: Stage) -> &Arc<str> {
        match stage {
            Stage::Source(source) => &self.plan().sources[source].topic,
            Stage::Processor(processor) => &self.input_topics[processor],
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
