//! An ordered map by name that takes little memory while it is small.

use std::collections::BTreeMap;

use either::Either::{Left, Right};

use super::{Name, Range};

/// The most entries that are kept in a list.
const MOST_LISTED: usize = if cfg!(test) { 4 } else { 16 };

/// A tree's least node has room for eleven entries, and most keys have one or two fields.
#[derive(Debug)]
pub(super) enum NameMap<V> {
    /// In order. It grows by one entry at a time.
    List(Vec<(Name, V)>),
    Tree(BTreeMap<Name, V>),
}

impl<V> Default for NameMap<V> {
    fn default() -> Self {
        Self::List(Vec::new())
    }
}

impl<V> NameMap<V> {
    pub fn len(&self) -> usize {
        match self {
            Self::List(list) => list.len(),
            Self::Tree(tree) => tree.len(),
        }
    }

    pub fn get(&self, name: &str) -> Option<&V> {
        match self {
            Self::List(list) => list.iter().find(|(own, _)| own == name).map(|(_, value)| value),
            Self::Tree(tree) => tree.get(name),
        }
    }

    pub fn get_mut(&mut self, name: &str) -> Option<&mut V> {
        match self {
            Self::List(list) => list.iter_mut().find(|(own, _)| own == name).map(|(_, value)| value),
            Self::Tree(tree) => tree.get_mut(name),
        }
    }

    pub fn insert(&mut self, name: Name, value: V) {
        match self {
            Self::List(list) => match list.binary_search_by(|(own, _)| own.cmp(&name)) {
                Ok(place) => list[place].1 = value,
                Err(_) if list.len() == MOST_LISTED => {
                    *self = Self::Tree(list.drain(..).chain([(name, value)]).collect())
                }
                Err(place) => {
                    list.reserve_exact(1);
                    list.insert(place, (name, value));
                }
            },
            Self::Tree(tree) => drop(tree.insert(name, value)),
        }
    }

    pub fn remove(&mut self, name: &str) {
        match self {
            Self::List(list) => list.retain(|(own, _)| own != name),
            Self::Tree(tree) => drop(tree.remove(name)),
        }
    }

    /// Also gives back the room that it no longer needs.
    pub fn retain(&mut self, mut keep: impl FnMut(&str, &V) -> bool) {
        match self {
            Self::List(list) => {
                list.retain(|(name, value)| keep(name, value));
                list.shrink_to_fit();
            }
            Self::Tree(tree) => {
                tree.retain(|name, value| keep(name, value));
                if tree.len() <= MOST_LISTED / 2 {
                    *self = Self::List(std::mem::take(tree).into_iter().collect());
                }
            }
        }
    }

    /// All entries, ascending.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &V)> {
        self.range(&Range::all())
    }

    /// The entries in a range, ascending whatever its own order.
    pub fn range<'m>(&'m self, range: &Range) -> impl DoubleEndedIterator<Item = (&'m str, &'m V)> + use<'m, V> {
        match self {
            Self::List(list) => {
                let place = |bound: &Name| list.partition_point(|(name, _)| name < bound);
                let within = &list[place(&range.start)..range.end.as_ref().map_or(list.len(), place)];
                Left(within.iter().map(|(name, value)| (name.as_str(), value)))
            }
            Self::Tree(tree) => Right(tree.range::<str, _>(range.bounds()).map(|(name, value)| (name.as_str(), value))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_answers_as_a_tree_does_while_it_grows_and_shrinks() {
        let mut rng = fastrand::Rng::with_seed(1);
        let (mut map, mut model, mut forms) = (NameMap::default(), BTreeMap::new(), [0, 0]);
        for step in 0..2_000 {
            let [name, from, before] = [(); 3].map(|()| Name::from(rng.u8(..10).to_string()));
            match rng.u8(..10) {
                0 => {
                    map.retain(|_, value| value % 3 == 0);
                    model.retain(|_, value| *value % 3 == 0);
                }
                1..4 => {
                    map.remove(&name);
                    model.remove(&name);
                }
                _ => {
                    map.insert(name.clone(), step);
                    model.insert(name, step);
                }
            }
            forms[usize::from(matches!(map, NameMap::Tree(_)))] += 1;
            let range = Range::all().from(&from).before(&before);
            let all = || model.iter().map(|(name, value)| (name.as_str(), value));
            assert!(map.iter().eq(all()) && map.len() == model.len(), "step {step}");
            assert!(map.range(&range).rev().eq(all().filter(|(name, _)| range.contains(name)).rev()), "step {step}");
            assert_eq!(map.get(&from), model.get(&from));
            assert_eq!(map.get_mut(&before), model.get_mut(&before));
        }
        assert!(forms.iter().all(|steps| *steps > 100), "{forms:?}");
    }
}
