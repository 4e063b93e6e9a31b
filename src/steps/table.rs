//! The steps `table` and `stream`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tidemark::{
    Context, Error, Incoming, Keyed, Period, Processor, Query, Result, Row, Setup, Stages, Time, Unfit, Value,
};

use super::OUT;
use super::reader::{row_key, span};
use super::retention::Age;

const ROW: &str = "r";

#[derive(Deserialize, JsonSchema)]
#[schemars(rename = "Table")]
pub(super) struct Options {
    /// Forgets a row that has not changed for this long, by the clock. Default never.
    retention: Option<Period>,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(rename = "Stream")]
pub(super) struct StreamOptions {}

pub(super) fn build(options: Options, setup: &Setup) -> Result<Stages, String> {
    stages(options.retention, setup)
}

pub(crate) fn stages(retention: Option<Period>, setup: &Setup) -> Result<Stages, String> {
    let (mut shape, goes_by_time) = (setup.input().clone(), !setup.reads_table()?);
    (shape.is_table, shape.is_windowed) = (true, shape.is_windowed && !goes_by_time);
    shape.outlives_windows &= shape.is_windowed;
    let table = Table {
        retention,
        goes_by_time,
        is_windowed: shape.is_windowed,
        drops_windows: setup.input().is_windowed && goes_by_time,
        place: format!("{}: the key", setup.place()),
    };
    Ok(Stages::processor(table).gives(shape).depends_on("inputs", super::sort_of(setup.input())))
}

pub(super) fn build_stream(StreamOptions {}: StreamOptions, setup: &Setup) -> Result<Stages, String> {
    Ok(stream(setup))
}

pub(crate) fn stream(setup: &Setup) -> Stages {
    let mut shape = setup.input().clone();
    shape.is_table = false;
    let stages = Stages::stateless(vec![OUT.into()], |_, out| {
        out.pass(OUT);
        Ok(())
    });
    stages.gives(shape)
}

/// What a look-up gives of a row.
pub(super) fn view(key: &Value, value: &Value, time: Time) -> serde_json::Value {
    json!({"key": key, "value": value, "time": time.to_string()})
}

struct Table {
    retention: Option<Period>,
    /// The changes of a table are in order as they come.
    goes_by_time: bool,
    is_windowed: bool,
    /// It keeps each key's latest of a stream of windows, so a row is no longer one of a window.
    drops_windows: bool,
    place: String,
}

#[derive(Serialize, Deserialize)]
struct Change {
    row: Row,
    order: String,
}

/// A deleted row of a stream stays, with a null value, so that no older record brings it back.
#[derive(Serialize, Deserialize)]
struct Latest {
    key: Value,
    value: Value,
    time: Time,
    order: String,
    age: Age,
}

impl Processor for Table {
    type Options = ();
    type Fact = Change;
    const PORTS: &'static [&'static str] = &[OUT];
    const ORDERED: bool = false;

    fn new((): (), _: &Setup) -> Result<Self, String> {
        super::made_by_its_step()
    }

    fn select_record(&self, incoming: &Incoming) -> Result<Vec<Keyed<Change>>, Unfit> {
        // A value that cannot be read is refused here, where its record is at hand.
        let (key, _) = (incoming.key()?, incoming.value()?);
        let name = row_key(&key, span(incoming, self.is_windowed), &self.place)?;
        let mut row = incoming.row();
        if let Some(span) = span(incoming, self.drops_windows) {
            row = span.headers().into_iter().fold(row, |row, (name, _)| row.with_header(name, &Value::Null));
        }
        Ok(vec![Keyed::new(name, Change { row, order: incoming.order() })])
    }

    fn process(&self, Change { row, order }: Change, ctx: &mut Context) -> Result<()> {
        let (key, value) = row.contents().map_err(|why| Error::new(why.to_string()))?;
        let last: Option<Latest> = ctx.get(ROW)?;
        if self.goes_by_time && last.as_ref().is_some_and(|last| last.order > order) {
            ctx.note("outdated", "");
            return Ok(());
        }
        let mut age = last.map(|last| last.age).unwrap_or_default();
        if value.is_null() && !self.goes_by_time {
            age.note_deletion(ctx);
            ctx.delete(ROW);
        } else {
            age.note_change(self.retention, ctx);
            ctx.put(ROW, &Latest { key, value: value.clone(), time: ctx.time(), order, age })?;
        }
        ctx.emit_row(OUT, if value.is_null() { row.with_value(value) } else { row }, false);
        Ok(())
    }

    fn on_timer(&self, _: &str, ctx: &mut Context) -> Result<()> {
        let Some(mut latest) = ctx.get::<Latest>(ROW)? else { return Ok(()) };
        if latest.age.is_over(self.retention, ctx) { ctx.clear() } else { ctx.put(ROW, &latest) }
    }

    fn view(&self, _: &Query, ctx: &mut Context) -> Result<Option<serde_json::Value>> {
        let latest = ctx.get::<Latest>(ROW)?.filter(|latest| !latest.value.is_null());
        Ok(latest.map(|latest| view(&latest.key, &latest.value, latest.time)))
    }
}
