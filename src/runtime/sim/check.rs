//! What must hold of everything that was committed.

use std::collections::BTreeMap;

use super::counter::{Input, Output};
use super::link::Model;
use super::redis::{Contents, change};
use crate::event::Time;
use crate::runtime::changelog::{self, Logged};
use crate::runtime::{Epoch, Shard, TaskId};

pub fn outputs(model: &Model) -> Vec<Output> {
    let records = model.broker.history.get(&TaskId { topic: "out".into(), partition: 0 }).into_iter().flatten();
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
        let is_read = |input: &Input| outputs[..at].iter().any(|one| one.number == input.number && one.due.is_none());
        if let Some((_, unread)) =
            sent.iter().find(|(time, input)| Some(*time) < output.due && input.key == output.key && !is_read(input))
        {
            return Err(format!("{output:?} fired before {unread:?} was read"));
        }
    }
    for (_, input) in sent {
        let count =
            |fired: bool| outputs.iter().filter(|one| one.number == input.number && one.due.is_some() == fired).count();
        if (count(false), count(true)) != (1, usize::from(input.timer.is_some())) {
            return Err(format!("{input:?} was counted {} times and fired {} times", count(false), count(true)));
        }
    }
    Ok(())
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
            .get(&Shard { processor: "count".into(), partition: id.partition })
            .cloned()
            .unwrap_or_default();
        if held.contents != wanted || held.meta.is_none_or(|meta| meta.dirty) {
            return Err(format!("Redis has {:?} where {id} has {wanted:?}", held.contents));
        }
    }
    Ok(())
}
