//! Finds a record's headers in any letter case, and takes off the quotes that Spring puts on their values.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};

use serde::de::IgnoredAny;

use crate::record::json::Scanner;
use crate::record::{Header, Record};

/// Spring for Apache Kafka may write headers as JSON. It names them in this one, an object from name to Java class.
const SPRING_TYPES: &str = "spring_json_header_types";

/// A record's headers, as an event's reader sees them.
pub(super) struct Headers<'a> {
    pub all: &'a [Header<'a>],
    /// The names that `SPRING_TYPES` lists, in lower case.
    listed: OnceCell<BTreeSet<Vec<u8>>>,
}

impl<'a> Headers<'a> {
    pub fn of(record: &'a Record<'a>) -> Self {
        Self { all: &record.headers, listed: OnceCell::new() }
    }

    /// The header that counts for a lower-case name: the last that is spelled so, or else the last in any case.
    #[inline]
    pub fn position(&self, name: &str) -> Option<usize> {
        let mut other_case = None;
        for (index, (own, _)) in self.all.iter().enumerate().rev().filter(|(_, (own, _))| own.len() == name.len()) {
            if **own == *name.as_bytes() {
                return Some(index);
            }
            other_case = other_case.or_else(|| own.eq_ignore_ascii_case(name.as_bytes()).then_some(index));
        }
        other_case
    }

    /// The value of a lower-case name, unless it is absent or empty.
    #[inline]
    pub fn get(&self, name: &str) -> Option<Cow<'a, [u8]>> {
        Some(self.value(self.position(name)?)).filter(|value| !value.is_empty())
    }

    /// The value of the header at an index. Null is empty.
    #[inline]
    pub fn value(&self, index: usize) -> Cow<'a, [u8]> {
        let (name, value) = &self.all[index];
        let value = value.as_deref().unwrap_or_default();
        if value.starts_with(b"\"") { self.unquoted(name, value).unwrap_or(value.into()) } else { value.into() }
    }

    #[cold]
    fn unquoted(&self, name: &[u8], value: &'a [u8]) -> Option<Cow<'a, [u8]>> {
        let listed = self.listed.get_or_init(|| {
            let json = self.position(SPRING_TYPES).and_then(|index| self.all[index].1.as_deref());
            let types = json.and_then(|json| serde_json::from_slice::<BTreeMap<String, IgnoredAny>>(json).ok());
            types.into_iter().flatten().map(|(name, _)| name.to_ascii_lowercase().into_bytes()).collect()
        });
        if !listed.contains(&name.to_ascii_lowercase()) {
            return None;
        }
        let mut scanner = Scanner::new(value);
        scanner.value().ok().filter(|_| scanner.end().is_ok())?.string()
    }
}
