//! The contents of a map.

use std::fmt;
use std::sync::Arc;

use foldhash::HashMap;
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::Value;

/// So many names are found sooner by looking at each than by hashing.
const FEW: usize = 16;

/// Values by name, in the order in which they were added. Of a repeated name the last value counts.
#[derive(Clone, Default)]
pub struct Object {
    entries: Vec<(Arc<str>, Value)>,
    /// Where each name is, once there are more than `FEW`.
    places: Option<Box<HashMap<Arc<str>, usize>>>,
}

impl Object {
    /// The value of this name.
    pub fn get(&self, name: &str) -> Option<&Value> {
        self.place(name).map(|place| &self.entries[place].1)
    }

    /// Each name and value, in order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&Arc<str>, &Value)> {
        self.entries.iter().map(|(name, value)| (name, value))
    }

    pub(super) fn with_capacity(capacity: usize) -> Self {
        Self { entries: Vec::with_capacity(capacity.min(FEW)), places: None }
    }

    pub(super) fn insert(&mut self, name: Arc<str>, value: Value) {
        if let Some(place) = self.place(&name) {
            self.entries[place].1 = value;
            return;
        }
        self.entries.push((name, value));
        if self.entries.len() > FEW {
            let places = self.places.get_or_insert_default();
            let first = places.len();
            places.extend(self.entries[first..].iter().map(|(name, _)| name.clone()).zip(first..));
        }
    }

    fn place(&self, name: &str) -> Option<usize> {
        match &self.places {
            Some(places) => places.get(name).copied(),
            None => self.entries.iter().position(|(own, _)| **own == *name),
        }
    }
}

/// The order does not count.
impl PartialEq for Object {
    fn eq(&self, other: &Self) -> bool {
        self.entries.len() == other.entries.len() && self.iter().all(|(name, value)| other.get(name) == Some(value))
    }
}

impl fmt::Debug for Object {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}

impl<N: Into<Arc<str>>> FromIterator<(N, Value)> for Object {
    fn from_iter<I: IntoIterator<Item = (N, Value)>>(entries: I) -> Self {
        let entries = entries.into_iter();
        let mut object = Self::with_capacity(entries.size_hint().0);
        entries.for_each(|(name, value)| object.insert(name.into(), value));
        object
    }
}

impl Serialize for Object {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

impl<'de> Deserialize<'de> for Object {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Entries)
    }
}

struct Entries;

impl<'de> Visitor<'de> for Entries {
    type Value = Object;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a map")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Object, A::Error> {
        let mut object = Object::with_capacity(entries.size_hint().unwrap_or(0));
        while let Some((Name(name), value)) = entries.next_entry()? {
            object.insert(name, value);
        }
        Ok(object)
    }
}

/// Serde makes an `Arc<str>` by way of a `String` and a `Box`, and this makes it at once.
pub(super) struct Name(pub Arc<str>);

impl<'de> Deserialize<'de> for Name {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        compact_str::CompactString::deserialize(deserializer).map(|name| Self(name.as_str().into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repeated_name_keeps_its_first_place_and_its_last_value_at_any_size() {
        for size in [1, FEW - 1, FEW, FEW + 1, 100].map(|size| size as i64) {
            let entries = |offset| (0..size).map(move |number| (number.to_string(), Value::Int(number + offset)));
            let object = Object::from_iter(entries(0).chain(entries(7).rev()));
            assert!(object.iter().map(|(name, value)| (name.to_string(), value.clone())).eq(entries(7)), "{size}");
            assert!(entries(7).all(|(name, value)| object.get(&name) == Some(&value)) && object.get("-1").is_none());
            assert_eq!(object, Object::from_iter(entries(7).rev()));
            assert_ne!(object, Object::from_iter(entries(0)));
        }
    }
}
