//! An aggregate with no window.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tidemark::{Context, Incoming, Keyed, Period, Processor, Query, Result, Row, Setup, Time, Undo, Unfit, Value};

use super::super::reader::place;
use super::super::retention::Age;
use super::super::{OUT, made_by_its_step, table};
use super::group::Group;
use super::{Fold, Origin, Update};

/// The field of a group's result. Those of its rows begin with `r`, and a fold's own with `i`.
const TOTAL: &str = "g";

/// A time that is further ahead of the clock is not kept, since sinks would refuse each later result for it.
const MAX_AHEAD: Period = Period::seconds(3_600);

pub(super) struct Totals<F> {
    pub origin: Origin,
    pub fold: Arc<F>,
    pub retention: Option<Period>,
    pub place: String,
}

#[derive(Serialize, Deserialize)]
struct Total<S> {
    key: Value,
    group: Group<S>,
    /// How many results it has had.
    revision: usize,
    /// The latest of their times.
    time: Time,
    age: Age,
}

impl<F: Fold> Processor for Totals<F> {
    type Options = ();
    type Fact = Update;
    const PORTS: &'static [&'static str] = &[OUT];

    fn new((): (), _: &Setup) -> Result<Self, String> {
        made_by_its_step()
    }

    fn select_record(&self, incoming: &Incoming) -> Result<Vec<Keyed<Update>>, Unfit> {
        self.origin.update(incoming).map(|(name, update)| vec![Keyed::new(name, update)])
    }

    fn process(&self, update: Update, ctx: &mut Context) -> Result<()> {
        ctx.need(update.row_field("").iter().map(String::as_str).chain([TOTAL]))?;
        let old = update.old_input("", ctx)?;
        if old.is_none() && update.input.is_none() {
            return Ok(());
        }
        let time = if ctx.time() > ctx.now() + MAX_AHEAD { ctx.now() } else { ctx.time() };
        let empty =
            || Total { key: update.key.clone(), group: Group::default(), revision: 0, time, age: Age::default() };
        let mut total: Total<F::State> = ctx.get(TOTAL)?.unwrap_or_else(empty);
        if let Err(why) = total.group.change(&*self.fold, old.as_ref(), update.input.as_ref()) {
            ctx.dead_letter(why.of(&self.place));
            return Ok(());
        }
        total.group.keep_row(&*self.fold, "", old.as_ref(), &update, ctx)?;
        (total.time, total.revision) = (total.time.max(time), total.revision + 1);
        let result = if total.group.size == 0 { Value::Null } else { self.fold.result(&total.group.state) };
        if update.input.is_none() {
            // The row has left, and nothing would say so again.
            ctx.set_undo(Undo::Never);
        }
        let row = Row::new(total.key.clone(), result).with_time(total.time).placed(place(&self.place, ctx.key()));
        ctx.emit_row(OUT, row.numbered(update.cause(), total.revision), false);
        if total.group.size == 0 {
            total.age.note_deletion(ctx);
            return ctx.clear();
        }
        total.age.note_change(self.retention, ctx);
        ctx.put(TOTAL, &total)
    }

    fn on_timer(&self, _: &str, ctx: &mut Context) -> Result<()> {
        let Some(mut total) = ctx.get::<Total<F::State>>(TOTAL)? else { return Ok(()) };
        if total.age.is_over(self.retention, ctx) { ctx.clear() } else { ctx.put(TOTAL, &total) }
    }

    fn view(&self, _: &Query, ctx: &mut Context) -> Result<Option<serde_json::Value>> {
        let total = ctx.get::<Total<F::State>>(TOTAL)?;
        Ok(total.map(|total| table::view(&total.key, &self.fold.result(&total.group.state), total.time)))
    }
}
