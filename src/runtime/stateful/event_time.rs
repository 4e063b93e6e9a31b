//! A stateful task's part in event time: it follows its step's time, fires event timers, and says how far it has come.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::OptionFuture;
use tokio::sync::watch;
use tokio::time::Instant;

use super::fetch::failed;
use super::{KEYS, StatefulTask};
use crate::engine::{Call, Halt, Stage};
use crate::record::Time;
use crate::runtime::changelog::Times;
use crate::runtime::event_time::{Gatekeeper, Lead, Survey};
use crate::runtime::task::TICK;
use crate::runtime::{Activity, Fault, Instance, TaskId};
use crate::state::{EVENT_TIMERS, EventTimer};

/// After this long at a barrier, a timer's wait is made known, so that what it waits for is not paused.
const OF_NOTE: Duration = Duration::from_secs(1);

/// One over the part of a batch that a backlog of event timers fills.
const TIMERS_PART: usize = 4;

pub(super) struct TaskTime {
    /// `None` if the step keeps no time.
    survey: Option<watch::Receiver<Survey>>,
    is_awaited: bool,
    /// A time that the task has reached once it is at this offset.
    next: Option<(Option<Time>, i64)>,
    lead: Lead,
    paused_for: Option<String>,
    gate: Option<Gatekeeper>,
    /// How many event timers may fire before the input's next turn.
    allowance: usize,
    pub is_processing: bool,
}

impl TaskTime {
    pub fn new(instance: &Arc<Instance>, task: &TaskId, processor: usize) -> Self {
        let (timing, stage) = (&instance.engine.timing, Stage::Processor(processor));
        Self {
            survey: timing.keeps_time(stage).then(|| instance.event_time.subscribe()),
            is_awaited: timing.is_awaited(processor),
            next: None,
            lead: Lead::new(instance, stage, task),
            paused_for: None,
            gate: Gatekeeper::new(instance, task, processor),
            allowance: 0,
            is_processing: false,
        }
    }

    pub fn held_by(&self, processor: usize) -> Option<String> {
        self.survey.as_ref()?.borrow().steps.get(&processor)?.held_by.clone()
    }

    pub fn wake_at(&self) -> Option<Instant> {
        self.gate.as_ref()?.notable_at()
    }

    /// Waits for a new survey, or for the gate to open.
    pub async fn news(&mut self) {
        tokio::select! {
            biased;
            Some(()) = OptionFuture::from(self.gate.as_mut().map(Gatekeeper::cleared)) => {}
            Some(Ok(())) = OptionFuture::from(self.survey.as_mut().map(watch::Receiver::changed)) => {}
            else => std::future::pending().await,
        }
    }
}

impl StatefulTask {
    /// Moves the task's time on as far as it may, and has the next checkpoint say so.
    pub(super) fn keep_time(&mut self) {
        if !self.instance.plan().processors[self.processor].uses_event_time() {
            self.runner.set_clock(Some(self.instance.now()));
        }
        let position = self.batches.position();
        let latest = self.time.survey.as_mut().and_then(|survey| {
            let survey = survey.borrow_and_update();
            let step = survey.steps.get(&self.processor)?;
            Some((step.time, *step.ends.get(usize::try_from(self.task.partition).ok()?)?))
        });
        // With a steady input, the latest is never reached.
        let (reached, ahead): (Vec<_>, Vec<_>) =
            self.time.next.into_iter().chain(latest).partition(|(_, end)| position >= *end);
        reached.into_iter().for_each(|(time, _)| self.runner.advance(time));
        self.time.next = ahead.first().copied();

        let (last, time, event_timer) = (self.batches.times(), self.runner.time(), self.runner.earliest_timer());
        let passes = self.instance.plan().processors[self.processor].passes_on(time, event_timer).max(last.passes);
        let of_timer = self.timers.waited().filter(|waited| *waited >= OF_NOTE).map(|_| Time::MAX);
        let awaits = self.time.gate.as_ref().and_then(Gatekeeper::awaits).or(of_timer);
        let awaits = awaits.filter(|_| self.instance.engine.timing.is_used());
        let times = Times { time, passes, event_timer, awaits, ..last };
        self.batches.set_times(times, self.time.is_awaited || awaits != last.awaits);
    }

    /// When the next event timer falls due, if they go by the clock and it has not yet.
    pub(super) fn clock_timer_at(&self) -> Option<Instant> {
        let is_ahead = |_: &Time| {
            !self.instance.plan().processors[self.processor].uses_event_time() && !self.runner.may_have_due_timers()
        };
        let left = self.runner.earliest_timer().filter(is_ahead)?.millis() - self.instance.now().millis();
        Some(Instant::now() + Duration::from_millis(left.max(1).unsigned_abs()).min(TICK))
    }

    pub(super) fn may_take_input(&mut self) -> bool {
        let own = &mut self.time;
        if std::mem::replace(&mut own.paused_for, own.lead.paused_for()) != own.paused_for {
            self.instance.services.board.update(&self.task, |status| status.paused_for.clone_from(&own.paused_for));
        }
        own.paused_for.is_none() && !own.gate.as_ref().is_some_and(Gatekeeper::is_waiting)
    }

    /// False if a record's facts must wait at a gate.
    pub(super) fn is_admitted(&mut self, offset: i64, calls: &[Call]) -> bool {
        let Some(gate) = &mut self.time.gate else { return true };
        let times =
            calls.iter().filter_map(|call| if let Call::Fact(envelope, _) = call { envelope.time } else { None });
        gate.admits(offset, times.max().unwrap_or(Time::MIN), self.reader.end().unwrap_or(0).max(self.read_to))
    }

    pub(super) fn note_processed(&mut self, facts: usize, mark: Option<Time>) {
        self.runner.advance(mark);
        self.time.lead.read(facts, self.runner.time());
    }

    pub(super) fn is_event_timers_turn(&self) -> bool {
        self.time.allowance > 0 && self.runner.may_have_due_timers() && self.has_room_for_event_timers()
    }

    /// Beyond those that the input has paid for, they fill only a part of a batch. So when very many fall due together,
    /// transactions stay short, and a record that comes meanwhile finds room in the open one.
    pub(super) fn has_room_for_event_timers(&self) -> bool {
        self.time.allowance > KEYS || !self.batches.is_filled_to(TIMERS_PART, self.changed_by_calls())
    }

    /// They get a page, and as many as the input has just set. So neither starves the other, and state does not pile up.
    pub(super) fn give_event_timers_their_turn(&mut self) {
        self.time.allowance = KEYS + self.runner.take_timers_set();
    }

    pub(super) async fn due_event_timers(&mut self, limit: usize) -> Result<Vec<EventTimer>, Fault> {
        loop {
            match self.runner.due_timers(limit) {
                Ok(due) => return Ok(due),
                Err(Halt::Missing(request)) => self.fetch([(EVENT_TIMERS, request)].into()).await?,
                Err(Halt::Failed(why)) => return Err(failed(why)),
            }
        }
    }

    /// Fires a page of event timers, or as many as the open batch has room for.
    pub(super) async fn fire_event_timers(&mut self) -> Result<(), Fault> {
        self.doing(Activity::Processing);
        let (due, now) = (self.due_event_timers(KEYS).await?, self.instance.now());
        let calls = Vec::from_iter(due.iter().map(Call::EventTimer));
        self.prefetch(&calls, now).await?;
        for (timer, call) in due.iter().zip(&calls) {
            if self.is_full() || !self.runner.is_still_next(timer) {
                break;
            }
            self.call(call, now).await?;
        }
        self.time.allowance = self.time.allowance.saturating_sub(KEYS);
        self.due_event_timers(1).await?;
        self.note_changes();
        self.trim();
        tokio::task::yield_now().await;
        Ok(())
    }
}
