//! Decides when a task looks at its timers, which live in Redis.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::barrier::{self, Passed};
use super::{Aborting, Instance, TaskId, Timer};
use crate::record::{Period, Time};

/// An event that sets a timer in the past is history, perhaps still being copied in. Its neighbours get this long.
const GRACE: Period = Period::seconds(1);

/// Past this many timers in their grace, more get none. They still wait for the barrier.
const MAX_GRACED: usize = 10_000;

enum Phase {
    Idle,
    /// The barrier runs on its own, since other tasks may wait for it while this one is busy.
    Waiting(Instant, Aborting<Passed>),
    Passed(Instant, Passed),
}

pub(super) struct Timers {
    /// No timer can fire before this.
    next: Option<Time>,
    /// No timer is both due and set before this.
    fired_to: Option<Time>,
    /// When each timer that is in its grace was set.
    graced: BTreeMap<(String, String), Time>,
    phase: Phase,
}

impl Timers {
    /// Begins with the earliest timer in the store. An earlier owner may have only just set it.
    pub fn new(earliest: Option<&Timer>, now: Time) -> Self {
        let at = earliest.map(|timer| timer.at);
        Self { next: at.map(|at| at.max(now)), fired_to: at, graced: BTreeMap::new(), phase: Phase::Idle }
    }

    /// Every timer that was due, and set, before this has fired. `None` if there are no timers.
    pub fn fired_to(&self) -> Option<Time> {
        self.fired_to
    }

    /// Notes that a step has set or cancelled a timer. `event_at` is the clock, if an event caused the step.
    pub fn changed(&mut self, key: &str, name: &str, at: Option<Time>, event_at: Option<Time>) {
        let set = match at.zip(event_at).filter(|(at, now)| at <= now && self.graced.len() < MAX_GRACED) {
            Some((_, now)) => Some(*self.graced.entry((key.to_owned(), name.to_owned())).or_insert(now)),
            None if self.graced.is_empty() => None,
            None => self.graced.remove(&(key.to_owned(), name.to_owned())).and(None),
        };
        if let Some(at) = at {
            self.expect(at, set);
        }
    }

    /// Starts the wait for the barrier if a timer is due.
    pub fn start_barrier(&mut self, instance: &Arc<Instance>, task: &TaskId, processor: usize) {
        if let (Phase::Idle, Some(due)) = (&self.phase, self.next.filter(|next| *next <= instance.now())) {
            let wait = Aborting::spawn(barrier::pass(instance.clone(), task.clone(), processor, due));
            self.phase = Phase::Waiting(Instant::now(), wait);
        }
    }

    /// How long until `start_barrier` has something to do.
    pub fn idle_for(&self, now: Time) -> Option<Duration> {
        let next = self.next.filter(|_| matches!(self.phase, Phase::Idle))?;
        Some(Duration::from_millis((next.millis() - now.millis()).max(1).unsigned_abs()))
    }

    /// Waits for the barrier, or for ever if none is awaited.
    pub async fn barrier(&mut self) {
        let Phase::Waiting(since, wait) = &mut self.phase else { return std::future::pending().await };
        self.phase = Phase::Passed(*since, wait.result().await);
    }

    /// How long the due timers have waited.
    pub fn waited(&self) -> Option<Duration> {
        match self.phase {
            Phase::Idle => None,
            Phase::Waiting(since, _) | Phase::Passed(since, _) => Some(since.elapsed()),
        }
    }

    /// The time up to which timers may fire, for a task that has processed its input up to `position`.
    pub fn may_fire(&self, position: i64) -> Option<Time> {
        match self.phase {
            Phase::Passed(_, passed) if position >= passed.offset => Some(passed.time),
            _ => None,
        }
    }

    /// Picks those to fire at `time` from the store's `limit` earliest timers. The round ends when there are none.
    pub fn pick(&mut self, earliest: Vec<Timer>, limit: usize, time: Time) -> Vec<Timer> {
        self.graced.retain(|_, set| *set + GRACE > time);
        // A full page may hide others, which are no earlier than its last.
        (self.next, self.fired_to) = (None, earliest.get(limit - 1).map(|last| last.at));
        let mut due = Vec::new();
        for timer in earliest {
            match self.graced.get(&(timer.key.clone(), timer.name.clone())).copied() {
                None if timer.at <= time => {
                    lower(&mut self.fired_to, timer.at);
                    due.push(timer);
                }
                set => self.expect(timer.at, set),
            }
        }
        if due.is_empty() {
            self.phase = Phase::Idle;
        }
        due
    }

    /// Notes a timer that has yet to fire, and when it was set if it is in its grace.
    fn expect(&mut self, at: Time, set: Option<Time>) {
        lower(&mut self.next, set.map_or(at, |set| set + GRACE));
        lower(&mut self.fired_to, set.unwrap_or(at));
    }
}

fn lower(bound: &mut Option<Time>, to: Time) {
    *bound = Some(bound.map_or(to, |bound| bound.min(to)));
}
