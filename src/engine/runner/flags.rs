//! A task's flags, and its counts of what is pending. Each sort is the fields of one stored key, and is all in memory.

use std::collections::BTreeMap;

use crate::api::Flag;
use crate::state::{self, Cache, ReadResult};

/// The version stored with each.
const FORMAT: u8 = 1;

pub(crate) struct Flags {
    stored_key: &'static str,
    by_key: BTreeMap<String, Flag>,
    has_changed: bool,
}

impl Flags {
    pub(super) fn new(stored_key: &'static str) -> Self {
        Self { stored_key, by_key: BTreeMap::new(), has_changed: true }
    }

    /// Each key with its flag, from all that the store has of their stored key.
    pub fn read(found: ReadResult) -> Result<BTreeMap<String, Flag>, String> {
        let read = |(key, value): (Box<str>, Option<Box<[u8]>>)| {
            let flag = state::decode(FORMAT, &value.unwrap_or_default());
            flag.map(|flag| (key.to_string(), flag)).map_err(|why| format!("the flag of {key:?} {why}"))
        };
        found.fields.into_iter().filter(|(key, _)| !key.is_empty()).map(read).collect()
    }

    pub(super) fn load(&mut self, found: ReadResult) -> Result<(), String> {
        Self::read(found).map(|flags| self.by_key = flags)
    }

    pub fn all(&self) -> &BTreeMap<String, Flag> {
        &self.by_key
    }

    /// All of them, if any has changed since this was last asked.
    pub fn take_changed(&mut self) -> Option<&BTreeMap<String, Flag>> {
        std::mem::take(&mut self.has_changed).then_some(&self.by_key)
    }

    pub(super) fn set(&mut self, key: &str, flag: Option<Flag>, cache: &mut Cache) -> Result<(), String> {
        match (self.by_key.get_mut(key), flag) {
            (old, new) if old.as_deref() == new.as_ref() => return Ok(()),
            (Some(old), Some(new)) => *old = new,
            (None, Some(new)) => _ = self.by_key.insert(key.to_owned(), new),
            (_, None) => _ = self.by_key.remove(key),
        }
        let value = flag.map(|flag| state::encode(FORMAT, &flag)).transpose()?;
        cache.write(self.stored_key, [(key.into(), value.map(Into::into))]);
        self.has_changed = true;
        Ok(())
    }
}
