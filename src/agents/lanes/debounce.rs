//! The option `debounce`: after a digest for a wake, a lane is quiet for a while, and owes one for any further wakes.

use super::lane::Lane;
use tidemark::Result;

pub(super) const TIMER: &str = "debounce";

impl Lane<'_, '_> {
    /// Writes a digest for what wakes have changed, now or when the quiet ends, and saves the head.
    pub fn publish_for_wakes(&mut self) -> Result<()> {
        let (Some(period), now) = (self.rules.options.debounce, self.ctx.now()) else { return self.publish() };
        let delivery = &mut self.head.delivery;
        match delivery.quiet_until.filter(|until| now < *until) {
            Some(_) if delivery.is_owed => self.save(),
            Some(until) => {
                // The last owner's clock may have been ahead.
                let until = until.min(now + period);
                (delivery.quiet_until, delivery.is_owed) = (Some(until), true);
                self.ctx.set_event_timer(TIMER, until);
                self.save()
            }
            None => {
                delivery.quiet_until = Some(now + period);
                self.publish()
            }
        }
    }

    /// Writes the digest that is owed, if one is.
    pub fn write_owed(&mut self) -> Result<()> {
        if self.head.delivery.is_owed { self.publish() } else { Ok(()) }
    }

    /// Handles the timer, which may be that of an earlier quiet.
    pub fn end_quiet(&mut self) -> Result<()> {
        let delivery = &mut self.head.delivery;
        if !delivery.is_owed || delivery.quiet_until > Some(self.ctx.time()) {
            return Ok(());
        }
        delivery.quiet_until = self.rules.options.debounce.map(|period| self.ctx.now() + period);
        self.publish()
    }
}
