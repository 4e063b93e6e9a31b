//! Session windows.

use tidemark::{Context, Span};

use super::windowed::{Outcome, Window, Windowed, starting};
use super::{Fold, Update};

impl<F: Fold> Windowed<F> {
    pub(super) fn update_session(&self, gap: i64, update: &Update, ctx: &mut Context) -> Outcome {
        let time = ctx.time().millis();
        // Sessions are more than the gap apart, so a record can touch two at most.
        let near = ctx.range::<Window<F::State>>(&starting(i64::MIN, time + gap).reversed(), 2)?;
        let mut near = Vec::from_iter(near.into_iter().rev().map(|(_, window)| window));
        near.retain(|window| window.span.end + gap >= time);

        let mut merged = Window::new(&update.key, Span { start: time, end: time });
        for window in &mut near {
            merged.span =
                Span { start: merged.span.start.min(window.span.start), end: merged.span.end.max(window.span.end) };
            if let Err(why) = merged.group.merge(&*self.fold, std::mem::take(&mut window.group)) {
                return Ok(Err(why));
            }
        }
        if let Err(why) = merged.group.change(&*self.fold, None, update.input.as_ref()) {
            return Ok(Err(why));
        }
        for window in near {
            if window.span == merged.span { merged.revision = window.revision } else { self.remove(&window, ctx) }
        }
        self.store(merged, update, ctx).map(Ok)
    }
}
