//! The step `aggregate`.
//!
//! Over a table it has two stages. [`Regroup`] knows each row's group, and tells the old one when a row leaves.
//! [`Aggregate`] keeps what each row gave its group, so it takes out just what it put in, whatever was refused.

mod functions;
mod regroup;
mod sum;

use std::sync::Arc;

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tidemark::{
    Context, Expression, Incoming, Keyed, Period, Processor, Query, Result, Row, Setup, Shape, Stages, Template, Time,
    Undo, Unfit, Value,
};

use self::functions::{Definitions, Functions};
use self::regroup::Regroup;
use super::reader::{reader, state_key};
use super::retention::Age;
use super::{OUT, Reader, Reading, table};

/// The field of a group's result. Those of its rows begin with `r`, and a fold's own with `i`.
const GROUP: &str = "g";

/// A time that is further ahead of the clock is not kept, since sinks would refuse each later result for it.
const MAX_AHEAD: Period = Period::seconds(3_600);

#[derive(Deserialize, JsonSchema)]
#[schemars(rename = "Aggregate")]
pub(super) struct Options {
    /// What the records of one row have in common. Default key.
    by: Option<Template>,
    /// Each field of a row: count, or {FUNCTION: EXPRESSION} with count, sum, avg, min, max, first or last.
    fields: Definitions,
    /// Forgets a row that has not changed for this long, by the clock. Default never.
    retention: Option<Period>,
}

pub(super) fn build(options: Options, setup: &Setup) -> Result<Stages, String> {
    let by = Expression::new(&options.by.unwrap_or("key".into()), "by", setup)?;
    let functions = Arc::new(Functions::new(options.fields, setup)?);
    let mut shape = Shape::default();
    (shape.key, shape.value) = (by.fields().clone(), functions.fields());
    let of_record = functions.clone();
    let input: Reader<Value> =
        Arc::new(move |incoming| Ok(Reading { value: of_record.input(incoming)?, is_covered: false }));
    stages(reader(by, Expression::evaluate), input, functions, options.retention, shape, setup)
}

pub(crate) fn stages<F: Fold>(
    by: Reader<Value>,
    input: Reader<Value>,
    fold: Arc<F>,
    retention: Option<Period>,
    mut shape: Shape,
    setup: &Setup,
) -> Result<Stages, String> {
    let grouping = Grouping { by, input, place: setup.place() };
    (shape.is_table, shape.is_plain) = (true, true);
    let aggregate =
        |grouping| Stages::processor(Aggregate { grouping, fold, retention, place: setup.place() }).gives(shape);
    Ok(if setup.reads_table()? { aggregate(None).after("rows", Regroup(grouping)) } else { aggregate(Some(grouping)) })
}

/// How records come to a group's result.
pub(crate) trait Fold: Send + Sync + 'static {
    type State: Default + Serialize + DeserializeOwned;

    /// With an error the state is dropped, and the record is a dead letter.
    fn add(&self, state: &mut Self::State, input: &Input) -> Result<(), Unfit>;

    /// Takes out what was added before.
    fn subtract(&self, state: &mut Self::State, input: &Input) -> Result<(), Unfit>;

    /// Over a table, keeps fields of its own once a row's change has been subtracted and added.
    fn reindex(
        &self,
        _: &mut Self::State,
        _row: &str,
        _old_and_new: [Option<&Input>; 2],
        _: &mut Context,
    ) -> Result<()> {
        Ok(())
    }

    fn result(&self, state: &Self::State) -> Value;
}

/// What one record gives its group.
#[derive(Serialize, Deserialize)]
pub(crate) struct Input {
    pub value: Value,
    /// The record's [`Incoming::order`].
    order: String,
}

/// Finds a record's group, and what it gives that.
struct Grouping {
    by: Reader<Value>,
    input: Reader<Value>,
    place: String,
}

impl Grouping {
    /// The group's name in the state, its key, and the input.
    fn of(&self, incoming: &Incoming) -> Result<(String, Value, Input), Unfit> {
        let key = (self.by)(incoming)?.value;
        let name = state_key(&key, "by").map_err(|why| why.of(&self.place))?;
        Ok((name, key, Input { value: (self.input)(incoming)?.value, order: incoming.order() }))
    }
}

struct Aggregate<F> {
    /// `None` behind a [`Regroup`].
    grouping: Option<Grouping>,
    fold: Arc<F>,
    retention: Option<Period>,
    place: String,
}

#[derive(Serialize, Deserialize)]
struct Update {
    key: Value,
    /// The row of the table that it comes from.
    row: Option<String>,
    /// `None` if that row has left the group.
    input: Option<Input>,
}

#[derive(Serialize, Deserialize)]
struct Group<S> {
    key: Value,
    state: S,
    /// How many records, or rows of the table, it has.
    size: u64,
    /// How many results it has had.
    revision: usize,
    /// The latest of their times.
    time: Time,
    age: Age,
}

impl<F: Fold> Processor for Aggregate<F> {
    type Options = ();
    type Fact = Update;
    const PORTS: &'static [&'static str] = &[OUT];

    fn new((): (), _: &Setup) -> Result<Self, String> {
        super::made_by_its_step()
    }

    fn select_record(&self, incoming: &Incoming) -> Result<Vec<Keyed<Update>>, Unfit> {
        let Some(grouping) = &self.grouping else {
            let update = regroup::read(incoming)?;
            return Ok(vec![Keyed::new(state_key(&update.key, &self.place)?, update)]);
        };
        let (name, key, input) = grouping.of(incoming)?;
        Ok(vec![Keyed::new(name, Update { key, row: None, input: Some(input) })])
    }

    fn process(&self, Update { key, row, input }: Update, ctx: &mut Context) -> Result<()> {
        let field = row.as_ref().map(|row| format!("r{row}"));
        ctx.need(field.iter().map(String::as_str).chain([GROUP]))?;
        let old: Option<Input> = field.as_ref().map(|field| ctx.get(field)).transpose()?.flatten();
        if old.is_none() && input.is_none() {
            return Ok(());
        }
        let sound_time = if ctx.time() > ctx.now() + MAX_AHEAD { ctx.now() } else { ctx.time() };
        let empty =
            || Group { key, state: F::State::default(), size: 0, revision: 0, time: sound_time, age: Age::default() };
        let mut group: Group<F::State> = ctx.get(GROUP)?.unwrap_or_else(empty);
        let subtracted = old.iter().try_for_each(|old| self.fold.subtract(&mut group.state, old));
        if let Err(why) =
            subtracted.and_then(|()| input.iter().try_for_each(|new| self.fold.add(&mut group.state, new)))
        {
            ctx.dead_letter(why.of(&self.place));
            return Ok(());
        }
        if let Some((row, field)) = row.zip(field) {
            self.fold.reindex(&mut group.state, &row, [old.as_ref(), input.as_ref()], ctx)?;
            match &input {
                Some(input) => ctx.put(&field, input)?,
                None => ctx.delete(&field),
            }
        }
        group.size = (group.size + u64::from(input.is_some())).saturating_sub(old.is_some().into());
        (group.time, group.revision) = (group.time.max(sound_time), group.revision + 1);
        let result = if group.size == 0 { Value::Null } else { self.fold.result(&group.state) };
        if input.is_none() {
            // The row has left, and nothing would say so again.
            ctx.set_undo(Undo::Never);
        }
        let (row, cause) = (Row::new(group.key.clone(), result), input.map(|input| input.order).unwrap_or_default());
        ctx.emit_row(OUT, row.with_time(group.time).numbered(&cause, group.revision), false);
        if group.size == 0 {
            group.age.note_deletion(ctx);
            return ctx.clear();
        }
        group.age.note_change(self.retention, ctx);
        ctx.put(GROUP, &group)
    }

    fn on_timer(&self, _: &str, ctx: &mut Context) -> Result<()> {
        let Some(mut group) = ctx.get::<Group<F::State>>(GROUP)? else { return Ok(()) };
        if group.age.is_over(self.retention, ctx) { ctx.clear() } else { ctx.put(GROUP, &group) }
    }

    fn view(&self, _: &Query, ctx: &mut Context) -> Result<Option<serde_json::Value>> {
        let group = ctx.get::<Group<F::State>>(GROUP)?;
        Ok(group.map(|group| table::view(&group.key, &self.fold.result(&group.state), group.time)))
    }
}
