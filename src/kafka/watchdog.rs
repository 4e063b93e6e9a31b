//! Notices a client whose threads have deadlocked.
//!
//! librdkafka can deadlock when a broker leaves while a reader checks its leader's epoch. The client then reports
//! nothing, and stopping any of its readers blocks for ever, so it cannot be replaced. Its statistics, which come
//! whether or not a broker answers, are the sign of life.

use std::time::Duration;

use tokio::sync::watch;

pub(super) const STATISTICS_EVERY: Duration = Duration::from_secs(5);

const DEAD_AFTER: Duration = Duration::from_secs(30);

/// The most that one wait counts for, since the whole process may have been frozen during it.
const LONGEST_STEP: Duration = Duration::from_secs(1);

/// Shared by the clients of one instance.
#[derive(Clone, Default)]
pub(super) struct Deadlocks(watch::Sender<bool>);

impl Deadlocks {
    /// Waits for one, and says what it is.
    pub async fn first(&self) -> String {
        let _ = self.0.subscribe().wait_for(|is_found| *is_found).await;
        let seconds = DEAD_AFTER.as_secs();
        format!(
            "a Kafka client has shown no sign of life for {seconds} s; nothing is lost, so start this instance again"
        )
    }
}

/// Follows one client.
pub(super) struct Watchdog {
    deadlocks: Deadlocks,
    silence: Duration,
}

impl Watchdog {
    pub fn new(deadlocks: Deadlocks) -> Self {
        Self { deadlocks, silence: Duration::ZERO }
    }

    /// Notes a wait for the client's events, and whether statistics came in it.
    pub fn waited(&mut self, time: Duration, is_heard: bool) {
        self.silence = if is_heard { Duration::ZERO } else { self.silence + time.min(LONGEST_STEP) };
        if self.silence >= DEAD_AFTER {
            self.deadlocks.0.send_replace(true);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn only_a_long_silence_in_a_running_process_is_a_deadlock() {
        let deadlocks = Deadlocks::default();
        let mut watchdog = Watchdog::new(deadlocks.clone());
        (1..=100).for_each(|second| watchdog.waited(Duration::from_secs(1), second % 5 == 0));
        watchdog.waited(Duration::from_secs(3_600), false);
        assert_eq!(deadlocks.first().now_or_never(), None);
        (0..30).for_each(|_| watchdog.waited(Duration::from_secs(1), false));
        assert!(deadlocks.first().now_or_never().is_some());
    }
}
