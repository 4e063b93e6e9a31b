//! Finds the tasks that have input and commit none of it, and says why.
//!
//! It looks from outside and asks Kafka itself, since a stuck task cannot report, and a stuck reader knows no end.

use std::collections::BTreeMap;
use std::slice;
use std::sync::Arc;

use futures_util::future::join_all;
use tokio::time::{Instant, sleep};

use super::status::Stall;
use super::{Activity, Dependency, Edge, Instance, Progress, TaskId, TaskStatus};

/// How many times a task is looked at before it counts as stalled.
const LOOKS: u32 = 6;

/// How far a task had come at the last look, and since when it has had input there.
struct Seen {
    progress: (Option<i64>, Option<Progress>),
    waiting: Option<Instant>,
}

pub(super) async fn watch(instance: Arc<Instance>) {
    let mut seen = BTreeMap::new();
    loop {
        sleep(instance.config.stall_after / LOOKS).await;
        let looks = instance.services.board.own_tasks().into_iter().map(|(task, status)| {
            let (instance, before) = (&instance, seen.remove(&task));
            async move { (task.clone(), look(instance, &task, &status, before).await) }
        });
        seen = BTreeMap::from_iter(join_all(looks).await);
    }
}

async fn look(instance: &Instance, task: &TaskId, status: &TaskStatus, before: Option<Seen>) -> Seen {
    let (board, progress) = (&instance.services.board, (status.offset, status.restore));
    let waiting = match before.filter(|before| before.progress == progress) {
        // One that is paused is sound, and names the one that may not be.
        Some(before) if has_input(instance, task, status).await && status.paused_for.is_none() => {
            Some(before.waiting.unwrap_or_else(Instant::now))
        }
        _ => None,
    };
    let patience = instance.config.stall_after + instance.config.commit_interval;
    let stall = match waiting.map(|since| since.elapsed()).filter(|lasted| *lasted >= patience) {
        Some(lasted) => Some(Stall { lasted, cause: cause(instance, task, status).await }),
        None => None,
    };
    match (&status.stall, &stall) {
        // A task that waits, is refused or has failed has said so itself.
        (old, Some(new)) if status.detail.is_none() && old.as_ref().is_none_or(|old| old.cause != new.cause) => {
            tracing::warn!(%task, "the task is stalled: {new}");
        }
        (Some(_), None) => tracing::info!(%task, "the task goes on"),
        _ => {}
    }
    board.update(task, |status| status.stall = stall);
    Seen { progress, waiting }
}

async fn has_input(instance: &Instance, task: &TaskId, status: &TaskStatus) -> bool {
    let Some(offset) = status.offset else { return true };
    let Ok(end) = instance.services.log.offsets(slice::from_ref(task), Edge::End).await else {
        // A partition that no broker serves may have any input.
        return true;
    };
    instance.services.board.update(task, |status| status.lag = status.offset.map(|offset| (end[0] - offset).max(0)));
    end[0] > offset
}

async fn cause(instance: &Instance, task: &TaskId, status: &TaskStatus) -> String {
    let because = |what: &str, dependency: Dependency| match instance.services.board.why(&dependency) {
        Some(why) => format!("{what}: {why}"),
        None => what.to_owned(),
    };
    match status.activity {
        Activity::Reading => match instance.services.log.offsets(slice::from_ref(task), Edge::Stable).await {
            Ok(stable) if Some(stable[0]) <= status.offset => format!(
                "a producer's transaction is open at offset {}; if it lasts, see `kafka-transactions.sh find-hanging`",
                stable[0]
            ),
            Ok(_) => "Kafka delivers none of its records".to_owned(),
            Err(why) => format!("its partition cannot be read: {why}"),
        },
        Activity::Processing => "a processor has not returned".to_owned(),
        Activity::Committing => because("its transaction does not commit", Dependency::Commits(instance.kind(task))),
        Activity::ReadingState => because("Redis does not answer a read", Dependency::Redis),
        Activity::WritingState if instance.services.board.is_missing(&Dependency::RedisMemory) => {
            because("Redis does not take its changes", Dependency::RedisMemory)
        }
        Activity::WritingState => because("Redis does not take its changes", Dependency::Redis),
        Activity::Rereading => "a record that is to be a dead letter cannot be read from its source".to_owned(),
        Activity::FetchingSchemas => because("it waits for a schema", Dependency::SchemaRegistry),
        Activity::AwaitingEarlierOwner => {
            because("it waits for an earlier owner's transaction to end", Dependency::Kafka)
        }
        Activity::Restoring => "its restore makes no progress".to_owned(),
    }
}
