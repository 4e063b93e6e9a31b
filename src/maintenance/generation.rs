//! Finds a generation above any that the application has had, for a restore.

use std::collections::BTreeSet;
use std::ops::ControlFlow;

use anyhow::{Result, ensure};

use super::archive::Cut;
use super::{Deployment, shards};
use crate::kafka::Manifest;
use crate::record::{Record, Time};

/// Up to here, revisions are exact in JSON readers that have only doubles.
const HIGHEST: u32 = 9_000;

impl Deployment<'_> {
    /// One above all that the manifest, the backup and Redis know of.
    pub(super) async fn least_generation(&self, manifest: &Manifest, cut: &Cut) -> Result<u32> {
        let mut highest = manifest.highest_generation().max(cut.generation);
        self.redis.ping().await?;
        for shard in shards(&self.stores(manifest)) {
            highest =
                highest.max(self.redis.meta(&shard).await.ok().flatten().map_or(0, |meta| meta.lineage.generation));
        }
        Ok(highest + 1)
    }

    /// Where the manifest is not the backup's, generations may have begun and left no trace in it.
    ///
    /// The outputs since the backup name theirs. For those that are gone too it leaps, by one more for each 4.4% that the backup
    /// has aged, so that a later restore of it most likely lands above this one.
    pub(super) fn generation_beyond_the_lost(&self, cut: &Cut) -> Result<u32> {
        if self.manifest_id()? == cut.manifest {
            return Ok(0);
        }
        let age = (Time::now().millis() - cut.taken.millis()).max(2);
        let mut generation = cut.generation + (16.0 * (age as f64).log2()) as u32;
        let outputs = BTreeSet::from_iter(
            self.plan.output_topics().iter().map(ToString::to_string).chain(cut.outputs.keys().cloned()),
        );
        for (name, topic) in self.kafka.client.topics(&Vec::from_iter(outputs))? {
            let seen = cut.outputs.get(&name).filter(|(id, _)| *id == topic.id).map_or(&[][..], |(_, ends)| ends);
            let mut spans = self.spans(&name)?;
            spans.iter_mut().zip(seen).for_each(|(span, seen)| span.start = span.start.max(*seen).min(span.end));
            let total = spans.iter().map(|span| (span.end - span.start).unsigned_abs()).sum();
            self.progress.begin(&format!("looking for later generations in {name}"), Some(total));
            for (partition, span) in (0..).zip(spans) {
                let _ = self.kafka.read(&name, partition, span, &mut |_, record| {
                    self.progress.advance(1);
                    generation = generation.max(self.generation_of(record).map_or(0, |found| found.saturating_add(1)));
                    ControlFlow::Continue(())
                })?;
            }
            ensure!(
                generation <= HIGHEST,
                "topic {name} has an event of generation {}, which may be forged; name the next with --generation",
                generation - 1
            );
        }
        Ok(generation)
    }

    pub(super) fn has_lost_every_trace(&self, cut: &Cut) -> Result<bool> {
        let found = self.kafka.client.topics(&Vec::from_iter(cut.outputs.keys().cloned()))?;
        Ok(self.manifest_id()? != cut.manifest && found.iter().all(|(name, topic)| cut.outputs[name].0 != topic.id))
    }

    fn generation_of(&self, record: &Record) -> Option<u32> {
        let source = str::from_utf8(record.header("ce_source")?).ok()?;
        let path = source.strip_prefix("tidemark://")?.strip_prefix(&self.plan.application)?.strip_prefix('/')?;
        path.split_once("?reset=")?.1.split('&').next()?.parse().ok()
    }
}
