//! Creates the topics that tidemark writes, and checks that every topic is still the one it was.

use std::collections::BTreeMap;
use std::time::Duration;

use super::admin::TopicConfig;
use super::creation::{NewTopic, Preference, is_refusal};
use super::manifest::{Entry, Known, Manifest};
use super::{Cluster, Error, TopicInfo, durability, rules};
use crate::engine::{Plan, Resets, Start, TopicSettings};
use crate::runtime::{Changelog, Edge, Lineage, TaskId, TopicMetadata};

/// The `max.message.bytes` that an internal topic is given.
const INTERNAL_LIMIT: usize = 8 << 20;

/// The least that it can have. Its largest record is a fact of 2 MiB, with a source record of 1 MiB and other facts.
const LEAST_INTERNAL_LIMIT: usize = 4 << 20;

type Fixed = &'static [(&'static str, &'static str)];

const KEPT: Fixed = &[("cleanup.policy", "delete"), ("retention.ms", "-1"), ("retention.bytes", "-1")];
const COMPACTED: Fixed = &[("cleanup.policy", "compact")];

/// Only a closed segment is compacted or purged, so they are small. A shard that is behind by half of
/// `delete.retention.ms` is rebuilt whole.
const TUNED: Fixed = &[("segment.bytes", "67108864"), ("segment.ms", "3600000"), ("delete.retention.ms", "604800000")];

/// Why the application cannot run.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Obstacle {
    /// It may pass.
    #[error(transparent)]
    Kafka(#[from] Error),
    /// It will not, unless a broker that has just started does not know the topic yet.
    #[error("{0}")]
    Gone(String),
    /// It will not.
    #[error("{0}")]
    Refusal(String),
}

impl Obstacle {
    /// Asking again does not change what a cluster's policy allows.
    fn of_creation(error: Error) -> Self {
        if is_refusal(&error) { Self::Refusal(error.message) } else { Self::Kafka(error) }
    }
}

/// A topic that only tidemark reads.
pub(crate) struct Internal {
    pub name: String,
    pub partitions: i32,
    /// Settings that the guarantees rest on.
    fixed: Fixed,
}

impl Internal {
    /// The topics that a reset deletes: all but the manifest and that of transactions in doubt.
    pub fn of_generation(plan: &Plan) -> Vec<Self> {
        let topic = |name, partitions, fixed| Self { name, partitions, fixed };
        let each = |index| {
            [
                topic(plan.input_topic(index), plan.partitions, KEPT),
                topic(plan.changelog_topic(index), plan.partitions, COMPACTED),
            ]
        };
        (0..plan.processors.len()).flat_map(each).chain([topic(plan.claims_topic(), 1, COMPACTED)]).collect()
    }

    pub fn manifest(plan: &Plan) -> Self {
        Self { name: plan.manifest_topic(), partitions: 1, fixed: KEPT }
    }

    /// A partition for each of three brokers, so that the loss of one leaves some with a leader.
    pub fn in_doubt(plan: &Plan) -> Self {
        Self { name: plan.in_doubt_topic(), partitions: 3, fixed: COMPACTED }
    }

    pub fn ensure(&self, cluster: &Cluster, plan: &Plan) -> Result<TopicInfo, Error> {
        if let Some(topic) = cluster.topic(&self.name)? {
            return Ok(topic);
        }
        cluster.create_logged(&self.new_topic(plan))
    }

    /// What the topic is created with, where the cluster allows all of it.
    pub fn settings(&self, plan: &Plan) -> TopicSettings {
        self.new_topic(plan).ideal()
    }

    fn new_topic(&self, plan: &Plan) -> NewTopic {
        let mut settings = plan.settings_of(&self.name);
        settings.config.extend(self.fixed.iter().map(|(key, value)| ((*key).to_owned(), (*value).to_owned())));
        settings.config.remove("max.message.bytes");
        // The cluster's default may be enough, so this too can be left out. `prepare` checks what the topic then has.
        let limit = Preference::new("max.message.bytes", [INTERNAL_LIMIT, LEAST_INTERNAL_LIMIT]);
        let tuned = TUNED.iter().map(|(key, value)| Preference::new(key, [value]));
        NewTopic::new(&self.name, self.partitions, settings).preferring(tuned.chain([limit]))
    }

    /// Refuses a configuration that is unfit for the topic's purpose.
    fn check(&self, config: &TopicConfig) -> Result<(), Obstacle> {
        let name = &self.name;
        for (key, wanted) in self.fixed {
            if let Some(found) = config.get(*key).filter(|found| found != wanted) {
                return Err(Obstacle::Refusal(format!(
                    "internal topic {name} has {key}={found}, and would lose records; set it to {wanted}"
                )));
            }
        }
        Ok(())
    }
}

/// What a sink's topic or the dead-letter topic is created with, where the cluster allows all of it.
pub(crate) fn output_settings(plan: &Plan, topic: &str) -> TopicSettings {
    NewTopic::of_output(plan, topic).ideal()
}

/// The partitions for transactions in doubt. An application whose ACLs were granted without their topic runs all the same.
/// Its settings are added to `configs`.
fn in_doubt_partitions(
    cluster: &Cluster,
    plan: &Plan,
    configs: &mut BTreeMap<String, TopicConfig>,
) -> Result<Vec<TaskId>, Error> {
    let topic = Internal::in_doubt(plan);
    let found = match topic.ensure(cluster, plan) {
        Err(error) if error.is_denial() || is_refusal(&error) => {
            tracing::warn!(
                "without topic {}, only the instance that wrote a torn transaction can repair it, and a restart \
                may leave a transaction open until it times out; `tidemark describe` shows the topic and its ACLs: {error}",
                topic.name
            );
            return Ok(Vec::new());
        }
        found => found?,
    };
    let checked = cluster.client.configs(std::slice::from_ref(&topic.name)).map_err(Obstacle::from).and_then(|own| {
        configs.extend(own);
        topic.check(&configs[&topic.name])
    });
    if let Err(why) = checked {
        tracing::warn!("topic {} may not keep what a repair needs: {why}", topic.name);
    }
    Ok(TaskId::all(&topic.name, found.partitions))
}

/// The application's topics, as they were found fit.
pub(crate) struct Topics {
    manifest: Manifest,
    pub resets: Resets,
    pub metadata: TopicMetadata,
}

impl Topics {
    /// Creates what is missing and checks the rest. It blocks.
    pub fn prepare(cluster: &Cluster, plan: &Plan) -> Result<Self, Obstacle> {
        let own = Internal::manifest(plan);
        own.ensure(cluster, plan).map_err(Obstacle::of_creation)?;
        let mut manifest = Manifest::default();
        manifest.refresh(cluster, plan)?;
        let resets = Resets { generation: manifest.generation, reset_at: manifest.reset_at.clone() };
        let mut topics = Self { manifest, resets, metadata: TopicMetadata::default() };
        // A topic that the manifest knows must not be made again, empty, as if nothing had happened.
        let found = topics.compare(cluster, plan)?;

        let internal = Internal::of_generation(plan);
        for topic in internal.iter().filter(|topic| !found.contains_key(&topic.name)) {
            topic.ensure(cluster, plan).map_err(Obstacle::of_creation)?;
        }
        let outputs: Vec<String> = plan.output_topics().into_iter().map(|topic| topic.to_string()).collect();
        let found = cluster.client.topics(&outputs)?;
        for topic in outputs.iter().filter(|topic| !found.contains_key(*topic)) {
            cluster.create_logged(&NewTopic::of_output(plan, topic)).map_err(Obstacle::of_creation)?;
        }
        let names = internal.iter().chain([&own]).map(|topic| &topic.name).chain(&outputs);
        let mut configs = cluster.client.configs(&names.cloned().collect::<Vec<_>>())?;
        own.check(&configs[&own.name])?;
        let mut compacted = outputs.iter().filter(|topic| rules::of(&configs[*topic]).compacted);
        if let Some(why) = compacted.find_map(|topic| plan.refuses_compaction(topic)) {
            return Err(Obstacle::Refusal(why));
        }
        for topic in outputs.iter().filter(|topic| NewTopic::compacts(plan, topic)) {
            if rules::of(&configs[topic]).retention.is_some() {
                tracing::warn!(
                    "topic {topic} deletes records by age, a quiet key's latest too; give it cleanup.policy=compact, \
                    and its retention.ms as min.compaction.lag.ms"
                );
            }
        }
        topics.register(cluster, plan, true)?;

        let number = |config: &TopicConfig, key: &str| config.get(key).and_then(|value| value.parse::<u64>().ok());
        for topic in &internal {
            let config = &configs[&topic.name];
            topic.check(config)?;
            if topic.name != plan.claims_topic() {
                let (name, limit) = (&topic.name, rules::of(config).max_bytes);
                if limit < LEAST_INTERNAL_LIMIT {
                    return Err(Obstacle::Refusal(format!(
                        "internal topic {name} has max.message.bytes={limit}, and its records need \
                        {LEAST_INTERNAL_LIMIT}; set it to {INTERNAL_LIMIT}, or raise the brokers' message.max.bytes"
                    )));
                }
            }
            if (0..plan.processors.len()).any(|index| plan.changelog_topic(index) == topic.name) {
                let topic_id = topics.manifest.id_of(&topic.name);
                topics.metadata.changelogs.push(Changelog {
                    topic: topic.name.as_str().into(),
                    lineage: Lineage { generation: topics.resets.generation, topic_id },
                    tombstones_last: Duration::from_millis(number(config, "delete.retention.ms").unwrap_or(86_400_000)),
                });
            }
        }
        topics.metadata.starts =
            topics.manifest.topics.iter().map(|(name, known)| (name.clone(), known.starts.clone())).collect();
        topics.metadata.claims_id = topics.manifest.id_of(&plan.claims_topic());
        topics.metadata.in_doubt = in_doubt_partitions(cluster, plan, &mut configs)?;
        durability::warn(&cluster.settings, configs);
        Ok(topics)
    }

    /// Checks that no topic was replaced and no reset has begun, and gives the partitions of each source topic that exists.
    /// It blocks.
    pub fn verify(&mut self, cluster: &Cluster, plan: &Plan) -> Result<BTreeMap<String, i32>, Obstacle> {
        let found = self.register(cluster, plan, false)?.into_iter();
        Ok(found.filter(|(name, _)| plan.source_of(name).is_some()).map(|(name, it)| (name, it.partitions)).collect())
    }

    /// Adds to the manifest the topics that it lacks. A source that appears after the start is read from its beginning.
    fn register(
        &mut self,
        cluster: &Cluster,
        plan: &Plan,
        starting: bool,
    ) -> Result<BTreeMap<String, TopicInfo>, Obstacle> {
        self.manifest.refresh(cluster, plan)?;
        let found = self.compare(cluster, plan)?;
        let mut entries = Vec::new();
        for (name, topic) in found.iter().filter(|(name, _)| !self.manifest.topics.contains_key(*name)) {
            let at_latest =
                starting && plan.source_of(name).is_some_and(|source| plan.sources[source].start == Start::Latest);
            let starts = if at_latest { cluster.offsets(name, Edge::End)? } else { Vec::new() };
            let known = Known { id: topic.id.clone(), partitions: topic.partitions, starts };
            entries.push(Entry::Topic { generation: self.resets.generation, name: name.clone(), known });
        }
        if entries.is_empty() {
            return Ok(found);
        }
        self.manifest.append(cluster, plan, &entries)?;
        self.compare(cluster, plan)
    }

    /// The sources and internal topics that exist, if they agree with the manifest and the plan.
    fn compare(&self, cluster: &Cluster, plan: &Plan) -> Result<BTreeMap<String, TopicInfo>, Obstacle> {
        let refuse = |why: String| Err(Obstacle::Refusal(why));
        let Manifest { unreadable, resetting, generation, topics: known, .. } = &self.manifest;
        if let Some(why) = unreadable {
            return refuse(why.clone());
        }
        if *resetting {
            return refuse("a reset of this application has begun and not ended; let it end, or run `tidemark reset --apply` again".into());
        }
        if *generation != self.resets.generation {
            return refuse("the application was reset while this instance was away; start it again".into());
        }
        let internal = Internal::of_generation(plan);
        let sources = plan.sources.iter().map(|source| source.topic.to_string());
        let found = cluster
            .client
            .topics(&sources.chain(internal.iter().map(|topic| topic.name.clone())).collect::<Vec<_>>())?;
        const WAY_ON: &str = "`tidemark reset` starts the application again from its sources";
        for (name, topic) in &found {
            if known.get(name).is_some_and(|known| known.id != topic.id) {
                return refuse(format!(
                    "topic {name} was deleted and created again, so the stored offsets mean nothing in it; {WAY_ON}"
                ));
            }
        }
        for Internal { name, partitions, .. } in &internal {
            let first = known.get(name).map(|known| known.partitions);
            match (found.get(name).map(|topic| topic.partitions), first) {
                (None, Some(_)) => return Err(Obstacle::Gone(format!("internal topic {name} was deleted; {WAY_ON}"))),
                (Some(now), Some(first)) if now != first => {
                    return refuse(format!(
                        "internal topic {name} was repartitioned from {first} to {now}, which moves keys away from their state; {WAY_ON}"
                    ));
                }
                (Some(now), _) if now != *partitions => {
                    return refuse(format!(
                        "internal topic {name} has {now} partitions, and the topology needs {partitions}; set `partitions` back, or {WAY_ON}"
                    ));
                }
                _ => {}
            }
        }
        Ok(found)
    }
}
