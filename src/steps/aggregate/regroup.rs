//! The first stage of an aggregate over a table: it keeps each row's group.

use tidemark::{Context, Incoming, Keyed, Processor, Result, Row, Setup, Time, Unfit, Value};

use super::super::reader::{row_key, span};
use super::super::time::{Reached, TICK, time_of};
use super::super::{OUT, made_by_its_step};
use super::{Grouping, Input, Update, Windows};

/// The group's key, and the row's time when it came there.
const GROUP: &str = "g";

pub(super) struct Regroup {
    pub grouping: Grouping,
    /// Those of the aggregate.
    pub windows: Option<Windows>,
    /// The table's rows are windows.
    pub is_windowed: bool,
    /// Each is forgotten once it has closed, since it can change no more.
    pub forgets: bool,
}

impl Processor for Regroup {
    type Options = ();
    /// The group's key and the input, unless the row is deleted.
    type Fact = Option<(Value, Input)>;
    const PORTS: &'static [&'static str] = &[OUT];
    const ORDERED: bool = false;

    fn new((): (), _: &Setup) -> Result<Self, String> {
        made_by_its_step()
    }

    fn select_record(&self, incoming: &Incoming) -> Result<Vec<Keyed<Self::Fact>>, Unfit> {
        let of_step = |why: Unfit| why.of(&self.grouping.place);
        let row = row_key(&incoming.key()?, span(incoming, self.is_windowed), "the key").map_err(of_step)?;
        let grouped = (!incoming.value()?.is_null()).then(|| self.grouping.of(incoming)).transpose()?;
        if let Some(windows) = self.windows.filter(|_| grouped.is_some()) {
            time_of(incoming).and_then(|time| windows.admits(time, Reached::with(incoming))).map_err(of_step)?;
        }
        Ok(vec![Keyed::new(row, grouped.map(|(_, key, input)| (key, input)))])
    }

    fn process(&self, fact: Self::Fact, ctx: &mut Context) -> Result<()> {
        let (old, row): (Option<(Value, Time)>, _) = (ctx.get(GROUP)?, ("row", Value::from(ctx.key())));
        let spans = |time| self.windows.map(|windows| windows.spans(time, None));
        let is_same = |((old, time), (new, _)): (&(Value, Time), &(Value, Input))| {
            old.key_text() == new.key_text() && spans(*time) == spans(ctx.time())
        };
        let stays = old.as_ref().zip(fact.as_ref()).is_some_and(is_same);
        if let Some((old, time)) = old.filter(|_| !stays) {
            ctx.delete(GROUP);
            let time = if self.windows.is_some() { time } else { ctx.time() };
            ctx.emit_row(OUT, Row::new(old, Value::map([row.clone()])).with_time(time), false);
        }
        if let Some((group, Input { value, order })) = fact {
            if !stays {
                ctx.put(GROUP, &(&group, ctx.time()))?;
            }
            if !stays && self.forgets {
                ctx.set_event_timer("", ctx.time() + TICK);
            }
            ctx.emit_row(OUT, Row::new(group, Value::map([row, ("input", value), ("order", order.into())])), false);
        }
        Ok(())
    }

    fn uses_event_time(&self) -> bool {
        self.forgets
    }

    fn on_event_timer(&self, _: &str, ctx: &mut Context) -> Result<()> {
        ctx.delete(GROUP);
        Ok(())
    }

    fn earliest_timer_result(&self, _: Time) -> Option<Time> {
        None
    }
}

/// Reads what a [`Regroup`] wrote. It is a record like any other, so that its dead letter can be read.
pub(super) fn read(incoming: &Incoming) -> Result<Update, Unfit> {
    let Value::Map(update) = incoming.value()? else { return Err(Unfit::malformed("it is no change of a row")) };
    let text = |name| update.get(name).map(|value| value.text().into_owned());
    let input = update.get("input").cloned().zip(text("order")).map(|(value, order)| Input { value, order });
    Ok(Update { key: incoming.key()?, row: text("row"), input })
}
