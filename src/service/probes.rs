//! Keeps an eye on Kafka and the key file, and says when Kafka is away.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::bail;
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, timeout};

use super::rollout::Entered;
use crate::engine::Plan;
use crate::kafka::{Cluster, Obstacle, Subscription, Topics};
use crate::runtime::{Dependency, GONE_PATIENCE, Instance, Listener, StatusBoard, TaskId, keep_for_repairs, lock};
use crate::text::plain;
use crate::topology::layout::Layout;

const SECOND: Duration = Duration::from_secs(1);
const INSPECT_EVERY: Duration = Duration::from_secs(2);
const PURGE_EVERY: Duration = Duration::from_secs(10);

/// Why an instance leaves the group unasked.
pub(super) enum Ending {
    /// It ends too, for this reason.
    Fatal(String),
    /// Its topology is no longer the current one.
    Replaced,
}

#[derive(Clone)]
pub(super) struct Endings(pub mpsc::UnboundedSender<Ending>);

impl Endings {
    pub fn raise(&self, ending: Ending) {
        let _ = self.0.send(ending);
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

/// Makes a blocking request, for as long as it takes Kafka to answer.
pub(super) async fn ask_kafka<T: Send + 'static>(
    board: &StatusBoard,
    request: impl Fn() -> Result<T, Obstacle> + Send + Sync + 'static,
) -> anyhow::Result<T> {
    let (request, mut gone) = (Arc::new(request), None);
    for attempt in 1.. {
        let request = request.clone();
        match spawn_blocking(move || request()).await? {
            Ok(answer) => {
                board.set_missing(Dependency::Kafka, None);
                return Ok(answer);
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
    instance: Arc<Instance>,
    layout: Layout,
    topics: Mutex<(Topics, Option<Instant>)>,
    pub subscription: Subscription,
    endings: Endings,
}

impl Inspector {
    pub fn new(
        entered: Entered,
        kafka: Cluster,
        board: Arc<StatusBoard>,
        instance: Arc<Instance>,
        endings: Endings,
    ) -> Self {
        let Entered { plan, layout, topics, subscription, .. } = entered;
        let (topics, subscription) = (Mutex::new((topics, None)), Arc::new(Mutex::new(subscription)));
        Self { plan, kafka, board, instance, layout, topics, subscription, endings }
    }

    pub async fn watch(self: Arc<Self>) {
        let mut purged = Instant::now();
        loop {
            let (inspector, purge) = (self.clone(), purged.elapsed() >= PURGE_EVERY);
            if purge {
                purged = Instant::now();
            }
            // The offsets are taken first, so that they are of topics that are then found unchanged.
            let done = if purge { self.purgeable().await } else { Vec::new() };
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

    /// Blocks until Kafka says whether the topics are sound and the topology is current. If not, the instance leaves the group.
    pub fn is_sound(&self) -> bool {
        loop {
            match self.inspect() {
                Some(sound) => return sound,
                None if self.board.is_stopping() || self.endings.0.is_closed() => return false,
                None => std::thread::sleep(SECOND / 4),
            }
            self.board.polled();
        }
    }

    /// `None` if Kafka cannot say.
    fn inspect(&self) -> Option<bool> {
        let (topics, gone) = &mut *lock(&self.topics);
        let read = topics.manifest.refresh(&self.kafka, &self.plan).map_err(Obstacle::from);
        // Before the topics, which may have been dropped since.
        if topics.manifest.obstacle().is_none() && !topics.manifest.rollouts.allow(&self.layout) {
            self.endings.raise(Ending::Replaced);
            return Some(false);
        }
        topics.manifest.pause.iter().for_each(|pause| self.instance.pause(pause));
        let sources = match read.and_then(|()| topics.verify(&self.kafka, &self.plan)) {
            Ok(sources) => sources,
            Err(obstacle) => {
                self.endings.raise(Ending::Fatal(report_obstacle(obstacle, gone, &self.board)?));
                return Some(false);
            }
        };
        *gone = None;
        self.board.set_missing(Dependency::Kafka, None);
        self.follow(&sources);
        let internal = self.plan.processors.iter().map(|_| &self.plan.partitions);
        self.board.expect_tasks(sources.values().chain(internal).sum::<i32>() as usize);
        Some(true)
    }

    /// Subscribes to the source topics that exist now, and says which are missing.
    fn follow(&self, sources: &BTreeMap<String, i32>) {
        let missing = |topic: &str, exists: bool, why: String| {
            self.board
                .set_missing(Dependency::Topic(topic.into()), (!exists).then(|| format!("{why}; waiting for it")));
        };
        for topic in self.plan.named_topics() {
            missing(topic, sources.contains_key(&**topic), format!("source topic {topic} does not exist"));
        }
        for (index, source) in self.plan.sources.iter().enumerate() {
            let Some(pattern) = source.topics.pattern() else { continue };
            let exists = sources.keys().any(|topic| self.plan.source_of(topic) == Some(index));
            missing(pattern, exists, format!("no source topic fits {}", plain(pattern)));
        }
        let mut topics = BTreeSet::from_iter(self.plan.named_topics().map(ToString::to_string));
        topics.extend(sources.keys().cloned());
        let inputs = (0..self.plan.processors.len()).map(|processor| self.plan.input_topic(processor));
        let old = std::mem::replace(&mut *lock(&self.subscription), topics.iter().cloned().chain(inputs).collect());
        topics
            .iter()
            .filter(|topic| !old.contains(topic))
            .for_each(|topic| tracing::info!("source topic {topic} is new"));
    }

    /// What is done, and not needed to repair a torn transaction. Nothing, if Kafka does not say so in good time.
    async fn purgeable(&self) -> Vec<(TaskId, i64)> {
        match timeout(PURGE_EVERY, keep_for_repairs(&self.instance, self.done())).await {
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
