//! Holds a stream's facts in their topic until the table that they are to meet has been read far enough.
//!
//! What the table's tasks have committed by then lies before them in the join's own topic.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::engine::Stage;
use crate::record::{Period, Time};
use crate::runtime::changelog::Checkpoint;
use crate::runtime::{Aborting, Edge, Fault, Instance, TaskId, lock};

const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);

/// After this long, a wait is made known, so that what it waits for is not paused.
const OF_NOTE: Duration = Duration::from_millis(200);

/// The facts before `offset` may go on: those whose time is before `until`, or with none all.
#[derive(Clone, Copy)]
struct Clearance {
    offset: i64,
    until: Option<Time>,
}

/// One task of a gate.
pub(in crate::runtime) struct Gatekeeper {
    waiter: Waiter,
    cleared: Clearance,
    /// Since when it waits, and for a fact of what time.
    waiting: Option<(Instant, Time, Aborting<Clearance>)>,
}

#[derive(Clone)]
struct Waiter {
    instance: Arc<Instance>,
    task: TaskId,
    processor: usize,
    /// `None` if the table's stream times say nothing of its rows.
    grace: Option<Period>,
}

impl Gatekeeper {
    /// `None` unless the processor is a gate.
    pub fn new(instance: &Arc<Instance>, task: &TaskId, processor: usize) -> Option<Self> {
        let steps = &instance.plan().processors;
        let delays = |stage| matches!(stage, Stage::Processor(index) if steps[index].uses_event_time() || steps[index].gate.is_some());
        let grace = steps[processor].gate?.grace.filter(|_| !instance.engine.timing.table_side(processor).any(delays));
        let waiter = Waiter { instance: instance.clone(), task: task.clone(), processor, grace };
        Some(Self { waiter, cleared: Clearance { offset: 0, until: None }, waiting: None })
    }

    /// True if the facts at an offset, up to this time, may go on. Else it begins to wait, for all that is before `end`.
    pub fn admits(&mut self, offset: i64, time: Time, end: i64) -> bool {
        let admits = offset < self.cleared.offset && self.cleared.until.is_none_or(|until| time < until);
        if !admits && self.waiting.is_none() {
            let waiter = self.waiter.clone();
            let wait = Aborting::spawn(async move { Clearance { offset: end, until: waiter.outlast(time).await } });
            self.waiting = Some((Instant::now(), time, wait));
        }
        admits
    }

    pub fn is_waiting(&self) -> bool {
        self.waiting.is_some()
    }

    /// When `awaits` next changes by itself.
    pub fn notable_at(&self) -> Option<Instant> {
        self.waiting.as_ref().map(|(since, ..)| *since + OF_NOTE).filter(|at| *at > Instant::now())
    }

    /// The stream time up to which it has long been waiting for the table.
    pub fn awaits(&self) -> Option<Time> {
        let (_, time, _) = self.waiting.as_ref().filter(|(since, ..)| since.elapsed() >= OF_NOTE)?;
        Some(self.waiter.grace.map_or(Time::MAX, |grace| *time + grace))
    }

    /// Waits until the wait ends, or for ever if there is none.
    pub async fn cleared(&mut self) {
        let Some((.., wait)) = &mut self.waiting else { return std::future::pending().await };
        (self.cleared, self.waiting) = (wait.result().await, None);
    }
}

impl Waiter {
    async fn outlast(&self, time: Time) -> Option<Time> {
        loop {
            match self.wait(time).await {
                Ok(until) => {
                    self.show(None);
                    return until;
                }
                Err(why) => tracing::debug!(task = %self.task, "the wait for a table starts over: {why}"),
            }
            sleep(LONGEST_PAUSE).await;
        }
    }

    fn show(&self, paused_for: Option<String>) {
        self.instance.services.board.update(&self.task, |status| status.paused_for = paused_for);
    }

    /// Takes the table's stages in turn. Gives the time before which facts may go on, if not all may.
    async fn wait(&self, time: Time) -> Result<Option<Time>, Fault> {
        let (instance, mut until) = (&self.instance, None::<Time>);
        for stage in instance.engine.timing.table_side(self.processor) {
            let (goal, tasks) = (self.goal(stage).await, instance.event_time.known.tasks(instance, stage).await?);
            if let (Stage::Source(source), []) = (stage, &*tasks) {
                let topics = &instance.plan().sources[source].topics;
                self.show(Some(topics.to_string()));
                return Err(Fault::Away(format!("the topic {topics} does not exist")));
            }
            let ends = instance.services.log.offsets(&tasks, Edge::End).await?;
            let (mut awaited, began, mut pause) =
                (Vec::from_iter(tasks.into_iter().zip(ends)), Instant::now(), Duration::ZERO);
            loop {
                awaited.retain(|(task, end)| {
                    let Checkpoint { offset, times, .. } = instance.event_time.known.get(task).unwrap_or_default();
                    let has_fired =
                        times.time >= goal && times.event_timer.is_none_or(|at| at > goal.unwrap_or(Time::MIN));
                    if offset >= *end && has_fired {
                        return false;
                    }
                    let passed = times.time.zip(self.grace).map(|(time, grace)| time - grace);
                    let passed = passed.filter(|passed| *passed > time && matches!(stage, Stage::Source(_)));
                    until = until.into_iter().chain(passed).min();
                    passed.is_none()
                });
                let Some((first, _)) = awaited.first() else { break };
                if began.elapsed() >= OF_NOTE {
                    self.show(Some(first.to_string()));
                }
                sleep(pause).await;
                pause = (pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE);
                let tasks = Vec::from_iter(awaited.iter().map(|(task, _)| task.clone()));
                instance.event_time.known.refresh(instance, &tasks, |_| true).await?;
            }
        }
        Ok(until)
    }

    /// For a step that uses event time: the time that its feeders have given it by now. It must close all up to that.
    async fn goal(&self, stage: Stage) -> Option<Time> {
        let Stage::Processor(processor) = stage else { return None };
        self.instance.plan().processors[processor].uses_event_time().then_some(())?;
        let now = Instant::now();
        while lock(&self.instance.event_time.surveyed).is_none_or(|began| began < now) {
            sleep(FIRST_PAUSE * 4).await;
        }
        self.instance.event_time.step_time(processor)
    }
}
