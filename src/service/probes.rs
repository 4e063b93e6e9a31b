//! Keeps an eye on Kafka and the key file, and says when Kafka is away.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::bail;
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, timeout};

use crate::engine::Plan;
use crate::kafka::{Cluster, Obstacle, Topics};
use crate::runtime::{Dependency, GONE_PATIENCE, Instance, Listener, StatusBoard, TaskId, keep_for_repairs, lock};

const SECOND: Duration = Duration::from_secs(1);
const INSPECT_EVERY: Duration = Duration::from_secs(2);
const PURGE_EVERY: Duration = Duration::from_secs(10);

/// Ends the instance, with a reason.
#[derive(Clone)]
pub(super) struct Fatal(pub mpsc::UnboundedSender<String>);

impl Fatal {
    pub fn raise(&self, why: String) {
        let _ = self.0.send(why);
    }
}

/// Shows an obstacle that may pass, and gives back one that will not. `gone` is since when a topic has seemed gone.
fn report_obstacle(obstacle: Obstacle, gone: &mut Option<Instant>, board: &StatusBoard) -> Option<String> {
    let why = match obstacle {
        Obstacle::Refusal(why) => return Some(why),
        Obstacle::Gone(why) if gone.get_or_insert_with(Instant::now).elapsed() >= GONE_PATIENCE => return Some(why),
        Obstacle::Gone(why) => why,
        Obstacle::Kafka(error) => {
            *gone = None;
            if error.message.contains("Kafka") { error.message } else { format!("Kafka: {error}") }
        }
    };
    board.set_missing(Dependency::Kafka, Some(format!("{why}; trying again")));
    None
}

/// Prepares the topics, for as long as it takes Kafka to answer.
pub(super) async fn prepare_topics(plan: &Arc<Plan>, kafka: &Cluster, board: &StatusBoard) -> anyhow::Result<Topics> {
    let mut gone = None;
    for attempt in 1.. {
        let (plan, kafka) = (plan.clone(), kafka.clone());
        match spawn_blocking(move || Topics::prepare(&kafka, &plan)).await? {
            Ok(topics) => {
                board.set_missing(Dependency::Kafka, None);
                return Ok(topics);
            }
            // For a moment after a topic is created, a broker may say that it is unknown.
            Err(Obstacle::Kafka(error)) if error.is_new_topic() && attempt < 10 => sleep(SECOND / 10).await,
            Err(obstacle) => match report_obstacle(obstacle, &mut gone, board) {
                Some(why) => bail!(why),
                None => sleep(SECOND).await,
            },
        }
    }
    unreachable!("the attempts do not run out")
}

pub(super) async fn reload_keys(plan: Arc<Plan>, listener: Arc<dyn Listener>) {
    while let Some(keys) = plan.keys.clone() {
        sleep(SECOND).await;
        let Ok(Some(reloaded)) = spawn_blocking(move || keys.reload()).await else { continue };
        listener.keys_reloaded(reloaded.is_ok());
        match reloaded {
            Ok(count) => tracing::info!("the key file changed, and has {count} keys"),
            Err(why) => tracing::warn!("the key file is bad, so the old keys stay: {why}"),
        }
    }
}

/// Checks the topics while the instance runs, and purges what is done from the internal ones.
pub(super) struct Inspector {
    plan: Arc<Plan>,
    kafka: Cluster,
    board: Arc<StatusBoard>,
    topics: Mutex<(Topics, Option<Instant>)>,
    fatal: Fatal,
}

impl Inspector {
    pub fn new(plan: Arc<Plan>, kafka: Cluster, board: Arc<StatusBoard>, topics: Topics, fatal: Fatal) -> Self {
        Self { plan, kafka, board, topics: Mutex::new((topics, None)), fatal }
    }

    pub async fn watch(self: Arc<Self>, instance: Arc<Instance>) {
        let mut purged = Instant::now();
        loop {
            let (inspector, purge) = (self.clone(), purged.elapsed() >= PURGE_EVERY);
            if purge {
                purged = Instant::now();
            }
            // The offsets are taken first, so that they are of topics that are then found unchanged.
            let done = if purge { self.purgeable(&instance).await } else { Vec::new() };
            let _ = spawn_blocking(move || {
                if inspector.inspect() == Some(true)
                    && !done.is_empty()
                    && let Err(why) = inspector.kafka.client.purge(&done)
                {
                    tracing::warn!("cannot purge processed records from the internal topics: {why}");
                }
            })
            .await;
            sleep(INSPECT_EVERY).await;
        }
    }

    /// Blocks until Kafka says whether the topics are sound. If not, the instance is ending.
    pub fn is_sound(&self) -> bool {
        loop {
            match self.inspect() {
                Some(sound) => return sound,
                None if self.board.is_stopping() => return false,
                None => std::thread::sleep(SECOND / 4),
            }
            self.board.polled();
        }
    }

    /// `None` if Kafka cannot say.
    fn inspect(&self) -> Option<bool> {
        let (topics, gone) = &mut *lock(&self.topics);
        let sources = match topics.verify(&self.kafka, &self.plan) {
            Ok(sources) => sources,
            Err(obstacle) => {
                self.fatal.raise(report_obstacle(obstacle, gone, &self.board)?);
                return Some(false);
            }
        };
        *gone = None;
        self.board.set_missing(Dependency::Kafka, None);
        for topic in self.plan.sources.iter().map(|source| source.topic.to_string()) {
            let why =
                (!sources.contains_key(&topic)).then(|| format!("source topic {topic} does not exist; waiting for it"));
            self.board.set_missing(Dependency::Topic(topic), why);
        }
        let internal = self.plan.processors.iter().map(|_| &self.plan.partitions);
        self.board.expect_tasks(sources.values().chain(internal).sum::<i32>() as usize);
        Some(true)
    }

    /// What is done, and not needed to repair a torn transaction. Nothing, if Kafka does not say so in good time.
    async fn purgeable(&self, instance: &Instance) -> Vec<(TaskId, i64)> {
        match timeout(PURGE_EVERY, keep_for_repairs(instance, self.done())).await {
            Ok(Ok(offsets)) => return offsets,
            Ok(Err(why)) => tracing::debug!("nothing is purged this time: {why}"),
            Err(_) => tracing::debug!("nothing is purged this time: Kafka is slow"),
        }
        Vec::new()
    }

    /// The committed offsets of this instance's stateful tasks.
    fn done(&self) -> Vec<(TaskId, i64)> {
        let internal = self
            .board
            .tasks()
            .into_iter()
            .filter(|task| self.plan.source_of(&task.topic).is_none() && task.epoch.is_some());
        let offset = |task: crate::runtime::TaskStatus| {
            Some((
                TaskId { topic: task.topic.into(), partition: task.partition },
                task.offset.filter(|offset| *offset > 0)?,
            ))
        };
        internal.filter_map(offset).collect()
    }
}
