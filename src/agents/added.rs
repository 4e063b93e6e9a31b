//! Lets a stored type gain a last field and keep its format.

use serde::{Deserialize, Deserializer};

/// Reads a field that earlier builds did not write. They read a value only as far as they know it, so both kinds can run
/// side by side. One of them that writes the value again drops the field, and the default must mean "not known".
pub(super) fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(from: D) -> Result<T, D::Error> {
    Ok(T::deserialize(from).unwrap_or_default())
}
