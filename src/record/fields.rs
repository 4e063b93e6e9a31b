//! What a schema, or the step that makes a value, says of its fields before any record is read.

use std::collections::BTreeMap;
use std::sync::Arc;

/// The fields that a value can have. By default it can have any.
#[derive(Clone, Debug, Default)]
pub struct Fields(Option<Arc<Known>>);

#[derive(Debug)]
enum Known {
    /// A scalar has none.
    Named(BTreeMap<String, Fields>),
    List(Fields),
}

impl Fields {
    /// Those of an object that has just these, each with what is known of its own.
    pub fn named<N: Into<String>>(fields: impl IntoIterator<Item = (N, Fields)>) -> Self {
        Self(Some(Known::Named(fields.into_iter().map(|(name, fields)| (name.into(), fields)).collect()).into()))
    }

    /// Those of a list's items.
    #[must_use]
    pub fn items(&self) -> Self {
        if let Some(Known::List(items)) = self.0.as_deref() { items.clone() } else { Self::default() }
    }

    pub(crate) fn none() -> Self {
        Self::named::<String>([])
    }

    pub(crate) fn list(items: Self) -> Self {
        Self(Some(Known::List(items).into()))
    }

    /// Those of a field. If there can be no such field, the error has the names that there can be.
    pub(crate) fn get(&self, name: &str) -> Result<Self, Vec<&str>> {
        match self.0.as_deref() {
            None => Ok(Self::default()),
            Some(Known::List(_)) => Err(Vec::new()),
            Some(Known::Named(named)) => named.get(name).cloned().ok_or_else(|| named.keys().map(|it| &**it).collect()),
        }
    }

    /// The names that are known.
    pub(crate) fn names(&self) -> Vec<&str> {
        if let Some(Known::Named(named)) = self.0.as_deref() {
            named.keys().map(|it| &**it).collect()
        } else {
            Vec::new()
        }
    }

    /// Those of a value that has either's. Of a field that both have, nothing is known unless they share it.
    pub(crate) fn or(&self, other: &Self) -> Self {
        let shared = |a: &Self, b: &Self| a.0.as_ref().zip(b.0.as_ref()).is_some_and(|(a, b)| Arc::ptr_eq(a, b));
        match (self.0.as_deref(), other.0.as_deref()) {
            _ if shared(self, other) => self.clone(),
            (Some(Known::Named(a)), Some(Known::Named(b))) => Self::named(a.iter().chain(b).map(|(name, fields)| {
                let differ = a.get(name).zip(b.get(name)).is_some_and(|(a, b)| !shared(a, b));
                (name, if differ { Self::default() } else { fields.clone() })
            })),
            _ => Self::default(),
        }
    }
}
