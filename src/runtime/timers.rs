//! Decides when a task looks at its timers, which live in Redis.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use tokio::time::Instant;

use super::barrier::{self, Passed};
use super::{Env, TaskId, Timer};
use crate::event::{Period, Time};

/// An event that sets a timer in the past is history, perhaps still being copied in. Its neighbours get this long.
const GRACE: Period = Period::seconds(1);

/// Past this many timers in their grace, more get none. They still wait for the barrier.
const MAX_GRACED: usize = 10_000;

enum Phase {
    Idle,
    Waiting(Instant, LocalBoxFuture<'static, Passed>),
    Passed(Instant, Passed),
}

pub(super) struct Timers {
    /// No timer can fire before this.
    next: Option<Time>,
    graced: BTreeMap<(String, String), Time>,
    phase: Phase,
}

impl Timers {
    /// Begins with the earliest timer in the store. An earlier owner may have only just set it.
    pub fn new(earliest: Option<&Timer>, now: Time) -> Self {
        Self { next: earliest.map(|timer| timer.at.max(now)), graced: BTreeMap::new(), phase: Phase::Idle }
    }

    /// Notes that a step has set or cancelled a timer. `event_at` is the clock, if an event caused the step.
    pub fn changed(&mut self, key: &str, name: &str, mut at: Option<Time>, event_at: Option<Time>) {
        match at.zip(event_at).filter(|(at, now)| at <= now && self.graced.len() < MAX_GRACED) {
            Some((_, now)) => at = Some(*self.graced.entry((key.to_owned(), name.to_owned())).or_insert(now + GRACE)),
            None if self.graced.is_empty() => {}
            None => _ = self.graced.remove(&(key.to_owned(), name.to_owned())),
        }
        self.look_at(at);
    }

    /// Starts the wait for the barrier if a timer is due.
    pub fn tend(&mut self, env: &Arc<Env>, task: &TaskId, processor: usize) {
        if let (Phase::Idle, Some(due)) = (&self.phase, self.next.filter(|next| *next <= env.now())) {
            self.phase =
                Phase::Waiting(Instant::now(), barrier::pass(env.clone(), task.clone(), processor, due).boxed_local());
        }
    }

    /// How long until `tend` has something to do.
    pub fn idle_for(&self, now: Time) -> Option<Duration> {
        let next = self.next.filter(|_| matches!(self.phase, Phase::Idle))?;
        Some(Duration::from_millis((next.millis() - now.millis()).max(1).unsigned_abs()))
    }

    /// Waits for the barrier, or for ever if none is awaited.
    pub async fn barrier(&mut self) {
        let Phase::Waiting(since, wait) = &mut self.phase else { return std::future::pending().await };
        self.phase = Phase::Passed(*since, wait.await);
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

    /// Picks those to fire at `time` from the store's earliest timers. The round ends when there are none.
    pub fn pick(&mut self, earliest: Vec<Timer>, time: Time) -> Vec<Timer> {
        self.graced.retain(|_, until| *until > time);
        self.next = None;
        let mut due = Vec::new();
        for timer in earliest {
            let graced = self.graced.get(&(timer.key.clone(), timer.name.clone())).copied();
            match graced.unwrap_or(timer.at) {
                at if at <= time => due.push(timer),
                at => self.look_at(Some(at)),
            }
        }
        if due.is_empty() {
            self.phase = Phase::Idle;
        }
        due
    }

    fn look_at(&mut self, at: Option<Time>) {
        self.next = self.next.into_iter().chain(at).min();
    }
}
