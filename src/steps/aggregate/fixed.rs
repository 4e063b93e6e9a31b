//! Tumbling and hopping windows.

use tidemark::{Context, Range, Result, Span, Undo};

use super::super::time::{Reached, sortable};
use super::windowed::{Outcome, Window, Windowed, field};
use super::{Fold, Update};

/// The most fields of a closed window that one call removes.
const PAGE: usize = 1_000;

/// What the fields begin with that a window keeps for the rows of a table.
pub(super) fn scope(span: Span) -> String {
    format!("x{}", sortable(span.start))
}

/// Removes some fields of a scope, and has a timer of its name remove the rest.
pub(super) fn forget_rows(scope: &str, ctx: &mut Context) -> Result<()> {
    let names =
        Vec::from_iter(ctx.range::<()>(&Range::prefix(scope), PAGE)?.into_iter().map(|(name, ())| name.to_owned()));
    names.iter().for_each(|name| ctx.delete(name));
    if names.len() == PAGE {
        ctx.set_event_timer(scope, ctx.time());
    }
    Ok(())
}

impl<F: Fold> Windowed<F> {
    pub(super) fn update_fixed(&self, update: &Update, ctx: &mut Context) -> Outcome {
        let spans = self.windows.spans(ctx.time(), Reached::at(ctx).time);
        let scope = |span: Span| update.row.as_ref().map(|_| scope(span)).unwrap_or_default();
        let fields =
            |span: &Span| update.row_field(&scope(*span)).map(Into::into).into_iter().chain([field(span.start)]);
        ctx.need(spans.iter().flat_map(fields))?;
        let mut changed = Vec::with_capacity(spans.len());
        for span in spans {
            let old = update.old_input(&scope(span), ctx)?;
            if old.is_none() && update.input.is_none() {
                continue;
            }
            let mut window = ctx.get(&field(span.start))?.unwrap_or_else(|| Window::new(&update.key, span));
            if let Err(why) = window.group.change(&*self.fold, old.as_ref(), update.input.as_ref()) {
                return Ok(Err(why));
            }
            changed.push((window, old));
        }
        if update.input.is_none() {
            // The row has left, and nothing would say so again.
            ctx.set_undo(Undo::Never);
        }
        for (mut window, old) in changed {
            window.group.keep_row(&*self.fold, &scope(window.span), old.as_ref(), update, ctx)?;
            if window.group.size == 0 { self.remove(&window, ctx) } else { self.store(window, update, ctx)? }
        }
        Ok(Ok(()))
    }
}
