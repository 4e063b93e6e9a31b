//! Creates the topics that tidemark writes, and checks that every topic is still the one it was.

use std::collections::BTreeMap;
use std::time::Duration;

use super::admin::TopicConfig;
use super::creation::{NewTopic, is_refusal};
use super::manifest::{Entry, Known, Manifest};
use super::{Cluster, Error, Internal, TopicInfo, durability, rules};
use crate::engine::{Plan, Start, TopicSettings};
use crate::runtime::{Changelog, Edge, Lineage, TaskId, TopicMetadata};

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

/// Refuses settings that are unfit, among those of the outputs and the internal topics that are given.
fn check_configs(plan: &Plan, configs: &BTreeMap<String, TopicConfig>) -> Result<(), Obstacle> {
    let mut compacted =
        plan.output_topics().into_iter().filter(|it| configs.get(&**it).is_some_and(|it| rules::of(it).compacted));
    if let Some(why) = compacted.find_map(|topic| plan.refuses_compaction(&topic)) {
        return Err(Obstacle::Refusal(why));
    }
    for topic in Internal::of_generation(plan) {
        let Some(config) = configs.get(&topic.name) else { continue };
        topic.check(config)?;
        if topic.name != plan.claims_topic() {
            topic.check_limit(config)?;
        }
    }
    Ok(())
}

/// The application's topics, as they were found fit.
pub(crate) struct Topics {
    pub manifest: Manifest,
    /// The manifest's, when they were prepared.
    renewals: u32,
    pub metadata: TopicMetadata,
}

impl Topics {
    /// Creates the manifest if it is missing, and reads it. It blocks.
    pub fn open_manifest(cluster: &Cluster, plan: &Plan) -> Result<Manifest, Obstacle> {
        Internal::manifest(plan).ensure(cluster, plan).map_err(Obstacle::of_creation)?;
        Ok(Manifest::read(cluster, plan)?)
    }

    /// Checks the topics that exist, as `prepare` does, and changes nothing.
    pub fn inspect(cluster: &Cluster, plan: &Plan, manifest: Manifest) -> Result<(), Obstacle> {
        let (found, internal) = (Self::of(manifest).compare(cluster, plan)?, Internal::of_generation(plan));
        let outputs = cluster.client.topics(&Vec::from_iter(plan.output_topics().iter().map(ToString::to_string)))?;
        let names =
            internal.iter().map(|topic| &topic.name).filter(|name| found.contains_key(*name)).chain(outputs.keys());
        check_configs(plan, &cluster.client.configs(&Vec::from_iter(names.cloned()))?)
    }

    fn of(manifest: Manifest) -> Self {
        Self { renewals: manifest.renewals, manifest, metadata: TopicMetadata::default() }
    }

    /// Creates what is missing and checks the rest. It blocks.
    pub fn prepare(cluster: &Cluster, plan: &Plan, manifest: Manifest) -> Result<Self, Obstacle> {
        let (own, mut topics) = (Internal::manifest(plan), Self::of(manifest));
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
        check_configs(plan, &configs)?;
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
            if let Some(index) = (0..plan.processors.len()).find(|index| plan.changelog_topic(*index) == topic.name) {
                let (topic_id, generation) =
                    (topics.manifest.id_of(&topic.name), plan.processors[index].binding.generation);
                topics.metadata.changelogs.push(Changelog {
                    topic: topic.name.as_str().into(),
                    lineage: Lineage { generation, topic_id },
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

    /// Checks that no topic was replaced and that the manifest, as last read, has no obstacle. Gives the partitions of each
    /// source topic that exists. It blocks.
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
        let found = self.compare(cluster, plan)?;
        let mut entries = Vec::new();
        // A topic that appears for a source that was there before is read whole, also if no instance ran at the time.
        let outline = self.manifest.layout(plan).unwrap_or_default().outline;
        let is_new = |source: usize| {
            let part = format!("sources.{}", plan.sources[source].stream.name);
            outline.get(&part) != plan.outline.get(&part)
                && (plan.sources[source].topics.pattern().is_none()
                    || self.manifest.topics.keys().all(|it| plan.source_of(it) != Some(source)))
        };
        for (name, topic) in found.iter().filter(|(name, _)| !self.manifest.topics.contains_key(*name)) {
            let at_latest = starting
                && plan
                    .source_of(name)
                    .is_some_and(|source| plan.sources[source].start == Start::Latest && is_new(source));
            let starts = if at_latest { cluster.offsets(name, Edge::End)? } else { Vec::new() };
            let known = Known { id: topic.id.clone(), partitions: topic.partitions, starts };
            entries.push(Entry::Topic { generation: self.manifest.resets.generation, name: name.clone(), known });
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
        if let Some(why) = self.manifest.obstacle_since(self.renewals) {
            return refuse(why);
        }
        let (known, internal) = (&self.manifest.topics, Internal::of_generation(plan));
        let names = cluster.source_topics(plan)?.into_iter().chain(internal.iter().map(|topic| topic.name.clone()));
        let found = cluster.client.topics(&Vec::from_iter(names))?;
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
                (None, Some(_)) => {
                    return Err(Obstacle::Gone(format!(
                        "internal topic {name} was deleted; {WAY_ON}, and `tidemark restore` then from a backup"
                    )));
                }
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
