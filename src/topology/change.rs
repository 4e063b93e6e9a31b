//! Works out what starting a topology does to an application's stored state, and why it must not be started.

use std::collections::BTreeSet;
use std::fmt;

use serde::Serialize;

use super::layout::{Layout, Standing, Store};
use crate::engine::{AnyProcessor, Binding, Ends, Meaning, Plan, Step, Term};
use crate::record::Period;
use crate::text::{advice, clip};

type Processor = Step<dyn AnyProcessor>;

#[derive(Debug)]
pub(crate) struct Change {
    /// The layout that follows.
    pub layout: Layout,
    pub notes: Vec<Note>,
    /// With any, the topology cannot be started. Each says what to do.
    pub refusals: Vec<String>,
    /// The generation of the stores that are added to a running application.
    added: Option<u32>,
}

/// One thing that changes.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) struct Note {
    /// Its path in the file, such as `processors.lanes`.
    pub part: String,
    pub change: Kind,
    pub detail: String,
}

impl fmt::Display for Note {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { part, change, detail } = self;
        write!(
            f,
            "{part} is {}{}{detail}",
            format!("{change:?}").to_lowercase(),
            if detail.is_empty() { "" } else { ": " }
        )
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Kind {
    Added,
    Changed,
    Renamed,
    /// It takes up state that was unused.
    Back,
    Removed,
}

impl Change {
    /// That of an application with no state.
    pub fn first(plan: &Plan, generation: u32) -> Self {
        let store = |step: &Processor| {
            store(
                step,
                plan.partitions,
                Binding { generation, ..step.binding.clone() },
                step.was.iter().cloned().collect(),
            )
        };
        let layout = layout(plan, 0, plan.processors.iter().map(store).collect());
        Self { layout, notes: Vec::new(), refusals: Vec::new(), added: None }
    }

    /// `generation` is for any processor that is new. The edits of the `accepted` steps are not refused.
    pub fn of(current: &Layout, plan: &Plan, generation: u32, accepted: &[String]) -> Self {
        let mut change = Self { layout: layout(plan, current.serial + 1, Vec::new()), ..Self::first(plan, generation) };
        let (taken, wanted) = (change.match_stores(current, plan), plan.partitions);
        if let Some(has) =
            taken.iter().flatten().map(|index| current.stores[*index].partitions).find(|has| *has != wanted)
        {
            change.refusals.push(format!(
                "the application has {has} partitions, and the topology needs {wanted}; set `partitions` back, or stop \
                 every instance and run `tidemark repartition`"
            ));
        }
        for (step, old) in plan.processors.iter().zip(&taken) {
            let new = match old.map(|index| &current.stores[index]) {
                Some(old) => change.keep(step, old, accepted.contains(&step.part_of)),
                None => change.add(step, current, plan, generation),
            };
            change.layout.stores.push(new);
        }
        for (_, old) in current.stores.iter().enumerate().filter(|(index, _)| !taken.contains(&Some(*index))) {
            if old.standing == Standing::Used {
                change.note(
                    &old.part_of,
                    Kind::Removed,
                    format!("its state is kept, until `tidemark drop {}`", old.part_of),
                );
            }
            let standing = if old.standing == Standing::Used { Standing::Unused } else { old.standing };
            change.layout.stores.push(Store { standing, ..old.clone() });
        }
        change.note_outline(current);
        change
    }

    /// True if a processor is added to a running application. Its layout then needs `begin_at`.
    pub fn adds_a_store(&self) -> bool {
        self.added.is_some()
    }

    /// Says where the topics end as the new processors begin.
    pub fn begin_at(&mut self, ends: &Ends) {
        let added = self.layout.stores.iter_mut().filter(|store| Some(store.binding.generation) == self.added);
        added.for_each(|store| store.binding.began_at = ends.clone());
    }

    /// For each processor, the index of the store that it takes: by its `was`, else by its name, else by a former name.
    fn match_stores(&mut self, current: &Layout, plan: &Plan) -> Vec<Option<usize>> {
        let find = |fits: &dyn Fn(usize, &Store) -> bool| {
            let mut stores = current.stores.iter().enumerate();
            stores
                .find(|(index, store)| store.standing != Standing::Dropping && fits(*index, store))
                .map(|(index, _)| index)
        };
        let mut taken = vec![None; plan.processors.len()];
        for (index, step) in plan.processors.iter().enumerate() {
            let Some(was) = &step.was else { continue };
            let (name, own) = (&step.name, find(&|_, store| store.name == step.name));
            let old =
                find(&|_, store| store.name == *was).or_else(|| find(&|_, store| store.former_names.contains(was)));
            let why = match (own, old) {
                (Some(own), _) if current.stores[own].former_names.contains(was) => None,
                (Some(_), Some(_)) => Some(format!(
                    "both {name} and {was} have state; remove `was` to keep that of {name}, or give the step a third name"
                )),
                (None, None) => {
                    let free =
                        current.stores.iter().filter(|it| it.name == it.part_of && plan.processor(&it.name).is_none());
                    let names = Vec::from_iter(free.map(|store| &*store.name));
                    let other = if names.is_empty() { String::new() } else { format!(", or {}", advice(was, &names)) };
                    Some(format!(
                        "no state is kept of a processor called {was}; remove `was` to begin with none{other}"
                    ))
                }
                _ => None,
            };
            let shared = own.or(old).filter(|store| taken.contains(&Some(*store)));
            let why = why.or(shared.map(|_| format!("another step takes over the state of {was} too")));
            self.refusals.extend(why.filter(|_| step.part_of == *name).map(|why| format!("processor {name}: {why}")));
            taken[index] = own.or(old).filter(|_| shared.is_none());
        }
        for by_former_name in [false, true] {
            for (index, Step { name, .. }) in plan.processors.iter().enumerate() {
                let has = |store: &Store| {
                    if by_former_name { store.former_names.contains(name) } else { store.name == *name }
                };
                taken[index] = taken[index].or_else(|| find(&|at, store| has(store) && !taken.contains(&Some(at))));
            }
        }
        taken
    }

    fn keep(&mut self, step: &Processor, old: &Store, is_accepted: bool) -> Store {
        let name = &step.name;
        if old.name != *name {
            self.note(
                &step.part_of,
                Kind::Renamed,
                format!("it takes over the state, timers and unread input of {}", old.part_of),
            );
        } else if old.standing == Standing::Unused {
            self.note(
                &step.part_of,
                Kind::Back,
                "it goes on with the state that was kept, and has missed the records in between".into(),
            );
        }
        const WAY_ON: &str = "change it back, or give the step a new name and no `was` to begin with no state";
        match (&old.meaning.kind, &step.meaning.kind) {
            (Some(was), Some(is)) if was != is => {
                self.refusals.push(format!("processor {name} cannot keep its state: its type was {was}, and is {is}; {WAY_ON}"));
            }
            _ if is_accepted => {}
            _ => self.refusals.extend(edits(&old.meaning, &step.meaning).into_iter().map(|edit| {
                format!(
                    "processor {name} cannot keep its state: {edit}; {WAY_ON}. If the state means the same, say so with \
                     `tidemark plan --apply --accept {name}`"
                )
            })),
        }
        let former = old.former_names.iter().chain([&old.name]).filter(|former| *former != name);
        store(step, old.partitions, old.binding.clone(), BTreeSet::from_iter(former.cloned()).into_iter().collect())
    }

    fn add(&mut self, step: &Processor, current: &Layout, plan: &Plan, generation: u32) -> Store {
        self.note(
            &step.part_of,
            Kind::Added,
            format!("it begins with no state, as generation {generation}, and takes later records"),
        );
        self.added = Some(generation);
        let is_free = |id: &String| {
            let mut stores = current.stores.iter().chain(&self.layout.stores);
            stores.all(|store| store.id() != id)
                && plan.processors.iter().all(|other| other.name != *id || other.name == step.name)
        };
        let mut ids =
            [step.name.clone()].into_iter().chain((generation..).map(|number| format!("{}-{number}", step.name)));
        let id = ids.find(is_free).expect("the numbers do not run out");
        store(
            step,
            plan.partitions,
            Binding { store: id, first_name: step.name.clone(), generation, began_at: Ends::default() },
            Vec::new(),
        )
    }

    /// Notes what else differs in the two files.
    fn note_outline(&mut self, current: &Layout) {
        let (old, new) = (&current.outline, self.layout.outline.clone());
        let is_renamed = |part: &str| {
            let mut used =
                current.with(Standing::Used).filter(|store| part.strip_prefix("processors.") == Some(&store.name));
            used.any(|old| self.layout.with(Standing::Used).any(|new| new.id() == old.id()))
        };
        let mut notes = Vec::new();
        for part in BTreeSet::from_iter(old.keys().chain(new.keys())).into_iter().filter(|_| !old.is_empty()) {
            let change = match (old.get(part), new.get(part)) {
                (old, new) if old == new || self.notes.iter().any(|note| note.part == *part) => continue,
                (Some(_), None) if is_renamed(part) => continue,
                (None, _) => Kind::Added,
                (_, None) => Kind::Removed,
                _ => Kind::Changed,
            };
            let store = part.strip_prefix("processors.").and_then(|name| self.layout.store_of(name));
            let keeps = store.is_some() && self.refusals.is_empty();
            notes.push(Note {
                part: part.clone(),
                change,
                detail: if keeps { "it keeps its state".into() } else { String::new() },
            });
        }
        self.notes.extend(notes);
    }

    /// Once for all of a step's stages.
    fn note(&mut self, step: &str, change: Kind, detail: String) {
        let note = Note { part: format!("processors.{step}"), change, detail };
        self.notes.extend((!self.notes.contains(&note)).then_some(note));
    }
}

fn layout(plan: &Plan, serial: u64, stores: Vec<Store>) -> Layout {
    Layout { serial, fingerprint: plan.fingerprint(), outline: plan.outline.clone(), stores }
}

fn store(step: &Processor, partitions: i32, binding: Binding, former_names: Vec<String>) -> Store {
    let (name, part_of, meaning) = (step.name.clone(), step.part_of.clone(), step.meaning.clone());
    Store { binding, name, part_of, former_names, meaning, partitions, standing: Standing::Used }
}

/// What makes state of the old meaning another thing under the new one.
fn edits(old: &Meaning, new: &Meaning) -> Vec<String> {
    let shown = |term: &Term| match term {
        Term::Fixed(text) => clip(text, 100).into_owned(),
        Term::AtLeast(millis) => Period::of_millis(*millis).to_string(),
    };
    let edit = |(option, was): (&String, &Term)| {
        let is = new.options.get(option)?;
        let fits = match (was, is) {
            (Term::Fixed(was), Term::Fixed(is)) => unspaced(was) == unspaced(is),
            (Term::AtLeast(was), Term::AtLeast(is)) => was <= is,
            _ => false,
        };
        (!fits).then(|| format!("`{option}` was {}, and is {}", shown(was), shown(is)))
    };
    let has_moved = |(place, side): (usize, &String)| old.sides.get(place) != Some(side) && old.sides.contains(side);
    let swap = new.sides.iter().enumerate().any(has_moved).then(|| "its inputs have changed sides".to_owned());
    old.options.iter().filter_map(edit).chain(swap).collect()
}

/// Without the white space outside quotes.
fn unspaced(text: &str) -> String {
    let (mut quote, mut is_escaped) = (None, false);
    let keeps = |c: &char| {
        match quote {
            Some(open) if *c == open && !is_escaped => quote = None,
            None if matches!(c, '"' | '\'') => quote = Some(*c),
            _ => {}
        }
        is_escaped = *c == '\\' && !is_escaped;
        quote.is_some() || !c.is_whitespace()
    };
    text.chars().filter(keeps).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_white_space_outside_quotes_is_no_edit() {
        assert_eq!(super::unspaced(r#"a + " \" '" + '\\' + b"#), r#"a+" \" '"+'\\'+b"#);
    }
}
