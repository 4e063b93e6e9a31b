//! JSON as Python reads and writes it, which is the form that is signed.
//!
//! `serde_json` cannot serve here: it refuses `NaN`, lone surrogates and the raw bytes that `kcat` prints, and
//! it rounds large integers.

mod canonical;
mod float;
mod readable;
mod scan;
#[cfg(test)]
mod tests;

pub(crate) use canonical::{Canonical, quote};
pub(crate) use readable::{Oddities, readable};
pub(crate) use scan::{Scanner, SyntaxError, Value};

use super::{Reason, Unfit};

impl SyntaxError {
    /// The dead letter's cause when `what` is not JSON.
    pub(crate) fn unfit(self, what: &str) -> Unfit {
        let reason = if self == Self::TooDeep { Reason::TooLarge } else { Reason::Malformed };
        Unfit::new(reason, format!("{what} is {self}"))
    }
}
