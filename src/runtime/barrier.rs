//! Holds a timer back until all that was in the source topics when it fell due has reached its task, and with it all
//! that the earlier processors' timers wrote up to then.

use std::slice;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::changelog::Checkpoint;
use super::hint::Hint;
use super::{Edge, Fault, GONE_PATIENCE, Instance, TaskId, checkpoints, doubts};
use crate::engine::Stage;
use crate::record::Time;

const FIRST_PAUSE: Duration = Duration::from_millis(25);
const LONGEST_PAUSE: Duration = Duration::from_millis(400);

/// When the group's offset of a task has stood still for this long, the task's own checkpoint is read.
pub(super) const HINT_PATIENCE: Duration = Duration::from_secs(2);

/// Timers up to `time` may fire once the task has processed its input up to `offset`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Passed {
    pub time: Time,
    pub offset: i64,
}

/// Waits for the earlier stages to pass a time no earlier than `due`. It outlasts Kafka's being away.
pub(super) async fn pass(instance: Arc<Instance>, task: TaskId, processor: usize, due: Time) -> Passed {
    let attempt = async || -> Result<Passed, Fault> {
        let time = {
            // The processor's tasks share one wait.
            let mut passed = instance.barriers[processor].lock().await;
            match passed.filter(|passed| *passed >= due) {
                Some(time) => time,
                None => {
                    let time = instance.now();
                    for stage in instance.plan().upstream(processor) {
                        pass_stage(&instance, stage).await?;
                        pass_repairs(&instance, stage).await?;
                    }
                    *passed.insert(time)
                }
            }
        };
        Ok(Passed { time, offset: instance.services.log.offsets(slice::from_ref(&task), Edge::End).await?[0] })
    };
    loop {
        match attempt().await {
            Ok(passed) => return passed,
            Err(why) => tracing::debug!(%task, "a barrier starts over: {why}"),
        }
        tokio::time::sleep(LONGEST_PAUSE).await;
    }
}

/// An earlier task that a barrier waits for.
struct Awaited {
    task: TaskId,
    end: i64,
    /// When it was first seen to have processed its input up to `end`.
    reached: Option<Time>,
    /// What the group last said of it, and since when nothing newer was learnt.
    hint: (Option<Checkpoint>, Instant),
    /// Since when its topic has seemed to be gone.
    gone: Option<Instant>,
    passed: bool,
}

impl Awaited {
    /// A task has passed when it has processed its input, and then fired the timers that were due by that time.
    fn learn(&mut self, checkpoint: Option<Checkpoint>, now: Time) {
        if let Some(checkpoint) = checkpoint.filter(|checkpoint| checkpoint.offset >= self.end) {
            let reached = *self.reached.get_or_insert(now);
            self.passed |= checkpoint.timers.is_none_or(|earliest| earliest > reached);
        }
    }
}

/// Waits for the repairs that a stage's tasks may owe by now. Until then, a checkpoint can be ahead of what was delivered.
async fn pass_repairs(instance: &Instance, stage: Stage) -> Result<(), Fault> {
    let pending = async || doubts::pending(instance, |task| instance.role(task) == Some(stage)).await;
    let mut awaited = pending().await?;
    while !awaited.is_empty() {
        tokio::time::sleep(LONGEST_PAUSE).await;
        let pending = pending().await?;
        // A repair that is in doubt itself takes the place of what it repairs.
        awaited = pending.into_iter().filter(|doubt| awaited.iter().any(|one| one.continues_in(doubt))).collect();
    }
    Ok(())
}

/// Notes the ends of a stage's partitions, and waits until its tasks have passed them.
async fn pass_stage(instance: &Instance, stage: Stage) -> Result<(), Fault> {
    let log = &instance.services.log;
    let partitions = instance.tasks(stage).await?;
    let ends = log.offsets(&partitions, Edge::End).await?;
    let awaited =
        |(task, end)| Awaited { task, end, reached: None, hint: (None, Instant::now()), gone: None, passed: end == 0 };
    let (mut awaited, mut pause) = (Vec::from_iter(partitions.into_iter().zip(ends).map(awaited)), FIRST_PAUSE);
    loop {
        let tasks: Vec<_> = awaited.iter().map(|one| one.task.clone()).collect();
        let hints = log.committed(&tasks, false).await?;
        for (one, hint) in awaited.iter_mut().zip(hints) {
            // An old hint is behind the truth, so it can only delay. One that another program set says nothing.
            let hint = Hint::read(&hint, instance.generation(&one.task)).checkpoint();
            if hint != one.hint.0 {
                one.hint = (hint, Instant::now());
            }
            one.learn(hint, instance.now());
        }

        let still = awaited.iter_mut().filter(|one| !one.passed && one.hint.1.elapsed() >= HINT_PATIENCE);
        let (tasks, still): (Vec<_>, Vec<_>) = still.map(|one| (one.task.clone(), one)).unzip();
        let existing = if tasks.is_empty() { Vec::new() } else { instance.tasks(stage).await? };
        for (one, found) in still.into_iter().zip(checkpoints::recent(instance, &tasks).await?) {
            one.hint.1 = Instant::now();
            // A source topic that was deleted takes its unread records with it.
            one.passed |= matches!(stage, Stage::Source(_))
                && !existing.contains(&one.task)
                && one.gone.get_or_insert_with(Instant::now).elapsed() >= GONE_PATIENCE;
            one.gone.take_if(|_| existing.contains(&one.task));
            one.learn(found.map(|found| found.checkpoint), instance.now());
        }

        awaited.retain(|one| !one.passed);
        if awaited.is_empty() {
            return Ok(());
        }
        tokio::time::sleep(pause).await;
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
}
