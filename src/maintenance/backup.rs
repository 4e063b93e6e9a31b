//! Takes one consistent copy of an application's state, timers, unread input and source offsets, from Kafka alone.

use std::collections::BTreeMap;
use std::io::{BufRead, Read, Write};
use std::ops::ControlFlow;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;
use sha2::{Digest, Sha256};

use super::Deployment;
use super::archive::{self, Cut, Frame, SourceCut, Writer};
use super::cut::{Checkpoints, Copier};
use crate::engine::RepartitionRecord;
use crate::kafka::{Internal, KafkaLog, Manifest};
use crate::record::{Record, Time};
use crate::runtime::{Doubt, Edge, TaskId, is_torn};
use crate::topology::layout::{Layout, Standing};

/// How far before a checkpoint a source's last record is looked for. Markers and aborted records lie between.
const LOOK_BACK: i64 = 32;

/// More than any layout has.
const MAX_STORES: usize = 65_536;

/// What a backup holds.
#[derive(Serialize)]
pub(crate) struct Backup {
    pub application: String,
    pub taken: String,
    pub checksum: String,
    pub processors: Vec<Contents>,
    /// Each source partition's next offset.
    pub offsets: BTreeMap<String, BTreeMap<i32, i64>>,
}

#[derive(Default, Serialize)]
pub(crate) struct Contents {
    pub processor: String,
    pub partitions: i32,
    /// Records of its changelog, of which later ones may replace earlier ones.
    pub changes: u64,
    /// Facts of its input, of which some may be processed already.
    pub facts: u64,
}

impl Backup {
    /// True if a file is empty, or begins as a backup does.
    pub fn may_replace(file: impl Read) -> std::io::Result<bool> {
        let mut start = Vec::new();
        file.take(archive::MAGIC.len() as u64).read_to_end(&mut start)?;
        Ok(archive::MAGIC.as_bytes().starts_with(&start))
    }

    /// Reads all of one, and fails unless it is whole and unaltered.
    pub fn check(input: impl BufRead) -> Result<Self> {
        Ok(Self::read(input)?.0)
    }

    pub(super) fn read(input: impl BufRead) -> Result<(Self, Cut)> {
        let mut counts = BTreeMap::<usize, Contents>::new();
        let (cut, checksum) = archive::read(input, &mut |frame| {
            // Nothing is to be believed before the checksum, so a damaged record is left to that.
            match frame {
                Frame::Change { store, .. } => counts.entry(store.min(MAX_STORES)).or_default().changes += 1,
                Frame::Input { store, value, .. } => {
                    _ = RepartitionRecord::open(value, |_| counts.entry(store.min(MAX_STORES)).or_default().facts += 1)
                }
                Frame::Cut(_) => {}
            }
            Ok(())
        })?;
        let processors = cut.layout.stores.iter().enumerate().map(|(index, store)| Contents {
            processor: store.name.clone(),
            partitions: store.partitions,
            ..counts.remove(&index).unwrap_or_default()
        });
        let offsets = cut.sources.iter().map(|(topic, source)| {
            (topic.clone(), source.checkpoints.iter().map(|(partition, it)| (*partition, it.offset)).collect())
        });
        let (application, taken) = (cut.application.clone(), cut.taken.to_string());
        Ok((Self { application, taken, checksum, processors: processors.collect(), offsets: offsets.collect() }, cut))
    }
}

impl Deployment<'_> {
    /// Writes a backup, whether or not the application runs.
    pub async fn back_up(&self, out: impl Write) -> Result<()> {
        let mut manifest = self.settled_manifest()?;
        let (layout, renewals) = (self.whole_layout(&manifest)?, manifest.renewals);
        let mut writer = Writer::new(out)?;
        let checkpoints = Copier::new(*self, &layout, &mut writer).run(Some(&mut manifest))?;
        manifest.refresh(self.kafka, self.plan)?;
        let is_same =
            manifest.obstacle_since(renewals).is_none() && self.whole_layout(&manifest)?.stores == layout.stores;
        ensure!(is_same, "the application's processors changed during the backup; take it again");
        let mut cut = self.cut(&manifest, layout, &checkpoints).await?;

        self.progress.begin("noting the sources' last records", None);
        for (topic, source) in cut.sources.iter_mut().filter(|(topic, _)| !self.is_closed(topic)) {
            for (partition, span) in (0..).zip(self.spans(topic)?) {
                let end = source.checkpoints.get(&partition).map_or(0, |checkpoint| checkpoint.offset).min(span.end);
                let _ = self.kafka.read(
                    topic,
                    partition,
                    span.start.max(end - LOOK_BACK)..end,
                    &mut |origin, record| {
                        source.last_records.insert(partition, (origin.offset, hash(record)));
                        ControlFlow::Continue(())
                    },
                )?;
            }
        }
        writer.finish(&cut).map(drop)
    }

    /// The layout without what is being dropped, if all of its topics are there as they were.
    pub(super) fn whole_layout(&self, manifest: &Manifest) -> Result<Layout> {
        let application = &self.plan.application;
        let mut layout = manifest
            .layout(self.plan)
            .with_context(|| format!("application {application} has not run on this Kafka"))?;
        layout.stores.retain(|store| store.standing != Standing::Dropping);
        let topics = Internal::of_stores(self.plan, layout.stores.iter().map(|store| store.id()));
        let names = Vec::from_iter(topics.into_iter().map(|topic| topic.name));
        let found = self.kafka.client.topics(&names)?;
        for name in names {
            match (found.get(&name), manifest.topics.get(&name)) {
                (Some(now), Some(known)) if now.id == known.id && now.partitions == known.partitions => {}
                (_, None) => {
                    bail!("application {application} has not finished its first start; let an instance become ready")
                }
                _ => bail!(
                    "internal topic {name} was deleted, made again or given more partitions, so the state is not whole"
                ),
            }
        }
        Ok(layout)
    }

    /// Describes the moment at which these are the last checkpoints.
    pub(super) async fn cut(&self, manifest: &Manifest, layout: Layout, checkpoints: &Checkpoints) -> Result<Cut> {
        let Self { plan, kafka, .. } = *self;
        let taken = Time::now();
        self.refuse_if_torn(manifest, checkpoints).await?;
        let last = |task: TaskId| checkpoints.get(&task.to_string()).map(|(checkpoint, _)| *checkpoint);
        let inputs =
            layout.stores.iter().map(|store| TaskId::all(&plan.store_topics(store.id()).input, store.partitions));
        let of_stores =
            inputs.map(|tasks| tasks.into_iter().map(|task| last(task).unwrap_or_default()).collect()).collect();

        let internal = Internal::of_stores(plan, manifest.known_stores(plan).map(|(store, _)| store));
        let sources = manifest.topics.iter().filter(|(name, _)| internal.iter().all(|topic| topic.name != **name));
        let mut sources = BTreeMap::from_iter(
            sources.map(|(name, known)| (name.clone(), SourceCut { known: known.clone(), ..SourceCut::default() })),
        );
        for (task, (checkpoint, _)) in checkpoints {
            let (topic, partition) = task.rsplit_once('/').unwrap_or_default();
            if let (Some(source), Ok(partition)) = (sources.get_mut(topic), partition.parse()) {
                source.checkpoints.insert(partition, *checkpoint);
            }
        }
        let mut outputs = BTreeMap::new();
        for (name, topic) in
            kafka.client.topics(&Vec::from_iter(plan.output_topics().iter().map(ToString::to_string)))?
        {
            outputs.insert(name.clone(), (topic.id, kafka.offsets(&name, Edge::Stable)?));
        }
        Ok(Cut {
            application: plan.application.clone(),
            taken,
            manifest: self.manifest_id()?,
            generation: manifest.highest_generation(),
            layout,
            checkpoints: of_stores,
            sources,
            outputs,
        })
    }

    /// Empty if there is no manifest.
    pub(super) fn manifest_id(&self) -> Result<String> {
        Ok(self.kafka.topic(&self.plan.manifest_topic())?.map(|topic| topic.id).unwrap_or_default())
    }

    /// A transaction that Kafka has committed only in part is no cut, until its task has repaired it.
    async fn refuse_if_torn(&self, manifest: &Manifest, checkpoints: &Checkpoints) -> Result<()> {
        const REPAIR: &str = "start an instance, let it become ready, and run this again";
        let mut doubts = BTreeMap::new();
        let read = self.kafka.read_all(&self.plan.in_doubt_topic(), &mut |_, record| {
            let last = |doubt: &Doubt| checkpoints.get(&doubt.task.to_string()).map_or(0, |(_, at)| *at);
            if let Ok(Some(doubt)) = Doubt::read(record)
                && doubt.at >= last(&doubt)
                && manifest.topics.values().any(|known| known.id == doubt.lineage)
            {
                let (is_home, place) = (doubt.at == last(&doubt), (doubt.task.clone(), doubt.at));
                let known = doubts.entry(place).or_insert((doubt.clone(), is_home));
                known.0.confirmed |= doubt.confirmed;
            }
            ControlFlow::Continue(())
        });
        // An application may run without that topic.
        read.or_else(|error| if error.is_denial() { Ok(()) } else { Err(error) })?;
        let log = KafkaLog::new(self.kafka.clone(), self.plan.clone().into())?;
        for (doubt, is_home) in doubts.values().filter(|(doubt, _)| !doubt.confirmed) {
            let check = tokio::time::timeout(Duration::from_secs(60), is_torn(&log, doubt, *is_home)).await;
            ensure!(
                !check.context("cannot read a transaction in doubt")??,
                "a transaction of {} is torn; {REPAIR}",
                doubt.task
            );
        }
        Ok(())
    }
}

/// Stands for a record, wherever it is copied to.
pub(super) fn hash(record: &Record) -> String {
    let parts = [record.key(), record.value()].map(|part| Sha256::digest(part.unwrap_or_default()));
    hex::encode(&Sha256::digest(parts.concat())[..16])
}
