//! An aggregate that is made of closures.

use std::sync::Arc;

use super::convert::{Closure, typed, untyped, value};
use super::job::Port;
use super::{Data, Pure, Store};
use crate::api::Shape;
use crate::record::{Unfit, Value};
use crate::steps::aggregate::{self, Fold, Input, Kind, Windows};

/// Changes an aggregate's value by another, or fails for a reason that its dead letter names.
type Change = Box<dyn Fn(&Value, &Value) -> Result<Value, Unfit> + Send + Sync>;

/// An aggregate's value is stored as JSON has it, so its type may gain fields that have defaults.
pub(super) struct Own {
    input: Closure<Value>,
    add: Change,
    subtract: Option<Change>,
    merge: Option<Change>,
    is_windowed: bool,
}

impl Own {
    /// A value that is not of its type is refused where it is read.
    pub fn new<A: Data + Default, V: Data>(add: impl Fn(&mut A, V) + Pure) -> Self {
        let input = Closure::covered(|incoming| value::<V>(incoming).and_then(|value| untyped(&value)));
        Self { input, add: change(add), subtract: None, merge: None, is_windowed: false }
    }

    pub fn count() -> Self {
        let own = Self { input: Closure::covered(|_| Ok(Value::Null)), ..Self::new(|count: &mut i64, ()| *count += 1) };
        own.subtracting(|count: &mut i64, ()| *count -= 1).merging(|count: &mut i64, more| *count += more)
    }

    pub fn subtracting<A: Data + Default, V: Data>(self, subtract: impl Fn(&mut A, V) + Pure) -> Self {
        Self { subtract: Some(change(subtract)), ..self }
    }

    pub fn merging<A: Data + Default>(self, merge: impl Fn(&mut A, A) + Pure) -> Self {
        Self { merge: Some(change(merge)), ..self }
    }
}

impl Fold for Own {
    /// Null before the first record.
    type State = Value;

    fn add(&self, state: &mut Value, input: &Input) -> Result<(), Unfit> {
        (self.add)(state, &input.value).map(|new| *state = new)
    }

    fn subtract(&self, state: &mut Value, input: &Input) -> Result<(), Unfit> {
        self.subtract.iter().try_for_each(|subtract| subtract(state, &input.value).map(|new| *state = new))
    }

    fn merge(&self, state: &mut Value, later: Value) -> Result<(), Unfit> {
        self.merge.iter().try_for_each(|merge| merge(state, &later).map(|new| *state = new))
    }

    fn result(&self, state: &Value) -> Value {
        if self.is_windowed { Value::map([("value", state.clone())]) } else { state.clone() }
    }
}

fn change<A: Data + Default, V: Data>(change: impl Fn(&mut A, V) + Pure) -> Change {
    Box::new(move |state, input| {
        let mut total =
            if state.is_null() { A::default() } else { typed(state).map_err(|why| why.of("the stored row"))? };
        change(&mut total, typed(input)?);
        // A number that is not finite is written as null.
        untyped(&total).and_then(|new| typed::<A>(&new).map(|_| new).map_err(|why| why.of("its result")))
    })
}

/// What all kinds of group are.
pub(super) struct Grouped<'j> {
    pub port: Port<'j>,
    pub by: Closure<Value>,
}

impl<'j> Grouped<'j> {
    pub fn aggregate(self, Store { name, retention }: Store, own: Own, windows: Option<Windows>) -> Port<'j> {
        let (Self { port, by }, own) = (self, Arc::new(Own { is_windowed: windows.is_some(), ..own }));
        port.step("aggregate", Some(&name), move |setup| {
            if own.merge.is_none() && windows.is_some_and(|windows| !matches!(windows.kind, Kind::Fixed { .. })) {
                return Err("sliding and session windows need a merge; use aggregate_merging".into());
            }
            let readers = [by.reader(setup), own.input.reader(setup)];
            aggregate::stages(readers, own.clone(), windows, retention, Shape::default(), setup)
        })
    }
}
