//! The routes under `/v1`. Any instance answers for any key, since all read the same Redis.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use actix_web::http::StatusCode;
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use super::Backend;
use super::reply::Problem;
use crate::api::Query;
use crate::engine::{Plan, Step};
use crate::record::Time;
use crate::redis::LookupError;
use crate::runtime::{InstanceStatus, TaskStatus};
use crate::state::Range;
use crate::text::percent_decode;
use crate::topology::description::Graph;

/// A look-up may load all of a large key, so only this many run at once.
const MAX_LOOKUPS: usize = 4;

/// How long a look-up may take, its wait for a turn included.
const LOOKUP_WITHIN: Duration = Duration::from_secs(20);

/// How long to wait for word of the other instances, before answering for this one alone.
const INSTANCES_WITHIN: Duration = Duration::from_secs(2);

/// The longest key that a processor can have.
const MAX_KEY: usize = 1024;

/// How many keys are listed.
const DEFAULT_KEYS: usize = 100;
const MAX_KEYS: usize = 10_000;
const MAX_ROWS: usize = 1_000;

pub(super) struct Api {
    backend: Backend,
    turns: Semaphore,
}

impl Api {
    pub fn new(backend: Backend) -> Self {
        Self { backend, turns: Semaphore::new(MAX_LOOKUPS) }
    }

    pub fn backend(&self) -> &Backend {
        &self.backend
    }

    pub async fn answer(&self, path: &str, query: &str) -> Result<Value, Problem> {
        let Backend { plan, instance, board, .. } = &self.backend;
        match path {
            "/v1/tasks" => Ok(board.tasks().iter().map(row).collect()),
            "/v1/topology" => Ok(topology(plan)),
            "/v1/instances" => {
                let (instances, incomplete) = self.instances().await;
                let instances: Value = instances.iter().map(describe).collect();
                let now = Time::now().to_string();
                Ok(json!({"instance": instance, "now": now, "instances": instances, "incomplete": incomplete}))
            }
            "/v1/held" => {
                let (instances, incomplete) = self.instances().await;
                Ok(held(&instances, incomplete))
            }
            _ if let Some(processor) = path.strip_prefix("/v1/keys/") => {
                self.keys(named(plan, processor)?, &parameters(query)?).await
            }
            _ if let Some(rest) = path.strip_prefix("/v1/tables/") => self.table(rest, query).await,
            _ => self.view(Wanted::parse(plan, path, query)?).await,
        }
    }

    /// Every instance by name, with this one as it is now, and why others may be missing.
    async fn instances(&self) -> (Vec<InstanceStatus>, Option<String>) {
        let Backend { instance, board, lookup, .. } = &self.backend;
        let (mut instances, incomplete) = match tokio::time::timeout(INSTANCES_WITHIN, lookup.instances()).await {
            Ok(Ok(instances)) => (instances, None),
            Ok(Err(why)) => (Vec::new(), Some(why.to_string())),
            Err(_) => (Vec::new(), Some("Redis does not answer".into())),
        };
        instances.retain(|other| other.instance != *instance);
        let (instance, version) = (instance.clone(), env!("CARGO_PKG_VERSION").into());
        instances.push(InstanceStatus { instance, version, tasks: board.tasks(), waiting: board.waiting() });
        instances.sort_by(|a, b| a.instance.cmp(&b.instance));
        (instances, incomplete)
    }

    async fn view(&self, Wanted { processor, key, query }: Wanted) -> Result<Value, Problem> {
        let Backend { plan, lookup, .. } = &self.backend;
        let (found, name) =
            (self.in_turn(lookup.view(plan, processor, &key, &query)).await?, &plan.processors[processor].name);
        found.ok_or_else(|| Problem::not_found(format!("processor {name} has nothing under {key:?}")))
    }

    /// One row if a key is given, and else a page of them.
    async fn table(&self, path: &str, query: &str) -> Result<Value, Problem> {
        let Backend { plan, lookup, .. } = &self.backend;
        let ((name, key), mut wanted) = (head(path), parameters(query)?);
        let processor = plan.table(&decode(name)?).map_err(Problem::not_found)?;
        if let Some(key) = if key.is_empty() { wanted.remove("key") } else { Some(decode(key)?) } {
            let found = self.in_turn(lookup.row(plan, processor, &key, &wanted)).await?;
            return found.ok_or_else(|| Problem::not_found(format!("table {name} has no row {key:?}")));
        }
        let (range, limit) = page(&wanted, MAX_ROWS)?;
        let (rows, next) = self.in_turn(lookup.rows(plan, processor, range, limit)).await?;
        Ok(json!({"rows": rows, "next": next}))
    }

    async fn keys(&self, processor: usize, query: &Query) -> Result<Value, Problem> {
        let (range, limit) = page(query, MAX_KEYS)?;
        let mut keys = self.in_turn(self.backend.lookup.keys(&self.backend.plan, processor, &range, limit + 1)).await?;
        let next = (keys.len() > limit).then(|| keys[limit - 1].clone());
        keys.truncate(limit);
        Ok(json!({"keys": keys, "next": next}))
    }

    async fn in_turn<T>(&self, look_up: impl Future<Output = Result<T, LookupError>>) -> Result<T, Problem> {
        let answer = async {
            let _turn = self.turns.acquire().await;
            look_up.await
        };
        let late = |_| Problem::unavailable(format!("no answer from Redis in {} s", LOOKUP_WITHIN.as_secs()));
        tokio::time::timeout(LOOKUP_WITHIN, answer).await.map_err(late)?.map_err(|why| match why {
            LookupError::Unavailable { .. } => Problem::unavailable(why.to_string()),
            LookupError::Query { .. } => Problem::bad_request(why.to_string()),
            LookupError::Failed { .. } => Problem::new(StatusCode::INTERNAL_SERVER_ERROR, why.to_string()),
        })
    }
}

/// The range and the number of keys that a list's parameters ask for.
fn page(query: &Query, most: usize) -> Result<(Range, usize), Problem> {
    if query.keys().any(|name| !["prefix", "after", "limit"].contains(&name.as_str())) {
        return Err(Problem::bad_request("the parameters are prefix, after and limit"));
    }
    let limit = query.get("limit").map_or(Some(DEFAULT_KEYS), |limit| limit.parse().ok());
    let limit = limit.filter(|limit| (1..=most).contains(limit));
    let limit = limit.ok_or_else(|| Problem::bad_request(format!("limit must be a whole number from 1 to {most}")))?;
    let range = Range::prefix(query.get("prefix").map_or("", String::as_str));
    Ok((query.get("after").map_or(range.clone(), |after| range.after(after)), limit))
}

/// A look-up.
#[derive(Debug, PartialEq)]
pub(super) struct Wanted {
    pub processor: usize,
    pub key: String,
    /// The parameters that are left for the processor.
    pub query: Query,
}

impl Wanted {
    /// Reads `/v1/processors/NAME/KEY`, or `/v1/TYPE/KEY` for a type with a route. The key may come as `?key=`
    /// instead, since browsers and proxies rewrite a path that holds `..` or `%2F`.
    pub fn parse(plan: &Plan, path: &str, query: &str) -> Result<Self, Problem> {
        let no_route = || Problem::not_found("no such route");
        let (collection, rest) = head(path.strip_prefix("/v1/").ok_or_else(no_route)?);
        let mut query = parameters(query)?;
        let (processor, key) = match collection {
            "processors" if !rest.is_empty() => {
                let (name, key) = head(rest);
                (named(plan, name)?, key)
            }
            kind if plan.routes.iter().any(|route| route == kind) => {
                (of_type(plan, kind, query.remove("processor"))?, rest)
            }
            _ => return Err(no_route()),
        };
        let key = if key.is_empty() { query.remove("key").unwrap_or_default() } else { decode(key)? };
        if key.is_empty() || key.len() > MAX_KEY {
            return Err(Problem::bad_request(format!("name a key of 1 to {MAX_KEY} bytes, in the path or as ?key=")));
        }
        Ok(Self { processor, key, query })
    }
}

fn decode(part: &str) -> Result<String, Problem> {
    percent_decode(part).ok_or_else(|| Problem::bad_request("the URL is not percent-encoded UTF-8: % is %25"))
}

fn parameters(query: &str) -> Result<Query, Problem> {
    let pairs = query.split('&').filter(|pair| !pair.is_empty()).map(|pair| pair.replace('+', " "));
    let pairs = pairs.map(|pair| {
        let (name, value) = pair.split_once('=').unwrap_or((&pair, ""));
        Ok((decode(name)?, decode(value)?))
    });
    pairs.collect()
}

/// The processor whose name is this part of a path.
fn named(plan: &Plan, name: &str) -> Result<usize, Problem> {
    let name = decode(name)?;
    let unknown = || Problem::not_found(format!("the topology has no processor {name:?} that keeps state"));
    plan.processor(&name).ok_or_else(unknown)
}

fn head(path: &str) -> (&str, &str) {
    path.split_once('/').unwrap_or((path, ""))
}

/// The processor of a type, which must be named if there are several.
fn of_type(plan: &Plan, kind: &str, name: Option<String>) -> Result<usize, Problem> {
    let all: Vec<_> = plan.processors.iter().filter(|node| node.kind == kind).map(|node| node.name.as_str()).collect();
    let name = match (&all[..], name.as_deref()) {
        ([], _) => return Err(Problem::not_found(format!("the topology has no processor of type {kind}"))),
        (_, Some(name)) => name,
        ([only], None) => only,
        (_, None) => return Err(Problem::bad_request(format!("choose with ?processor= among {}", all.join(", ")))),
    };
    plan.processor(name).filter(|_| all.contains(&name)).ok_or_else(|| {
        Problem::not_found(format!("no processor of type {kind} is named {name:?}: there is {}", all.join(", ")))
    })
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
        "time": task.time.map(|time| time.to_string()),
        "held_by": task.held_by,
        "paused_for": task.paused_for,
    })
}

fn describe(status: &InstanceStatus) -> Value {
    let tasks: Value = status.tasks.iter().map(row).collect();
    json!({"instance": status.instance, "version": status.version, "waiting": status.waiting, "tasks": tasks})
}

/// The flagged keys, longest held first.
pub(super) fn held(instances: &[InstanceStatus], incomplete: Option<String>) -> Value {
    // An instance that has died is listed a little longer, with tasks that have since moved on.
    let mut tasks: Vec<&TaskStatus> = instances.iter().flat_map(|instance| &instance.tasks).collect();
    tasks.sort_by_key(|task| Reverse(task.epoch));
    let mut newest = BTreeMap::new();
    for task in tasks {
        newest.entry((&task.topic, task.partition)).or_insert(task);
    }
    let tasks = || newest.values();
    let mut keys: Vec<_> = tasks().flat_map(|task| task.flagged.oldest.iter().map(|key| (&task.stage, key))).collect();
    keys.sort_by_key(|(stage, (key, flag))| (flag.since, *stage, key));
    let total: u64 = tasks().map(|task| task.flagged.keys).sum();
    let rows = keys.iter().map(|(processor, (key, flag))| {
        json!({"processor": processor, "key": key, "held": flag.count, "since": flag.since.to_string()})
    });
    json!({
        "held_total": tasks().map(|task| task.flagged.count).sum::<u64>(),
        "keys": rows.collect::<Vec<_>>(),
        "more": total.saturating_sub(keys.len() as u64),
        "incomplete": incomplete,
    })
}

fn topology(plan: &Plan) -> Value {
    let Graph { nodes, edges } = Graph::of(plan);
    let processor = |step @ Step { name, kind, profile, .. }: &Step<_>| json!({"name": name, "type": kind, "key_label": profile.key_label, "lists": profile.lists, "table": step.has_rows(), "windows": step.has_windows()});
    let (application, processors) = (&plan.application, Value::from_iter(plan.processors.iter().map(processor)));
    json!({"application": application, "nodes": nodes, "edges": edges, "processors": processors, "held": plan.flag_words})
}
