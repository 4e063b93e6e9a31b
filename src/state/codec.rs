//! The stored form of a value: a version byte, then postcard.

use std::any::type_name;

use serde::{Deserialize, Serialize};

pub(crate) fn encode<T: Serialize + ?Sized>(format: u8, value: &T) -> Result<Vec<u8>, String> {
    // Most values are small, and then take one allocation of the right size.
    let mut small = [format; 256];
    if let Ok(len) = postcard::to_slice(value, &mut small[1..]).map(|bytes| bytes.len()) {
        return Ok(small[..=len].to_vec());
    }
    postcard::to_stdvec(&(format, value)).map_err(|why| format!("cannot be stored: {why}"))
}

/// Reads a value, which may be only the first part of what was written.
pub(crate) fn decode<'a, T: Deserialize<'a>>(format: u8, bytes: &'a [u8]) -> Result<T, String> {
    decode_start(format, bytes).map(|(value, _)| value)
}

pub(crate) fn decode_whole<'a, T: Deserialize<'a>>(format: u8, bytes: &'a [u8]) -> Result<T, String> {
    match decode_start(format, bytes)? {
        (value, []) => Ok(value),
        (_, rest) => {
            Err(format!("has {} more bytes than a {}; read it as the type that it was", rest.len(), type_name::<T>()))
        }
    }
}

fn decode_start<'a, T: Deserialize<'a>>(format: u8, bytes: &'a [u8]) -> Result<(T, &'a [u8]), String> {
    match bytes.split_first() {
        Some((&found, rest)) if found == format => postcard::take_from_bytes(rest).map_err(|why| {
            format!(
                "cannot be read as format {format}, a {}: {why}. Raise FORMAT when a type changes; and with no field \
                     names stored, flatten, skip_serializing_if, tagged enums and serde_json::Value do not work",
                type_name::<T>()
            )
        }),
        Some((&found, _)) => {
            let advice = if found < format { "have the processor migrate it, or run" } else { "run" };
            Err(format!("has format {found}, and this build reads format {format}; {advice} the build that wrote it"))
        }
        None => Err("is empty".into()),
    }
}
