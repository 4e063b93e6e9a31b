//! Forgets a row that has not changed for a while, by the clock.

use serde::{Deserialize, Serialize};
use tidemark::{Context, Period, Time};

const TIMER: &str = "retention";

/// Is kept with each row, so that a change need not move its timer.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Age {
    changed: Time,
    timer: Option<Time>,
}

impl Age {
    pub fn note_change(&mut self, retention: Option<Period>, ctx: &mut Context) {
        self.changed = ctx.now();
        let end = retention.map(|retention| self.changed + retention);
        if let Some(end) = end.filter(|end| self.timer.is_none_or(|timer| timer > *end)) {
            ctx.set_timer(TIMER, end);
            self.timer = Some(end);
        }
    }

    /// For when its timer fires. If the row is to stay, this must be stored again.
    pub fn is_over(&mut self, retention: Option<Period>, ctx: &mut Context) -> bool {
        self.timer = retention.map(|retention| self.changed + retention);
        match self.timer {
            Some(end) if end <= ctx.now() => return true,
            Some(end) => ctx.set_timer(TIMER, end),
            None => {}
        }
        false
    }

    pub fn note_deletion(&self, ctx: &mut Context) {
        if self.timer.is_some() {
            ctx.cancel_timer(TIMER);
        }
    }
}
