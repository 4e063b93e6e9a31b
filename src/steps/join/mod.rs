//! The step `join`. Which of its four forms it takes depends on whether its inputs are streams or tables.

mod foreign_key;
mod lookup;
mod streams;
mod tables;

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use tidemark::{Expression, Incoming, Period, Row, Setup, Shape, Stages, Template, Unfit, Value};

use self::lookup::Lookup;
use self::streams::Streams;
use self::tables::Tables;
use super::reader::state_key;
use super::sort_of;
use super::time::{Margin, ZERO, check_length};

const DEFAULT_HISTORY: Period = Period::minutes(60);

#[derive(Deserialize, JsonSchema)]
#[schemars(rename = "Join")]
pub(super) struct Options {
    /// Which side is written though it has no match: neither (inner), the left, or either (outer). Default inner.
    #[serde(default)]
    how: How,
    /// The result, made of key, left and right. A missing side is null. Default {left: left, right: right}.
    value: Option<Template>,
    /// The right side's key, made of key and left. Default key.
    via: Option<Template>,
    /// Of two streams: how far the right record's time may be from the left one's.
    within: Option<Within>,
    /// How far a record of two streams, or a row of a table with as_of: event, may be behind its partition's latest time.
    grace: Option<Margin>,
    /// Of a stream and a table: the row as it was at the record's time (event), or as it is now (latest).
    as_of: Option<AsOf>,
    /// With as_of: event, how long a row's old versions are kept. Default 1h.
    history: Option<Margin>,
    /// Of two tables with no via, or with as_of: latest: forgets a row that has not changed for this long, by the clock.
    retention: Option<Period>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum How {
    #[default]
    Inner,
    Left,
    Outer,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
struct Within {
    /// How long before the left record the right one may be.
    before: Margin,
    /// How long after it.
    after: Margin,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum AsOf {
    Event,
    Latest,
}

/// All of a join but its expressions.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Rules {
    pub how: How,
    /// Before, and after.
    pub within: Option<[Period; 2]>,
    pub grace: Option<Period>,
    pub as_of: Option<AsOf>,
    pub history: Option<Period>,
    pub retention: Option<Period>,
}

/// Works something out of a key and the left value, or of those and the right value.
pub(crate) type Function<const N: usize> = Arc<dyn Fn([Value; N]) -> Result<Value, Unfit> + Send + Sync>;

pub(super) fn build(options: Options, setup: &Setup) -> Result<Stages, String> {
    let Options { how, value, via, within, grace, as_of, history, retention } = options;
    let [(_, left), (_, right)] = two_inputs(setup)?;
    let key = if how == How::Outer { &Default::default() } else { &left.key };
    let variables = [("key", key), ("left", &left.value), ("right", &right.value)];
    let both = || Value::map(["left", "right"].map(|side| (side, side.into()))).into();
    let value = Expression::with_variables(&value.unwrap_or_else(both), "value", setup, &variables)?;
    // A stream that meets a table leaves nothing behind.
    let kept_by = via.as_ref().filter(|_| as_of.is_none()).map_or("key".into(), ToString::to_string);
    let via = via.map(|via| Expression::with_variables(&via, "via", setup, &variables[..2])).transpose()?;
    let mut shape = Shape::default();
    (shape.key, shape.value) = (key.clone(), value.fields().clone());
    let (within, [grace, history]) =
        (within.map(|it| [it.before.0, it.after.0]), [grace, history].map(|it| it.map(|it| it.0)));
    let via = via.map(|via| Arc::new(move |values: [Value; 2]| via.evaluate_with(values.into())) as _);
    let value = Arc::new(move |values: [Value; 3]| value.evaluate_with(values.into()));
    Ok(stages(Rules { how, within, grace, as_of, history, retention }, via, value, shape, setup)?
        .depends_on("via", kept_by))
}

fn two_inputs(setup: &Setup) -> Result<&[(String, Shape); 2], String> {
    setup
        .inputs()
        .try_into()
        .map_err(|_| "inputs: a join has two, as in [LEFT, RIGHT]; merge any others in a step before it".into())
}

pub(crate) fn stages(
    rules: Rules,
    via: Option<Function<2>>,
    value: Function<3>,
    mut shape: Shape,
    setup: &Setup,
) -> Result<Stages, String> {
    let Rules { how, within, grace, as_of, history, retention } = rules;
    let [(left_name, left), (right_name, right)] = two_inputs(setup)?;
    let periods = [("within", within.and_then(|it| it.into_iter().max())), ("grace", grace), ("history", history)];
    periods.into_iter().try_for_each(|(option, period)| check_length(option, period.unwrap_or(ZERO)))?;
    let only = |what: &str, allowed: &[&str]| {
        let given = periods.into_iter().chain([("retention", retention), ("as_of", as_of.map(|_| ZERO))]);
        let mut refused = given.filter(|(option, value)| value.is_some() && !allowed.contains(option));
        refused
            .next()
            .map_or(Ok(()), |(option, _)| Err(format!("{option} means nothing in a join of {what}; leave it out")))
    };
    let is_by_window = left.is_table && left.is_windowed && right.is_windowed && via.is_none();
    if right.is_table && right.is_windowed && !is_by_window {
        return Err(format!(
            "inputs: {right_name} has a row for each key and window, so it joins only another such table, with no via; \
             for each key's latest window, give it emit: final and put a step of type table after it"
        ));
    }
    let has_via = via.is_some();
    let pairing = Pairing { how, inputs: [left_name.clone(), right_name.clone()], via, value, place: setup.place() };
    (shape.is_table, shape.is_windowed, shape.is_plain) = (left.is_table, left.is_windowed && right.is_table, true);
    shape.outlives_windows =
        left.is_table && left.is_windowed && (!is_by_window || left.outlives_windows || right.outlives_windows);
    let stages = match (left.is_table, right.is_table) {
        (false, false) => {
            only("two streams", &["within", "grace"])?;
            let within = within.ok_or("a join of two streams needs within, as in {before: 0s, after: 10m}")?;
            let grace = grace.ok_or("within needs a grace: how late a record may be, such as 30s, or 0s")?;
            let stages =
                Stages::processor(Streams { pairing, within, grace }).joins().depends_on_at_least("grace", grace);
            stages.depends_on_at_least("within.before", within[0]).depends_on_at_least("within.after", within[1])
        }
        (false, true) if how == How::Outer => return Err("how: a join of a stream and a table is inner or left".into()),
        (false, true) => {
            let as_of = as_of.ok_or("a join of a stream and a table needs as_of: event, or as_of: latest")?;
            let is_event = as_of == AsOf::Event;
            match is_event {
                true => only("a stream and a table as of the event", &["as_of", "grace", "history"])?,
                false => only("a stream and the latest table", &["as_of", "retention"])?,
            }
            let history = is_event.then(|| history.unwrap_or(DEFAULT_HISTORY));
            Stages::processor(Lookup { pairing, history, retention })
                .first_waits(is_event.then(|| grace.unwrap_or(ZERO)))
                .depends_on("as_of", if is_event { "event" } else { "latest" })
        }
        (true, false) => return Err("inputs: list the stream first, and the table second".into()),
        (true, true) if pairing.via.is_none() && left.is_windowed == right.is_windowed => {
            only("two tables", &["retention"])?;
            let forgets = is_by_window && !shape.outlives_windows;
            Stages::processor(Tables { pairing, is_windowed: is_by_window, forgets, retention }).joins()
        }
        (true, true) if how == How::Outer => {
            return Err("how: a join of tables with via, or of windows with a plain table, is inner or left".into());
        }
        (true, true) => {
            only("tables by a foreign key", &[]).map(|()| foreign_key::stages(pairing, left.is_windowed))?
        }
    };
    let stages = stages.gives(shape).depends_on("inputs", format!("{} and {}", sort_of(left), sort_of(right)));
    let stages =
        if left.is_table { stages.depends_on("key", if has_via { "foreign" } else { "shared" }) } else { stages };
    Ok(if as_of.is_some() { stages } else { stages.depends_on("how", format!("{how:?}").to_lowercase()) })
}

#[derive(Clone, Copy, PartialEq, serde::Serialize, Deserialize)]
enum Side {
    Left,
    Right,
}

/// What all forms of join share.
#[derive(Clone)]
struct Pairing {
    how: How,
    inputs: [String; 2],
    via: Option<Function<2>>,
    value: Function<3>,
    place: String,
}

impl Pairing {
    /// The sides that a record is of: both, if an input is joined with itself.
    fn sides(&self, incoming: &Incoming) -> impl Iterator<Item = Side> {
        [Side::Left, Side::Right].into_iter().filter(|side| self.inputs[*side as usize] == incoming.input())
    }

    /// True if a side is written though it has no match.
    fn keeps(&self, side: Side) -> bool {
        self.how == How::Outer || self.how == How::Left && side == Side::Left
    }

    /// The name of the key by which a record finds its matches. `None` if it matches nothing.
    fn meeting(&self, side: Side, key: &Value, value: &Value) -> Result<Option<String>, Unfit> {
        let (by, what) = match self.via.as_ref().filter(|_| side == Side::Left) {
            Some(via) => (via([key.clone(), value.clone()])?, "via"),
            None => (key.clone(), "the key"),
        };
        (!by.is_null()).then(|| state_key(&by, what).map_err(|why| why.of(&self.place))).transpose()
    }

    /// A pair's result. If that fails, the error comes with the pair, for its dead letter.
    fn result(&self, key: &Value, left: Option<&Value>, right: Option<&Value>) -> Result<Value, Box<(Row, Unfit)>> {
        let [left, right] = [left, right].map(|side| side.cloned().unwrap_or_default());
        (self.value)([key.clone(), left.clone(), right.clone()])
            .map_err(|why| (Row::new(key.clone(), Value::map([("left", left), ("right", right)])), why).into())
    }
}
