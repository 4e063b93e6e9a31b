//! A model of Redis and its script, which can go back in time, be full and fail midway.

use std::collections::BTreeMap;

use async_trait::async_trait;

use super::link::{Link, Model, Server};
use crate::record::Time;
use crate::runtime::{Advance, Applied, Epoch, Fault, Fence, Lineage, Meta, Shard, Store, Timer, WhenFull, Wiped};
use crate::state::{Change, Names, Range, ReadRequest, ReadResult, Slot};

/// A shard's fields and timers, by key and name.
pub type Contents = BTreeMap<(Slot, String, String), Box<[u8]>>;

#[derive(Clone, Default)]
pub struct Held {
    pub meta: Option<Meta>,
    pub contents: Contents,
}

#[derive(Default)]
pub struct Redis {
    pub shards: BTreeMap<Shard, Held>,
    pub snapshots: Vec<BTreeMap<Shard, Held>>,
}

pub fn change(contents: &mut Contents, change: &Change) {
    let name = (change.slot, change.key.to_string(), change.name.to_string());
    match &change.value {
        Some(value) => contents.insert(name, value.clone()),
        None => contents.remove(&name),
    };
}

fn held<'a>(model: &'a mut Model, shard: &Shard) -> &'a mut Held {
    model.redis.shards.entry(shard.clone()).or_default()
}

/// The shard, marked dirty, if the write meets its fence.
fn let_in<'a>(model: &'a mut Model, shard: &Shard, fence: Fence) -> Result<(&'a mut Meta, &'a mut Contents), Fault> {
    if held(model, shard).meta.as_ref().is_none_or(|meta| meta.fence != fence) {
        model.count("fenced write refused");
        return Err(Fault::State("fenced".into()));
    }
    let Held { meta, contents } = held(model, shard);
    let meta = meta.as_mut().unwrap();
    meta.dirty = true;
    Ok((meta, contents))
}

#[async_trait(?Send)]
impl Store for Link {
    async fn read(
        &self,
        shard: &Shard,
        wants: &[(&str, &ReadRequest)],
    ) -> Result<(Option<Meta>, Vec<ReadResult>), Fault> {
        self.call(Server::Redis, |model| {
            let Held { meta, contents } = held(model, shard);
            let find = |(key, want): &(&str, &ReadRequest)| {
                let own = contents.iter().filter(|((slot, of, _), _)| *slot == Slot::Field && of == key);
                let fields = own.map(|((.., name), value)| (name.as_str().into(), value.clone()));
                ReadResult::from_model(&fields.collect(), want)
            };
            Ok((meta.clone(), wants.iter().map(find).collect()))
        })
        .await
    }

    async fn names(&self, shard: &Shard, key: &str, limit: usize) -> Result<(Option<Meta>, Names), Fault> {
        let (meta, mut found) = self.read(shard, &[(key, &ReadRequest::all())]).await?;
        let fields = found.remove(0).fields;
        Ok((meta, Names { total: fields.len(), some: fields.into_iter().take(limit).map(|(name, _)| name).collect() }))
    }

    async fn keys(
        &self,
        shard: &Shard,
        range: &Range,
        limit: usize,
    ) -> Result<(Option<Meta>, Option<Vec<String>>), Fault> {
        self.call(Server::Redis, |model| {
            let Held { meta, contents } = held(model, shard);
            let keys = contents.keys().filter(|(slot, key, _)| *slot == Slot::Field && range.contains(key));
            let keys = std::collections::BTreeSet::from_iter(keys.map(|(_, key, _)| key.clone()));
            Ok((meta.clone(), Some(keys.into_iter().take(limit).collect())))
        })
        .await
    }

    async fn timers(&self, shard: &Shard, limit: usize) -> Result<(Option<Meta>, Vec<Timer>), Fault> {
        self.call(Server::Redis, |model| {
            let Held { meta, contents } = held(model, shard);
            let at = |value: &[u8]| Time::from_millis(std::str::from_utf8(value).unwrap().parse().unwrap());
            let timers = contents.iter().filter(|((slot, ..), _)| *slot == Slot::Timer);
            let mut timers: Vec<_> = timers
                .map(|((_, key, name), value)| Timer { at: at(value), key: key.clone(), name: name.clone() })
                .collect();
            timers.sort_by_key(|timer| timer.at);
            timers.truncate(limit);
            Ok((meta.clone(), timers))
        })
        .await
    }

    async fn lengths(&self, shard: &Shard, changes: &[&Change]) -> Result<Vec<Option<usize>>, Fault> {
        self.call(Server::Redis, |model| {
            let contents = &held(model, shard).contents;
            let length = |change: &&Change| {
                contents.get(&(change.slot, change.key.to_string(), change.name.to_string())).map(|value| value.len())
            };
            Ok(changes.iter().map(length).collect())
        })
        .await
    }

    async fn claim(&self, shard: &Shard, seen: Option<Epoch>, epoch: Epoch, lineage: &Lineage) -> Result<Meta, Fault> {
        self.call(Server::Redis, |model| {
            let old = held(model, shard).meta.clone();
            if old.as_ref().map(|meta| meta.fence.epoch) != seen {
                return Err(Fault::State("claimed meanwhile".into()));
            }
            if seen >= Some(epoch) {
                model.story.broken.push(format!("{} took shard {shard} back from {seen:?} to {epoch:?}", self.name));
            }
            let (position, fresh, dirty) =
                old.map_or((Fence::NOWHERE, Time::default(), true), |old| (old.fence.position, old.fresh, old.dirty));
            let meta = Meta { fence: Fence { epoch, position, writes: 0 }, lineage: lineage.clone(), fresh, dirty };
            Ok(held(model, shard).meta.insert(meta).clone())
        })
        .await
    }

    fn fitting(&self, changes: &[&Change]) -> usize {
        changes.len()
    }

    async fn apply(
        &self,
        shard: &Shard,
        fence: Fence,
        changes: &[&Change],
        to: Advance,
        when_full: WhenFull,
    ) -> Result<Applied, Fault> {
        self.call(Server::Redis, |model| {
            if when_full == WhenFull::Refuse && model.mishap(30) {
                return Ok(Applied::Full("Redis is full".into()));
            }
            let fails_after = model.mishap(60).then(|| model.random.usize(..=changes.len()));
            let (meta, contents) = let_in(model, shard, fence)?;
            changes[..fails_after.unwrap_or(changes.len())].iter().for_each(|one| change(contents, one));
            if fails_after.is_some() {
                return Err(Fault::Away("the script failed midway".into()));
            }
            (meta.fence.position, meta.fence.writes, meta.fresh, meta.dirty) =
                (to.position, fence.writes + 1, to.fresh, to.dirty);
            Ok(Applied::Done)
        })
        .await
    }

    async fn wipe(&self, shard: &Shard, fence: Fence, _: u64) -> Result<Wiped, Fault> {
        self.call(Server::Redis, |model| {
            let (meta, contents) = let_in(model, shard, fence)?;
            (meta.fence.position, meta.fence.writes) = (Fence::NOWHERE, fence.writes + 1);
            let (removed, left) = ((0..4).filter_map(|_| contents.pop_first()).count(), contents.len());
            if removed > 0 {
                model.count("wiped");
            }
            Ok(Wiped { cursor: left as u64, found: removed > 0 })
        })
        .await
    }
}
