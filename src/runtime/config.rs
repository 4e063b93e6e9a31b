//! The sizes and times that an instance runs with.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use crate::engine::Plan;

/// Larger batches together take no more memory than so many of the usual size.
const LARGE_BATCHES: u64 = 192;

#[derive(Clone, Debug)]
pub(crate) struct Config {
    /// The most tasks that this instance runs.
    pub max_tasks: u64,
    /// The least pause between one transaction and the next.
    pub commit_interval: Duration,
    /// The longest pause by which a light load saves transactions. A slow one's own length is added, up to as much again.
    pub longest_saving: Duration,
    /// The broker aborts a transaction that takes longer.
    pub transaction_timeout: Duration,
    /// The bytes of state that each stateful task caches.
    pub cache_bytes: usize,
    /// And what they share between them besides, for those that keep fetching what they have evicted.
    pub spare_cache_bytes: usize,
    /// A stateful task stops reading when its open batch has this many bytes, and an ingest task at half.
    pub batch_bytes: usize,
    /// How many times that it is worth making them, on this cluster.
    pub batch_times: usize,
    /// How long a transaction with a backlog waits for a batch to fill.
    pub backlog_period: Duration,
    /// And the longest that it does where batches are larger.
    pub longest_backlog_period: Duration,
    /// The most changes in one script, during which Redis does nothing else.
    pub script_changes: usize,
    /// How long an earlier owner's transaction may stay open before admission says so.
    pub revocation_patience: Duration,
    /// How long a task may have input and commit none before it counts as stalled.
    pub stall_after: Duration,
    /// How many records a task may read once its time has passed that of another with a backlog.
    pub max_lead: u64,
}

impl Config {
    /// The defaults.
    pub fn new(transaction_timeout: Duration) -> Self {
        Self {
            max_tasks: u64::MAX,
            commit_interval: Duration::from_millis(5),
            longest_saving: Duration::from_millis(120),
            transaction_timeout,
            cache_bytes: 1 << 20,
            spare_cache_bytes: 48 << 20,
            batch_bytes: 224 << 10,
            batch_times: 1,
            backlog_period: Duration::from_millis(200),
            longest_backlog_period: Duration::from_secs(1),
            script_changes: 4_000,
            // The broker looks for timed-out transactions every 10 s by default.
            revocation_patience: transaction_timeout * 2 + Duration::from_secs(10),
            stall_after: Duration::from_secs(30),
            max_lead: 25_000,
        }
    }

    /// With this least pause between transactions, if one is given. A light load then waits no longer than any other.
    pub fn with_commit_interval(self, interval: Option<Duration>) -> Self {
        interval.map_or(self.clone(), |commit_interval| Self {
            commit_interval,
            longest_saving: Duration::ZERO,
            longest_backlog_period: self.backlog_period,
            ..self
        })
    }

    /// With batches up to so many times as large, and waited for as much longer unless an interval was given.
    pub fn with_batches(self, batch_times: usize) -> Self {
        let backlog_period = (self.backlog_period * batch_times as u32).min(self.longest_backlog_period);
        Self { batch_times, backlog_period, ..self }
    }

    /// A stream's record waits for its table's next transactions, and would pay the pause of a light load for each.
    pub fn for_plan(self, plan: &Plan) -> Self {
        Self { longest_saving: if plan.has_gate() { Duration::ZERO } else { self.longest_saving }, ..self }
    }

    /// How many times the usual size a batch is, on an instance with so many tasks.
    pub fn times_for(&self, tasks: u64) -> usize {
        self.batch_times.min((LARGE_BATCHES / tasks.max(1)) as usize).max(1)
    }

    /// The least and the most that each of so many stateful tasks caches. Larger batches keep more there until Redis has it.
    pub fn cache_for(&self, tasks: usize, batch_times: usize) -> RangeInclusive<usize> {
        let most = self.cache_bytes.saturating_add(self.spare_cache_bytes / tasks);
        most.min(self.cache_bytes.saturating_mul(batch_times.div_ceil(2)))..=most
    }

    /// With a cache of just this size for each stateful task, if one is given.
    pub fn with_cache(self, bytes: Option<usize>) -> Self {
        bytes.map_or(self.clone(), |cache_bytes| Self { cache_bytes, spare_cache_bytes: 0, ..self })
    }
}

/// Each running stateful task holds a copy, by which they are counted.
#[derive(Clone, Default)]
pub(super) struct Running(Arc<()>);

impl Running {
    pub fn count(&self) -> usize {
        (Arc::strong_count(&self.0) - 1).max(1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::topology::{self, Registry};

    #[test]
    fn a_light_load_does_not_wait_where_a_stream_meets_a_table() {
        let waits = |step: &str| {
            let yaml = format!(
                "{{application: x, dead_letter: d, sources: {{a: {{topic: a}}, b: {{topic: b, format: json, table: true}}}},
                  processors: {{step: {{inputs: [a, b], {step}}}}}}}"
            );
            let plan = topology::from_text(&yaml, &Registry::default()).unwrap();
            !Config::new(Duration::from_secs(10)).for_plan(&plan).longest_saving.is_zero()
        };
        assert_eq!(
            ["type: stream", "type: join, as_of: latest", "type: join, as_of: event"].map(waits),
            [true, false, false]
        );
    }

    #[test]
    fn larger_batches_are_waited_for_longer_unless_an_interval_is_given() {
        let period = |(interval, times): (Option<u64>, usize)| {
            let config = Config::new(Duration::from_secs(10)).with_commit_interval(interval.map(Duration::from_millis));
            config.with_batches(times).backlog_period.as_millis()
        };
        assert_eq!([(None, 1), (None, 3), (None, 8), (Some(5), 8)].map(period), [200, 600, 1_000, 200]);
    }

    #[test]
    fn many_tasks_get_smaller_batches_and_smaller_shares_of_the_cache() {
        let config = Config::new(Duration::from_secs(10)).with_batches(6);
        assert_eq!([0, 24, 64, 400].map(|tasks| config.times_for(tasks)), [6, 6, 3, 1]);
        assert_eq!(
            [(12, 6), (48, 1)].map(|(tasks, times)| config.cache_for(tasks, times)),
            [3 << 20..=5 << 20, 1 << 20..=2 << 20]
        );
        assert_eq!(config.with_cache(Some(5)).cache_for(12, 6), 5..=5);
    }
}
