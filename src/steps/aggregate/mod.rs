//! The step `aggregate`.
//!
//! Over a table it has two stages. [`Regroup`] knows each row's group, and tells the old one when a row leaves. The second
//! keeps what each row gave its group, so it takes out just what it put in, whatever was refused.

mod fixed;
mod functions;
mod group;
mod regroup;
mod sessions;
mod sliding;
mod sum;
mod totals;
mod window;
mod windowed;

use std::sync::Arc;

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tidemark::{Context, Expression, Incoming, Period, Result, Setup, Shape, Stages, Template, Unfit, Value};

use self::functions::{Definitions, Functions};
use self::regroup::Regroup;
use self::totals::Totals;
pub(crate) use self::window::{Kind, Windows};
use self::windowed::Windowed;
use super::reader::{reader, state_key};
use super::time::Margin;
use super::{Reader, Reading, sort_of};

#[derive(Deserialize, JsonSchema)]
#[schemars(rename = "Aggregate")]
pub(super) struct Options {
    /// What the records of one row have in common. Default key.
    by: Option<Template>,
    /// Each field of a row: count, or {FUNCTION: EXPRESSION} with count, sum, avg, min, max, first or last.
    fields: Definitions,
    /// Makes a row for each window of time: {tumbling: 5m}, {hopping: 5m, every: 1m}, {sliding: 5m} or {session: 5m}.
    window: Option<window::Written>,
    /// How far a record may be behind its partition's latest time. A window needs it, and it may be 0s.
    grace: Option<Margin>,
    /// Each update of a window, as a table, or its final result once, as a stream. Default updates.
    emit: Option<Emit>,
    /// Forgets a row that has not changed for this long, by the clock. Default never.
    retention: Option<Period>,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Emit {
    Updates,
    Final,
}

pub(super) fn build(options: Options, setup: &Setup) -> Result<Stages, String> {
    let is_final = options.emit == Some(Emit::Final);
    let windows = match (options.window, options.grace) {
        (Some(window), Some(Margin(grace))) => Some(Windows { kind: window.kind()?, grace, is_final }),
        (Some(_), None) => return Err("window needs a grace: how late a record may be, such as 30s, or 0s".into()),
        (None, Some(_)) => return Err("grace goes with a window".into()),
        (None, None) if is_final => return Err("emit: only a window is ever final; add one".into()),
        (None, None) => None,
    };
    let (written_by, arguments) = (options.by.unwrap_or("key".into()), options.fields.arguments());
    let by = Expression::new(&written_by, "by", setup)?;
    let functions = Arc::new(Functions::new(options.fields, setup)?);
    let mut shape = Shape::default();
    (shape.key, shape.value) = (by.fields().clone(), functions.fields(windows.is_some())?);
    let of_record = functions.clone();
    let input: Reader<Value> =
        Arc::new(move |incoming| Ok(Reading { value: of_record.input(incoming)?, is_covered: false }));
    let stages =
        stages([reader(by, Expression::evaluate), input], functions, windows, options.retention, shape, setup)?;
    let stages = stages.depends_on("by", written_by).depends_on("fields", "expressions");
    Ok(arguments.into_iter().fold(stages, |stages, (option, argument)| stages.depends_on(&option, argument)))
}

pub(crate) fn stages<F: Fold>(
    [by, input]: [Reader<Value>; 2],
    fold: Arc<F>,
    windows: Option<Windows>,
    retention: Option<Period>,
    mut shape: Shape,
    setup: &Setup,
) -> Result<Stages, String> {
    let is_ordered = fold.needs_order() || windows.is_none_or(|it| !it.is_final);
    let (grouping, place) = (Grouping { by, input, place: setup.place(), is_ordered }, setup.place());
    let Shape { is_windowed, outlives_windows, .. } = *setup.input();
    let (regroup, origin) = match setup.reads_table()? {
        true => (
            Some(Regroup { grouping, windows, is_windowed, forgets: is_windowed && !outlives_windows }),
            Origin::Regroup(place.clone()),
        ),
        false => (None, Origin::Stream(grouping)),
    };
    (shape.is_table, shape.is_windowed) = (windows.is_none_or(|windows| !windows.is_final), windows.is_some());
    shape.is_plain = true;
    let stages = match windows {
        None => Stages::processor(Totals { origin, fold, retention, place }),
        Some(_) if retention.is_some() => {
            return Err("retention: a window is forgotten when it closes; leave this out".into());
        }
        Some(windows) => {
            windows.check(regroup.is_some())?;
            Stages::processor(Windowed { origin, fold, windows, place }).depends_on_at_least("grace", windows.grace)
        }
    };
    let stages = stages.depends_on("inputs", sort_of(setup.input())).depends_on("fields", "closures");
    let stages = stages.depends_on("window", windows.map_or("none".into(), |windows| windows.kind.to_string()));
    Ok(regroup.into_iter().fold(stages.gives(shape), |stages, regroup| stages.after("rows", regroup)))
}

/// How records come to a group's result.
pub(crate) trait Fold: Send + Sync + 'static {
    type State: Default + Serialize + DeserializeOwned;

    /// Whether it reads an input's `order`.
    fn needs_order(&self) -> bool {
        false
    }

    /// With an error the state is dropped, and the record is a dead letter.
    fn add(&self, state: &mut Self::State, input: &Input) -> Result<(), Unfit>;

    /// Takes out what was added before.
    fn subtract(&self, state: &mut Self::State, input: &Input) -> Result<(), Unfit>;

    /// Adds all that a later stretch of time has come to.
    fn merge(&self, state: &mut Self::State, later: Self::State) -> Result<(), Unfit>;

    /// Over a table, keeps fields of its own once a row's change has been subtracted and added. They begin with `prefix`.
    fn reindex(
        &self,
        _: &mut Self::State,
        _prefix_and_row: [&str; 2],
        _old_and_new: [Option<&Input>; 2],
        _: &mut Context,
    ) -> Result<()> {
        Ok(())
    }

    /// That of a window is a map.
    fn result(&self, state: &Self::State) -> Value;
}

/// What one record gives its group.
#[derive(Serialize, Deserialize)]
pub(crate) struct Input {
    pub value: Value,
    /// The record's [`Incoming::order`].
    order: String,
}

/// The fact of an aggregate.
#[derive(Serialize, Deserialize)]
struct Update {
    key: Value,
    /// The row of the table that it comes from.
    row: Option<String>,
    /// `None` if that row has left the group.
    input: Option<Input>,
}

/// Finds a record's group, and what it gives that.
struct Grouping {
    by: Reader<Value>,
    input: Reader<Value>,
    place: String,
    /// Something reads an input's `order`.
    is_ordered: bool,
}

impl Grouping {
    /// The group's name in the state, its key, and the input.
    fn of(&self, incoming: &Incoming) -> Result<(String, Value, Input), Unfit> {
        let key = (self.by)(incoming)?.value;
        let name = state_key(&key, "by").map_err(|why| why.of(&self.place))?;
        let order = if self.is_ordered { incoming.order() } else { String::new() };
        Ok((name, key, Input { value: (self.input)(incoming)?.value, order }))
    }
}

/// Where an aggregate's updates come from.
enum Origin {
    Stream(Grouping),
    /// With the step's place.
    Regroup(String),
}

impl Origin {
    /// The group's name in the state, and the update.
    fn update(&self, incoming: &Incoming) -> Result<(String, Update), Unfit> {
        match self {
            Self::Stream(grouping) => {
                grouping.of(incoming).map(|(name, key, input)| (name, Update { key, row: None, input: Some(input) }))
            }
            Self::Regroup(place) => {
                regroup::read(incoming).and_then(|update| Ok((state_key(&update.key, place)?, update)))
            }
        }
    }
}
