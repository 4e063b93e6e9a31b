//! JSON as Python reads and writes it, which is the form that the platform signs.
//!
//! `serde_json` cannot serve here: it refuses `NaN`, lone surrogates and the raw bytes that `kcat` prints, and
//! it rounds large integers.

mod canonical;
mod scan;
#[cfg(test)]
mod tests;

pub(crate) use canonical::{Canonical, quote};
pub(crate) use scan::{Fault, Scanner, Value};
