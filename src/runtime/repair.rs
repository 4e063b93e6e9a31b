//! Finds what became of a [transaction in doubt](super::doubts), and completes one that Kafka has torn.
//!
//! What has committed may have been read, so a torn transaction can only go forward: its aborted records are written
//! again, in the transaction of the new owner's claim.

use std::collections::BTreeMap;
use std::ops::Range;
use std::slice;

use futures_util::future::try_join_all;
use tokio::time::Instant;

use super::changelog::Checkpoint;
use super::checkpoints::Located;
use super::doubts::{self, Doubt};
use super::hint::Hint;
use super::{Edge, Fault, GONE_PATIENCE, Instance, Isolation, Log, TaskId, next_chunk, span, within};
use crate::engine::RecordBuffer;
use crate::record::Record;

const CHUNK: usize = 2_000;

/// What became of a share's records in one partition.
enum Fate {
    Open,
    Committed,
    Aborted(Vec<Record<'static>>),
    /// This user may not read them, for this reason.
    Denied(String),
    /// They have been deleted, or compacted away.
    Gone,
    /// The partition does not reach them, or does not exist. A broker that is out of date says so too.
    Missing,
}

type Fates = BTreeMap<TaskId, Fate>;

/// What a new owner starts from.
#[derive(Default)]
pub(super) struct Start {
    pub checkpoint: Option<Checkpoint>,
    /// What it must commit with its claim for that checkpoint to be true.
    pub owed: RecordBuffer,
    /// The group has a later checkpoint, of a torn transaction that cannot be completed.
    pub goes_back: bool,
}

/// Where a task starts, given its last committed checkpoint. `None` if a transaction in doubt stays open somewhere.
pub(super) async fn start(
    instance: &Instance,
    task: &TaskId,
    last: Option<Located>,
    hint: Hint,
) -> Result<Option<Start>, Fault> {
    doubts::refresh(instance).await?;
    instance.doubts.settle(task, last.map_or(0, |last| last.at));
    let (checkpoint, mut goes_back) = (last.map(|last| last.checkpoint), false);
    // The latest of which anything has committed includes what was owed for the earlier ones.
    for doubt in instance.doubts.of(task) {
        let is_home = last.is_some_and(|last| last.at == doubt.at);
        let Some(fates) = final_fates(instance, &doubt, is_home).await? else { return Ok(None) };
        let in_group = hint.checkpoint().is_some_and(|hinted| hinted == doubt.checkpoint && Some(hinted) != checkpoint);
        let has_committed = is_home || in_group || has(&fates, |fate| matches!(fate, Fate::Committed));
        let is_torn = has_committed && (!is_home || has(&fates, |fate| matches!(fate, Fate::Aborted(_))));
        let is_known = report_unknown(task, &fates, is_torn, is_home)?;
        // Going back repeats some records, where going forward without those that are gone would lose them.
        if is_home || (is_torn && is_known) {
            let owed = owed(instance, fates)?;
            if is_torn {
                let count = owed.iter().len();
                tracing::warn!(%task, "Kafka committed only a part of a transaction; {count} records are written again");
            }
            return Ok(Some(Start { checkpoint: Some(doubt.checkpoint), owed, goes_back }));
        }
        goes_back |= in_group;
    }
    Ok(Some(Start { checkpoint, goes_back, ..Start::default() }))
}

/// True if a task's next owner would have to repair this transaction. `is_home` says that its checkpoint is the task's last.
pub(crate) async fn is_torn(log: &dyn Log, doubt: &Doubt, is_home: bool) -> Result<bool, Fault> {
    for run in &doubt.runs {
        match fate(log, &run.partition, slice::from_ref(&run.offsets)).await? {
            Fate::Open => return Ok(true),
            Fate::Aborted(_) if is_home => return Ok(true),
            Fate::Committed if !is_home => return Ok(true),
            _ => {}
        }
    }
    Ok(false)
}

/// Logs each partition whose fate cannot be learnt, and is true if there is none. A tear that an ACL would mend waits for it.
fn report_unknown(task: &TaskId, fates: &Fates, is_torn: bool, is_home: bool) -> Result<bool, Fault> {
    let (risk, mut is_known) = (if is_home { "missing" } else { "repeated" }, true);
    for (partition, fate) in fates {
        let why = match fate {
            Fate::Denied(why) if is_torn => {
                let topic = &partition.topic;
                return Err(Fault::Failed(format!(
                    "Kafka tore a transaction; to repair it, grant Read on {topic}: {why}"
                )));
            }
            Fate::Denied(why) => why,
            Fate::Gone | Fate::Missing => "its records are gone",
            Fate::Open | Fate::Committed | Fate::Aborted(_) => continue,
        };
        is_known = false;
        if is_torn {
            tracing::error!(%task, "Kafka tore a transaction, and records may be {risk}; cannot repair {partition}: {why}");
        } else {
            tracing::warn!(%task, "if Kafka tore a transaction in doubt, records are {risk}; cannot check {partition}: {why}");
        }
    }
    Ok(is_known)
}

fn has(fates: &Fates, is: impl Fn(&Fate) -> bool) -> bool {
    fates.values().any(is)
}

/// Waits until the transaction has ended everywhere. `None` if it does not.
async fn final_fates(instance: &Instance, doubt: &Doubt, is_home: bool) -> Result<Option<Fates>, Fault> {
    let began = Instant::now();
    let may_change = |fate: &Fate| match fate {
        Fate::Missing => began.elapsed() < GONE_PATIENCE,
        fate => matches!(fate, Fate::Open),
    };
    let ended = async || Ok(Some(fates(instance, doubt, is_home).await?).filter(|fates| !has(fates, may_change)));
    within(instance.config.revocation_patience.max(GONE_PATIENCE * 2), ended).await
}

fn owed(instance: &Instance, fates: Fates) -> Result<RecordBuffer, Fault> {
    let (mut owed, outputs, now) = (RecordBuffer::default(), instance.plan().output_topics(), instance.now());
    for (TaskId { topic, partition }, fate) in fates {
        let Fate::Aborted(records) = fate else { continue };
        for mut record in records {
            let check = |record: &Record| instance.engine.rules(&topic).check(&topic, record, now);
            if outputs.contains(&topic) && check(&record).is_err() {
                // It was taken once, and has grown too old for its topic since.
                record.timestamp = None;
                check(&record).map_err(|why| Fault::Failed(format!("cannot complete a torn transaction: {why}")))?;
            }
            owed.push(&topic, Some(partition), &record);
        }
    }
    Ok(owed)
}

/// The fate in each partition that the share wrote. `is_home` leaves out that of its checkpoint, which has committed.
async fn fates(instance: &Instance, doubt: &Doubt, is_home: bool) -> Result<Fates, Fault> {
    let (log, checkpoint_log) = (&*instance.services.log, instance.checkpoint_log(&doubt.task));
    let mut runs: BTreeMap<&TaskId, Vec<Range<i64>>> = BTreeMap::new();
    for run in doubt.runs.iter().filter(|run| !is_home || run.partition != checkpoint_log) {
        runs.entry(&run.partition).or_default().push(run.offsets.clone());
    }
    let each = async |(partition, runs): (&TaskId, Vec<Range<i64>>)| {
        let fate = match fate(log, partition, &runs).await {
            Err(Fault::Failed(why)) => Fate::Denied(why),
            Err(_) if !log.partitions(&[partition.topic.to_string()]).await?.contains(partition) => Fate::Missing,
            fate => fate?,
        };
        Ok((partition.clone(), fate))
    };
    try_join_all(runs.into_iter().map(each)).await.map(BTreeMap::from_iter)
}

/// `runs` ascend.
async fn fate(log: &dyn Log, partition: &TaskId, runs: &[Range<i64>]) -> Result<Fate, Fault> {
    let (first, end) = (runs[0].start, runs[runs.len() - 1].end);
    let (holds, stable) =
        tokio::try_join!(span(log, partition), log.offsets(slice::from_ref(partition), Edge::Stable))?;
    if end > holds.end {
        return Ok(Fate::Missing);
    }
    if end <= holds.start {
        return Ok(Fate::Gone);
    }
    if end > stable[0] {
        return Ok(Fate::Open);
    }
    if !read(log, partition, slice::from_ref(&(end - 1..end)), Isolation::Committed).await?.is_empty() {
        return Ok(Fate::Committed);
    }
    if first < holds.start {
        return Ok(Fate::Gone);
    }
    let records = read(log, partition, runs, Isolation::Uncommitted).await?;
    let count: i64 = runs.iter().map(|run| run.end - run.start).sum();
    Ok(if records.len() as i64 == count { Fate::Aborted(records) } else { Fate::Gone })
}

async fn read(
    log: &dyn Log,
    partition: &TaskId,
    runs: &[Range<i64>],
    isolation: Isolation,
) -> Result<Vec<Record<'static>>, Fault> {
    let (mut reader, mut records) = (log.open_aside(partition, runs[0].start, isolation).await?, Vec::new());
    loop {
        let chunk = next_chunk(&mut *reader, CHUNK).await?;
        let own = chunk.records().filter(|(offset, _)| runs.iter().any(|run| run.contains(offset)));
        records.extend(own.map(|(_, record)| record.to_static()));
        if chunk.position() >= runs[runs.len() - 1].end {
            return Ok(records);
        }
    }
}
