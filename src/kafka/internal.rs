//! The topics that only tidemark reads, and the settings that they need.

use super::admin::TopicConfig;
use super::creation::{NewTopic, Preference};
use super::{Cluster, Error, Obstacle, TopicInfo, rules};
use crate::engine::{Plan, StoreTopics, TopicSettings};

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
        Self::of_stores(plan, plan.processors.iter().map(|step| step.binding.store.as_str()))
    }

    /// The topics of these stores, and the claims.
    pub fn of_stores<'a>(plan: &Plan, stores: impl Iterator<Item = &'a str>) -> Vec<Self> {
        let topic = |name, partitions, fixed| Self { name, partitions, fixed };
        let each = |store| {
            let StoreTopics { input, changelog } = plan.store_topics(store);
            [topic(input, plan.partitions, KEPT), topic(changelog, plan.partitions, COMPACTED)]
        };
        stores.flat_map(each).chain([topic(plan.claims_topic(), 1, COMPACTED)]).collect()
    }

    pub fn staging(plan: &Plan) -> Self {
        Self { name: plan.staging_topic(), partitions: 1, fixed: KEPT }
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

    /// Refuses a topic that could not take the largest record of a store.
    pub(super) fn check_limit(&self, config: &TopicConfig) -> Result<(), Obstacle> {
        let (name, limit) = (&self.name, rules::of(config).max_bytes);
        if limit < LEAST_INTERNAL_LIMIT {
            return Err(Obstacle::Refusal(format!(
                "internal topic {name} has max.message.bytes={limit}, and its records need \
                {LEAST_INTERNAL_LIMIT}; set it to {INTERNAL_LIMIT}, or raise the brokers' message.max.bytes"
            )));
        }
        Ok(())
    }

    /// Refuses a configuration that is unfit for the topic's purpose.
    pub(super) fn check(&self, config: &TopicConfig) -> Result<(), Obstacle> {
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
