//! The routes that say how the application is: its tasks, its instances, its flagged keys and its graph.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Value, json};

use super::document::{Document, Handler};
use super::{Backend, Host, Problem};
use crate::api::{Flag, Query};
use crate::engine::{Plan, Step};
use crate::record::Time;
use crate::redis::{MAX_ITEMS, take_paging};
use crate::runtime::{Dependency, InstanceStatus, MAX_FLAGGED, TaskStatus};
use crate::topology::description::Graph;

/// How long to wait for word of the other instances, before answering for this one alone.
const INSTANCES_WITHIN: Duration = Duration::from_secs(2);

pub(super) fn tasks(backend: &Backend) -> Value {
    backend.board.tasks().iter().map(row).collect()
}

pub(super) async fn instances(backend: &Backend) -> Value {
    let (instances, incomplete) = all(backend).await;
    json!({
        "instance": backend.instance,
        "now": Time::now().to_string(),
        "instances": Value::from_iter(instances.iter().map(describe)),
        "incomplete": incomplete,
        "expected_tasks": backend.board.expected_tasks(),
        "kafka_away": backend.board.why(&Dependency::Kafka),
    })
}

/// An instance as the API gives it.
pub(crate) fn describe(
    InstanceStatus { instance, version, waiting, tasks, topology, phase, silence }: &InstanceStatus,
) -> Value {
    let (tasks, silent_for): (Value, _) = (tasks.iter().map(row).collect(), (*silence).max(0) as f64 / 1e3);
    json!({
        "instance": instance, "version": version, "waiting": waiting, "tasks": tasks, "silent_for": silent_for,
        "topology": topology, "phase": phase,
    })
}

/// Every instance by name, with this one as it is now, and why others may be missing.
async fn all(Backend { instance, board, lookup, .. }: &Backend) -> (Vec<InstanceStatus>, Option<String>) {
    let (mut instances, incomplete) = match tokio::time::timeout(INSTANCES_WITHIN, lookup.instances()).await {
        Ok(Ok(instances)) => (instances, None),
        Ok(Err(why)) => (Vec::new(), Some(why.to_string())),
        Err(_) => (Vec::new(), Some("Redis does not answer".into())),
    };
    instances.retain(|other| other.instance != *instance);
    instances.push(board.describe(instance));
    instances.sort_by(|a, b| a.instance.cmp(&b.instance));
    (instances, incomplete)
}

/// A task as the API gives it, which stays the same when the form that instances share in Redis changes.
fn row(task: &TaskStatus) -> Value {
    json!({
        "topic": task.topic,
        "partition": task.partition,
        "state": task.state,
        "epoch": task.epoch,
        "offset": task.offset,
        "lag": task.lag,
        "refusal": task.refusal,
        "stage": task.stage,
        "detail": task.detail,
        "restore": task.restore.map(|restore| json!({"done": restore.done, "total": restore.total})),
        "barrier_wait": task.barrier_wait,
        "held": task.flagged.count,
        "pending": task.pending.count,
        "pending_since": task.pending.since.map(|since| since.to_string()),
        "time": task.time.map(|time| time.to_string()),
        "held_by": task.held_by,
        "paused_for": task.paused_for,
    })
}

/// Flagged keys.
#[derive(Default)]
pub(crate) struct Held {
    /// Some or all of them: since when, the processor, the key and the count.
    some: Vec<(Time, String, String, u64)>,
    keys: u64,
    count: u64,
}

/// The tasks' reports have the first keys, and cost next to nothing. Redis has them all.
pub(super) async fn held(host: &Host, mut query: Query) -> Result<Value, Problem> {
    let (after, is_paged) =
        (query.remove("after").map(|after| cursor(&after)).transpose()?, query.contains_key("limit"));
    let limit = (is_paged || after.is_some()).then(|| take_paging(&mut query, MAX_ITEMS)).transpose()?.map(|it| it.1);
    if after.is_none() && limit.is_none_or(|limit| limit <= MAX_FLAGGED) {
        let (instances, incomplete) = all(host.backend()).await;
        return Ok(Held::reported(&instances).page(None, limit, incomplete));
    }
    let (plan, mut held) = (&host.topology().plan, Held::default());
    for (index, step) in plan.processors.iter().enumerate() {
        let flags = host.in_turn(host.backend().lookup.flags(plan, index)).await?;
        held.add(&step.name, &flags, flags.len() as u64, flags.iter().map(|(_, flag)| flag.count).sum());
    }
    Ok(held.page(after, limit, None))
}

/// Reads a `next`.
fn cursor(after: &str) -> Result<(Time, String, String), Problem> {
    let mut parts = after.splitn(3, ':');
    let mut read =
        || Some((Time::from_millis(parts.next()?.parse().ok()?), parts.next()?.into(), parts.next()?.into()));
    read().ok_or_else(|| Problem::bad_request("after must be the `next` of a page"))
}

impl Held {
    pub fn reported(instances: &[InstanceStatus]) -> Self {
        // An instance that has died is listed a little longer, with tasks that have since moved on.
        let mut tasks: Vec<&TaskStatus> = instances.iter().flat_map(|instance| &instance.tasks).collect();
        tasks.sort_by_key(|task| Reverse(task.epoch));
        let (mut newest, mut held) = (BTreeMap::new(), Self::default());
        for task in tasks {
            newest.entry((&task.topic, task.partition)).or_insert(task);
        }
        for TaskStatus { stage, flagged, .. } in newest.into_values() {
            held.add(stage, &flagged.oldest, flagged.keys, flagged.count);
        }
        held
    }

    fn add(&mut self, processor: &str, some: &[(String, Flag)], keys: u64, count: u64) {
        self.some.extend(some.iter().map(|(key, flag)| (flag.since, processor.to_owned(), key.clone(), flag.count)));
        (self.keys, self.count) = (self.keys + keys, self.count + count);
    }

    /// Longest held first.
    pub fn page(
        mut self,
        after: Option<(Time, String, String)>,
        limit: Option<usize>,
        incomplete: Option<String>,
    ) -> Value {
        self.some.sort();
        let is_passed = |it: &(Time, String, String, u64)| {
            after.as_ref().is_some_and(|at| (it.0, &it.1, &it.2) <= (at.0, &at.1, &at.2))
        };
        let (passed, rest) = self.some.split_at(self.some.partition_point(is_passed));
        let page = &rest[..limit.unwrap_or(usize::MAX).min(rest.len())];
        let more = self.keys.saturating_sub((passed.len() + page.len()) as u64);
        let next = page.last().filter(|_| more > 0 && limit.is_some());
        let row = |(since, processor, key, count): &(Time, _, _, _)| json!({"processor": processor, "key": key, "held": count, "since": since.to_string()});
        json!({
            "held_total": self.count,
            "keys": Value::from_iter(page.iter().map(row)),
            "more": more,
            "incomplete": incomplete,
            "keys_total": self.keys,
            "next": next.map(|(since, processor, key, _)| format!("{}:{processor}:{key}", since.millis())),
        })
    }
}

pub(super) fn topology(plan: &Plan, document: &Document) -> Value {
    let Graph { nodes, edges } = Graph::of(plan);
    let filters = |handler, kind| {
        let parameters = document.of_type(handler, kind).into_iter().flat_map(|operation| &operation.parameters);
        Value::from_iter(parameters.filter(|(_, values)| !values.is_empty()).map(|filter| json!(filter)))
    };
    let processors = plan.processors.iter().map(|step @ Step { name, kind, profile, .. }| {
        json!({
            "name": name, "type": kind, "key_label": profile.key_label, "lists": profile.lists,
            "table": step.has_rows(), "windows": step.has_windows(), "pending": profile.has_pending,
            "view_filters": filters(Handler::View, kind), "list_filters": filters(Handler::List, kind),
        })
    });
    let (application, processors) = (&plan.application, Value::from_iter(processors));
    json!({"application": application, "nodes": nodes, "edges": edges, "processors": processors, "held": plan.flag_words})
}
