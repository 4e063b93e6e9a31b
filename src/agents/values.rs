//! Reads numbers and truths as other programs spell them.

use serde_json::Value;
use tidemark::{Error, Query, Result};

/// A whole number from 0, to which a language whose numbers are doubles may have given a `.0`.
pub(super) fn whole_number(value: &Value) -> Option<u64> {
    value
        .as_u64()
        .or_else(|| value.as_f64().filter(|it| it.fract() == 0.0 && (0.0..9e15).contains(it)).map(|it| it as u64))
}

/// A filter of a list that is true or false, if it is given.
pub(super) fn truth(filter: &Query, name: &str) -> Result<Option<bool>> {
    let read = |text: &String| match text.as_str() {
        "true" | "1" | "" => Ok(true),
        "false" | "0" => Ok(false),
        _ => Err(Error::new(format!("{name} must be true or false"))),
    };
    filter.get(name).map(read).transpose()
}
