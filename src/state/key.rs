//! The fields of one key, as far as they are known.

use std::collections::BTreeSet;

use foldhash::HashMap;

/// The bytes that a cached field takes beyond its name and value.
const FIELD_OVERHEAD: usize = 80;

/// A field's name, and its value if it has one.
pub(crate) type Field = (Box<str>, Option<Box<[u8]>>);

/// What must be fetched of one key.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct ReadRequest {
    pub fields: BTreeSet<Box<str>>,
    pub all: bool,
}

impl ReadRequest {
    pub fn is_empty(&self) -> bool {
        !self.all && self.fields.is_empty()
    }

    /// True if that made it want more.
    pub fn add(&mut self, other: Self) -> bool {
        let before = (self.all, self.fields.len());
        self.all |= other.all;
        self.fields.extend(other.fields);
        before != (self.all, self.fields.len())
    }
}

/// What the store has of one key.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct ReadResult {
    pub fields: Vec<Field>,
    /// The key has no other fields.
    pub complete: bool,
}

#[derive(Debug)]
struct Cached {
    value: Option<Box<[u8]>>,
    /// The batch that last wrote it, or 0 if it was only read.
    batch: u64,
}

/// What a write is to its batch.
pub(super) enum Write {
    /// The first to the field of this name.
    First(Box<str>),
    /// It takes the place of an earlier one, whose value had this many bytes.
    Again { replaced: usize },
}

/// The known fields of one key.
#[derive(Debug, Default)]
pub(crate) struct KeyState {
    fields: HashMap<Box<str>, Cached>,
    complete: bool,
    bytes: usize,
}

impl KeyState {
    /// A key that is known to have no fields.
    pub fn empty() -> Self {
        Self { complete: true, ..Self::default() }
    }

    /// True if a field that is not here is not in the store either.
    pub fn is_complete(&self) -> bool {
        self.complete
    }

    /// The field's value or its known absence; `None` if only the store can tell.
    pub fn get(&self, field: &str) -> Option<Option<&[u8]>> {
        match self.fields.get(field) {
            Some(cached) => Some(cached.value.as_deref()),
            None => self.complete.then_some(None),
        }
    }

    pub fn fields(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.fields.iter().filter_map(|(name, cached)| Some((&**name, cached.value.as_deref()?)))
    }

    /// Adds what was read. A field already here is at least as new, so it stays.
    pub fn fill(&mut self, found: ReadResult) {
        self.complete |= found.complete;
        for (name, value) in found.fields {
            if (value.is_some() || !self.complete) && !self.fields.contains_key(&name) {
                self.bytes += weight(&name, &value);
                self.fields.insert(name, Cached { value, batch: 0 });
            }
        }
    }

    pub(super) fn write(&mut self, name: Box<str>, value: Option<Box<[u8]>>, batch: u64) -> Write {
        self.bytes += weight(&name, &value);
        match self.fields.get_mut(&name) {
            Some(cached) => {
                let old = std::mem::replace(cached, Cached { value, batch });
                self.bytes -= weight(&name, &old.value);
                let replaced = old.value.map_or(0, |value| value.len());
                if old.batch == batch { Write::Again { replaced } } else { Write::First(name) }
            }
            None => {
                self.fields.insert(name.clone(), Cached { value, batch });
                Write::First(name)
            }
        }
    }

    /// Writes a field where no store stands behind the scope, so a removal need not be remembered.
    pub fn set(&mut self, name: Box<str>, value: Option<Box<[u8]>>) {
        match value {
            Some(_) => self.fields.insert(name, Cached { value, batch: 0 }),
            None => self.fields.remove(&name),
        };
    }

    /// Forgets every field that the store has, given that it has all batches up to `applied`.
    pub(super) fn shed(&mut self, applied: u64) {
        let before = self.fields.len();
        self.fields.retain(|_, cached| cached.batch > applied);
        if self.fields.len() < before {
            self.complete = false;
            self.fields.shrink_to_fit();
            self.bytes = self.fields.iter().map(|(name, cached)| weight(name, &cached.value)).sum();
        }
    }

    pub fn is_empty(&self) -> bool {
        self.fields.is_empty()
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }
}

fn weight(name: &str, value: &Option<Box<[u8]>>) -> usize {
    FIELD_OVERHEAD + name.len() + value.as_ref().map_or(0, |value| value.len())
}
