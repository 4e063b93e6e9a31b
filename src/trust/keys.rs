//! The key file and the roles.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use base64::Engine;
use base64::engine::general_purpose::{STANDARD_PAD_INDIFFERENT, URL_SAFE_PAD_INDIFFERENT};
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::Value;

use super::Signer;
use super::verify::PublicKey;
use crate::text::clip;
use crate::text::file;

/// The longest key id, in bytes.
pub(crate) const MAX_KID: usize = 256;

/// The keys of one reading of the file.
pub(super) type KeySet = BTreeMap<Arc<str>, PublicKey>;

/// The keys that are trusted, and what each may sign.
pub(crate) struct Keys {
    file: Option<PathBuf>,
    roles: BTreeMap<String, Vec<String>>,
    current: Mutex<Arc<KeySet>>,
    /// The outcome of the last read, so that each change is reported once.
    last_read: Mutex<Result<String, String>>,
}

impl Keys {
    /// Reads a key file. A role may list a key that the file does not have yet.
    pub fn load(file: &Path, roles: BTreeMap<String, Vec<String>>) -> Result<Self, String> {
        let read = file::read(file);
        let set = parse_read(file, &read)?;
        Ok(Self { file: Some(file.to_owned()), roles, current: Mutex::new(set.into()), last_read: Mutex::new(read) })
    }

    /// Keys that no file stands behind, from the text that one would hold.
    pub fn from_json(text: &str, roles: BTreeMap<String, Vec<String>>) -> Result<Self, String> {
        let current = Mutex::new(parse(text)?.into());
        Ok(Self { file: None, roles, current, last_read: Mutex::new(Ok(String::new())) })
    }

    /// Reads the file again: `None` if it is unchanged, else the number of keys, or why the old ones stay.
    ///
    /// It compares contents, not times, since Kubernetes updates a mounted file by swapping a link.
    pub fn reload(&self) -> Option<Result<usize, String>> {
        let file = self.file.as_ref()?;
        let mut last_read = self.last_read.lock().unwrap_or_else(PoisonError::into_inner);
        let read = file::read(file);
        if read == *last_read {
            return None;
        }
        *last_read = read;
        Some(parse_read(file, &last_read).map(|set| {
            let count = set.len();
            *self.current.lock().unwrap_or_else(PoisonError::into_inner) = set.into();
            count
        }))
    }

    pub fn has(&self, kid: &str) -> bool {
        self.snapshot().contains_key(kid)
    }

    /// True if it has the public half of a key, under that one's id.
    pub fn has_half_of(&self, signer: &Signer) -> bool {
        self.snapshot().get(signer.kid()).is_some_and(|key| key.bytes() == signer.public_key())
    }

    pub fn role(&self, role: &str) -> Option<&[String]> {
        self.roles.get(role).map(Vec::as_slice)
    }

    pub(super) fn snapshot(&self) -> Arc<KeySet> {
        self.current.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// True if the key holds the role, or the role is not listed.
    pub(super) fn permits(&self, role: &str, kid: &str) -> bool {
        self.roles.get(role).is_none_or(|kids| kids.iter().any(|listed| listed == kid))
    }
}

fn parse_read(file: &Path, read: &Result<String, String>) -> Result<KeySet, String> {
    let set = read.as_ref().map_err(String::clone).and_then(|text| parse(text));
    set.map_err(|why| format!("key file {}: {why}", file.display()))
}

/// Reads a key file's text.
fn parse(text: &str) -> Result<KeySet, String> {
    // Checked here because serde's message would quote the text, which may be a seed given by mistake.
    if !text.trim_start().starts_with('{') {
        return Err(r#"it must be a JSON object from key id to public key, such as {"key-1": "b473…"}"#.into());
    }
    let mut json = serde_json::Deserializer::from_str(text);
    let entries = json.deserialize_map(Entries).and_then(|entries| json.end().map(|()| entries));
    let mut set = KeySet::new();
    for (kid, value) in entries.map_err(|why| format!("it is not JSON: {why}"))? {
        let fault = |why: &str| format!("key {:?} {why}", clip(&kid, 64));
        if kid.is_empty() || kid.len() > MAX_KID {
            return Err(fault(&format!("needs an id of 1 to {MAX_KID} bytes")));
        }
        let bytes = value.as_str().and_then(decode_key);
        let bytes = bytes.ok_or_else(|| fault("is not 32 bytes in hex, base64 or base64url"))?;
        let key = PublicKey::new(bytes).map_err(fault)?;
        if set.insert(kid.as_str().into(), key).is_some_and(|earlier| earlier.bytes() != bytes) {
            return Err(fault("is listed twice, with different keys"));
        }
    }
    Ok(set)
}

/// 32 bytes in hex, base64 or base64url.
pub(super) fn decode_key(text: &str) -> Option<[u8; 32]> {
    let text = text.trim();
    let bytes = hex::decode(text.strip_prefix("0x").unwrap_or(text)).ok().filter(|bytes| bytes.len() == 32);
    let bytes = bytes.or_else(|| STANDARD_PAD_INDIFFERENT.decode(text).ok());
    bytes.or_else(|| URL_SAFE_PAD_INDIFFERENT.decode(text).ok())?.try_into().ok()
}

/// An object's members, repeats included.
struct Entries;

impl<'de> Visitor<'de> for Entries {
    type Value = Vec<(String, Value)>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect()
    }
}
