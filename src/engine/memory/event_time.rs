//! Moves time on in the in-process driver. No partition ends before the input does, so only its caller can.

use super::{MemoryDriver, new_output};
use crate::engine::{BatchOutput, Call, Stage, Written};
use crate::record::Time;

impl MemoryDriver {
    /// Goes on to `now`, as if all input had been read and every partition were idle.
    pub fn advance(&mut self, now: Time, emit: &mut dyn FnMut(Written)) -> Result<(), String> {
        self.move_time(Some(now), Some(now), emit)
    }

    /// Ends the input. Every window closes, and the timers fire that are due by the clock.
    pub fn finish(&mut self, emit: &mut dyn FnMut(Written)) -> Result<(), String> {
        self.move_time(self.clock, None, emit)
    }

    /// Each step that waits for event time, and when its next timer is due.
    pub fn next_closings(&self) -> impl Iterator<Item = (&str, Time)> {
        let steps = self.engine.plan.processors.iter().zip(&self.runners).filter(|(step, _)| step.uses_event_time());
        steps.filter_map(|(step, runner)| Some((&*step.name, runner.earliest_timer()?)))
    }

    /// Takes each processor in turn, so that it has all that the earlier ones write. `to` is `None` for the end of time.
    fn move_time(&mut self, now: Option<Time>, to: Option<Time>, emit: &mut dyn FnMut(Written)) -> Result<(), String> {
        let (engine, timing) = (self.engine.clone(), &self.engine.clone().timing);
        for &processor in &timing.order {
            let stage = Stage::Processor(processor);
            let gate = engine.plan.gate_of(processor);
            if !timing.keeps_time(stage) && gate.is_none() {
                continue;
            }
            if let Some(now) = now {
                self.fire_timers(
                    now,
                    |other| other == processor || timing.precedes(Stage::Processor(other), stage),
                    emit,
                )?;
            }
            let of_feeder = |feeder| match feeder {
                Stage::Source(source) => to.map_or(Some(Time::MAX), |to| self.source_time(source, to)),
                Stage::Processor(_) if to.is_none() => Some(Time::MAX),
                Stage::Processor(index) => engine.plan.processors[index]
                    .passes_on(self.runners[index].time(), self.runners[index].earliest_timer()),
            };
            let time = timing.time_feeders(processor).map(of_feeder).min().flatten();
            // What waits at a gate goes on, since the table, which is earlier in the order, has all that it will have.
            for (facts, now, record) in gate.and_then(|gate| self.waiting.remove(&gate)).unwrap_or_default() {
                let mut out = new_output();
                self.process(&facts, now, &mut out)?;
                self.settle(out, now, record.as_ref(), emit)?;
            }
            // At the end of time, a timer that sets itself again would do so for ever.
            let last = to.map_or_else(|| self.runners[processor].latest_timer(), |_| Some(Time::MAX));
            self.runners[processor].advance(time);
            while let (Some(last), Some(next)) = (last, self.runners[processor].earliest_timer()) {
                let (mut out, now) = (new_output(), to.unwrap_or(now.unwrap_or(next).max(next)));
                if !self.fire_event_timer(processor, last, now, &mut out)? {
                    break;
                }
                self.settle(out, now, None, emit)?;
            }
        }
        now.map_or(Ok(()), |now| self.fire_timers(now, |_| true, emit))?;
        self.fire_by_the_clock(now, to, emit)
    }

    /// Fires the event timers that go by the clock and are still set after `advance`, so that nothing stays owed.
    pub fn flush(&mut self, now: Time, emit: &mut dyn FnMut(Written)) -> Result<(), String> {
        self.fire_by_the_clock(Some(now), None, emit)
    }

    /// Fires the event timers of the steps that do not use event time: up to `to`, or else all that are set now.
    fn fire_by_the_clock(
        &mut self,
        now: Option<Time>,
        to: Option<Time>,
        emit: &mut dyn FnMut(Written),
    ) -> Result<(), String> {
        let engine = self.engine.clone();
        for &processor in engine.timing.order.iter().filter(|it| !engine.plan.processors[**it].uses_event_time()) {
            let last = to.or_else(|| self.runners[processor].latest_timer());
            while let (Some(last), Some(next)) = (last, self.runners[processor].earliest_timer()) {
                let (mut out, now) = (new_output(), to.unwrap_or(now.unwrap_or(next).max(next)));
                self.runners[processor].set_clock(Some(last));
                let has_fired = self.fire_event_timer(processor, last, now, &mut out);
                self.runners[processor].set_clock(None);
                if !has_fired? {
                    break;
                }
                self.settle(out, now, None, emit)?;
            }
        }
        Ok(())
    }

    /// Where no partition is ever idle, the clock cannot take a source past the least of its partitions.
    fn source_time(&self, source: usize, now: Time) -> Option<Time> {
        let own = self.stream_times[source].values().flat_map(|topic| topic.values()).map(|partition| partition.time);
        if self.plan().idle.is_some() { Some(now) } else { own.min().flatten().min(Some(now)) }
    }

    /// Fires a processor's first event timer, if that is due and not after `last`.
    pub(super) fn fire_event_timer(
        &mut self,
        processor: usize,
        last: Time,
        now: Time,
        out: &mut BatchOutput,
    ) -> Result<bool, String> {
        let due = self.runners[processor].due_timers(1).map_err(|halt| self.blame(processor, halt))?;
        let Some(timer) = due.first().filter(|timer| timer.at <= last) else { return Ok(false) };
        self.call(processor, &Call::EventTimer(timer), now, out).map(|()| true)
    }
}
