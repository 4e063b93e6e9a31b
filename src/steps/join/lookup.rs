//! A join of a stream and a table. The stream's records have waited for the table by the time that they come here.

use serde::{Deserialize, Serialize};
use tidemark::{Context, Incoming, Keyed, Period, Processor, Query, Range, Result, Row, Setup, Time, Unfit, Value};

use super::super::retention::Age;
use super::super::time::{Reached, sortable, time_of};
use super::super::{OUT, made_by_its_step, table};
use super::{Pairing, Side};

/// The field of a row as it is now, and what those of its versions begin with.
const LATEST: &str = "r";
const VERSION: &str = "v";

/// The most old versions that one call removes.
const PAGE: usize = 1_000;

pub(super) struct Lookup {
    pub pairing: Pairing,
    /// For how long old versions are kept, if a record meets the row as it was at its time.
    pub history: Option<Period>,
    pub retention: Option<Period>,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Fact {
    /// It has no value of its own.
    Record {
        row: Box<Row>,
        key: Value,
        value: Value,
        can_match: bool,
    },
    Change {
        key: Value,
        value: Value,
        order: String,
    },
}

#[derive(Serialize, Deserialize)]
struct Version {
    key: Value,
    value: Value,
    time: Time,
    age: Age,
}

/// The versions up to a time, the latest first. Their names go on with an `Incoming::order`, which begins with that time.
fn versions(through: Time) -> Range {
    Range::prefix(VERSION).before(&format!("{VERSION}{}", sortable(through.millis() + 1))).reversed()
}

impl Lookup {
    fn row(&self, time: Time, ctx: &Context) -> Result<Option<Version>> {
        let row = match self.history {
            Some(_) => ctx.range(&versions(time), 1)?.pop().map(|(_, version)| version),
            None => ctx.get(LATEST)?,
        };
        Ok(row.filter(|row: &Version| !row.value.is_null()))
    }

    fn change(&self, mut version: Version, order: &str, ctx: &mut Context) -> Result<()> {
        if let Some(history) = self.history {
            ctx.set_event_timer("", version.time + history);
            return ctx.put(&format!("{VERSION}{order}"), &version);
        }
        if self.retention.is_some() {
            version.age = ctx.get::<Version>(LATEST)?.map(|last| last.age).unwrap_or_default();
        }
        if version.value.is_null() {
            version.age.note_deletion(ctx);
            ctx.delete(LATEST);
            return Ok(());
        }
        version.age.note_change(self.retention, ctx);
        ctx.put(LATEST, &version)
    }
}

impl Processor for Lookup {
    type Options = ();
    type Fact = Fact;
    const PORTS: &'static [&'static str] = &[OUT];
    const ORDERED: bool = false;

    fn new((): (), _: &Setup) -> Result<Self, String> {
        made_by_its_step()
    }

    fn select_record(&self, incoming: &Incoming) -> Result<Vec<Keyed<Fact>>, Unfit> {
        let (side, key, value) =
            (self.pairing.sides(incoming).next().unwrap_or(Side::Left), incoming.key()?, incoming.value()?);
        if let Some(history) = self.history {
            let reached = Some(Reached::with(incoming)).filter(|_| side == Side::Left);
            let admitted =
                time_of(incoming).and_then(|time| reached.map_or(Ok(()), |it| it.admits(time, ("history", history))));
            admitted.map_err(|why| why.of(&self.pairing.place))?;
        }
        let fact = match (side, self.pairing.meeting(side, &key, &value)?) {
            (Side::Right, name) => {
                name.map(|name| Keyed::new(name, Fact::Change { key, value, order: incoming.order() }))
            }
            (Side::Left, None) if !self.pairing.keeps(side) => None,
            (Side::Left, name) => {
                let (row, can_match) = (incoming.row().with_value(Value::Null).into(), name.is_some());
                // With no match, any partition will do.
                let name = name.unwrap_or_else(|| sortable(incoming.time().map_or(0, Time::millis)).into());
                Some(Keyed::new(name, Fact::Record { row, key, value, can_match }))
            }
        };
        Ok(fact.into_iter().collect())
    }

    fn process(&self, fact: Fact, ctx: &mut Context) -> Result<()> {
        let (row, key, left, can_match) = match fact {
            Fact::Record { row, key, value, can_match } => (row, key, value, can_match),
            Fact::Change { key, value, order } => {
                return self.change(Version { key, value, time: ctx.time(), age: Age::default() }, &order, ctx);
            }
        };
        if let Some(Err(late)) = self.history.map(|history| Reached::at(ctx).admits(ctx.time(), ("history", history))) {
            ctx.dead_letter(late.of(&self.pairing.place));
            return Ok(());
        }
        let right = if can_match { self.row(ctx.time(), ctx)? } else { None };
        if right.is_some() || self.pairing.keeps(Side::Left) {
            match self.pairing.result(&key, Some(&left), right.as_ref().map(|right| &right.value)) {
                Ok(value) => ctx.emit_row(OUT, row.numbered(&self.pairing.place, 0).with_value(value), false),
                Err(failure) => ctx.dead_letter(failure.1),
            }
        }
        Ok(())
    }

    fn on_timer(&self, _: &str, ctx: &mut Context) -> Result<()> {
        let Some(mut latest) = ctx.get::<Version>(LATEST)? else { return Ok(()) };
        if latest.age.is_over(self.retention, ctx) { ctx.clear() } else { ctx.put(LATEST, &latest) }
    }

    fn uses_event_time(&self) -> bool {
        self.history.is_some()
    }

    /// Removes the versions that only a late record could meet.
    fn on_event_timer(&self, _: &str, ctx: &mut Context) -> Result<()> {
        let Some(history) = self.history else { return Ok(()) };
        let page = ctx.range::<Version>(&versions(ctx.time() - history), PAGE)?;
        let is_more = page.len() == PAGE;
        // A deletion goes last, or an older version would take its place.
        let kept = page.first().is_some_and(|(_, version)| is_more || !version.value.is_null());
        let names = Vec::from_iter(page.into_iter().skip(kept.into()).map(|(name, _)| name.to_owned()));
        names.iter().for_each(|name| ctx.delete(name));
        if is_more {
            ctx.set_event_timer("", ctx.time());
        }
        Ok(())
    }

    fn earliest_timer_result(&self, _: Time) -> Option<Time> {
        None
    }

    fn view(&self, _: &Query, ctx: &mut Context) -> Result<Option<serde_json::Value>> {
        Ok(self.row(Time::MAX, ctx)?.map(|row| table::view(&row.key, &row.value, row.time)))
    }
}
