//! When the next transaction begins, and how many batches it takes.
//!
//! Each costs the broker a request for every partition that it writes, however little it holds. So an idle instance
//! commits at once, a busy one rests in proportion to how slow the broker is, and one with a backlog waits until a
//! batch is full.

use std::time::Duration;

use super::TaskKind;

const LONGEST_REST: Duration = Duration::from_millis(25);
const BEHIND_PERIOD: Duration = Duration::from_millis(200);
const SHORTEST_GATHER: Duration = Duration::from_millis(1);
const LONGEST_GATHER: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct CommitSchedule {
    /// From the end of a transaction until tasks are asked for their batches, unless one presses.
    pub rest: Duration,
    /// From the first of those batches until the transaction begins, unless every task has sent one sooner.
    pub gather: Duration,
}

impl CommitSchedule {
    pub const IDLE: Self = Self { rest: Duration::ZERO, gather: SHORTEST_GATHER };

    /// What follows a transaction that took this long. `behind` says that one of its tasks has a backlog.
    pub fn after(took: Duration, kind: TaskKind, behind: bool) -> Self {
        let gather = |part: u32| (took / part).clamp(SHORTEST_GATHER, LONGEST_GATHER);
        match kind {
            _ if behind => Self { rest: BEHIND_PERIOD.saturating_sub(took), gather: LONGEST_GATHER },
            TaskKind::Ingest => Self { rest: (took * 2).min(LONGEST_REST), gather: gather(2) },
            // Their input comes in bursts, one for each ingest transaction. They stay ready for the next.
            TaskKind::Stateful => Self { rest: Duration::ZERO, gather: gather(3) },
        }
    }
}

/// How many batches would take half the timeout, given how long these took.
///
/// On a slow cluster, a transaction that timed out would do so for ever if it were tried again whole.
pub(super) fn fitting(batches: usize, took: Duration, timeout: Duration) -> usize {
    ((batches as f64 * (timeout / 2).div_duration_f64(took)) as usize).max(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stalled_transaction_does_not_delay_the_next_for_long() {
        for (kind, behind) in [(TaskKind::Ingest, false), (TaskKind::Stateful, false), (TaskKind::Ingest, true)] {
            let CommitSchedule { rest, gather } = CommitSchedule::after(Duration::from_secs(5), kind, behind);
            assert!(rest + gather < Duration::from_millis(40), "{kind:?}");
        }
    }
}
