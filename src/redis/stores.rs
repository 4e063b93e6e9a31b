//! The key `APPLICATION:stores`, by which a look-up finds a renamed processor's state without asking Kafka.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Redis;
use crate::engine::Plan;
use crate::runtime::{Fault, Shard, lock};

#[derive(Serialize, Deserialize)]
struct Published {
    format: u8,
    stores: BTreeMap<String, String>,
}

impl Redis {
    /// Has look-ups, also those of clones, go by these stores for these names.
    pub fn set_stores(&self, stores: BTreeMap<String, String>) {
        *lock(&self.stores) = stores;
    }

    /// Tells commands of them. A full Redis takes that too.
    pub async fn publish_stores(&self) -> Result<(), Fault> {
        const WRITE: &str = "#!lua flags=allow-oom\nreturn redis.call('HSET', KEYS[1], 'current', ARGV[1])";
        let json = serde_json::to_vec(&Published { format: 1, stores: lock(&self.stores).clone() }).unwrap_or_default();
        self.send(redis::cmd("EVAL").arg(WRITE).arg(1).arg(self.stores_key()).arg(json)).await
    }

    /// Goes by those that were published, if any.
    pub(super) async fn load_stores(&self) -> Result<(), Fault> {
        let fields: BTreeMap<String, Vec<u8>> = self.send(redis::cmd("HGETALL").arg(self.stores_key())).await?;
        let published = fields.get("current").and_then(|json| serde_json::from_slice::<Published>(json).ok());
        published.into_iter().for_each(|published| self.set_stores(published.stores));
        Ok(())
    }

    /// The store that a look-up finds a processor's state in. It is empty if that state is unused.
    pub fn store(&self, plan: &Plan, processor: usize) -> String {
        let (step, stores) = (&plan.processors[processor], lock(&self.stores));
        let known = stores.get(&step.name).or_else(|| stores.get(step.was.as_ref()?));
        known.unwrap_or(&step.binding.store).clone()
    }

    pub(super) fn shard(&self, plan: &Plan, processor: usize, partition: i32) -> Shard {
        Shard { processor: self.store(plan, processor), partition }
    }

    pub(super) fn stores_key(&self) -> String {
        format!("{}:stores", self.application)
    }
}
