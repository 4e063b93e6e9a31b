//! How far away the cluster is, and whether it replicates. Buffers and batches are sized by that.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

/// Buffers of the usual size last for a round trip of this many microseconds.
const USUAL: u64 = 2_000;
const MOST_TIMES: u64 = 8;

/// Larger buffers together take no more memory than so many of the usual size.
const LARGE_BUFFERS: usize = 256;

/// Followers fetch each write and each marker, so a transaction costs such a cluster many times what it costs one broker.
const REPLICATED_TIMES: usize = 6;

/// Shared by the clients of one instance.
#[derive(Clone, Default)]
pub(super) struct Distance(Arc<Seen>);

struct Seen {
    /// The quickest answer, in microseconds.
    quickest: AtomicU64,
    has_replicas: AtomicBool,
    partitions: AtomicUsize,
}

impl Default for Seen {
    fn default() -> Self {
        Self { quickest: u64::MAX.into(), has_replicas: false.into(), partitions: 0.into() }
    }
}

impl Distance {
    pub fn answered_in(&self, time: Duration) {
        self.0.quickest.fetch_min(time.as_micros() as u64, Relaxed);
    }

    /// About how many partitions are to be read.
    pub fn expect(&self, partitions: usize) {
        self.0.partitions.store(partitions, Relaxed);
    }

    pub fn saw_replicas(&self, count: usize) {
        self.0.has_replicas.fetch_or(count > 1, Relaxed);
    }

    /// How many times the usual size a reader's buffers need.
    pub fn buffer_times(&self) -> usize {
        self.times().min(LARGE_BUFFERS / self.0.partitions.load(Relaxed).max(1)).max(1)
    }

    fn times(&self) -> usize {
        match self.0.quickest.load(Relaxed) {
            u64::MAX => 1,
            micros => (micros / USUAL).clamp(1, MOST_TIMES) as usize,
        }
    }

    /// And a batch, to be worth its transaction.
    pub fn batch_times(&self) -> usize {
        self.times().max(if self.0.has_replicas.load(Relaxed) { REPLICATED_TIMES } else { 1 })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_follow_the_quickest_answer_and_the_replicas() {
        let distance = Distance::default();
        let times = || [distance.buffer_times(), distance.batch_times()];
        distance.saw_replicas(1);
        assert_eq!(times(), [1, 1]);
        distance.answered_in(Duration::from_secs(1));
        assert_eq!(times(), [8, 8]);
        [5, 40].into_iter().for_each(|millis| distance.answered_in(Duration::from_millis(millis)));
        assert_eq!(times(), [2, 2]);
        distance.saw_replicas(3);
        assert_eq!(times(), [2, REPLICATED_TIMES]);
        distance.expect(200);
        assert_eq!(times(), [1, REPLICATED_TIMES]);
    }
}
