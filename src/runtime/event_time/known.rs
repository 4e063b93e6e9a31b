//! The latest checkpoints of other tasks, as far as all that was committed with them has been delivered.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

use tokio::time::Instant;

use crate::engine::Stage;
use crate::runtime::barrier::HINT_PATIENCE;
use crate::runtime::changelog::Checkpoint;
use crate::runtime::hint::Hint;
use crate::runtime::{Fault, Instance, TaskId, checkpoints, doubts, lock};

/// How long a source is taken to have the same partitions.
const PARTITIONS_LAST: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Known {
    tasks: Mutex<BTreeMap<TaskId, Heard>>,
    partitions: Mutex<BTreeMap<Stage, Listed>>,
}

/// A stage's partitions, and when they were asked for.
type Listed = (Instant, Vec<TaskId>);

struct Heard {
    checkpoint: Option<Checkpoint>,
    /// What the group last said, and since when nothing newer was learnt.
    hint: Option<Checkpoint>,
    since: Instant,
}

impl Known {
    pub fn get(&self, task: &TaskId) -> Option<Checkpoint> {
        lock(&self.tasks).get(task)?.checkpoint
    }

    /// A stage's tasks. A source whose topic is missing has none.
    pub async fn tasks(&self, instance: &Instance, stage: Stage) -> Result<Vec<TaskId>, Fault> {
        let cached = lock(&self.partitions).get(&stage).cloned();
        if let Some((_, tasks)) = cached.filter(|(asked, _)| asked.elapsed() < PARTITIONS_LAST) {
            return Ok(tasks);
        }
        let tasks = instance.tasks(stage).await?;
        lock(&self.partitions).insert(stage, (Instant::now(), tasks.clone()));
        Ok(tasks)
    }

    /// Asks the group. Where its answer stands still though more `is_expected`, it reads the task's own log.
    pub async fn refresh(
        &self,
        instance: &Instance,
        tasks: &[TaskId],
        is_expected: impl Fn(&TaskId) -> bool,
    ) -> Result<(), Fault> {
        let (hints, mut news, mut still) =
            (instance.services.log.committed(tasks, false).await?, Vec::new(), Vec::new());
        for (task, hint) in tasks.iter().zip(hints) {
            let hint = Hint::read(&hint, instance.generation(task)).checkpoint();
            let unheard = || Heard { checkpoint: None, hint: None, since: Instant::now() };
            let (last, since) = {
                let mut all = lock(&self.tasks);
                let heard = all.entry(task.clone()).or_insert_with(unheard);
                (heard.hint, heard.since)
            };
            if hint != last {
                news.push((task, hint, hint));
            } else if since.elapsed() >= HINT_PATIENCE && is_expected(task) {
                still.push((task, hint));
            }
        }
        let read =
            checkpoints::recent(instance, &Vec::from_iter(still.iter().map(|(task, _)| (*task).clone()))).await?;
        news.extend(
            still.into_iter().zip(read).map(|((task, hint), found)| (task, hint, found.map(|it| it.checkpoint))),
        );
        if news.is_empty() {
            return Ok(());
        }
        // A checkpoint can be ahead of what was delivered until its transaction has been repaired.
        let doubts = doubts::pending(instance, |_| true).await?;
        let progress = |it: Option<Checkpoint>| it.map(|it| (it.offset, it.times.time, it.times.passes));
        let mut all = lock(&self.tasks);
        for (task, hint, found) in news.into_iter().filter(|(task, ..)| doubts.iter().all(|doubt| doubt.task != **task))
        {
            let known = all.get(task).and_then(|heard| heard.checkpoint);
            let checkpoint = if progress(found) >= progress(known) { found } else { known };
            all.insert(task.clone(), Heard { checkpoint, hint, since: Instant::now() });
        }
        Ok(())
    }
}
