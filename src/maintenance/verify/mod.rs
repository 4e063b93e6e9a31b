//! Compares the shards in Redis with their changelogs, and has those that differ rebuilt.

mod compare;
mod table;

use std::time::Duration;

use anyhow::Context;
use serde::Serialize;
use tokio::time::{Instant, sleep};

use self::compare::Comparer;
pub(crate) use self::compare::{Comparison, Example};
pub(crate) use self::table::Mismatch;
use crate::engine::Plan;
use crate::kafka::{Cluster, Manifest};
use crate::redis::Redis;
use crate::runtime::{Changelog, Fault, Lineage, Shard};

/// How often a shard is tried that changes hands, or whose server is away.
const TRIES: usize = 6;
const PAUSE: Duration = Duration::from_millis(250);

/// What a verification is doing.
pub(crate) enum Stage<'a> {
    Comparing(&'a Shard),
    /// It has read this many of a changelog's offsets.
    Reading {
        done: i64,
        total: i64,
    },
    Rebuilding(&'a Shard),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Status {
    Same,
    Differs,
    /// Redis has nothing of it that would be believed. Its owner builds it.
    Unbuilt,
    /// It differed, and the next instance that takes it rebuilds it.
    Discarded,
    /// It differed, and was rebuilt and found the same.
    Rebuilt,
    /// It could not be compared, or not rebuilt.
    Failed,
}

/// What became of one shard.
#[derive(Serialize)]
pub(crate) struct Verified {
    pub processor: String,
    pub partition: i32,
    pub status: Status,
    /// What was found before any rebuild.
    #[serde(flatten)]
    pub found: Comparison,
    /// Why it failed.
    pub detail: Option<String>,
}

pub(crate) struct Verify<'a> {
    pub plan: &'a Plan,
    pub kafka: &'a Cluster,
    pub redis: &'a Redis,
    /// Have the shards that differ rebuilt.
    pub apply: bool,
    /// How long a rebuild may make no progress.
    pub patience: Duration,
    pub progress: &'a dyn Fn(Stage),
}

impl Verify<'_> {
    /// Verifies shards, each given by its processor's index and its partition. It blocks on Kafka.
    pub async fn run(&self, shards: &[(usize, i32)]) -> anyhow::Result<Vec<Verified>> {
        let manifest = Manifest::read(self.kafka, self.plan)?;
        if let Some(why) = &manifest.unreadable {
            anyhow::bail!("{why}");
        }
        let plan = manifest.layout(self.plan).unwrap_or_default().bind(self.plan);
        let mut all = Vec::new();
        for (processor, partition) in shards {
            all.push((Shard::of(&plan, *processor, *partition), Self::changelog(&plan, &manifest, *processor)?));
        }
        // A Redis that is not there is one error, not one for each shard.
        self.redis.ping().await?;

        let (kafka, redis, progress) = (self.kafka, self.redis, self.progress);
        let comparers: Vec<_> =
            all.iter().map(|(shard, changelog)| Comparer { kafka, redis, changelog, shard, progress }).collect();
        let mut reports = Vec::new();
        for comparer in &comparers {
            reports.push(self.verify(comparer).await);
        }
        for (comparer, report) in comparers.iter().zip(&mut reports) {
            if report.status == Status::Discarded {
                let rebuilt = self.await_rebuild(comparer).await;
                report.settle(rebuilt);
            }
        }
        for (report, (processor, _)) in reports.iter_mut().zip(shards) {
            report.processor.clone_from(&plan.processors[*processor].name);
        }
        Ok(reports)
    }

    fn changelog(plan: &Plan, manifest: &Manifest, processor: usize) -> anyhow::Result<Changelog> {
        let (topic, partitions) = (plan.changelog_topic(processor), plan.partitions);
        let known = manifest.topics.get(&topic).with_context(|| {
            let (application, processor) = (&plan.application, &plan.processors[processor].name);
            format!(
                "processor {processor} of application {application} has not run on this Kafka, so it has no changelog"
            )
        })?;
        anyhow::ensure!(
            known.partitions == partitions,
            "topic {topic} has {} partitions, and the topology has {partitions}; give the topology that runs",
            known.partitions
        );
        let lineage = Lineage { generation: plan.processors[processor].binding.generation, topic_id: known.id.clone() };
        Ok(Changelog { topic: topic.into(), lineage, tombstones_last: Duration::MAX })
    }

    /// Compares a shard, and discards it at once if it differs and that is asked for.
    async fn verify(&self, comparer: &Comparer<'_>) -> Verified {
        let shard = comparer.shard;
        (self.progress)(Stage::Comparing(shard));
        let (processor, partition) = (shard.processor.clone(), shard.partition);
        let mut report =
            Verified { processor, partition, status: Status::Failed, found: Comparison::default(), detail: None };
        let status = async {
            let Some(found) = again(async || comparer.compare().await).await? else { return Ok(Status::Unbuilt) };
            report.found = found;
            if !report.found.differs() {
                return Ok(Status::Same);
            }
            if !self.apply {
                return Ok(Status::Differs);
            }
            let discard = async || match comparer.fence().await? {
                Some(fence) => self.redis.discard(shard, fence.epoch).await,
                None => Ok(()),
            };
            again(discard).await.map(|()| Status::Discarded)
        };
        let status = status.await;
        report.settle(status);
        report
    }

    /// Waits until an owner has rebuilt a discarded shard, if any instance runs, and compares it again.
    async fn await_rebuild(&self, comparer: &Comparer<'_>) -> Result<Status, Fault> {
        (self.progress)(Stage::Rebuilding(comparer.shard));
        let (mut last, mut since) = (None, Instant::now());
        loop {
            // An epoch is the offset of its claim, and a restore ends just past that.
            match again(async || comparer.fence().await).await? {
                Some(fence) if fence.position > fence.epoch.0 => break,
                _ if self.kafka.members(&self.plan.application)? == 0 => return Ok(Status::Discarded),
                Some(fence) if last != Some(fence.position) => {
                    (self.progress)(Stage::Reading { done: fence.position, total: fence.epoch.0 });
                    (last, since) = (Some(fence.position), Instant::now());
                }
                _ if since.elapsed() < self.patience => {}
                _ => {
                    let why = self.redis.fullness(comparer.shard).await?;
                    let why = why.unwrap_or_else(|| "its task in /v1/tasks says why".into());
                    return Err(Fault::Failed(format!("it is discarded, and its rebuild makes no progress: {why}")));
                }
            }
            sleep(PAUSE).await;
        }
        match again(async || comparer.compare().await).await? {
            Some(found) if found.differs() => Err(Fault::Failed("it differs again after its rebuild".into())),
            Some(_) => Ok(Status::Rebuilt),
            None => Ok(Status::Discarded),
        }
    }
}

impl Verified {
    fn settle(&mut self, status: Result<Status, Fault>) {
        (self.status, self.detail) = match status {
            Ok(status) => (status, None),
            Err(why) => (Status::Failed, Some(why.to_string())),
        };
    }
}

/// Makes a request a few times, for as long as its fault is one that passes.
async fn again<T>(request: impl AsyncFn() -> Result<T, Fault>) -> Result<T, Fault> {
    for _ in 1..TRIES {
        match request().await {
            Err(Fault::Away(_) | Fault::State(_)) => sleep(PAUSE).await,
            answer => return answer,
        }
    }
    request().await
}
