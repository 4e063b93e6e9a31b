//! Bounds the time and the memory of one evaluation. It counts, so it ends the same way on every machine.

use crate::record::{MAX_DEPTH, Reason, Unfit, Value};

/// A unit is about a byte that is made or read.
const BUDGET: usize = 64_000_000;

/// What one operation costs, and one value in a list or a map.
pub(super) const OPERATION: usize = 8;
pub(super) const ITEM: usize = 32;

pub(super) type Outcome<T = Value> = Result<T, Unfit>;

pub(super) fn failure(why: impl Into<String>) -> Unfit {
    Unfit::new(Reason::Expression, why)
}

#[derive(Default)]
pub(super) struct Budget {
    spent: usize,
}

impl Budget {
    pub fn spend(&mut self, units: usize) -> Outcome<()> {
        self.spent = self.spent.saturating_add(units);
        if self.spent > BUDGET { Err(failure(format!("it runs past its budget of {BUDGET} units"))) } else { Ok(()) }
    }

    /// Pays for all of a value that lies within `depth` others, though its parts may be shared.
    pub fn spend_on(&mut self, value: &Value, depth: usize) -> Outcome<()> {
        if depth > MAX_DEPTH {
            return Err(failure(format!("it makes a value that is nested more than {MAX_DEPTH} deep")));
        }
        match value {
            Value::String(text) => self.spend(OPERATION + text.len()),
            Value::Bytes(bytes) => self.spend(OPERATION + bytes.len()),
            Value::List(items) => {
                self.spend(ITEM * (1 + items.len()))?;
                items.iter().try_for_each(|item| self.spend_on(item, depth + 1))
            }
            Value::Map(object) => {
                self.spend(ITEM * (4 + 2 * object.iter().len()))?;
                object.iter().try_for_each(|(name, value)| self.spend(name.len()).and(self.spend_on(value, depth + 1)))
            }
            _ => Ok(()),
        }
    }

    /// A list or a map that has just been made, once it is paid for.
    pub fn made(&mut self, value: Value) -> Outcome {
        self.spend_on(&value, 0).map(|()| value)
    }
}
