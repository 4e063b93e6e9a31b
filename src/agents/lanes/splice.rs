//! Writes JSON around parts that are JSON already. A `RawValue` would parse each digest's entries once more.

use std::io::{self, Write};

use serde::{Serialize, Serializer};
use serde_json::ser::Formatter;

/// Text that [`to_vec`] writes as it is.
pub(super) struct Json(pub String);

impl Serialize for Json {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(self.0.as_bytes())
    }
}

struct Splicing;

impl Formatter for Splicing {
    fn write_byte_array<W: ?Sized + Write>(&mut self, writer: &mut W, json: &[u8]) -> io::Result<()> {
        writer.write_all(json)
    }
}

/// `size` is about how many bytes it takes.
pub(super) fn to_vec(value: &impl Serialize, size: usize) -> Vec<u8> {
    let mut serializer = serde_json::Serializer::with_formatter(Vec::with_capacity(size), Splicing);
    value.serialize(&mut serializer).expect("every name is text");
    serializer.into_inner()
}
