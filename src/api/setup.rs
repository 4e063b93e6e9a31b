//! What a processor may know of its topology.

use std::collections::BTreeMap;

/// A processor's place in its topology.
#[derive(Clone, Debug, Default)]
pub struct Setup {
    pub(crate) name: String,
    pub(crate) has_siblings: bool,
    /// `None` if the topology has no keys.
    pub(crate) roles: Option<BTreeMap<String, Vec<String>>>,
}

impl Setup {
    /// The processor's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// True if the topology has another processor of the same type.
    pub fn has_siblings(&self) -> bool {
        self.has_siblings
    }

    /// True if the topology has a key file.
    pub fn has_keys(&self) -> bool {
        self.roles.is_some()
    }

    /// The ids of the keys that hold a role; empty if the role is not listed.
    pub fn role(&self, role: &str) -> &[String] {
        self.roles.as_ref().and_then(|roles| roles.get(role)).map_or(&[], Vec::as_slice)
    }
}
