//! A join of two tables by their keys.

use serde::{Deserialize, Serialize};
use tidemark::{
    Context, Incoming, Keyed, Period, Processor, Query, Result, Row, Setup, Span, Time, Undo, Unfit, Value,
};

use super::super::reader::{in_window, place, row_key, span};
use super::super::retention::Age;
use super::super::time::{Reached, TICK, ZERO};
use super::super::{OUT, made_by_its_step, table};
use super::{Pairing, Side};

const PAIR: &str = "p";

pub(super) struct Tables {
    pub pairing: Pairing,
    /// Both have a row for each key and window.
    pub is_windowed: bool,
    /// A pair is forgotten once that has closed, since it can change no more.
    pub forgets: bool,
    pub retention: Option<Period>,
}

/// A row of one side.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Half {
    pub key: Value,
    pub value: Value,
    pub time: Time,
    pub span: Option<Span>,
}

impl Half {
    pub fn of(incoming: &Incoming, is_windowed: bool) -> Result<Self, Unfit> {
        let (time, span) = (incoming.time().unwrap_or_default(), span(incoming, is_windowed));
        Ok(Self { key: incoming.key()?, value: incoming.value()?, time, span })
    }
}

/// A row of the joined table. Its value is null if there is none.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Joined {
    key: Value,
    value: Value,
    time: Time,
}

impl Joined {
    /// Writes what a pair now comes to, or the deletion of what it came to before. `changed` is the side that has changed.
    ///
    /// A pair whose result fails has no row, so that the table does not depend on the order of earlier changes.
    pub fn update(&mut self, pairing: &Pairing, [left, right]: [Option<&Half>; 2], changed: &Half, ctx: &mut Context) {
        let is_written = match (left, right) {
            (Some(_), other) => other.is_some() || pairing.keeps(Side::Left),
            (None, other) => other.is_some() && pairing.keeps(Side::Right),
        };
        let key = left.or(right).unwrap_or(changed).key.clone();
        let result = is_written.then(|| pairing.result(&key, left.map(|it| &it.value), right.map(|it| &it.value)));
        let value = result.transpose().map_err(|failure| ctx.dead_letter_row(failure.0, failure.1)).ok().flatten();
        let time = left.iter().chain(&right).map(|half| half.time).fold(changed.time, Time::max);
        // A window's row keeps its time, whatever it is joined with.
        let time = if changed.span.is_some() { changed.time } else { time };
        let old = std::mem::replace(self, Self { key, value: value.unwrap_or_default(), time });
        if !(old.value.is_null() && self.value.is_null()) {
            let row = in_window(Row::new(self.key.clone(), self.value.clone()), changed.span).with_time(time);
            ctx.set_undo(Undo::Never);
            ctx.emit_row(OUT, row.placed(place(&pairing.place, ctx.key())), false);
        }
    }

    pub fn view(&self) -> Option<serde_json::Value> {
        (!self.value.is_null()).then(|| table::view(&self.key, &self.value, self.time))
    }
}

#[derive(Default, Serialize, Deserialize)]
struct Pair {
    halves: [Option<Half>; 2],
    joined: Joined,
    age: Age,
}

impl Processor for Tables {
    type Options = ();
    /// With whether it is of the left side, and of the right.
    type Fact = (Half, [bool; 2]);
    const PORTS: &'static [&'static str] = &[OUT];
    const ORDERED: bool = false;

    fn new((): (), _: &Setup) -> Result<Self, String> {
        made_by_its_step()
    }

    fn select_record(&self, incoming: &Incoming) -> Result<Vec<Keyed<Self::Fact>>, Unfit> {
        let half = Half::of(incoming, self.is_windowed)?;
        let name = row_key(&half.key, half.span, "the key").map_err(|why| why.of(&self.pairing.place))?;
        Ok(vec![Keyed::new(name, (half, self.pairing.inputs.each_ref().map(|input| input == incoming.input())))])
    }

    fn process(&self, (changed, sides): Self::Fact, ctx: &mut Context) -> Result<()> {
        if self.forgets
            && let Err(late) = Reached::at(ctx).admits(changed.time, ("the grace of a join of windows", ZERO))
        {
            ctx.dead_letter(late.of(&self.pairing.place));
            return Ok(());
        }
        let old: Option<Pair> = ctx.get(PAIR)?;
        if old.is_none() && self.forgets {
            ctx.set_event_timer("", changed.time + TICK);
        }
        let Pair { mut halves, mut joined, mut age } = old.unwrap_or_default();
        for (half, _) in halves.iter_mut().zip(sides).filter(|(_, is_changed)| *is_changed) {
            *half = (!changed.value.is_null()).then(|| changed.clone());
        }
        joined.update(&self.pairing, halves.each_ref().map(Option::as_ref), &changed, ctx);
        if halves.iter().all(Option::is_none) {
            age.note_deletion(ctx);
            ctx.delete(PAIR);
            return Ok(());
        }
        age.note_change(self.retention, ctx);
        ctx.put(PAIR, &Pair { halves, joined, age })
    }

    fn on_timer(&self, _: &str, ctx: &mut Context) -> Result<()> {
        let Some(mut pair) = ctx.get::<Pair>(PAIR)? else { return Ok(()) };
        if pair.age.is_over(self.retention, ctx) { ctx.clear() } else { ctx.put(PAIR, &pair) }
    }

    fn uses_event_time(&self) -> bool {
        self.forgets
    }

    fn on_event_timer(&self, _: &str, ctx: &mut Context) -> Result<()> {
        ctx.get::<Pair>(PAIR)?.inspect(|pair| pair.age.note_deletion(ctx));
        ctx.delete(PAIR);
        Ok(())
    }

    fn earliest_timer_result(&self, _: Time) -> Option<Time> {
        None
    }

    fn view(&self, _: &Query, ctx: &mut Context) -> Result<Option<serde_json::Value>> {
        Ok(ctx.get::<Pair>(PAIR)?.and_then(|pair| pair.joined.view()))
    }
}
