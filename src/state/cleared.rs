//! How a large key is cleared in one call: it goes on under another stored name, and the old one is purged in pages.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use super::{decode, encode};

/// Stored keys that begin with this are tidemark's own. U+FFFF is no character, and is set aside for such use.
const RESERVED: &str = "\u{ffff}tidemark:";

/// The stored key that has a [`Cleared`] for each key that needs one.
pub(crate) const CLEARED: &str = "\u{ffff}tidemark:cleared";

/// The first release takes any key, so `CLEARED` may also have a processor's own fields. No such field begins like this.
const MAGIC: [u8; 2] = [0xff, b'c'];
const FORMAT: u8 = 1;

/// True for a stored key that cannot be a processor's.
pub(crate) fn is_reserved(key: &str) -> bool {
    key.is_empty() || key.starts_with(RESERVED)
}

/// Where a key's fields are stored. Version 0 is under the key itself.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Cleared {
    pub current: u64,
    /// The versions that are still to be purged.
    pub stale: Vec<u64>,
}

impl Cleared {
    /// While any key is in `CLEARED`, the flags have this under the empty name. A build that does not know of `CLEARED` takes
    /// it for a flag of a later format, and stops rather than read a key that is partly deleted.
    pub const MARKER: [u8; 1] = [2];

    /// The stored key of one version of a key.
    pub fn stored_key(key: &str, version: u64) -> Cow<'_, str> {
        if version == 0 { key.into() } else { format!("{RESERVED}{version}:{key}").into() }
    }

    /// The key that a stored key is a version of.
    pub fn key_of(stored_key: &[u8]) -> &[u8] {
        let versioned = stored_key.strip_prefix(RESERVED.as_bytes());
        versioned.and_then(|rest| rest.splitn(2, |byte| *byte == b':').nth(1)).unwrap_or(stored_key)
    }

    pub fn to_bytes(&self) -> Box<[u8]> {
        [&MAGIC[..], &encode(FORMAT, self).expect("numbers can be stored")].concat().into()
    }

    /// `None` for a value that is not one.
    pub fn read(key: &str, bytes: &[u8]) -> Result<Option<Self>, String> {
        let read = bytes.strip_prefix(&MAGIC).map(|bytes| decode(FORMAT, bytes));
        read.transpose().map_err(|why| format!("the record of clearing {key:?} {why}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_1_keeps_its_bytes() {
        let cleared = Cleared { current: 300, stale: vec![0] };
        assert_eq!(*cleared.to_bytes(), [0xff, b'c', 1, 172, 2, 1, 0]);
        assert_eq!(Cleared::read("k", &[1, 1, 0]), Ok(None), "a field that the first release wrote");
        assert_eq!(Cleared::read("k", &cleared.to_bytes()), Ok(Some(cleared)));
        assert_eq!([0, 300].map(|version| Cleared::stored_key("k", version)), ["k", "\u{ffff}tidemark:300:k"]);
    }
}
