//! What an operator does to an application's stored state. Each of these blocks on Kafka, and can be run again if it is
//! cut short.

mod archive;
mod backup;
mod cut;
mod drop;
mod fill;
mod generation;
mod losses;
mod preview;
mod rebuild;
mod repartition;
mod reset;
mod restore;
mod staging;
#[cfg(test)]
mod tests;
pub(crate) mod verify;

use std::collections::BTreeMap;

use anyhow::{Result, bail};

pub(crate) use self::backup::{Backup, Contents};
pub(crate) use self::drop::Dropped;
pub(crate) use self::losses::{AgedOut, Loss};
pub(crate) use self::preview::{Preview, change};
pub(crate) use self::repartition::Repartition;
pub(crate) use self::reset::Reset;
pub(crate) use self::restore::{Restore, RestoreOptions};
use crate::engine::Plan;
use crate::kafka::{Cluster, Entry, Internal, Manifest};
use crate::redis::Redis;
use crate::runtime::Shard;

/// Hears how far a long command has come.
pub(crate) trait Progress {
    /// A part of the work begins, which has so many units if that is known.
    fn begin(&self, what: &str, total: Option<u64>);
    fn advance(&self, units: u64);
}

/// An application on its servers.
#[derive(Clone, Copy)]
pub(crate) struct Deployment<'a> {
    pub plan: &'a Plan,
    pub kafka: &'a Cluster,
    pub redis: &'a Redis,
    pub progress: &'a dyn Progress,
}

/// Stores by name, each with the most partitions that it may have anywhere.
type Stores = BTreeMap<String, i32>;

impl Deployment<'_> {
    fn manifest(&self) -> Result<Manifest> {
        Ok(Manifest::read(self.kafka, self.plan)?)
    }

    /// The manifest, unless the application is in the midst of something.
    fn settled_manifest(&self) -> Result<Manifest> {
        let manifest = self.manifest()?;
        manifest.obstacle().map_or(Ok(manifest), |why| bail!(why))
    }

    fn members(&self) -> Result<usize> {
        Ok(self.kafka.members(&self.plan.application)?)
    }

    /// True for a topic that was a source, and whose ACL has gone with it.
    fn is_closed(&self, topic: &str) -> bool {
        self.plan.source_of(topic).is_none() && self.kafka.topic(topic).is_err_and(|error| error.is_denial())
    }

    fn refuse_if_live(&self) -> Result<()> {
        match self.members()? {
            0 => Ok(()),
            live => bail!(
                "application {} has live instances ({live}); stop them first. A killed one counts until the group times it out",
                self.plan.application
            ),
        }
    }

    /// Writes an entry that keeps instances away, unless there are any.
    fn shut_out(&self, manifest: &mut Manifest, mark: Entry) -> Result<()> {
        self.refuse_if_live()?;
        Internal::manifest(self.plan).ensure(self.kafka, self.plan)?;
        let is_resumed = manifest.resetting || manifest.rebuild.is_some();
        manifest.append(self.kafka, self.plan, &[mark])?;
        // An instance that joined before the mark is seen now, and one that joins after it sees the mark.
        let outcome = self.refuse_if_live();
        if outcome.is_err() && !is_resumed {
            manifest.append(self.kafka, self.plan, &[Entry::CalledOff])?;
        }
        outcome
    }

    /// Every store that the file or the manifest knows of.
    fn stores(&self, manifest: &Manifest) -> Stores {
        let (plan, layout, mut stores) =
            (self.plan, manifest.rollouts.current.clone().unwrap_or_default(), Stores::new());
        let own = plan.processors.iter().map(|step| (&*step.binding.store, plan.partitions));
        let recorded = layout.stores.iter().map(|store| (store.id(), store.partitions));
        let begun =
            manifest.rebuild.iter().flat_map(|rebuild| &rebuild.stores).map(|store| (&**store, plan.partitions));
        for (store, partitions) in own.chain(recorded).chain(begun).chain(manifest.known_stores(plan)) {
            let most = stores.entry(store.to_owned()).or_default();
            *most = partitions.max(*most);
        }
        stores
    }

    /// Those of the stores' topics, and of the claims, that exist.
    fn existing_topics(&self, stores: &Stores) -> Result<Vec<String>> {
        let topics = Internal::of_stores(self.plan, stores.keys().map(String::as_str));
        Ok(self.kafka.client.topics(&Vec::from_iter(topics.into_iter().map(|topic| topic.name)))?.into_keys().collect())
    }

    async fn remove_shards(&self, stores: &Stores) -> Result<()> {
        self.progress.begin("removing shards from Redis", Some(shards(stores).count() as u64));
        for shard in shards(stores) {
            self.redis.remove(&shard).await?;
            self.progress.advance(1);
        }
        Ok(())
    }
}

fn shards(stores: &Stores) -> impl Iterator<Item = Shard> {
    stores.iter().flat_map(|(store, count)| (0..*count).map(|partition| Shard { processor: store.clone(), partition }))
}
