//! Finds a task's last committed checkpoint, by reading its changelog or the claims topic backward.
//!
//! The group's offsets say the same sooner, but a broker can serve old ones, so they are only a hint.

use std::collections::BTreeMap;
use std::ops::Range;
use std::slice;
use std::sync::atomic::{AtomicU64, Ordering};

use super::changelog::{self, Checkpoint, Logged};
use super::{Edge, Fault, Instance, Isolation, Log, Reader, TaskId, next_chunk, span, within};
use crate::engine::Stage;

/// How many offsets the first reading covers. Each further one covers `GROWTH` times as many.
const FIRST_WINDOW: i64 = 256;
const GROWTH: i64 = 4;

const CHUNK: usize = 2_000;

/// A committed checkpoint.
#[derive(Clone, Copy)]
pub(super) struct Located {
    pub checkpoint: Checkpoint,
    /// The offset of its own record.
    pub at: i64,
}

/// The end of a partition, as far back as it has been read.
struct Tail {
    checkpoint_log: TaskId,
    unread: Range<i64>,
    window: i64,
    last: BTreeMap<String, Located>,
    /// It is read beside the partition's own task, which may be restoring from it for long.
    is_aside: bool,
}

impl Tail {
    /// No transaction may be open in `offsets`.
    fn new(checkpoint_log: TaskId, offsets: Range<i64>) -> Self {
        Self { checkpoint_log, unread: offsets, window: FIRST_WINDOW, last: BTreeMap::new(), is_aside: false }
    }

    /// Waits for every transaction that has written to the partition so far. `None` if one stays open.
    async fn settled(instance: &Instance, checkpoint_log: TaskId) -> Result<Option<Self>, Fault> {
        let log = &*instance.services.log;
        let stable = async || Ok::<_, Fault>(log.offsets(slice::from_ref(&checkpoint_log), Edge::Stable).await?[0]);
        let (holds, first) = tokio::try_join!(span(log, &checkpoint_log), stable())?;
        let passed = async || Ok((stable().await? >= holds.end).then_some(()));
        let settled = first >= holds.end || within(instance.config.revocation_patience, passed).await?.is_some();
        Ok(settled.then(|| Self::new(checkpoint_log, holds)))
    }

    async fn find(&mut self, log: &dyn Log, task: &TaskId) -> Result<Option<Located>, Fault> {
        let name = task.to_string();
        while !self.last.contains_key(&name) && !self.unread.is_empty() {
            let from = self.unread.start.max(self.unread.end - self.window);
            let reader = match self.is_aside {
                true => log.open_aside(&self.checkpoint_log, from, Isolation::Committed).await?,
                false => log.open(&self.checkpoint_log, from).await?,
            };
            for (task, checkpoint) in read(reader, &self.checkpoint_log, self.unread.end).await? {
                self.last.entry(task).or_insert(checkpoint);
            }
            (self.unread.end, self.window) = (from, self.window * GROWTH);
        }
        Ok(self.last.get(&name).copied())
    }
}

/// The last checkpoint of each task that a reader finds before `end`.
async fn read(
    mut reader: Box<dyn Reader>,
    checkpoint_log: &TaskId,
    end: i64,
) -> Result<BTreeMap<String, Located>, Fault> {
    let mut checkpoints = BTreeMap::new();
    loop {
        let chunk = next_chunk(&mut *reader, CHUNK).await?;
        for (offset, record) in chunk.records().filter(|(offset, _)| *offset < end) {
            let logged = changelog::read(&record)
                .map_err(|why| Fault::Failed(format!("offset {offset} of {checkpoint_log}: {why}")))?;
            if let Logged::Checkpoint(task, checkpoint) = logged {
                checkpoints.insert(task, Located { checkpoint, at: offset });
            }
        }
        if chunk.position() >= end {
            return Ok(checkpoints);
        }
        drop(chunk);
        tokio::task::yield_now().await;
    }
}

/// The claims topic, which all ingest tasks share. One reading serves every task that asked before it began.
#[derive(Default)]
pub(super) struct Claims {
    begun: AtomicU64,
    /// The latest reading's number, and its tail unless a transaction stayed open.
    reading: tokio::sync::Mutex<(u64, Option<Tail>)>,
}

/// What a new owner finds.
pub(super) enum Inherited {
    /// No earlier owner can add to it.
    Final(Option<Located>),
    /// A transaction that may hold a later checkpoint is still open.
    Unsettled,
}

/// The checkpoint that a task's earlier owners left.
///
/// A transaction writes its checkpoints before the broker checks its membership. So any that can still commit after
/// the task has changed hands lies below the end that this reads.
pub(super) async fn inherited(instance: &Instance, task: &TaskId, role: Stage) -> Result<Inherited, Fault> {
    let find = async |tail: Option<&mut Tail>| match tail {
        Some(tail) => Ok(Inherited::Final(tail.find(&*instance.services.log, task).await?)),
        None => Ok(Inherited::Unsettled),
    };
    if let Stage::Processor(_) = role {
        return find(Tail::settled(instance, instance.checkpoint_log(task)).await?.as_mut()).await;
    }
    let asked_after = instance.claims.begun.load(Ordering::SeqCst);
    let mut reading = instance.claims.reading.lock().await;
    if reading.0 <= asked_after {
        let number = instance.claims.begun.fetch_add(1, Ordering::SeqCst) + 1;
        *reading = (number, Tail::settled(instance, instance.checkpoint_log(task)).await?);
    }
    find(reading.1.as_mut()).await
}

/// A recent checkpoint of each of some tasks, whoever owns them. It waits for no transaction.
pub(super) async fn recent(instance: &Instance, tasks: &[TaskId]) -> Result<Vec<Option<Located>>, Fault> {
    let (log, mut found) = (&*instance.services.log, Vec::new());
    for neighbours in tasks.chunk_by(|a, b| instance.checkpoint_log(a) == instance.checkpoint_log(b)) {
        let checkpoint_log = [instance.checkpoint_log(&neighbours[0])];
        let (start, stable) =
            tokio::try_join!(log.offsets(&checkpoint_log, Edge::Start), log.offsets(&checkpoint_log, Edge::Stable))?;
        let [checkpoint_log] = checkpoint_log;
        let mut tail = Tail { is_aside: true, ..Tail::new(checkpoint_log, start[0]..stable[0]) };
        for task in neighbours {
            found.push(tail.find(log, task).await?);
        }
    }
    Ok(found)
}
