//! The functions of an aggregate's `fields`.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use compact_str::CompactString;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize};
use tidemark::{Context, Expression, Fields, Incoming, Range, Reason, Result, Setup, Span, Template, Unfit, Value};

use super::sum::Sum;
use super::{Fold, Input};

const MAX_FIELDS: usize = 256;

#[derive(Clone, Copy, PartialEq)]
enum Function {
    Count,
    Sum,
    Avg,
    Min,
    Max,
    First,
    Last,
}

const FUNCTIONS: [(&str, Function); 7] = [
    ("count", Function::Count),
    ("sum", Function::Sum),
    ("avg", Function::Avg),
    ("min", Function::Min),
    ("max", Function::Max),
    ("first", Function::First),
    ("last", Function::Last),
];

/// `fields` as it is written: each name, with its function's name and its argument.
pub(super) struct Definitions(Vec<(Arc<str>, &'static str, Function, Template)>);

impl<'de> Deserialize<'de> for Definitions {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let forms = "write count, or {FUNCTION: EXPRESSION} with count, sum, avg, min, max, first or last";
        let Value::Map(fields) = Value::deserialize(deserializer)? else {
            return Err(D::Error::custom("expected a mapping, such as {orders: count, total: {sum: value.price}}"));
        };
        let definition = |(name, written): (&Arc<str>, &Value)| {
            let (function, argument) = match written {
                Value::String(word) if &**word == "count" => (word, Value::Bool(true)),
                Value::Map(one) if let [(function, it)] = Vec::from_iter(one.iter())[..] => (function, it.clone()),
                _ => return None,
            };
            let (word, function) = FUNCTIONS.into_iter().find(|(word, _)| **word == **function)?;
            Some((name.clone(), word, function, argument.into()))
        };
        let each = fields
            .iter()
            .map(|field| definition(field).ok_or_else(|| D::Error::custom(format!("{}: {forms}", field.0))));
        each.collect::<Result<_, _>>().map(Self)
    }
}

impl Definitions {
    /// Each function's place in the file, and its argument.
    pub fn arguments(&self) -> Vec<(String, String)> {
        self.0.iter().map(|(name, word, _, argument)| (format!("fields.{name}.{word}"), argument.to_string())).collect()
    }
}

impl JsonSchema for Definitions {
    fn schema_name() -> Cow<'static, str> {
        "AggregateFields".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let names = FUNCTIONS.map(|(name, _)| name);
        let call = serde_json::json!({"type": "object", "minProperties": 1, "maxProperties": 1, "propertyNames": {"enum": names}});
        json_schema!({"type": "object", "minProperties": 1, "additionalProperties": {"anyOf": [{"const": "count"}, call]}})
    }
}

struct Field {
    name: Arc<str>,
    /// `FUNCTION:NAME`. It is stored under this, so a field that is new or has a new function begins empty.
    label: Arc<str>,
    function: Function,
    argument: Expression,
}

pub(super) struct Functions(Vec<Field>);

/// What a field has come to.
#[derive(Serialize, Deserialize)]
pub(super) enum Partial {
    Count(u64),
    Sum(Sum),
    /// The value that stands, with the text by which it beat the others.
    Chosen(Option<(String, Value)>),
}

impl Functions {
    pub fn new(Definitions(definitions): Definitions, setup: &Setup) -> Result<Self, String> {
        if !(1..=MAX_FIELDS).contains(&definitions.len()) {
            return Err(format!("fields must have from 1 to {MAX_FIELDS}, as in {{orders: count}}"));
        }
        let field = |(name, word, function, argument): (Arc<str>, &str, Function, Template)| {
            let argument = Expression::required(&argument, &format!("fields: {name}"), setup)?;
            Ok(Field { label: format!("{word}:{name}").into(), name, function, argument })
        };
        definitions.into_iter().map(field).collect::<Result<_, String>>().map(Self)
    }

    pub fn fields(&self, is_windowed: bool) -> Result<Fields, String> {
        let bounds = if is_windowed { Span { start: 0, end: 0 }.fields().to_vec() } else { Vec::new() };
        if let Some((name, _)) = bounds.iter().find(|(name, _)| self.0.iter().any(|field| *field.name == **name)) {
            return Err(format!("fields: each window has its own {name}; choose another name"));
        }
        let of = |field: &Field| match field.function {
            Function::First | Function::Last => field.argument.fields().clone(),
            _ => Fields::named::<String>([]),
        };
        let bounds = bounds.into_iter().map(|(name, _)| (name, Fields::named::<String>([])));
        Ok(Fields::named(bounds.chain(self.0.iter().map(|field| (&*field.name, of(field))))))
    }

    /// The arguments that count, by label.
    pub fn input(&self, incoming: &Incoming) -> Result<Value, Unfit> {
        let mut arguments = Vec::with_capacity(self.0.len());
        for Field { label, function, argument, .. } in &self.0 {
            let value = argument.evaluate(incoming)?;
            let (fits, wanted) = match (function, &value) {
                (_, Value::Null) | (Function::Count, Value::Bool(false)) => continue,
                (Function::Count, _) => (matches!(value, Value::Bool(_)), "true or false"),
                (Function::Sum | Function::Avg, _) => (value.double().is_some_and(f64::is_finite), "a finite number"),
                (Function::Min | Function::Max, _) => (value.compare(&value).is_some(), "a value that has an order"),
                (Function::First | Function::Last, _) => (true, ""),
            };
            if !fits {
                return Err(argument.unfit(&value, wanted));
            }
            arguments.push((label.clone(), value));
        }
        Ok(Value::map(arguments))
    }

    /// Each field to which an input gives something, with that.
    fn given<'a>(&'a self, input: &'a Input) -> impl Iterator<Item = (&'a Field, &'a Value)> {
        let arguments = if let Value::Map(arguments) = &input.value { Some(arguments) } else { None };
        self.0.iter().filter_map(move |field| Some((field, arguments?.get(&field.label)?)))
    }
}

impl Field {
    fn empty(&self) -> Partial {
        match self.function {
            Function::Count => Partial::Count(0),
            Function::Sum | Function::Avg => Partial::Sum(Sum::default()),
            Function::Min | Function::Max | Function::First | Function::Last => Partial::Chosen(None),
        }
    }

    fn of<'s>(&self, state: &'s mut State) -> &'s mut Partial {
        let place = self.place_in(state).unwrap_or_else(|place| {
            state.insert(place, ((*self.label).into(), self.empty()));
            place
        });
        &mut state[place].1
    }

    fn place_in(&self, state: &State) -> Result<usize, usize> {
        state.binary_search_by(|(label, _)| label.as_str().cmp(&self.label))
    }

    /// The text by which a value is chosen. `None` for a function that chooses none.
    fn rank(&self, value: &Value, input: &Input) -> Option<String> {
        match self.function {
            Function::Min | Function::Max => value.rank(),
            Function::First | Function::Last => Some(input.order.clone()),
            Function::Count | Function::Sum | Function::Avg => None,
        }
    }

    fn takes_greatest(&self) -> bool {
        matches!(self.function, Function::Max | Function::Last)
    }

    /// Of one record's items, the first and the last are those that came so.
    fn prefers(&self, rank: &str, chosen: &Option<(String, Value)>) -> bool {
        chosen.as_ref().is_none_or(|(best, _)| (*rank >= **best) == self.takes_greatest())
    }

    fn add(&self, partial: &mut Partial, value: &Value, input: &Input) -> Result<(), Unfit> {
        match partial {
            Partial::Count(count) => *count += 1,
            Partial::Sum(sum) => {
                sum.add(value, 1);
                if !sum.is_finite() || self.function == Function::Sum && sum.overflows() {
                    return Err(Unfit::new(Reason::Limit, "the sum overflows"));
                }
            }
            Partial::Chosen(chosen) => {
                let rank = self.rank(value, input).unwrap_or_default();
                let is_by_value = matches!(self.function, Function::Min | Function::Max);
                match chosen {
                    Some((_, other)) if is_by_value && other.compare(value).is_none() => {
                        let why = format!("it gives {}, and the row has {}", value.described(), other.described());
                        return Err(Unfit::new(Reason::Expression, why));
                    }
                    _ if self.prefers(&rank, chosen) => *chosen = Some((rank, value.clone())),
                    _ => {}
                }
            }
        }
        Ok(())
    }
}

/// In order of label.
type State = Vec<(CompactString, Partial)>;

impl Fold for Functions {
    type State = State;

    fn needs_order(&self) -> bool {
        self.0.iter().any(|field| matches!(field.function, Function::First | Function::Last))
    }

    fn add(&self, state: &mut State, input: &Input) -> Result<(), Unfit> {
        self.given(input).try_for_each(|(field, value)| {
            field.add(field.of(state), value, input).map_err(|why| why.of(&format!("fields: {}", field.name)))
        })
    }

    fn subtract(&self, state: &mut State, input: &Input) -> Result<(), Unfit> {
        for (field, value) in self.given(input) {
            match field.of(state) {
                Partial::Count(count) => *count = count.saturating_sub(1),
                Partial::Sum(sum) => sum.add(value, -1),
                // It says what kind of value the field has, until `reindex` finds the next.
                Partial::Chosen(_) => {}
            }
        }
        Ok(())
    }

    fn merge(&self, state: &mut State, mut later: State) -> Result<(), Unfit> {
        for field in &self.0 {
            match (field.of(state), field.place_in(&later).ok().map(|place| later.remove(place).1)) {
                (Partial::Count(count), Some(Partial::Count(more))) => *count += more,
                (Partial::Sum(sum), Some(Partial::Sum(more))) => sum.merge(&more),
                (Partial::Chosen(chosen), Some(Partial::Chosen(Some(other)))) if field.prefers(&other.0, chosen) => {
                    *chosen = Some(other);
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// A function that chooses has a field for each row, named so that the one to choose is the first or the last.
    fn reindex(
        &self,
        state: &mut State,
        [own, row]: [&str; 2],
        inputs: [Option<&Input>; 2],
        ctx: &mut Context,
    ) -> Result<()> {
        let prefix = |field: &Field| format!("{own}{}\0", field.label);
        let mut changed = BTreeMap::new();
        for (input, is_new) in
            inputs.into_iter().zip([false, true]).filter_map(|(input, is_new)| Some((input?, is_new)))
        {
            for (field, value) in self.given(input) {
                let Some(rank) = field.rank(value, input) else { continue };
                let name = format!("{}{rank}\0{row}", prefix(field));
                if is_new {
                    ctx.put(&name, value)?
                } else {
                    ctx.delete(&name)
                }
                changed.insert(&field.label, field);
            }
        }
        // Each range is asked for before any that is missing ends the call, so that they are fetched together.
        let read = |field: &Field| {
            let range = Range::prefix(&prefix(field));
            let found = ctx.range::<Value>(&if field.takes_greatest() { range.reversed() } else { range }, 1)?.pop();
            let rank = |name: &str| name[prefix(field).len()..].split('\0').next().unwrap_or_default().to_owned();
            *field.of(state) = Partial::Chosen(found.map(|(name, value)| (rank(name), value)));
            Ok(())
        };
        changed.into_values().map(read).collect::<Vec<Result<()>>>().into_iter().collect()
    }

    fn result(&self, state: &State) -> Value {
        Value::map(self.0.iter().map(|field| {
            let empty = field.empty();
            let value = match field.place_in(state).map_or(&empty, |place| &state[place].1) {
                Partial::Count(count) => (*count).into(),
                Partial::Sum(sum) if field.function == Function::Avg => sum.average(),
                Partial::Sum(sum) => sum.total(),
                Partial::Chosen(chosen) => chosen.as_ref().map(|(_, value)| value.clone()).unwrap_or_default(),
            };
            (field.name.clone(), value)
        }))
    }
}
