//! Brings a shard up to its new owner's claim, from the changelog.

use std::slice;

use super::admission::Admission;
use super::changelog::{self, Logged};
use super::fenced_store::FencedStore;
use super::{Advance, Edge, Epoch, Fault, Instance, Progress, Shard, TaskId, TaskState, next_chunk};
use crate::record::Time;

const CHUNK: usize = 2_000;

/// Changes are gathered up to about this many bytes, or as many as one script takes.
const GATHERED_BYTES: usize = 4 << 20;

/// Claims the shard in Redis and replays what it lacks. Gives the hold on it, and how many changes that took.
pub(super) async fn restore(
    instance: &Instance,
    task: &TaskId,
    processor: usize,
    admission: &Admission,
    seen: Option<Epoch>,
) -> Result<(FencedStore, u64), Fault> {
    let (log, board) = (&instance.services.log, &instance.services.board);
    let (changelog, checkpoint_log, claim) =
        (&instance.metadata.changelogs[processor], instance.checkpoint_log(task), admission.epoch());
    let shard = Shard::of(instance.plan(), processor, task.partition);
    board.update(task, |status| status.state = TaskState::Restoring);
    let mut store = FencedStore::claim(instance, task, shard, seen, claim, &changelog.lineage).await?;

    let start = log.offsets(slice::from_ref(&checkpoint_log), Edge::Start).await?[0];
    let (mut from, mut fresh) = (store.position(), store.fresh());
    // Compaction may have removed a tombstone that the shard never saw, and the field would live on.
    let is_stale = |fresh: Time| {
        i128::from(instance.now().millis().saturating_sub(fresh.millis()))
            > (changelog.tombstones_last / 2).as_millis() as i128
    };
    let is_ahead = from > claim.0;
    if is_ahead {
        tracing::warn!(%task, "Redis is at {from}, past the end of {checkpoint_log}, so Kafka has lost records; the shard is rebuilt");
    }
    if from < start || is_ahead || is_stale(fresh) {
        store.wipe().await?;
        (from, fresh) = (start, instance.now());
    }

    // The claim is committed and no transaction is open before it, so the reader is sure to get past it.
    let mut reader = log.open(&checkpoint_log, from).await?;
    let (mut changes, mut bytes, mut restored) = (Vec::new(), 0, 0);
    loop {
        let chunk = next_chunk(&mut *reader, CHUNK).await?;
        for (offset, record) in chunk.records().filter(|(offset, _)| *offset < claim.0) {
            let logged = changelog::read(&record)
                .map_err(|why| Fault::Failed(format!("offset {offset} of {checkpoint_log}: {why}")))?;
            if let Logged::Change(change) = logged {
                bytes += change.value.as_ref().map_or(0, |value| value.len());
                changes.push(change);
            }
        }
        let position = chunk.position();
        drop(chunk);
        if position > claim.0 {
            store.apply(&changes, Advance { position: claim.0 + 1, fresh: instance.now(), dirty: false }).await?;
            return Ok((store, restored + changes.len() as u64));
        }
        // A short restore is one write, so a full Redis takes all of it or none, and look-ups are answered meanwhile.
        if changes.len() >= instance.config.script_changes || bytes >= GATHERED_BYTES {
            bytes = 0;
            store.apply(&changes, Advance { position, fresh, dirty: true }).await?;
            restored += changes.drain(..).count() as u64;
            if store.has_waited_for_room() && is_stale(fresh) {
                return Err(Fault::State("its restore waited so long for room in Redis that it begins again".into()));
            }
        }
        board.update(task, |status| status.restore = Some(Progress { done: position - from, total: claim.0 - from }));
    }
}
