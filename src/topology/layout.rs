//! What an application keeps of its current topology: which that is, and which processor has which stored state.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::engine::{Binding, Meaning, Plan};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Layout {
    /// One more than that of the layout that it was worked out from. Of two with the same, the first counts.
    pub serial: u64,
    /// Empty for the topology that the first release ran, of which only its topics tell.
    pub fingerprint: String,
    pub outline: BTreeMap<String, String>,
    pub stores: Vec<Store>,
}

/// One processor's state, timers and unread input.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Store {
    #[serde(flatten)]
    pub binding: Binding,
    /// The processor that has it, or had it last, and the step of which that is a stage.
    pub name: String,
    pub part_of: String,
    /// Those that had it before.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub former_names: Vec<String>,
    pub meaning: Meaning,
    pub partitions: i32,
    pub standing: Standing,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Standing {
    Used,
    /// Its processor is gone from the topology.
    Unused,
    /// A drop has begun, and may have deleted any part of it.
    Dropping,
}

impl Store {
    pub fn id(&self) -> &str {
        &self.binding.store
    }
}

impl Layout {
    /// That of an application that has these stores with so many partitions, and has recorded nothing more of them.
    pub fn inferred<'a>(stores: impl Iterator<Item = (&'a str, i32)>, generation: u32) -> Self {
        let store = |(name, partitions): (&str, i32)| Store {
            binding: Binding { store: name.into(), first_name: name.into(), generation, ..Binding::default() },
            name: name.into(),
            part_of: name.into(),
            former_names: Vec::new(),
            meaning: Meaning::default(),
            partitions,
            standing: Standing::Used,
        };
        Self { stores: stores.map(store).collect(), ..Self::default() }
    }

    pub fn with(&self, standing: Standing) -> impl Iterator<Item = &Store> {
        self.stores.iter().filter(move |store| store.standing == standing)
    }

    /// The store that the processor of this name has.
    pub fn store_of(&self, processor: &str) -> Option<&Store> {
        self.with(Standing::Used).find(|store| store.name == processor)
    }

    /// The plan, with each processor that is known here on its own store.
    pub fn bind(&self, plan: &Plan) -> Plan {
        let mut bound = plan.clone();
        for step in &mut bound.processors {
            if let Some(store) = self.store_of(&step.name) {
                step.binding = store.binding.clone();
            }
        }
        bound
    }

    /// True if an instance that began under `earlier` may go on under this one.
    pub fn continues(&self, earlier: &Self) -> bool {
        let is_kept = |store: &Store| self.store_of(&store.name).is_some_and(|own| own.binding == store.binding);
        self.fingerprint == earlier.fingerprint && earlier.with(Standing::Used).all(is_kept)
    }

    /// True if a build that knows no layouts would find each processor's state, and write what this one does.
    pub fn is_plain(&self, generation: u32) -> bool {
        self.stores.iter().all(|store| store.id() == store.name && store.binding.generation == generation)
    }

    /// Each name that a processor has or has had, with its store, or with nothing if that is unused.
    pub fn stores_by_name(&self) -> BTreeMap<String, String> {
        let stores = || self.with(Standing::Unused).chain(self.with(Standing::Used));
        let former = stores().flat_map(|store| store.former_names.iter().map(move |name| (name, store)));
        let all = former.chain(stores().map(|store| (&store.name, store)));
        all.map(|(name, store)| {
            (name.clone(), if store.standing == Standing::Used { store.id() } else { "" }.to_owned())
        })
        .collect()
    }
}
