//! The stored form of a value: a version byte, then postcard.

use serde::{Deserialize, Serialize};

pub(crate) fn encode<T: Serialize + ?Sized>(format: u8, value: &T) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::with_capacity(64);
    bytes.push(format);
    postcard::to_extend(value, bytes).map_err(|why| format!("cannot be stored: {why}"))
}

pub(crate) fn decode<'a, T: Deserialize<'a>>(format: u8, bytes: &'a [u8]) -> Result<T, String> {
    match bytes.split_first() {
        Some((&found, rest)) if found == format => {
            postcard::from_bytes(rest).map_err(|why| format!("cannot be read as format {format}: {why}"))
        }
        Some((found, _)) => {
            Err(format!("has format {found}, and this build reads format {format}; run the build that wrote it"))
        }
        None => Err("is empty".into()),
    }
}
