//! A sum from which numbers can be taken out again.

use serde::{Deserialize, Serialize};
use tidemark::Value;

/// Integers are summed apart, so that they are exact, and doubles leave no trace once all are taken out.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Sum {
    integers: i128,
    doubles: f64,
    /// What rounding has left out of `doubles`, as in Neumaier's summation.
    lost: f64,
    double_count: u64,
    count: u64,
}

impl Sum {
    /// Adds a number `times`, which is 1 or -1.
    pub fn add(&mut self, number: &Value, times: i8) {
        self.count = self.count.saturating_add_signed(times.into());
        match (number.integer(), number.double()) {
            (Some(integer), _) => self.integers = self.integers.saturating_add(integer * i128::from(times)),
            (None, double) => {
                self.add_double(double.unwrap_or_default() * f64::from(times));
                self.double_count = self.double_count.saturating_add_signed(times.into());
                if self.double_count == 0 {
                    (self.doubles, self.lost) = (0.0, 0.0);
                }
            }
        }
    }

    pub fn merge(&mut self, other: &Self) {
        self.integers = self.integers.saturating_add(other.integers);
        self.add_double(other.doubles);
        self.lost += other.lost;
        (self.double_count, self.count) = (self.double_count + other.double_count, self.count + other.count);
    }

    fn add_double(&mut self, added: f64) {
        let before = self.doubles;
        self.doubles = before + added;
        let (large, small) = if before.abs() >= added.abs() { (before, added) } else { (added, before) };
        self.lost += large - self.doubles + small;
    }

    fn double(&self) -> f64 {
        self.integers as f64 + self.doubles + self.lost
    }

    pub fn is_finite(&self) -> bool {
        self.double().is_finite()
    }

    /// True if it has only integers, and no int can hold them.
    pub fn overflows(&self) -> bool {
        self.double_count == 0 && i64::try_from(self.integers).is_err()
    }

    /// Taking a row out, or closing a window, cannot be refused. So if that overflows, this is a double.
    pub fn total(&self) -> Value {
        i64::try_from(self.integers)
            .ok()
            .filter(|_| self.double_count == 0)
            .map_or(Value::Double(self.double()), Value::Int)
    }

    pub fn average(&self) -> Value {
        if self.count == 0 { Value::Null } else { Value::Double(self.double() / self.count as f64) }
    }
}
