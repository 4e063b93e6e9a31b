//! The stored form of a value: a version byte, then postcard.

use serde::{Deserialize, Serialize};

pub(crate) fn encode<T: Serialize + ?Sized>(format: u8, value: &T) -> Result<Vec<u8>, String> {
    // Most values are small, and then take one allocation of the right size.
    let mut small = [format; 256];
    if let Ok(len) = postcard::to_slice(value, &mut small[1..]).map(|bytes| bytes.len()) {
        return Ok(small[..=len].to_vec());
    }
    postcard::to_stdvec(&(format, value)).map_err(|why| format!("cannot be stored: {why}"))
}

pub(crate) fn decode<'a, T: Deserialize<'a>>(format: u8, bytes: &'a [u8]) -> Result<T, String> {
    match bytes.split_first() {
        Some((&found, rest)) if found == format => {
            postcard::from_bytes(rest).map_err(|why| format!("cannot be read as format {format}: {why}"))
        }
        Some((&found, _)) => {
            let advice = if found < format { "have the processor migrate it, or run" } else { "run" };
            Err(format!("has format {found}, and this build reads format {format}; {advice} the build that wrote it"))
        }
        None => Err("is empty".into()),
    }
}
