//! Keeps track of transactions in doubt: those whose commit was asked for, and not confirmed at once.
//!
//! A coordinator that is killed at that moment, and is back before it has been replaced, can commit such a transaction
//! in some partitions while its successor aborts it in the others. So the producer says where the records went, and
//! the task's next owner [repairs](super::repair) it. A commit that is confirmed in time writes nothing more.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::changelog::Checkpoint;
use super::producers::Note;
use super::{
    Edge, Fault, GONE_PATIENCE, Instance, Isolation, Membership, OffsetRange, Producer, TaskId, TaskOutput,
    Uncommitted, checkpoints, lock, next_chunk, span,
};
use crate::record::Record;

/// How long a commit may go unconfirmed before it is in doubt. A broker takes seconds to come back.
const PATIENCE: Duration = Duration::from_millis(250);

/// Of every record in the doubts' topic.
pub(super) const FORMAT: u64 = 1;
const CHUNK: usize = 500;

/// One task's share of a transaction in doubt.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Doubt {
    format: u64,
    /// The id of the topic that has its checkpoint. Under another, as after a reset, the offsets mean nothing.
    pub lineage: String,
    pub task: TaskId,
    pub checkpoint: Checkpoint,
    /// The offset of the checkpoint's own record.
    pub at: i64,
    /// The other records.
    pub runs: Vec<OffsetRange>,
    /// The commit was confirmed after all, and this withdraws the doubt.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub confirmed: bool,
}

impl Doubt {
    fn new(instance: &Instance, output: &TaskOutput, mut runs: Vec<OffsetRange>) -> Option<Self> {
        let checkpoint_log = instance.checkpoint_log(&output.task);
        let last = runs.iter_mut().filter(|run| run.partition == checkpoint_log).max_by_key(|run| run.offsets.end)?;
        last.offsets.end -= 1;
        let (at, lineage) = (last.offsets.end, instance.lineage(&output.task).to_owned());
        runs.retain(|run| !run.offsets.is_empty());
        let (task, checkpoint) = (output.task.clone(), output.checkpoint);
        Some(Self { format: FORMAT, lineage, task, checkpoint, at, runs, confirmed: false })
    }

    /// True if `other` is this one, or a later claim of its task, which may carry its repair.
    pub fn continues_in(&self, other: &Self) -> bool {
        other.task == self.task && (other.at == self.at || other.at > self.at && other.checkpoint.claim)
    }

    fn record(&self) -> Record<'static> {
        let json = serde_json::to_vec(self).expect("names and numbers are JSON");
        Record { key: Some(self.task.to_string().into_bytes().into()), value: Some(json.into()), ..Record::default() }
    }

    /// `None` for what no tidemark wrote. The error is the format of a newer one.
    pub fn read(record: &Record) -> Result<Option<Self>, u64> {
        let json: Value = serde_json::from_slice(record.value.as_deref().unwrap_or_default()).unwrap_or_default();
        match json["format"].as_u64() {
            Some(format) if format > FORMAT => Err(format),
            _ => Ok(serde_json::from_value(json).ok()),
        }
    }
}

/// What an instance has heard of one task.
#[derive(Default)]
struct Heard {
    /// By the offsets of their checkpoints.
    doubts: BTreeMap<i64, Arc<Doubt>>,
    settled_below: i64,
}

/// The doubts that an instance has heard of, and does not know to be settled.
#[derive(Default)]
pub(super) struct Doubts {
    heard: Mutex<BTreeMap<TaskId, Heard>>,
    /// For each partition of their topic.
    read_to: tokio::sync::Mutex<BTreeMap<TaskId, i64>>,
    /// Since when some of those have seemed to be gone.
    gone: Mutex<Option<Instant>>,
}

impl Doubts {
    /// A task's doubts, the latest first.
    pub fn of(&self, task: &TaskId) -> Vec<Arc<Doubt>> {
        lock(&self.heard).get(task).into_iter().flat_map(|heard| heard.doubts.values().rev()).cloned().collect()
    }

    /// The tasks that have any.
    fn tasks(&self) -> Vec<TaskId> {
        lock(&self.heard).iter().filter(|(_, heard)| !heard.doubts.is_empty()).map(|(task, _)| task.clone()).collect()
    }

    /// Forgets for good a task's doubts whose checkpoints lie below an offset.
    pub fn settle(&self, task: &TaskId, below: i64) {
        let mut all = lock(&self.heard);
        let heard = all.entry(task.clone()).or_default();
        heard.settled_below = heard.settled_below.max(below);
        heard.doubts = heard.doubts.split_off(&below);
    }

    fn add(&self, doubt: Doubt) {
        if doubt.confirmed {
            return self.settle(&doubt.task, doubt.at + 1);
        }
        let mut all = lock(&self.heard);
        let heard = all.entry(doubt.task.clone()).or_default();
        if doubt.at >= heard.settled_below {
            heard.doubts.insert(doubt.at, Arc::new(doubt));
        }
    }
}

/// Commits the shares, and tells every instance if that is in doubt.
pub(super) async fn commit(
    instance: &Arc<Instance>,
    producer: &dyn Producer,
    outputs: &[Arc<TaskOutput>],
    membership: &Membership,
) -> Result<Vec<i64>, Uncommitted> {
    let (asking, mut asked) = oneshot::channel();
    let mut transaction = producer.commit(outputs, membership, asking);
    let (runs, ended) = tokio::select! {
        biased;
        Ok(runs) = &mut asked => (runs, tokio::time::timeout(PATIENCE, &mut transaction).await.ok()),
        ended = &mut transaction => (asked.try_recv().unwrap_or_default(), Some(ended)),
    };
    if let Some(Ok(checkpoints)) = ended {
        return Ok(checkpoints);
    }
    let doubts: Vec<_> =
        outputs.iter().zip(runs).filter_map(|(output, runs)| Doubt::new(instance, output, runs)).collect();
    announce(instance, doubts.clone());
    let ended = match ended {
        Some(failed) => failed,
        None => transaction.await,
    };
    if ended.is_ok() {
        announce(
            instance,
            doubts.into_iter().map(|doubt| Doubt { runs: Vec::new(), confirmed: true, ..doubt }).collect(),
        );
    }
    ended
}

/// Writes the doubts to every partition of their topic, since the broker that has gone may lead any one.
fn announce(instance: &Arc<Instance>, doubts: Vec<Doubt>) {
    if doubts.is_empty() {
        return;
    }
    let records: Vec<_> = doubts.iter().map(Doubt::record).collect();
    doubts.into_iter().for_each(|doubt| instance.doubts.add(doubt));
    let instance = instance.clone();
    actix::spawn(async move {
        if let Err(why) = instance.services.log.post(&instance.metadata.in_doubt, &records).await {
            tracing::warn!("cannot tell other instances of a transaction in doubt: {why}");
        }
    });
}

/// The doubts that may yet need a repair, whoever owns them, of the tasks that are `wanted`. It waits for no transaction.
pub(super) async fn pending(instance: &Instance, wanted: impl Fn(&TaskId) -> bool) -> Result<Vec<Arc<Doubt>>, Fault> {
    let doubted = || Vec::from_iter(instance.doubts.tasks().into_iter().filter(&wanted));
    refresh(instance).await?;
    let tasks = doubted();
    if !tasks.is_empty() {
        for (task, last) in tasks.iter().zip(checkpoints::recent(instance, &tasks).await?) {
            instance.doubts.settle(task, last.map_or(0, |last| last.at));
        }
        // The checkpoint that has settled one may be in doubt itself.
        refresh(instance).await?;
    }
    Ok(doubted().iter().flat_map(|task| instance.doubts.of(task)).collect())
}

/// Lowers each offset to the first that a repair may have to read in its partition.
pub(crate) async fn keep_for_repairs(
    instance: &Instance,
    mut offsets: Vec<(TaskId, i64)>,
) -> Result<Vec<(TaskId, i64)>, Fault> {
    let pending = pending(instance, |_| true).await?;
    for (partition, offset) in &mut offsets {
        let runs = pending.iter().flat_map(|doubt| &doubt.runs).filter(|run| run.partition == *partition);
        *offset = runs.map(|run| run.offsets.start).fold(*offset, i64::min);
    }
    Ok(offsets)
}

/// Reads the doubts, and the producers' notes, that have been written since the last time.
pub(super) async fn refresh(instance: &Instance) -> Result<(), Fault> {
    let ends = ends(instance).await?;
    let mut read_to = instance.doubts.read_to.lock().await;
    for (partition, end) in ends {
        let from = read_to.get(&partition).copied().unwrap_or_default();
        if from != end {
            let reached = read(instance, &partition, from).await?;
            read_to.insert(partition, reached);
        }
    }
    Ok(())
}

/// The partitions of the doubts' topic, with their ends. If the topic has been deleted, work goes on without it.
async fn ends(instance: &Instance) -> Result<Vec<(TaskId, i64)>, Fault> {
    let (log, all) = (&instance.services.log, &instance.metadata.in_doubt);
    let Some(topic) = all.first().map(|partition| partition.topic.to_string()) else { return Ok(Vec::new()) };
    let fault = match log.offsets(all, Edge::End).await {
        Ok(ends) => {
            *lock(&instance.doubts.gone) = None;
            return Ok(all.iter().cloned().zip(ends).collect());
        }
        Err(fault) => fault,
    };
    let left = log.partitions(&[topic]).await?;
    if left.len() >= all.len() || lock(&instance.doubts.gone).get_or_insert_with(Instant::now).elapsed() < GONE_PATIENCE
    {
        return Err(fault);
    }
    let ends = log.offsets(&left, Edge::End).await?;
    Ok(left.into_iter().zip(ends).collect())
}

/// Reads a partition of the doubts' topic to its end, and gives that.
async fn read(instance: &Instance, partition: &TaskId, from: i64) -> Result<i64, Fault> {
    let log = &*instance.services.log;
    let Range { start, end } = span(log, partition).await?;
    // Past its end, it has been made again.
    let mut position = if from > end { start } else { from.max(start) };
    if position >= end {
        return Ok(position);
    }
    let (mut reader, mut strays) = (log.open_aside(partition, position, Isolation::Committed).await?, 0);
    while position < end {
        let chunk = match next_chunk(&mut *reader, CHUNK).await {
            Err(Fault::Failed(why)) => {
                tracing::warn!("cannot learn of other instances' transactions in doubt: {why}");
                return Ok(end);
            }
            chunk => chunk?,
        };
        for (offset, record) in chunk.records() {
            let newer = |format| {
                Fault::Failed(format!(
                    "offset {offset} of {partition} is of format {format}, so a newer tidemark wrote it; run that one, \
                    or delete the topic, which forgets any torn transaction"
                ))
            };
            match Doubt::read(&record).map_err(newer)? {
                Some(doubt)
                    if doubt.lineage != instance.lineage(&doubt.task) || instance.role(&doubt.task).is_none() => {}
                Some(doubt) => instance.doubts.add(doubt),
                None => Note::read(&record).map_or_else(|| strays += 1, |note| note.heed(instance)),
            }
        }
        position = chunk.position();
    }
    if strays > 0 {
        tracing::warn!("{partition} has {strays} records that tidemark did not write; they are ignored");
    }
    Ok(position)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_doubt_continues_in_itself_and_in_later_claims_of_its_task() {
        let doubt = |partition, at, claim| Doubt {
            format: FORMAT,
            lineage: "id".into(),
            task: TaskId { topic: "in".into(), partition },
            checkpoint: Checkpoint { claim, ..Checkpoint::default() },
            at,
            runs: Vec::new(),
            confirmed: false,
        };
        let continues = |other| doubt(0, 40, false).continues_in(&other);
        assert_eq!([doubt(0, 40, false), doubt(0, 41, true)].map(continues), [true; 2]);
        assert_eq!([doubt(0, 41, false), doubt(0, 39, true), doubt(1, 41, true)].map(continues), [false; 3]);
    }

    #[test]
    fn format_1_keeps_its_bytes_and_no_other_is_read() {
        let json = concat!(
            r#"{"format":1,"lineage":"id","task":{"topic":"in","partition":2},"#,
            r#""checkpoint":{"offset":7,"epoch":3,"claim":false},"at":40,"#,
            r#""runs":[{"topic":"out","partition":0,"start":5,"end":9}]}"#
        );
        let read = |json: &str| Doubt::read(&Record { value: Some(json.as_bytes().into()), ..Record::default() });
        let written = read(json).unwrap().unwrap().record();
        assert_eq!((written.key.as_deref(), written.value.as_deref()), (Some(&b"in/2"[..]), Some(json.as_bytes())));
        assert_eq!(read(&json.replace(r#""format":1"#, r#""format":2"#)), Err(2));
        assert_eq!(["", "hello", r#"{"format":1}"#].map(read), [Ok(None), Ok(None), Ok(None)]);
    }
}
