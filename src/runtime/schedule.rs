//! When the next transaction begins, and how many batches it takes.
//!
//! Each costs the broker a request for every partition that it writes, however little it holds. So an idle instance
//! commits at once, a light load waits until a transaction is worth its cost, a heavy one rests in proportion to how slow
//! the broker is, and one with a backlog waits until a batch is full.

use std::time::Duration;

use super::{Config, TaskKind};

const LONGEST_REST: Duration = Duration::from_millis(25);
const SHORTEST_GATHER: Duration = Duration::from_millis(1);
const LONGEST_GATHER: Duration = Duration::from_millis(10);

/// The markers of one transaction reach the partitions of a busy cluster over about this long.
const LONGEST_BURST: Duration = Duration::from_millis(30);

/// A transaction takes about this many requests, and one more for each batch. Under a light load, each is waited for.
const REQUESTS: u32 = 6;
const TIME_A_REQUEST: Duration = Duration::from_millis(10);

/// A load is light up to this many records a second, and less and less so up to twice that.
const LIGHT: f64 = 1_000.0;

/// So few records may each wait for the last one's result, and then waiting would gather no more.
const LONE: u64 = 2;

/// What a transaction held, and how long it took.
#[derive(Clone, Copy)]
pub(super) struct Done {
    pub took: Duration,
    /// From the end of the one before until its own.
    pub period: Duration,
    pub batches: usize,
    pub records: u64,
    /// One of its tasks has a backlog.
    pub behind: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct CommitSchedule {
    /// From the end of a transaction until tasks are asked for their batches, unless one presses.
    pub rest: Duration,
    /// From the first of those batches until the transaction begins, unless every task has sent one sooner.
    pub gather: Duration,
}

impl CommitSchedule {
    pub const IDLE: Self = Self { rest: Duration::ZERO, gather: SHORTEST_GATHER };

    pub fn after(done @ Done { took, behind, .. }: Done, kind: TaskKind, config: &Config) -> Self {
        let saving = done.saving(config.longest_saving);
        let gather = |part: u32, most| (took / part).clamp(SHORTEST_GATHER, most);
        match kind {
            _ if behind => Self { rest: config.backlog_period.saturating_sub(took), gather: LONGEST_GATHER },
            TaskKind::Ingest => {
                Self { rest: (took * 2).min(LONGEST_REST).max(saving), gather: gather(2, LONGEST_GATHER) }
            }
            // Their input comes in bursts, one for each ingest transaction. They stay ready for the next.
            TaskKind::Stateful if saving.is_zero() => Self { rest: Duration::ZERO, gather: gather(3, LONGEST_GATHER) },
            TaskKind::Stateful => Self { rest: Duration::ZERO, gather: gather(3, LONGEST_BURST) },
        }
    }
}

impl Done {
    /// How long to wait, so that the next is worth its cost. One that took long has cost more.
    fn saving(self, longest: Duration) -> Duration {
        let rate = self.records as f64 / self.period.as_secs_f64().max(1e-3);
        let lightness = if self.records > LONE { (2.0 - rate / LIGHT).clamp(0.0, 1.0) } else { 0.0 };
        let parts = [TIME_A_REQUEST * (REQUESTS + self.batches as u32), self.took];
        parts.map(|part| part.min(longest)).iter().sum::<Duration>().mul_f64(lightness)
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

    fn config() -> Config {
        Config::new(Duration::from_secs(10))
    }

    #[test]
    fn a_stalled_transaction_does_not_delay_the_next_for_long() {
        for (kind, behind) in [(TaskKind::Ingest, false), (TaskKind::Stateful, false), (TaskKind::Ingest, true)] {
            let took = Duration::from_secs(5);
            let done = Done { took, period: took, batches: 12, records: 50_000, behind };
            let CommitSchedule { rest, gather } = CommitSchedule::after(done, kind, &config());
            assert!(rest + gather < Duration::from_millis(40), "{kind:?}");
        }
    }

    #[test]
    fn only_a_light_load_waits_to_save_transactions_and_only_if_no_interval_is_given() {
        let [took, period] = [10, 125].map(Duration::from_millis);
        let rests = |config: Config| {
            [(1, 1), (1, 50), (12, 50), (12, 500)].map(|(batches, records)| {
                let done = Done { took, period, batches, records, behind: false };
                CommitSchedule::after(done, TaskKind::Ingest, &config).rest.as_millis()
            })
        };
        assert_eq!(rests(config()), [20, 80, 130, 20]);
        assert_eq!(rests(config().with_commit_interval(Some(Duration::from_millis(5)))), [20; 4]);
    }
}
