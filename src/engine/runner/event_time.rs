//! A task's time, and its event timers. Those are state like any other, so they fire with no flush and beside the input.

use super::StepRunner;
use crate::engine::{Call, Halt};
use crate::record::Time;
use crate::state::{EVENT_TIMERS, EventTimer, Name, Range, Writes};

#[derive(Default)]
pub(super) struct EventTime {
    time: Option<Time>,
    /// What timers go by in its place, in a step that does not use event time.
    clock: Option<Time>,
    /// No timer's field is before this one. `None` if there is none, or they have not been read yet.
    first: Option<Name>,
    is_read: bool,
    /// The first field that has been set or cancelled since the due timers were read.
    least_changed: Option<Name>,
    /// How many timers have been set since this was last taken.
    set: usize,
}

impl StepRunner {
    /// The step's time, as far as this task has come.
    pub fn time(&self) -> Option<Time> {
        self.event_time.time
    }

    /// Moves the time on, but never back.
    pub fn advance(&mut self, time: Option<Time>) {
        self.event_time.time = self.event_time.time.max(time);
    }

    pub fn set_clock(&mut self, now: Option<Time>) {
        self.event_time.clock = now;
    }

    /// No event timer is set for a time before this. It is exact after `due_timers`.
    pub fn earliest_timer(&self) -> Option<Time> {
        self.event_time.first.as_deref().and_then(EventTimer::time)
    }

    /// The time of the last event timer, where all state is in memory.
    pub fn latest_timer(&self) -> Option<Time> {
        self.cache.state(EVENT_TIMERS).fields().last().and_then(|(field, _)| EventTimer::time(field))
    }

    /// True if `due_timers` may give any.
    pub fn may_have_due_timers(&self) -> bool {
        self.earliest_timer().is_some_and(|at| self.is_due(at))
    }

    /// How many event timers have been set since the last time that this was asked.
    pub fn take_timers_set(&mut self) -> usize {
        std::mem::take(&mut self.event_time.set)
    }

    /// The first event timers that are due, up to `limit`. What is missing is of the key `EVENT_TIMERS`.
    pub fn due_timers(&mut self, limit: usize) -> Result<Vec<EventTimer>, Halt> {
        let from = match &self.event_time.first {
            None if self.event_time.is_read => return Ok(Vec::new()),
            first => first.as_deref().unwrap_or_default(),
        };
        let unwritten = Writes::new();
        let fields = self.cache.state(EVENT_TIMERS).range(&Range::all().from(from), limit, &unwritten);
        let (fields, mut due) = (fields.map_err(Halt::Missing)?, Vec::new());
        for (field, value) in &fields {
            match EventTimer::read(field, value).map_err(Halt::Failed)? {
                timer if self.is_due(timer.at) => due.push(timer),
                _ => break,
            }
        }
        let own = &mut self.event_time;
        (own.first, own.is_read, own.least_changed) = (fields.first().map(|(field, _)| (*field).into()), true, None);
        Ok(due)
    }

    /// False if, of those that `due_timers` gave, this one may have been cancelled or passed by a new one since.
    pub fn is_still_next(&self, EventTimer { key, name, at }: &EventTimer) -> bool {
        self.event_time.least_changed.as_ref().is_none_or(|least| *least > EventTimer::field(key, name, *at, true).0)
    }

    pub(super) fn change_event_timers(&mut self, call: &Call, changes: &[(Name, Time, bool)]) {
        let own = &mut self.event_time;
        if let Call::EventTimer(EventTimer { key, name, at }) = call {
            let fired = EventTimer::field(key, name, *at, false);
            own.first = Some(fired.0.clone());
            self.cache.write(EVENT_TIMERS, [fired]);
        }
        for (name, at, is_set) in changes {
            let field = EventTimer::field(call.key(), name, *at, *is_set);
            for least in [&mut own.least_changed].into_iter().chain(is_set.then_some(&mut own.first)) {
                if least.as_ref().is_none_or(|least| *least > field.0) {
                    *least = Some(field.0.clone());
                }
            }
            own.set += usize::from(*is_set);
            self.cache.write(EVENT_TIMERS, [field]);
        }
    }

    fn is_due(&self, at: Time) -> bool {
        at <= self.event_time.clock.or(self.time()).unwrap_or(Time::MIN)
    }
}
