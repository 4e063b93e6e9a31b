//! What ties a processor to its stored state, from one topology of an application to the next.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::record::Origin;

/// The end offset of each partition of some topics, at some time.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Ends(pub BTreeMap<String, Vec<i64>>);

impl Ends {
    /// True if the record was in its topic by then.
    pub fn had(&self, origin: Origin) -> bool {
        let end = || self.0.get(origin.topic)?.get(usize::try_from(origin.partition).ok()?);
        end().is_some_and(|end| origin.offset < *end)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// Which state a processor has. A file alone gives a guess, and the application's layout the truth.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Binding {
    /// What stands for the processor in the names of topics and of Redis keys. It never changes.
    pub store: String,
    /// The name of the first processor that had this state.
    pub first_name: String,
    pub generation: u32,
    /// If it was added to a running application, where the topics ended then.
    #[serde(default, skip_serializing_if = "Ends::is_empty")]
    pub began_at: Ends,
}

/// What a processor's state means. Another topology can keep the state only if it means the same there.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Meaning {
    /// Its type. `None` if it is not known, as of state that the first release began.
    pub kind: Option<String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub options: BTreeMap<String, Term>,
    /// Its inputs, if it tells them apart by their order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sides: Vec<String>,
}

/// The value of an option that stored state depends on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub(crate) enum Term {
    Fixed(String),
    /// A period in milliseconds, which may grow.
    AtLeast(i64),
}
