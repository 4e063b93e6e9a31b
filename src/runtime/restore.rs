//! Brings a shard up to its new owner's claim, from the changelog.

use std::slice;

use super::admission::Admission;
use super::changelog::{self, Logged};
use super::mirror::Mirror;
use super::{Advance, Edge, Env, Epoch, Fault, Progress, Shard, TaskId, TaskState, next_chunk};
use crate::record::Time;

const CHUNK: usize = 2_000;

/// Changes are gathered up to about this many bytes, or as many as one script takes.
const GATHERED_BYTES: usize = 4 << 20;

/// Claims the shard in Redis and replays what it lacks. Gives the hold on it, and how many changes that took.
pub(super) async fn restore(
    env: &Env,
    task: &TaskId,
    processor: usize,
    admission: &Admission,
    seen: Option<Epoch>,
) -> Result<(Mirror, u64), Fault> {
    let (log, board) = (&env.world.log, &env.world.board);
    let (changelog, home, claim) = (&env.ground.changelogs[processor], env.home(task), admission.epoch());
    let shard = Shard::of(env.plan(), processor, task.partition);
    board.update(task, |status| status.state = TaskState::Restoring);
    let mut mirror = Mirror::claim(env, task, shard, seen, claim, &changelog.lineage).await?;

    let start = log.offsets(slice::from_ref(&home), Edge::Start).await?[0];
    let (mut from, mut fresh) = (mirror.position(), mirror.fresh());
    // Compaction may have removed a tombstone that the shard never saw, and the field would live on.
    let is_stale = |fresh: Time| {
        i128::from(env.now().millis().saturating_sub(fresh.millis()))
            > (changelog.tombstones_last / 2).as_millis() as i128
    };
    let is_ahead = from > claim.0;
    if is_ahead {
        tracing::warn!(%task, "Redis is at {from}, past the end of {home}, so Kafka has lost records; the shard is rebuilt");
    }
    if from < start || is_ahead || is_stale(fresh) {
        mirror.wipe().await?;
        (from, fresh) = (start, env.now());
    }

    // The claim is committed and no transaction is open before it, so the reader is sure to get past it.
    let mut reader = log.open(&home, from).await?;
    let (mut changes, mut bytes, mut restored) = (Vec::new(), 0, 0);
    loop {
        let chunk = next_chunk(&mut *reader, CHUNK).await?;
        for (offset, record) in chunk.records().filter(|(offset, _)| *offset < claim.0) {
            let logged =
                changelog::read(&record).map_err(|why| Fault::Failed(format!("offset {offset} of {home}: {why}")))?;
            if let Logged::Change(change) = logged {
                bytes += change.value.as_ref().map_or(0, |value| value.len());
                changes.push(change);
            }
        }
        let position = chunk.position();
        drop(chunk);
        if position > claim.0 {
            mirror.apply(&changes, Advance { position: claim.0 + 1, fresh: env.now(), dirty: false }).await?;
            return Ok((mirror, restored + changes.len() as u64));
        }
        // A short restore is one write, so a full Redis takes all of it or none, and look-ups are answered meanwhile.
        if changes.len() >= env.tuning.script_changes || bytes >= GATHERED_BYTES {
            bytes = 0;
            mirror.apply(&changes, Advance { position, fresh, dirty: true }).await?;
            restored += changes.drain(..).count() as u64;
            if mirror.has_waited_for_room() && is_stale(fresh) {
                return Err(Fault::State("its restore waited so long for room in Redis that it begins again".into()));
            }
        }
        board.update(task, |status| status.restore = Some(Progress { done: position - from, total: claim.0 - from }));
    }
}
