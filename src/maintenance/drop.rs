//! Deletes the state of a processor that is gone from the topology, while the application runs.

use anyhow::{Result, bail, ensure};
use serde::Serialize;

use super::{Deployment, Loss, Stores};
use crate::kafka::Manifest;
use crate::text::quote;
use crate::topology::layout::{Layout, Standing, Store};

#[derive(Serialize)]
pub(crate) struct Dropped {
    pub application: String,
    pub processor: String,
    /// Of each of its stages. It is empty if there is nothing left to delete.
    pub state: Vec<Loss>,
    pub topics: Vec<String>,
    pub applied: bool,
}

impl Deployment<'_> {
    pub async fn drop_store(&self, name: &str, apply: bool) -> Result<Dropped> {
        let Self { plan, kafka, .. } = *self;
        let mut manifest = self.settled_manifest()?;
        let layout = manifest.layout(plan).unwrap_or_default();
        let own = self.droppable(&manifest, &layout, name)?;
        let stores = Stores::from_iter(own.iter().map(|store| (store.id().to_owned(), store.partitions)));
        let mut topics = self.existing_topics(&stores)?;
        topics.retain(|topic| *topic != plan.claims_topic());
        let (application, state) = (plan.application.clone(), self.losses(own.iter().copied()).await?);
        let report = Dropped { application, processor: name.into(), state, topics, applied: apply };
        if !apply || own.is_empty() {
            return Ok(report);
        }

        self.redis.ping().await?;
        // From here on no topology takes this state up again.
        let mut marked = Layout { serial: manifest.rollouts.next_serial(), ..layout.clone() };
        let doomed = marked.stores.iter_mut().filter(|store| stores.contains_key(store.id()));
        doomed.for_each(|store| store.standing = Standing::Dropping);
        let is_marked = manifest.append_layout(kafka, plan, &marked)?;
        ensure!(is_marked, "the topology has changed meanwhile, and nothing was deleted; run it again");
        report.topics.iter().try_for_each(|topic| kafka.delete(topic))?;
        self.remove_shards(&stores).await?;
        let is_doomed = |store: &Store| store.standing == Standing::Dropping && stores.contains_key(store.id());
        while let Some(mut rest) = manifest.rollouts.current.clone().filter(|it| it.stores.iter().any(is_doomed)) {
            manifest.obstacle().map_or(Ok(()), |why| Err(anyhow::anyhow!(why)))?;
            rest.stores.retain(|store| !is_doomed(store));
            rest.serial += 1;
            manifest.append_layout(kafka, plan, &rest)?;
        }
        Ok(report)
    }

    /// The stores of the step of this name, if they may be deleted.
    fn droppable<'l>(&self, manifest: &Manifest, layout: &'l Layout, name: &str) -> Result<Vec<&'l Store>> {
        let named = layout.stores.iter().filter(|store| store.part_of == name);
        let (used, mut own): (Vec<_>, Vec<_>) = named.partition(|store| store.standing == Standing::Used);
        let is_wanted = |store: &&Store| {
            let mut names = self.plan.processors.iter().flat_map(|step| [&step.name].into_iter().chain(&step.was));
            store.standing != Standing::Dropping && names.any(|wanted| *wanted == store.name)
        };
        if own.iter().chain(used.iter().filter(|_| own.is_empty())).any(is_wanted) {
            bail!("processor {name} is in this topology, or is another's `was`; take it out, and roll that out first");
        }
        if own.is_empty() && !used.is_empty() {
            // Of the first release's topology, only its instances know.
            ensure!(
                layout.fingerprint.is_empty(),
                "processor {name} is in the current topology; roll out one without it first"
            );
            self.refuse_if_live()?;
            own = used;
        }
        if own.is_empty() && !manifest.dropped.contains(name) {
            let unused = Vec::from_iter(layout.with(Standing::Unused).map(|store| &*store.part_of));
            let others =
                if unused.is_empty() { "none is unused".into() } else { format!("unused: {}", unused.join(", ")) };
            bail!(
                "application {} keeps no state of a processor named {}; {others}",
                self.plan.application,
                quote(name)
            );
        }
        Ok(own)
    }
}
