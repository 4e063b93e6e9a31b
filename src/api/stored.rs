//! A fact or a field that an earlier build of a processor stored.

use serde::{Deserialize, Serialize};

use super::{Error, Result};
use crate::state;

/// A value of an earlier [`FORMAT`](super::Processor::FORMAT), to be brought up to this one.
#[derive(Debug)]
pub struct Stored<'a> {
    old: &'a [u8],
    format: u8,
    new: Option<Vec<u8>>,
}

impl<'a> Stored<'a> {
    /// The bytes in `format`, if they are of an earlier one and `migrate` brings them up to it.
    pub(crate) fn migrated(
        old: &'a [u8],
        format: u8,
        migrate: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<Option<Vec<u8>>> {
        let mut stored = Self { old, format, new: None };
        if old.first().is_some_and(|found| *found < format) {
            migrate(&mut stored)?;
        }
        Ok(stored.new)
    }

    /// The format that it was written in.
    pub fn format(&self) -> u8 {
        self.old[0]
    }

    /// Reads it, as the type that it was written as. Types are not stored, so another is noticed only if it does not fit.
    pub fn get<T: Deserialize<'a>>(&self) -> Result<T> {
        state::decode_whole(self.format(), self.old).map_err(|why| Error::new(format!("the old value {why}")))
    }

    /// Puts a value of today's type in its place.
    pub fn set<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<()> {
        let bytes = state::encode(self.format, value).map_err(|why| Error::new(format!("the new value {why}")))?;
        self.new = Some(bytes);
        Ok(())
    }

    /// Says that its type has not changed.
    pub fn keep(&mut self) {
        self.new = Some([&[self.format], &self.old[1..]].concat());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_type_that_takes_only_part_of_the_old_value_is_refused() {
        let old = state::encode(1, &(1u64, 120u64)).unwrap();
        let refusal = Stored::migrated(&old, 2, |value| value.set(&value.get::<u64>()?)).unwrap_err();
        assert!(refusal.to_string().contains("1 more bytes than a u64"), "{refusal}");
    }
}
