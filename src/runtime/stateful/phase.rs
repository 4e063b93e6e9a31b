//! The phases of a stateful task that runs. [`TaskState`](crate::runtime::TaskState) has those before and after.

use super::revisit::Unvisited;
use crate::record::Time;

/// ```text
/// Starting ──► Processing ── a due timer has passed its barrier ──► Flushing
///                  ▲                                                 │    ▲
///                  │                      Redis has all of its work  ▼    │ the batch is full
///                  └──────────────── no timer is due ─────────────── Firing
///
/// any ── asked to stop ──► Stopping ── Redis has all of its work ──► Stopped
/// ```
/// In each, finished batches go on to Kafka and then to Redis.
#[derive(Debug, PartialEq)]
pub(super) enum Phase {
    /// It revisits these keys, before any input.
    Starting(Unvisited),
    /// It reads its input, and purges what was cleared.
    Processing,
    /// It takes no input until Redis has all of its work, since only then are the timers there the true ones.
    Flushing,
    /// It fires the timers that are due at this time.
    Firing(Time),
    Stopping,
    Stopped,
}

/// What decides the next phase.
#[derive(Clone, Copy, Default)]
pub(super) struct Conditions {
    pub is_asked_to_stop: bool,
    /// All of its work is in Kafka and in Redis.
    pub is_flushed: bool,
    /// Timers may fire up to this time.
    pub due: Option<Time>,
}

impl Phase {
    pub fn next(self, Conditions { is_asked_to_stop, is_flushed, due }: Conditions) -> Self {
        match (self, due) {
            _ if is_asked_to_stop && is_flushed => Self::Stopped,
            _ if is_asked_to_stop => Self::Stopping,
            (Self::Starting(keys), _) if !keys.is_empty() => Self::Starting(keys),
            (_, Some(time)) if is_flushed => Self::Firing(time),
            (_, Some(_)) => Self::Flushing,
            (_, None) => Self::Processing,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn timers_wait_for_the_start_and_for_a_flush_and_stopping_comes_first() {
        let (due, starting) =
            (Some(Time::default()), || Phase::Starting(Unvisited { keys: vec!["k".into()], rest: None }));
        let flushed = Conditions { is_flushed: true, due, ..Conditions::default() };
        assert_eq!(starting().next(flushed), starting());
        assert_eq!(Phase::Processing.next(Conditions { is_flushed: false, ..flushed }), Phase::Flushing);
        assert_eq!(Phase::Flushing.next(flushed), Phase::Firing(Time::default()));
        assert_eq!(Phase::Starting(Unvisited::default()).next(Conditions { due: None, ..flushed }), Phase::Processing);
        assert_eq!(starting().next(Conditions { is_asked_to_stop: true, ..Conditions::default() }), Phase::Stopping);
        assert_eq!(Phase::Flushing.next(Conditions { is_asked_to_stop: true, ..flushed }), Phase::Stopped);
    }
}
