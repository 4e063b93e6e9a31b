use std::collections::VecDeque;

use super::*;
use crate::state::ReadRequest;

fn put(cache: &mut Cache, key: &str, value: &[u8]) {
    cache.write(key, [("f".into(), Some(value.into()))]);
}

#[test]
fn a_change_stays_until_the_store_has_it() {
    let mut cache = Cache::new(0);
    put(&mut cache, "k", b"1");
    cache.seal();
    cache.trim(0..=0);
    assert_eq!(cache.state("k").get("f"), Some(Some(&b"1"[..])));
    cache.applied();
    cache.trim(0..=0);
    assert_eq!(cache.state("k").get("f"), None);
    assert_eq!(cache.bytes, 0);
}

#[test]
fn a_busy_key_does_not_pile_up_its_removed_fields() {
    let mut cache = Cache::new(usize::MAX);
    cache.fill("k", ReadResult { complete: true, ..ReadResult::default() });
    for name in 0..1_000 {
        cache.write("k", [(name.to_string().into(), None), ((name + 1).to_string().into(), Some([1].into()))]);
        cache.seal();
        cache.applied();
    }
    assert!(cache.bytes < 1_000, "{}", cache.bytes);
    assert_eq!((cache.state("k").get("7"), cache.state("k").fields().count()), (Some(None), 1));
}

#[test]
fn a_read_does_not_undo_a_change() {
    let mut cache = Cache::new(1 << 20);
    put(&mut cache, "k", b"new");
    cache.fill(
        "k",
        ReadResult { fields: vec![("f".into(), Some(b"old"[..].into()))], complete: true, ..ReadResult::default() },
    );
    assert_eq!(cache.state("k").get("f"), Some(Some(&b"new"[..])));
}

#[test]
fn a_change_counts_with_the_size_of_its_last_value() {
    let mut cache = Cache::new(1 << 20);
    put(&mut cache, "k", &vec![0; 2 << 20]);
    assert_eq!(cache.changed_bytes(), (2 << 20) + 2 + CHANGE_OVERHEAD);
    put(&mut cache, "k", b"123");
    assert_eq!(cache.changed_bytes(), 3 + 2 + CHANGE_OVERHEAD);
    cache.seal();
    put(&mut cache, "k", b"1");
    assert_eq!(cache.changed_bytes(), 1 + 2 + CHANGE_OVERHEAD);
}

#[test]
fn a_field_that_is_made_and_removed_in_one_batch_is_no_change() {
    let mut cache = Cache::new(1 << 20);
    cache.fill("known", ReadResult { complete: true, ..ReadResult::default() });
    for key in ["known", "unknown"] {
        put(&mut cache, key, b"1");
        cache.write(key, [("f".into(), None)]);
    }
    assert_eq!(Vec::from_iter(cache.seal().iter().map(|change| change.key.to_string())), ["unknown"]);
}

#[test]
fn the_budget_grows_only_for_what_comes_back_often() {
    let budget = |(comes_back, writes): (bool, usize)| {
        let mut cache = Cache::new(10_000);
        for key in (0..500).map(|number| number.to_string()) {
            let fields = vec![("f".into(), comes_back.then(|| [0; 100].into()))];
            cache.fill(&key, ReadResult { fields, complete: true, ..ReadResult::default() });
            (0..writes).for_each(|_| put(&mut cache, &key, &[1; 100]));
            cache.seal();
            cache.applied();
            cache.trim(0..=50_000);
        }
        cache.budget
    };
    assert_eq!([(false, 1), (true, 1), (true, 20)].map(budget), [10_000, 50_000, 10_000]);
}

/// The store lags, and its index is read in pages among the writes.
#[test]
fn it_answers_as_a_plain_map_does_and_its_changes_bring_the_store_there() {
    let mut unread = 0;
    for seed in 0..60 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (budget, mut sealed) = (rng.usize(64..4_000), VecDeque::new());
        let place = |rng: &mut fastrand::Rng| (rng.u8(..40).to_string(), Box::<str>::from(rng.u8(..2).to_string()));
        let mut stored = BTreeMap::from_iter((0..rng.u8(..8)).map(|_| (place(&mut rng), Box::<[u8]>::from([0]))));
        let (mut cache, mut model) = (Cache::new(budget), stored.clone());
        let set = |map: &mut BTreeMap<_, _>, place, value: Option<Box<[u8]>>| match value {
            Some(value) => map.insert(place, value),
            None => map.remove(&place),
        };
        let apply = |stored: &mut _, changes: Vec<Change>| {
            changes.into_iter().for_each(|it| _ = set(stored, (it.key.to_string(), it.name), it.value));
        };
        for _ in 0..600 {
            let (key, name) = place(&mut rng);
            unread += usize::from(!cache.entries.contains_key(&*key) && cache.state(&key).is_complete());
            if cache.state(&key).get(&name).is_none() {
                let own = stored.iter().filter(|((own, _), _)| *own == key);
                let own = own.map(|((_, name), value)| (name.clone(), value.clone())).collect();
                cache.fill(&key, ReadResult::from_model(&own, &ReadRequest::field(&name)));
            }
            let wanted = model.get(&(key.clone(), name.clone())).map(|value| &**value);
            assert_eq!(cache.state(&key).get(&name), Some(wanted), "seed {seed}");
            for _ in 0..rng.u8(..3) {
                let value = (rng.u8(..3) == 0).then(|| Box::from([rng.u8(..)]));
                cache.write(&key, [(name.clone().into(), value.clone())]);
                set(&mut model, (key.clone(), name.clone()), value);
            }
            match (rng.u8(..6), cache.unread_keys()) {
                (0, _) => sealed.push_back(cache.seal()),
                (1 | 2, _) if let Some(changes) = sealed.pop_front() => {
                    apply(&mut stored, changes);
                    cache.applied();
                }
                (3, Some(rest)) => {
                    let mut keys = Vec::from_iter(stored.keys().map(|(key, _)| key.clone()));
                    keys.retain(|key| rest.contains(key));
                    keys.dedup();
                    cache.fill_keys(Some(&keys[..keys.len().min(2)]), 2);
                }
                _ => cache.trim(0..=budget),
            }
        }
        sealed.into_iter().chain([cache.seal()]).for_each(|changes| apply(&mut stored, changes));
        assert_eq!(stored, model, "seed {seed}");
    }
    assert!(unread > 1_000, "only {unread} new keys were known without a read");
}

#[test]
fn a_batch_holds_only_the_last_write_to_a_field() {
    let mut cache = Cache::new(1 << 20);
    put(&mut cache, "k", b"1");
    put(&mut cache, "k", b"2");
    let values: Vec<_> = cache.seal().into_iter().map(|change| change.value).collect();
    assert_eq!(values, [Some(b"2"[..].into())]);
}
