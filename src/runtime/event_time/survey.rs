//! Reads every task's checkpoint, again and again, and tells this instance's tasks what follows from them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::step_time::{self, Seen, Stages};
use super::{Contest, StepTime, Survey};
use crate::engine::Stage;
use crate::runtime::{Edge, Fault, Instance, TaskId, lock, unless_panic, within};

/// The pause after a survey that found news, and the longest after one that found none.
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_millis(400);

/// A task has a backlog if it is this many offsets behind, or has not reached an end that was noted this long ago.
const SOURCE_BACKLOG: i64 = 1_000;
const INTERNAL_BACKLOG: i64 = 128;
const SLOW: Duration = Duration::from_secs(1);

/// How long a survey waits for a partition that only has records which cannot move its time.
const QUIET_PATIENCE: Duration = Duration::from_millis(500);

pub(in crate::runtime) async fn watch(instance: Arc<Instance>) {
    let plan = instance.plan();
    let stages = (0..plan.sources.len()).map(Stage::Source).chain((0..plan.processors.len()).map(Stage::Processor));
    let rivals = stages.map(|stage| (stage, instance.engine.timing.rivals(stage))).collect();
    let (mut surveyor, mut pause) = (
        Surveyor { instance: &instance, rivals, expected: <_>::default(), ends: <_>::default(), is_idle: false },
        FIRST_PAUSE,
    );
    loop {
        let (began, mut is_news) = (Instant::now(), false);
        // A panic would end the surveys. Nothing that it leaves half done can make a time too late.
        match unless_panic(surveyor.survey(), Fault::Failed).await {
            Ok(survey) => {
                is_news = instance.event_time.survey.send_if_modified(|last| std::mem::replace(last, survey) != *last);
                *lock(&instance.event_time.surveyed) = Some(began);
            }
            Err(why) => tracing::debug!("the steps' times stay as they were: {why}"),
        }
        pause = if is_news && !surveyor.is_idle { FIRST_PAUSE } else { LONGEST_PAUSE.min(pause * 2) };
        sleep(pause).await;
    }
}

struct Surveyor<'a> {
    instance: &'a Instance,
    /// For every stage.
    rivals: BTreeMap<Stage, BTreeSet<Stage>>,
    /// The tasks that should soon have a new checkpoint.
    expected: BTreeSet<TaskId>,
    /// For each task that is not at its end, an end that it has yet to reach, and when that was noted.
    ends: BTreeMap<TaskId, (i64, Instant)>,
    /// In the last survey only the clock moved the steps' times, and no task had anything to do about that.
    is_idle: bool,
}

impl Surveyor<'_> {
    async fn survey(&mut self) -> Result<Survey, Fault> {
        let (instance, last) = (self.instance, self.instance.event_time.survey.borrow().clone());
        let (now, mut stages) = (instance.now(), self.look().await?);
        let is_quiet = |seen: &Seen| {
            seen.times.active.zip(instance.plan().idle).is_some_and(|(active, idle)| active + idle <= now)
        };
        let quiet = Vec::from_iter(stages.values_mut().flatten().filter(|seen| !seen.is_read && is_quiet(seen)));
        if !quiet.is_empty() {
            self.wait_for_quiet(quiet).await?;
            self.note_internal_ends(&mut stages).await?;
        }

        let (mut survey, all) = (Survey::default(), step_time::of_all(&instance.engine, &stages, now));
        let is_idle = all.values().all(|found| found.is_idle);
        for (processor, found) in all {
            let own = &stages[&Stage::Processor(processor)];
            let step = match last.steps.get(&processor).filter(|last| last.time >= found.time) {
                Some(last) => StepTime { held_by: found.held_by, ..last.clone() },
                None => StepTime {
                    time: found.time,
                    ends: own.iter().map(|seen| seen.end).collect(),
                    held_by: found.held_by,
                },
            };
            let is_awaited = instance.engine.timing.is_awaited(processor);
            let is_behind = |seen: &&Seen| {
                seen.times.time < step.time || seen.times.event_timer.is_some_and(|at| Some(at) <= step.time)
            };
            self.expected.extend(own.iter().filter(|seen| is_awaited && is_behind(seen)).map(|seen| seen.task.clone()));
            survey.steps.insert(processor, step);
        }
        self.is_idle = is_idle && self.expected.is_empty();
        let contested = self.rivals.iter().filter(|(_, rivals)| !rivals.is_empty());
        survey.contests = contested.map(|(stage, rivals)| (*stage, self.contest(*stage, rivals, &stages))).collect();
        Ok(survey)
    }

    /// The ends are noted after the checkpoints, so they are past all that was written with those.
    async fn look(&mut self) -> Result<Stages, Fault> {
        let (instance, known) = (self.instance, &self.instance.event_time.known);
        let (mut stages, mut tasks) = (Stages::new(), Vec::new());
        // The processors count for their timers, if for nothing else.
        for &stage in
            self.rivals.keys().filter(|it| matches!(it, Stage::Processor(_)) || instance.engine.timing.keeps_time(**it))
        {
            tasks.extend(known.tasks(instance, stage).await?.into_iter().map(|task| (stage, task)));
            stages.insert(stage, Vec::new());
        }
        let (owners, tasks): (Vec<Stage>, Vec<TaskId>) = tasks.into_iter().unzip();
        known.refresh(instance, &tasks, |task| self.expected.contains(task)).await?;
        let checkpoints = Vec::from_iter(tasks.iter().map(|task| known.get(task)));
        let ends = instance.services.log.offsets(&tasks, Edge::End).await?;
        self.expected.clear();
        for (((stage, task), checkpoint), end) in owners.into_iter().zip(tasks).zip(checkpoints).zip(ends) {
            let (offset, times) = checkpoint.map(|it| (it.offset, it.times)).unwrap_or_default();
            let noted = self.ends.remove(&task).filter(|(noted, _)| offset < *noted).unwrap_or((end, Instant::now()));
            let backlog = if let Stage::Source(_) = stage { SOURCE_BACKLOG } else { INTERNAL_BACKLOG };
            let has_backlog = end - offset >= backlog || noted.1.elapsed() >= SLOW;
            self.ends.insert(task.clone(), noted);
            let is_new = checkpoint.is_none() || matches!(stage, Stage::Source(_)) && times.active.is_none();
            if offset < end || is_new || times.awaits.is_some() {
                self.expected.insert(task.clone());
            }
            stages.entry(stage).or_default().push(Seen { task, times, end, is_read: offset >= end, has_backlog });
        }
        Ok(stages)
    }

    /// Or a steady flow of forgeries would keep a partition from ever being seen at its end.
    async fn wait_for_quiet(&self, quiet: Vec<&mut Seen>) -> Result<(), Fault> {
        let (known, tasks) =
            (&self.instance.event_time.known, Vec::from_iter(quiet.iter().map(|seen| seen.task.clone())));
        let stays_quiet = |seen: &Seen| known.get(&seen.task).filter(|now| now.times.active == seen.times.active);
        let is_decided = async || {
            known.refresh(self.instance, &tasks, |_| true).await?;
            Ok(quiet.iter().all(|seen| stays_quiet(seen).is_none_or(|now| now.offset >= seen.end)).then_some(()))
        };
        within(QUIET_PATIENCE, is_decided).await?;
        quiet.into_iter().for_each(|seen| seen.is_read = stays_quiet(seen).is_some_and(|now| now.offset >= seen.end));
        Ok(())
    }

    /// Notes them again, to be past all that was written with the checkpoints that have been read since.
    async fn note_internal_ends(&self, stages: &mut Stages) -> Result<(), Fault> {
        let internal = stages.iter_mut().filter(|(stage, _)| matches!(stage, Stage::Processor(_)));
        let all = Vec::from_iter(internal.flat_map(|(_, tasks)| tasks));
        let tasks = Vec::from_iter(all.iter().map(|seen| seen.task.clone()));
        for (seen, end) in all.into_iter().zip(self.instance.services.log.offsets(&tasks, Edge::End).await?) {
            (seen.is_read, seen.end) = (seen.is_read && seen.end == end, end);
        }
        Ok(())
    }

    fn contest(&self, stage: Stage, rivals: &BTreeSet<Stage>, stages: &Stages) -> Contest {
        let behind = rivals.iter().filter_map(|rival| stages.get(rival)).flatten().filter(|seen| seen.has_backlog);
        let mut laggards = Vec::from_iter(behind.map(|seen| (seen.times.time, seen.task.clone())));
        laggards.sort();
        laggards.truncate(2);
        let timing = &self.instance.engine.timing;
        let waiting = stages
            .iter()
            .filter(|(other, _)| matches!(other, Stage::Processor(index) if timing.may_wait_for(*index, stage)));
        Contest { laggards, awaited: waiting.flat_map(|(_, tasks)| tasks).filter_map(|seen| seen.times.awaits).max() }
    }
}
