//! The stream time of a source partition.

use crate::record::{Period, Reason, Time, Unfit};

/// How far a record's time may be after its timestamp, and after the clock.
const MAX_AHEAD: Period = Period::minutes(60);

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct StreamTime {
    /// The greatest time among the records that could move it.
    pub time: Option<Time>,
    /// When the last of those was read. `None` where there is no real clock.
    pub active: Option<Time>,
}

impl StreamTime {
    /// Takes in a record's time, unless that lies in the future.
    pub(super) fn observe(
        &mut self,
        time: Time,
        timestamp: Option<Time>,
        can_move: bool,
        now: Time,
    ) -> Result<(), Unfit> {
        for (bound, what) in [(timestamp, "its Kafka timestamp"), (self.active.and(Some(now)), "the clock")] {
            if let Some(bound) = bound.filter(|bound| time > *bound + MAX_AHEAD) {
                return Err(Unfit::new(
                    Reason::Future,
                    format!("its time, {time}, is over an hour after {what}, {bound}"),
                ));
            }
        }
        if can_move {
            (self.time, self.active) = (self.time.max(Some(time)), self.active.and(Some(now)));
        }
        Ok(())
    }
}
