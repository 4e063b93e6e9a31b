//! Moves a stopped application to another number of partitions, as the same generation.

use std::io::BufWriter;

use anyhow::{Result, bail};
use serde::Serialize;

use super::archive::Writer;
use super::cut::Copier;
use super::rebuild::{Outcome, Rebuilder};
use super::staging::{CHUNK, StagingReader, StagingWriter};
use super::{Backup, Deployment, Loss};
use crate::engine::Resets;
use crate::kafka::{Entry, Internal, Work};
use crate::topology::layout::Standing;

#[derive(Serialize)]
pub(crate) struct Repartition {
    pub application: String,
    pub partitions: i32,
    /// What is moved. It is empty if all has that many partitions already.
    pub state: Vec<Loss>,
    /// An earlier run was cut short.
    pub resumes: bool,
    pub instances: usize,
    pub applied: bool,
}

impl Deployment<'_> {
    pub async fn repartition(&self, apply: bool) -> Result<Repartition> {
        let Self { plan, kafka, .. } = *self;
        let mut manifest = self.manifest()?;
        let work =
            manifest.rebuild.as_ref().map(|rebuild| rebuild.work).filter(|work| !matches!(work, Work::Restore { .. }));
        if let Some(why) =
            manifest.obstacle().filter(|_| work.is_none() || manifest.resetting || manifest.unreadable.is_some())
        {
            bail!(why);
        }
        let layout = manifest.layout(plan).unwrap_or_default();
        if let Some(store) = layout.with(Standing::Dropping).next() {
            bail!("a drop has begun and not ended; run `tidemark drop {} --apply` again", store.part_of);
        }
        let is_staged = work == Some(Work::Refill);
        let has_work = is_staged || layout.stores.iter().any(|store| store.partitions != plan.partitions);
        if has_work && !is_staged {
            self.whole_layout(&manifest)?;
        }
        let report = Repartition {
            application: plan.application.clone(),
            partitions: plan.partitions,
            state: self.losses(layout.stores.iter().filter(|_| has_work)).await?,
            resumes: work.is_some(),
            instances: self.members()?,
            applied: apply,
        };
        if !apply {
            return Ok(report);
        }

        if has_work {
            self.redis.ping().await?;
            let mut rebuilder = Rebuilder::begin(*self, manifest, work.unwrap_or(Work::Stage), &layout)?;
            if !is_staged && let Err(why) = self.stage(&mut rebuilder).await {
                let _ = rebuilder.call_off();
                return Err(why);
            }
            // Nothing is deleted until the copy has been read back whole.
            self.progress.begin("checking the copy", None);
            let (checked, cut) = Backup::read(StagingReader::open(self)?)?;
            rebuilder.go_on_to(Work::Refill)?;
            let Resets { generation, reset_at } = rebuilder.manifest.resets.clone();
            rebuilder
                .refill(StagingReader::open(self)?, &checked, Outcome { cut, generation, reset_at, backup: None })
                .await?;
        } else if work.is_some() {
            manifest.append(kafka, plan, &[Entry::CalledOff])?;
        }
        if self.manifest()?.rebuild.is_none() && kafka.topic(&plan.staging_topic())?.is_some() {
            kafka.delete(&plan.staging_topic())?;
        }
        Ok(report)
    }

    async fn stage(&self, rebuilder: &mut Rebuilder<'_>) -> Result<()> {
        let (layout, staging) = (self.whole_layout(&rebuilder.manifest)?, Internal::staging(self.plan));
        rebuilder.renew(&staging)?;
        let out = StagingWriter { loader: &mut rebuilder.loader, topic: staging.name };
        let mut writer = Writer::new(BufWriter::with_capacity(CHUNK, out))?;
        let checkpoints = Copier::new(*self, &layout, &mut writer).run(None)?;
        writer.finish(&self.cut(&rebuilder.manifest, layout, &checkpoints).await?).map(drop)
    }
}
