//! What must hold of everything that was committed.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;

use super::counter::{Followed, Input, Output};
use super::link::Model;
use super::redis::{Contents, change};
use crate::record::Time;
use crate::runtime::changelog::{self, Logged};
use crate::runtime::{Epoch, Shard, TaskId};
use crate::state::{CLEARED, Cleared, EVENT_TIMERS, Slot, is_reserved};

/// The committed values of an output topic.
pub fn written<T: DeserializeOwned>(model: &Model, topic: &str) -> Vec<T> {
    let records = model.broker.history.get(&TaskId { topic: topic.into(), partition: 0 }).into_iter().flatten();
    records.map(|(_, record)| serde_json::from_slice(record.value.as_deref().unwrap()).unwrap()).collect()
}

/// Every input and timer counted once, on the state that the last left, and no timer before its barrier.
pub fn check_outputs(sent: &[(Time, Input)], outputs: &[Output]) -> Result<(), String> {
    let mut last: BTreeMap<&str, &Output> = BTreeMap::new();
    for (at, output) in outputs.iter().enumerate() {
        let before = last.insert(&output.key, output);
        if (output.revision - 1, output.previous)
            != (before.map_or(0, |one| one.revision), before.map(|one| one.number))
        {
            return Err(format!("{output:?} follows {before:?}"));
        }
        let is_read = |input: &Input| {
            input.poison || outputs[..at].iter().any(|one| one.number == input.number && one.due.is_none())
        };
        if let Some((_, unread)) =
            sent.iter().find(|(time, input)| Some(*time) < output.due && input.key == output.key && !is_read(input))
        {
            return Err(format!("{output:?} fired before {unread:?} was read"));
        }
    }
    for (_, input) in sent {
        let count =
            |fired: bool| outputs.iter().filter(|one| one.number == input.number && one.due.is_some() == fired).count();
        if (count(false), count(true))
            != (usize::from(!input.poison), usize::from(!input.poison && input.timer.is_some()))
        {
            return Err(format!("{input:?} was counted {} times and fired {} times", count(false), count(true)));
        }
    }
    Ok(())
}

/// Each of the follower's timers fired once, after the counter's timers up to its time had reached it.
pub fn check_followed(outputs: &[Output], followed: &[Followed]) -> Result<(), String> {
    for fired in followed {
        let is_earlier = |one: &&Output| one.key == fired.key && one.due.is_some_and(|due| due <= fired.due);
        if let Some(late) = outputs.iter().filter(is_earlier).find(|one| one.revision > fired.revision) {
            return Err(format!("{fired:?} fired before {late:?} had reached it"));
        }
    }
    let set = sorted(outputs.iter().filter(|one| one.sets.is_some()).map(|one| one.number));
    let fired = sorted(followed.iter().map(|one| one.number));
    if set == fired { Ok(()) } else { Err(format!("the follower set the timers {set:?}, and fired {fired:?}")) }
}

/// The dead letters are the poisoned inputs, each once.
pub fn check_dead_letters(sent: &[(Time, Input)], letters: &[serde_json::Value]) -> Result<(), String> {
    let poisoned = sorted(sent.iter().filter(|(_, input)| input.poison).map(|(_, input)| input.number));
    let dead = sorted(letters.iter().map(|letter| letter["number"].as_u64().unwrap()));
    if poisoned == dead { Ok(()) } else { Err(format!("{poisoned:?} were poisoned, and {dead:?} are dead letters")) }
}

fn sorted(numbers: impl Iterator<Item = u64>) -> Vec<u64> {
    let mut numbers: Vec<_> = numbers.collect();
    numbers.sort_unstable();
    numbers
}

/// Each committed batch is of the task's latest claim.
pub fn check_epochs(model: &Model) -> Result<(), String> {
    let logs =
        model.broker.history.iter().filter(|(id, _)| id.topic.ends_with("-changelog") || id.topic.ends_with("-claims"));
    let mut claims = BTreeMap::new();
    for (offset, record) in logs.flat_map(|(_, records)| records) {
        match changelog::read(record)? {
            Logged::Checkpoint(task, checkpoint) if checkpoint.claim => _ = claims.insert(task, Epoch(*offset)),
            Logged::Checkpoint(task, checkpoint) if checkpoint.epoch.as_ref() != claims.get(&task) => {
                return Err(format!("{task} committed {checkpoint:?} after the claim {:?}", claims.get(&task)));
            }
            _ => {}
        }
    }
    Ok(())
}

/// Each shard holds just what its changelog adds up to.
pub fn check_redis(model: &Model) -> Result<(), String> {
    for (id, records) in model.broker.history.iter().filter(|(id, _)| id.topic.ends_with("-changelog")) {
        let mut wanted = Contents::new();
        for record in records.values() {
            if let Logged::Change(one) = changelog::read(record)? {
                change(&mut wanted, &one);
            }
        }
        let held = model
            .redis
            .shards
            .get(&Shard {
                processor: id.topic.trim_start_matches("sim-").trim_end_matches("-changelog").into(),
                partition: id.partition,
            })
            .cloned()
            .unwrap_or_default();
        if held.contents != wanted || held.meta.is_none_or(|meta| meta.dirty) {
            return Err(format!("Redis has {:?} where {id} has {wanted:?}", held.contents));
        }
    }
    Ok(())
}

/// Nothing is left to purge, and each field is under its key's present name.
pub fn check_purged(model: &Model) -> Result<(), String> {
    for contents in model.redis.shards.values().map(|held| &held.contents) {
        let mut present = Vec::new();
        for ((_, _, key), value) in contents.iter().filter(|((_, stored_key, _), _)| stored_key == CLEARED) {
            let cleared = Cleared::read(key, value)?.filter(|cleared| cleared.stale.is_empty());
            present.push((key, Cleared::stored_key(key, cleared.ok_or(format!("{key} is not purged"))?.current)));
        }
        let is_left_over = |stored_key: &String| match is_reserved(stored_key) {
            true => {
                !["", CLEARED, EVENT_TIMERS].contains(&&**stored_key)
                    && present.iter().all(|(_, name)| name != stored_key)
            }
            false => present.iter().any(|(key, _)| *key == stored_key),
        };
        if let Some(field) = contents.keys().find(|(slot, key, _)| *slot == Slot::Field && is_left_over(key)) {
            return Err(format!("{field:?} was left behind"));
        }
    }
    Ok(())
}

/// True if a key that was renamed has gone back to its own name.
pub fn has_moved_back(model: &Model) -> bool {
    let records = model.broker.history.values().flat_map(BTreeMap::values);
    records
        .filter(|record| record.value.is_none())
        .any(|record| matches!(changelog::read(record), Ok(Logged::Change(change)) if *change.key == *CLEARED))
}
