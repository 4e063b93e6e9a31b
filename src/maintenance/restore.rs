//! Fills an application that has no state from a backup, as a new generation.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{BufReader, Seek};
use std::ops::ControlFlow;

use anyhow::{Result, bail, ensure};
use serde::Serialize;

use super::archive::{Cut, SourceCut};
use super::backup::hash;
use super::rebuild::{Outcome, Rebuilder};
use super::{AgedOut, Backup, Deployment};
use crate::kafka::{Known, Manifest, Work};
use crate::runtime::changelog::{self, Logged};
use crate::topology::change::{Change, Note};

#[derive(Clone, Copy)]
pub(crate) struct RestoreOptions {
    /// In place of the one that would be found.
    pub generation: Option<u32>,
    /// A source that is no copy of the backup's is read from its beginning.
    pub reread: bool,
    pub apply: bool,
}

#[derive(Serialize)]
pub(crate) struct Restore {
    pub application: String,
    pub backup: Backup,
    pub partitions: i32,
    pub generation: u32,
    /// Neither the manifest nor an output topic is left to tell of later generations, so this one is a leap.
    pub is_a_leap: bool,
    /// How this topology differs from the backup's.
    pub changes: Vec<Note>,
    /// How many offsets of the sources lie past the cut. They are read again, but for their acks.
    pub past_the_cut: u64,
    /// What the sources have lost of those.
    pub aged_out: Vec<AgedOut>,
    /// The sources that are new topics, and are read from their beginning.
    pub from_the_beginning: Vec<String>,
    /// The topics that it writes, and that the backup's application wrote too, if that is another.
    pub shared_outputs: Vec<String>,
    /// An earlier run has restored this backup, and the application has not run since.
    pub was_done: bool,
    pub applied: bool,
}

impl Deployment<'_> {
    pub async fn restore(
        &self,
        mut file: &File,
        RestoreOptions { generation, reread, apply }: RestoreOptions,
    ) -> Result<Restore> {
        let Self { plan, kafka, progress, .. } = *self;
        progress.begin("checking the backup", None);
        let (backup, mut cut) = Backup::read(BufReader::new(file))?;
        let manifest = self.manifest()?;
        let was_done = self.check_target(&manifest, &backup, &cut)?;
        let is_a_leap = generation.is_none() && !was_done && self.has_lost_every_trace(&cut)?;
        let generation = match (generation, self.least_generation(&manifest, &cut).await?) {
            _ if was_done => manifest.resets.generation,
            (Some(given), least) if given < least => bail!("--generation must be at least {least}"),
            (Some(given), _) => given,
            (None, least) => least.max(self.generation_beyond_the_lost(&cut)?),
        };
        let next = cut.renumber(generation);
        let Change { notes, refusals, .. } = Change::of(&cut.layout_at(plan.partitions), plan, next, &[]);
        ensure!(
            refusals.is_empty(),
            "restore it with the topology that it was taken with, and then change that\n{}",
            refusals.join("\n")
        );

        let (application, partitions, applied) = (plan.application.clone(), plan.partitions, apply);
        let shared = plan.output_topics().into_iter().map(|topic| topic.to_string());
        let shared_outputs =
            shared.filter(|topic| cut.application != application && cut.outputs.contains_key(topic)).collect();
        let (past_the_cut, aged_out, from_the_beginning) = Default::default();
        let mut report = Restore {
            application,
            backup,
            partitions,
            generation,
            is_a_leap,
            changes: notes,
            past_the_cut,
            aged_out,
            from_the_beginning,
            shared_outputs,
            was_done,
            applied,
        };
        let closed = Vec::from_iter(cut.sources.extract_if(.., |topic, _| self.is_closed(topic)));
        self.match_sources(&mut cut, reread, &mut report)?;
        if !apply || was_done {
            return Ok(report);
        }

        let rebuilder = Rebuilder::begin(*self, manifest, Work::Restore { generation }, &cut.layout)?;
        let sources = BTreeSet::from_iter(kafka.source_topics(plan)?.into_iter().chain(cut.sources.keys().cloned()));
        let (reset_at, backup) = (kafka.ends(&Vec::from_iter(sources))?, Some(report.backup.checksum.clone()));
        cut.sources.extend(closed);
        file.rewind()?;
        rebuilder.refill(BufReader::new(file), &report.backup, Outcome { cut, generation, reset_at, backup }).await?;
        Ok(report)
    }

    /// Refuses an application that has state. True if that is just what this backup has left there.
    fn check_target(&self, manifest: &Manifest, backup: &Backup, cut: &Cut) -> Result<bool> {
        let is_resumed = manifest.rebuild.as_ref().is_some_and(|rebuild| matches!(rebuild.work, Work::Restore { .. }));
        match manifest.obstacle() {
            Some(_) if is_resumed && !manifest.resetting && manifest.unreadable.is_none() => return Ok(false),
            Some(why) => bail!(why),
            None => {}
        }
        let mut stores = self.stores(manifest);
        stores.extend(cut.layout.stores.iter().map(|store| (store.id().to_owned(), store.partitions)));
        let ends = self.kafka.ends(&self.existing_topics(&stores)?)?;
        let Some((topic, _)) = ends.0.iter().find(|(_, ends)| ends.iter().any(|end| *end > 0)) else {
            return Ok(false);
        };
        if manifest.backup.as_ref() == Some(&backup.checksum)
            && self.whole_layout(manifest).is_ok()
            && !self.has_claims()?
        {
            return Ok(true);
        }
        bail!(
            "application {} has state (topic {topic} is not empty); stop it and clear that with `tidemark reset --apply` first",
            self.plan.application
        )
    }

    /// True if any instance has read a source.
    fn has_claims(&self) -> Result<bool> {
        let mut found = false;
        self.kafka.read_all(&self.plan.claims_topic(), &mut |_, record| {
            found = matches!(changelog::read(record), Ok(Logged::Checkpoint(_, it)) if it.claim || it.epoch.is_some());
            if found { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        })?;
        Ok(found)
    }

    /// Keeps the offsets of each source that is the backup's topic or a copy of it.
    fn match_sources(&self, cut: &mut Cut, reread: bool, report: &mut Restore) -> Result<()> {
        let found = self.kafka.client.topics(&Vec::from_iter(cut.sources.keys().cloned()))?;
        let missing = cut.sources.extract_if(.., |name, _| !found.contains_key(name));
        report
            .from_the_beginning
            .extend(missing.map(|(name, _)| name).filter(|name| self.plan.source_of(name).is_some()));
        for (name, source) in &mut cut.sources {
            let (topic, spans) = (&found[name], self.spans(name)?);
            if topic.id != source.known.id && !self.is_copy(name, source)? {
                ensure!(
                    reread || spans.iter().all(|span| span.is_empty()) || self.plan.source_of(name).is_none(),
                    "source topic {name} is not the backup's, nor a copy with the same offsets. To read all of it on top of \
                     the backup's state, which counts twice what both have, add --reread"
                );
                *source = SourceCut::default();
                report.from_the_beginning.push(name.clone());
            }
            source.known = Known { id: topic.id.clone(), partitions: topic.partitions, ..source.known.clone() };
            let offset = |partition: i32| source.checkpoints.get(&partition).map(|checkpoint| checkpoint.offset);
            let past =
                (0..).zip(&spans).map(|(partition, span)| span.end - offset(partition).unwrap_or(0).max(span.start));
            report.past_the_cut += past.map(|count| count.max(0).unsigned_abs()).sum::<u64>();
            report.aged_out.extend(self.aged_out(name, offset)?);
        }
        Ok(())
    }

    fn is_copy(&self, topic: &str, source: &SourceCut) -> Result<bool> {
        let spans = self.spans(topic)?;
        for (partition, checkpoint) in source.checkpoints.iter().filter(|(_, checkpoint)| checkpoint.offset > 0) {
            let span = spans.get(*partition as usize).filter(|span| span.end >= checkpoint.offset);
            let (Some(span), last) = (span, source.last_records.get(partition)) else { return Ok(false) };
            if let Some((offset, wanted)) = last.filter(|(offset, _)| span.contains(offset)) {
                let mut found = None;
                let _ = self.kafka.read(topic, *partition, *offset..offset + 1, &mut |_, record| {
                    found = Some(hash(record));
                    ControlFlow::Break(())
                })?;
                if found.as_ref() != Some(wanted) {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }
}
