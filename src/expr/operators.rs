//! The binary operators.

use std::cmp::Ordering;

use cel::common::ast::operators as cel;

use super::budget::{Budget, Outcome, failure};
use super::evaluate::name_of;
use crate::record::Value;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    Modulo,
    Equal,
    NotEqual,
    Less,
    AtMost,
    Greater,
    AtLeast,
    In,
}

/// Each with its name in a parsed expression.
const ALL: [(Operator, &str); 12] = [
    (Operator::Add, cel::ADD),
    (Operator::Subtract, cel::SUBSTRACT),
    (Operator::Multiply, cel::MULTIPLY),
    (Operator::Divide, cel::DIVIDE),
    (Operator::Modulo, cel::MODULO),
    (Operator::Equal, cel::EQUALS),
    (Operator::NotEqual, cel::NOT_EQUALS),
    (Operator::Less, cel::LESS),
    (Operator::AtMost, cel::LESS_EQUALS),
    (Operator::Greater, cel::GREATER),
    (Operator::AtLeast, cel::GREATER_EQUALS),
    (Operator::In, cel::IN),
];

impl Operator {
    pub fn named(name: &str) -> Option<Self> {
        ALL.iter().find(|(_, own)| *own == name).map(|(operator, _)| *operator)
    }

    fn symbol(self) -> &'static str {
        ALL[self as usize].1.trim_matches(['_', '@'])
    }

    pub fn apply(self, left: &Value, right: &Value, budget: &mut Budget) -> Outcome {
        if let (Self::In, Value::Map(object)) = (self, right) {
            budget.spend_on(left, 0)?;
            return Ok(Value::Bool(name_of(left.clone()).is_ok_and(|name| object.get(&name).is_some())));
        }
        // Values of different types are told apart at once.
        if self == Self::In || left.type_name() == right.type_name() {
            budget.spend_on(left, 0).and(budget.spend_on(right, 0))?;
        }
        let unfit = || failure(format!("{} cannot take {} and {}", self.symbol(), left.described(), right.described()));
        let ordered = |holds: fn(Ordering) -> bool| match left.compare(right) {
            Some(order) => Ok(holds(order)),
            // NaN is neither more nor less than any number.
            None => left.double().and(right.double()).map(|_| false).ok_or_else(unfit),
        };
        let truth = match (self, right) {
            (Self::Equal, _) => left == right,
            (Self::NotEqual, _) => left != right,
            (Self::Less, _) => ordered(Ordering::is_lt)?,
            (Self::AtMost, _) => ordered(Ordering::is_le)?,
            (Self::Greater, _) => ordered(Ordering::is_gt)?,
            (Self::AtLeast, _) => ordered(Ordering::is_ge)?,
            (Self::In, Value::List(items)) => items.contains(left),
            (Self::In, _) => return Err(unfit()),
            _ => return self.arithmetic(left, right).ok_or_else(unfit)?,
        };
        Ok(Value::Bool(truth))
    }

    /// `None` if it does not take these types.
    fn arithmetic(self, left: &Value, right: &Value) -> Option<Outcome> {
        use Value::{Bytes, Duration, Int, List, String, Timestamp, Uint};
        let duration = |nanos: Option<i128>| nanos.filter(|nanos| i64::try_from(*nanos / 1_000).is_ok()).map(Duration);
        let result = match (self, left, right) {
            (Self::Add, String(a), String(b)) => Some([&**a, b].concat().into()),
            (Self::Add, Bytes(a), Bytes(b)) => Some(Bytes([&**a, b].concat().into())),
            (Self::Add, List(a), List(b)) => Some(List([&**a, b].concat().into())),
            (Self::Add | Self::Subtract, Timestamp(a), Duration(b)) | (Self::Add, Duration(a), Timestamp(b)) => {
                self.of_integers(*a, *b).and_then(Value::of_nanos)
            }
            (Self::Add | Self::Subtract, Duration(a), Duration(b)) | (Self::Subtract, Timestamp(a), Timestamp(b)) => {
                duration(self.of_integers(*a, *b))
            }
            (Self::Divide | Self::Modulo, Int(_) | Uint(_), Int(0) | Uint(0)) => {
                return Some(Err(failure("it divides by zero")));
            }
            (_, Int(_) | Uint(_), Int(_) | Uint(_)) => {
                self.of_integers(left.integer()?, right.integer()?).and_then(|exact| match (left, right) {
                    (Int(_), Int(_)) => exact.try_into().ok().map(Int),
                    _ => Value::of_integer(exact),
                })
            }
            _ => Some(Value::Double(self.of_doubles(left.double()?, right.double()?))),
        };
        Some(result.ok_or_else(|| failure(format!("{} overflows", self.symbol()))))
    }

    fn of_integers(self, a: i128, b: i128) -> Option<i128> {
        match self {
            Self::Add => a.checked_add(b),
            Self::Subtract => a.checked_sub(b),
            Self::Multiply => a.checked_mul(b),
            Self::Divide => a.checked_div(b),
            _ => a.checked_rem(b),
        }
    }

    fn of_doubles(self, a: f64, b: f64) -> f64 {
        match self {
            Self::Add => a + b,
            Self::Subtract => a - b,
            Self::Multiply => a * b,
            Self::Divide => a / b,
            _ => a % b,
        }
    }
}
