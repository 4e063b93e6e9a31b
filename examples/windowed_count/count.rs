//! Counts events by an attribute, in windows of event time that do not overlap.

use serde::{Deserialize, Serialize};
use tidemark::{Context, Error, Event, Keyed, Period, Processor, Result, Setup, Time, Unfit, Verdict};

/// Writes a window's count when the window ends, and a corrected count if events come late.
#[derive(Deserialize)]
pub struct WindowedCount {
    /// The attribute to count by.
    by: String,
    /// The length of a window.
    window: Period,
    /// How long a count is kept after it was last written. An event later than that is counted from 1 again.
    keep: Period,
}

#[derive(Serialize)]
struct Count<'a> {
    key: &'a str,
    start: String,
    count: u64,
}

impl Processor for WindowedCount {
    type Options = Self;
    /// The start of the event's window.
    type Fact = Time;
    const PORTS: &'static [&'static str] = &["counts"];

    fn new(options: Self, _: &Setup) -> Result<Self, String> {
        if options.by.is_empty() { Err("by must name an attribute, such as subject".into()) } else { Ok(options) }
    }

    fn select(&self, event: &Event, _: &Verdict) -> Result<Option<Keyed<Time>>, Unfit> {
        let key = event.attribute(&self.by).ok_or_else(|| Unfit::malformed(format!("it has no {}", self.by)))?;
        let time = event.time().ok_or_else(|| Unfit::malformed("it has no time"))?.millis();
        Ok(Some(Keyed::new(key, Time::from_millis(time - time.rem_euclid(self.window.millis())))))
    }

    fn process(&self, start: Time, ctx: &mut Context) -> Result<()> {
        let field = start.to_string();
        let count: u64 = ctx.get(&field)?.unwrap_or(0);
        ctx.put(&field, &(count + 1))?;
        ctx.set_timer(&format!("write {field}"), start + self.window);
        ctx.cancel_timer(&format!("forget {field}"));
        Ok(())
    }

    fn on_timer(&self, name: &str, ctx: &mut Context) -> Result<()> {
        match name.split_once(' ') {
            Some(("write", field)) => {
                let count = ctx.get(field)?.ok_or_else(|| Error::new("a window that is due has no count"))?;
                ctx.emit("counts", "com.example.count.v1", 0, &Count { key: ctx.key(), start: field.into(), count })?;
                ctx.set_timer(&format!("forget {field}"), ctx.now() + self.keep);
            }
            Some(("forget", field)) => ctx.delete(field),
            _ => return Err(Error::new(format!("there is no timer {name:?}"))),
        }
        Ok(())
    }
}
