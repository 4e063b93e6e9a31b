//! Takes a partition over: finds its checkpoint, claims it, and asks admission.

use std::ops::Range;
use std::slice;
use std::sync::Arc;

use actix::Addr;

use super::admission::{Admission, Request, admit};
use super::batches::PendingBatches;
use super::changelog::Checkpoint;
use super::checkpoints::{self, Inherited};
use super::committer::Committer;
use super::hint::Hint;
use super::repair::{self, Start};
use super::{Activity, Committed, Edge, Epoch, Fault, Instance, Meta, Shard, TaskId, lock, span, within};
use crate::engine::{self, Stage};

/// A task's place within the instance's capacity, given back when dropped.
pub(super) struct Permit(Arc<Instance>);

impl Drop for Permit {
    fn drop(&mut self) {
        *lock(&self.0.load) -= 1;
    }
}

/// A partition that has been claimed and admitted.
pub(super) struct Taken {
    pub admission: Admission,
    pub role: Stage,
    pub batches: PendingBatches,
    /// The epoch in Redis that admission compared with.
    pub seen: Option<Epoch>,
    pub permit: Permit,
}

pub(super) async fn take_over(
    instance: &Arc<Instance>,
    committer: &Addr<Committer>,
    task: &TaskId,
) -> Result<Taken, Fault> {
    let subscription = Vec::from_iter(instance.role(task).map(|_| task.topic.to_string()));
    // What is not known yet is taken to be well, so that a refusal that is certain already writes no claim.
    let mut request = Request {
        revocation_complete: true,
        epoch: Epoch(i64::MAX),
        current_epoch: None,
        checkpoint: Some(0),
        topic: &task.topic,
        subscription: &subscription,
        load: 0,
        adding: 1,
        capacity: instance.config.max_tasks,
    };
    let permit = {
        let mut load = lock(&instance.load);
        request.load = *load;
        admit(&request)?;
        *load += 1;
        Permit(instance.clone())
    };
    let role =
        instance.role(task).ok_or_else(|| Fault::Failed(format!("nothing in the topology reads {}", task.topic)))?;
    let mut batches = PendingBatches::lease(instance, committer, task).await?;
    let doing = |activity| instance.services.board.doing(task, activity);
    doing(Activity::AwaitingEarlierOwner);
    // While Redis is away there is no use in a claim.
    let (_, hint) = tokio::try_join!(shard_meta(instance, task, role), group_offset(instance, task))?;
    let start = match checkpoints::inherited(instance, task, role).await? {
        Inherited::Final(last) => repair::start(instance, task, last, hint).await?,
        Inherited::Unsettled => None,
    };
    request.revocation_complete = start.is_some();
    admit(&request)?;
    let Start { checkpoint: own, owed, goes_back } = start.unwrap_or_default();
    let hint = if goes_back { Hint::Nothing } else { hint };

    let first = if own.is_none() { first_offset(instance, task, role).await? } else { None };
    let holds = span(&*instance.services.log, task).await?;
    let last = resume_from(task, role, own, hint, first.unwrap_or(holds.start));
    let lag = (holds.end - last.offset).max(0);
    instance.services.board.update(task, |status| (status.offset, status.lag) = (Some(last.offset), Some(lag)));
    let gap = lost_checkpoint(task, own, hint).or_else(|| gap(task, role, last.offset, holds));
    request.checkpoint = gap.is_none().then_some(last.offset);
    admit(&request).map_err(|refusal| match (refusal, gap) {
        (Fault::Refused { rules, .. }, Some(detail)) => Fault::Refused { rules, detail },
        (other, _) => other,
    })?;

    doing(Activity::Committing);
    request.epoch = batches.claim(last, owed).await?;
    doing(Activity::AwaitingEarlierOwner);
    let checkpoint_log = [instance.checkpoint_log(task)];
    let settled = async || {
        Ok((instance.services.log.offsets(&checkpoint_log, Edge::Stable).await?[0] > request.epoch.0).then_some(()))
    };
    request.revocation_complete = within(instance.config.revocation_patience, settled).await?.is_some();

    let meta = shard_meta(instance, task, role).await?;
    request.current_epoch = match role {
        Stage::Source(_) => last.epoch,
        // What is left from before a reset counts for nothing.
        Stage::Processor(processor) => meta
            .as_ref()
            .filter(|meta| meta.lineage == instance.metadata.changelogs[processor].lineage)
            .map(|meta| meta.fence.epoch),
    };
    Ok(Taken { admission: admit(&request)?, role, batches, seen: meta.map(|meta| meta.fence.epoch), permit })
}

/// The group's offset, once no transaction has one pending for the task.
///
/// An owner of the first release sends its offsets before its checkpoints, so only this shows all its open transactions.
/// One that outlasts the patience has timed out: the coordinator has lost track of it, and may never learn better.
async fn group_offset(instance: &Instance, task: &TaskId) -> Result<Hint, Fault> {
    let ask =
        async |stable| Ok::<_, Fault>(instance.services.log.committed(slice::from_ref(task), stable).await?.remove(0));
    let stable = async || Ok(Some(ask(true).await?).filter(|committed| *committed != Committed::Pending));
    let committed = match within(instance.config.revocation_patience, stable).await? {
        Some(committed) => committed,
        None => ask(false).await?,
    };
    Ok(Hint::read(&committed, instance.generation(task)))
}

/// The meta of a stateful task's shard. A shard of some other changelog is not this application's to take.
async fn shard_meta(instance: &Instance, task: &TaskId, role: Stage) -> Result<Option<Meta>, Fault> {
    let Stage::Processor(processor) = role else { return Ok(None) };
    let shard = Shard::of(instance.plan(), processor, task.partition);
    let (meta, _) = instance.services.store.read(&shard, &[]).await?;
    match meta.as_ref().and_then(|meta| instance.metadata.changelogs[processor].disowns(&shard, meta)) {
        Some(why) => Err(Fault::Failed(why)),
        None => Ok(meta),
    }
}

/// Where a source's `start` has a partition first read, unless that is at its beginning.
async fn first_offset(instance: &Instance, task: &TaskId, role: Stage) -> Result<Option<i64>, Fault> {
    let Stage::Source(source) = role else { return Ok(None) };
    if let engine::Start::At(time) = instance.plan().sources[source].start {
        return Ok(instance.services.log.offsets(slice::from_ref(task), Edge::At(time)).await?.pop());
    }
    Ok(instance.metadata.starts.get(&*task.topic).and_then(|starts| starts.get(task.partition as usize)).copied())
}

/// Where the task goes on from: its own last checkpoint, whatever the group says, unless an operator moved a source on.
fn resume_from(task: &TaskId, role: Stage, own: Option<Checkpoint>, hint: Hint, start: i64) -> Checkpoint {
    let moved = if let Hint::Outside(offset) = hint { Some(offset) } else { None };
    let kept = own.map(|own| own.offset);
    let offset = match role {
        Stage::Processor(_) => kept.unwrap_or(0),
        // Forward, to pass a gap, but never back over what is done.
        Stage::Source(_) => kept.max(moved).unwrap_or(start),
    };
    let differing = match (hint, kept) {
        (Hint::Own(hinted), Some(kept)) if hinted.offset < kept => Some(("is out of date, at", hinted.offset, kept)),
        (Hint::Outside(moved), Some(kept)) if moved != kept => Some(("was set from outside to", moved, kept)),
        _ => None,
    };
    if let Some((cause, hinted, kept)) = differing {
        tracing::warn!(%task, "the group's offset {cause} {hinted}, and the checkpoint is {kept}; going on from {offset}");
    }
    Checkpoint { offset, ..own.unwrap_or_default() }
}

/// Why the checkpoint that was found cannot be the last, if the group has a later one. They commit together, and the
/// group was asked first. A leader that has been deposed and does not know it yet shows this too, for a moment.
fn lost_checkpoint(task: &TaskId, own: Option<Checkpoint>, hint: Hint) -> Option<String> {
    let committed = hint.checkpoint().filter(|hinted| !own.is_some_and(|own| is_of_later_owner(own, *hinted)))?.offset;
    own.is_none_or(|own| own.offset < committed).then(|| {
        let found = own.map_or("none".to_owned(), |own| own.offset.to_string());
        format!(
            "{task} has committed offset {committed}, but its last checkpoint is {found}, so Kafka has lost records; \
            to go on with outputs lost or repeated, stop every instance and set the group's offset to {committed}"
        )
    })
}

/// Then the group has only gone back, perhaps to its part of a torn transaction that this owner rightly left out.
fn is_of_later_owner(own: Checkpoint, hinted: Checkpoint) -> bool {
    hinted.epoch.is_some() && (own.epoch, own.claim) > (hinted.epoch, hinted.claim)
}

/// Why the task cannot go on from an offset, if the partition does not reach there.
fn gap(task: &TaskId, role: Stage, offset: i64, holds: Range<i64>) -> Option<String> {
    if offset < holds.start {
        let way_on = match role {
            Stage::Source(_) => {
                format!("to go on without them, stop every instance and set the group's offset to {}", holds.start)
            }
            Stage::Processor(_) => "`tidemark reset` starts again from the sources".to_owned(),
        };
        Some(format!("offsets {offset} to {} of {task} were deleted before they were read; {way_on}", holds.start - 1))
    } else {
        (offset > holds.end)
            .then(|| format!("{task} ends at {}, before its checkpoint {offset}, so Kafka has lost records", holds.end))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_group_that_is_ahead_shows_a_loss_unless_a_later_owner_has_gone_on() {
        let at =
            |offset, epoch, claim| Checkpoint { offset, epoch: Some(Epoch(epoch)), claim, ..Checkpoint::default() };
        let task = TaskId { topic: "in".into(), partition: 0 };
        let is_lost = |own| lost_checkpoint(&task, Some(own), Hint::Own(at(9, 4, false))).is_some();
        let found = [at(5, 4, false), at(5, 3, true), at(5, 4, true), at(5, 7, false), at(9, 4, false)].map(is_lost);
        assert_eq!(found, [true, true, false, false, false]);
    }
}
