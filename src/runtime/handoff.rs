//! Takes a partition over: finds its checkpoint, claims it, and asks admission.

use std::collections::BTreeMap;
use std::slice;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use actix::Addr;
use tokio::time::Instant;

use super::admission::{Admission, Request, admit};
use super::changelog::{self, Checkpoint, Logged};
use super::committer::Committer;
use super::env::Role;
use super::outbox::Outbox;
use super::{Committed, Edge, Env, Epoch, Fault, Meta, Shard, TaskId, lock, next_chunk, span};

/// A task's place within the instance's capacity, given back when dropped.
pub(super) struct Place(Arc<Env>);

impl Drop for Place {
    fn drop(&mut self) {
        *lock(&self.0.load) -= 1;
    }
}

/// A partition that has been claimed and admitted.
pub(super) struct Taken {
    pub admission: Admission,
    pub role: Role,
    pub outbox: Outbox,
    /// The epoch in Redis that admission compared with.
    pub seen: Option<Epoch>,
    pub place: Place,
}

pub(super) async fn take_over(env: &Arc<Env>, committer: &Addr<Committer>, task: &TaskId) -> Result<Taken, Fault> {
    // What is not known yet is taken to be well, so that a refusal that is certain already writes no claim.
    let mut request = Request {
        revocation_complete: true,
        epoch: Epoch(i64::MAX),
        current_epoch: None,
        checkpoint: Some(0),
        topic: &task.topic,
        subscription: &env.subscription,
        load: 0,
        adding: 1,
        capacity: env.tuning.max_tasks,
    };
    let place = {
        let mut load = lock(&env.load);
        request.load = *load;
        admit(&request)?;
        *load += 1;
        Place(env.clone())
    };
    let role = env.role(task).ok_or_else(|| Fault::Failed(format!("nothing in the topology reads {}", task.topic)))?;
    let mut outbox = Outbox::lease(env, committer, task).await?;
    // While Redis is away there is no use in a claim.
    shard_meta(env, task, role).await?;

    let stable = async || {
        let committed = env.world.log.committed(slice::from_ref(task), true).await?;
        Ok(committed.into_iter().next().filter(|committed| *committed != Committed::Pending))
    };
    let committed = within(env.tuning.revocation_patience, stable).await?;
    request.revocation_complete = committed.is_some();
    admit(&request)?;

    let (last, gap) = checkpoint(env, task, role, committed.unwrap_or(Committed::Never)).await?;
    request.checkpoint = gap.is_none().then_some(last.offset);
    admit(&request).map_err(|refusal| match (refusal, gap) {
        (Fault::Refused { rules, .. }, Some(detail)) => Fault::Refused { rules, detail },
        (other, _) => other,
    })?;

    request.epoch = outbox.claim(last.offset, last.epoch).await?;
    let home = [env.home(task)];
    let settled = async || Ok((env.world.log.offsets(&home, Edge::Stable).await?[0] > request.epoch.0).then_some(()));
    request.revocation_complete = within(env.tuning.revocation_patience, settled).await?.is_some();

    let meta = shard_meta(env, task, role).await?;
    request.current_epoch = match role {
        Role::Ingest(_) => last.epoch,
        // What is left from before a reset counts for nothing.
        Role::Stateful(processor) => meta
            .as_ref()
            .filter(|meta| meta.lineage == env.ground.changelogs[processor].lineage)
            .map(|meta| meta.fence.epoch),
    };
    Ok(Taken { admission: admit(&request)?, role, outbox, seen: meta.map(|meta| meta.fence.epoch), place })
}

/// Asks until there is an answer or patience runs out.
async fn within<T>(patience: Duration, ask: impl AsyncFn() -> Result<Option<T>, Fault>) -> Result<Option<T>, Fault> {
    let (began, mut pause) = (Instant::now(), Duration::from_millis(10));
    loop {
        match ask().await? {
            None if began.elapsed() < patience => tokio::time::sleep(pause).await,
            answer => return Ok(answer),
        }
        pause = (pause * 2).min(Duration::from_millis(250));
    }
}

/// The meta of a stateful task's shard. A shard of some other changelog is not this application's to take.
async fn shard_meta(env: &Env, task: &TaskId, role: Role) -> Result<Option<Meta>, Fault> {
    let Role::Stateful(processor) = role else { return Ok(None) };
    let shard = Shard::of(env.plan(), processor, task.partition);
    let (meta, _) = env.world.store.read(&shard, &[]).await?;
    match meta.as_ref().and_then(|meta| env.ground.changelogs[processor].disowns(&shard, meta)) {
        Some(why) => Err(Fault::Failed(why)),
        None => Ok(meta),
    }
}

/// Where the task goes on from, and why it cannot if the partition no longer reaches there.
async fn checkpoint(
    env: &Env,
    task: &TaskId,
    role: Role,
    committed: Committed,
) -> Result<(Checkpoint, Option<String>), Fault> {
    let (group_offset, own) = match committed {
        Committed::At { offset, metadata } => (Some(offset), Checkpoint::from_metadata(offset, &metadata)),
        Committed::Never | Committed::Pending => (None, None),
    };
    // The group's offset has expired, or someone else set it. Ours is kept beside the claims.
    let kept = if own.is_some() { own } else { kept_checkpoint(env, task, role).await? };
    let holds = span(&*env.world.log, task).await?;
    let offset = match (role, kept.map(|kept| kept.offset)) {
        (Role::Stateful(_), kept) => kept.unwrap_or(0),
        // An operator may move a source's offset forward, to pass a gap, but never back over what is done.
        (Role::Ingest(_), Some(kept)) => {
            if let Some(set) = group_offset.filter(|set| *set != kept) {
                tracing::warn!(%task, "the group's offset was set to {set} from outside; going on from {}", set.max(kept));
            }
            group_offset.map_or(kept, |set| set.max(kept))
        }
        (Role::Ingest(_), None) => {
            let start = env.ground.starts.get(&*task.topic).and_then(|starts| starts.get(task.partition as usize));
            group_offset.or(start.copied()).unwrap_or(holds.start)
        }
    };
    env.world
        .board
        .update(task, |status| (status.offset, status.lag) = (Some(offset), Some((holds.end - offset).max(0))));
    let gap = if offset < holds.start {
        let way_on = match role {
            Role::Ingest(_) => {
                format!("to go on without them, stop every instance and set the group's offset to {}", holds.start)
            }
            Role::Stateful(_) => "`tidemark reset` starts again from the sources".to_owned(),
        };
        Some(format!("offsets {offset} to {} of {task} were deleted before they were read; {way_on}", holds.start - 1))
    } else {
        (offset > holds.end)
            .then(|| format!("{task} ends at {}, before its checkpoint {offset}, so Kafka has lost records", holds.end))
    };
    Ok((Checkpoint { offset, epoch: kept.and_then(|kept| kept.epoch), claim: false }, gap))
}

async fn kept_checkpoint(env: &Env, task: &TaskId, role: Role) -> Result<Option<Checkpoint>, Fault> {
    let (home, name) = (env.home(task), task.to_string());
    if let Role::Stateful(_) = role {
        return Ok(read_checkpoints(env, &home).await?.remove(&name));
    }
    // All ingest tasks share the claims topic, and one reading serves every task that asked before it began.
    let asked_after = env.claims_reads_begun.load(Ordering::SeqCst);
    let mut reading = env.claims_read.lock().await;
    if reading.as_ref().is_none_or(|(number, _)| *number <= asked_after) {
        let number = env.claims_reads_begun.fetch_add(1, Ordering::SeqCst) + 1;
        *reading = Some((number, read_checkpoints(env, &home).await?));
    }
    Ok(reading.as_ref().and_then(|(_, checkpoints)| checkpoints.get(&name).copied()))
}

/// The last checkpoint of each task in a partition.
async fn read_checkpoints(env: &Env, home: &TaskId) -> Result<BTreeMap<String, Checkpoint>, Fault> {
    let (holds, mut checkpoints) = (span(&*env.world.log, home).await?, BTreeMap::new());
    if holds.is_empty() {
        return Ok(checkpoints);
    }
    let mut reader = env.world.log.open(home, holds.start).await?;
    loop {
        let chunk = next_chunk(&mut *reader, 2_000).await?;
        for (offset, record) in chunk.records() {
            let logged =
                changelog::read(&record).map_err(|why| Fault::Failed(format!("offset {offset} of {home}: {why}")))?;
            if let Logged::Checkpoint(task, checkpoint) = logged {
                checkpoints.insert(task, checkpoint);
            }
        }
        if chunk.position() >= holds.end {
            return Ok(checkpoints);
        }
        tokio::task::yield_now().await;
    }
}
