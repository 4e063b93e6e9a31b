//! What a restore and a repartition share: they shut instances out, and replace the internal topics with filled ones.

use std::collections::BTreeMap;
use std::io::BufRead;

use anyhow::{Result, anyhow, ensure};

use super::archive::{self, Cut};
use super::fill::Filler;
use super::{Backup, Deployment};
use crate::engine::Ends;
use crate::kafka::{Entry, Internal, Known, Loader, Manifest, Rebuild, Rebuilt, Work};
use crate::record::Record;
use crate::topology::layout::Layout;

pub(super) struct Rebuilder<'a> {
    deployment: Deployment<'a>,
    pub manifest: Manifest,
    pub loader: Loader,
    run: String,
}

/// What the application is to be, apart from its records.
pub(super) struct Outcome {
    pub cut: Cut,
    pub generation: u32,
    pub reset_at: Ends,
    pub backup: Option<String>,
}

impl<'a> Rebuilder<'a> {
    /// Takes the work over from any earlier run.
    pub fn begin(deployment: Deployment<'a>, mut manifest: Manifest, work: Work, layout: &Layout) -> Result<Self> {
        let mut random = [0; 8];
        getrandom::fill(&mut random).map_err(|why| anyhow!("the system gave no random bytes: {why}"))?;
        let (run, stores) = (hex::encode(random), layout.stores.iter().map(|store| store.id().to_owned()).collect());
        deployment.shut_out(&mut manifest, Entry::Rebuilding(Rebuild { run: run.clone(), work, stores }))?;
        let mut own = Self { deployment, manifest, loader: Loader::new(deployment.kafka, deployment.plan)?, run };
        own.check().map(|()| own)
    }

    /// Fails if another run has taken over.
    pub fn check(&mut self) -> Result<()> {
        self.manifest.refresh(self.deployment.kafka, self.deployment.plan)?;
        let is_own =
            self.manifest.rebuild.as_ref().is_some_and(|rebuild| rebuild.run == self.run) && !self.manifest.resetting;
        ensure!(is_own, "another command has taken the application over; let that one end");
        Ok(())
    }

    pub fn go_on_to(&mut self, work: Work) -> Result<()> {
        self.append(Entry::Rebuilding(Rebuild { run: self.run.clone(), work, stores: Default::default() }))?;
        self.check()
    }

    /// Lets instances in again, unless anything has been deleted.
    pub fn call_off(&mut self) -> Result<()> {
        self.check()?;
        self.append(Entry::CalledOff)
    }

    /// Deletes a topic and makes it again, empty.
    pub fn renew(&mut self, topic: &Internal) -> Result<Known> {
        let Deployment { kafka, plan, .. } = self.deployment;
        let old = kafka.topic(&topic.name)?;
        self.check()?;
        old.iter().try_for_each(|_| kafka.delete(&topic.name))?;
        let new = topic.ensure(kafka, plan)?;
        let is_new = new.partitions == topic.partitions && old.is_none_or(|old| old.id != new.id);
        ensure!(
            is_new,
            "topic {} was deleted, and a broker still has it or has made it again; run this again",
            topic.name
        );
        Ok(Known { id: new.id, partitions: new.partitions, starts: Vec::new() })
    }

    /// Replaces all that the application has with the records of a backup that has been checked, and lets instances in.
    pub async fn refill(mut self, input: impl BufRead, checked: &Backup, outcome: Outcome) -> Result<()> {
        let (deployment @ Deployment { plan, kafka, redis, progress }, Outcome { cut, generation, reset_at, backup }) =
            (self.deployment, outcome);
        let mut stores = deployment.stores(&self.manifest);
        for store in &cut.layout.stores {
            let most = stores.entry(store.id().to_owned()).or_default();
            *most = store.partitions.max(plan.partitions).max(*most);
        }
        self.check()?;
        kafka.delete_group(&plan.application)?;
        deployment.remove_shards(&stores).await?;
        redis.withdraw_all().await?;

        let wanted = Internal::of_stores(plan, cut.layout.stores.iter().map(|store| store.id()));
        progress.begin("making the internal topics", Some(wanted.len() as u64));
        for unwanted in
            deployment.existing_topics(&stores)?.iter().filter(|name| wanted.iter().all(|it| it.name != **name))
        {
            self.check()?;
            kafka.delete(unwanted)?;
        }
        let mut topics =
            BTreeMap::from_iter(cut.sources.iter().map(|(name, source)| (name.clone(), source.known.clone())));
        for topic in &wanted {
            topics.insert(topic.name.clone(), self.renew(topic)?);
            progress.advance(1);
        }

        progress.begin("writing state", Some(checked.processors.iter().map(|it| it.changes).sum()));
        let mut send = |topic: &str, partition, record: &Record| Ok(self.loader.send(topic, partition, record)?);
        let mut filler = Filler::new(plan, &cut, &mut send);
        let (_, checksum) = archive::read(input, &mut |frame| {
            progress.advance(matches!(frame, archive::Frame::Change { .. }).into());
            filler.add(&frame)
        })?;
        ensure!(checksum == checked.checksum, "the backup has changed while it was read; run this again");
        filler.finish()?;
        self.loader.commit()?;

        let (layout, renewals) = (cut.layout_at(plan.partitions), self.manifest.renewals);
        self.check()?;
        self.append(Entry::Rebuilt(Rebuilt { run: self.run.clone(), generation, reset_at, layout, topics, backup }))?;
        ensure!(self.manifest.renewals > renewals, "another command has taken the application over; let that one end");
        Ok(())
    }

    fn append(&mut self, entry: Entry) -> Result<()> {
        Ok(self.manifest.append(self.deployment.kafka, self.deployment.plan, &[entry])?)
    }
}
