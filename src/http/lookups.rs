//! The routes that read processors' state. Any instance answers for any key, since all read the same Redis.

use serde_json::{Value, json};

use super::server::decode;
use super::{Host, Problem};
use crate::api::Query;
use crate::engine::Plan;
use crate::redis::{MAX_ITEMS, take_paging};

const MAX_KEYS: usize = 10_000;

pub(super) async fn view(host: &Host, processor: usize, key: &str, query: &Query) -> Result<Value, Problem> {
    let name = &host.topology().plan.processors[processor].name;
    let found = host.view(name, key, query).await?;
    found.ok_or_else(|| Problem::not_found(format!("processor {name} has nothing under {key:?}")))
}

/// The items are under the name of the type, if the path has that.
pub(super) async fn list(host: &Host, processor: usize, kind: Option<&str>, query: Query) -> Result<Value, Problem> {
    let (items, next) = host.in_turn(host.backend().lookup.list(&host.topology().plan, processor, query)).await?;
    Ok(json!({kind.unwrap_or("items"): items, "next": next}))
}

/// One row if a key is given, and else a page of them.
pub(super) async fn table(host: &Host, table: usize, key: Option<&str>, mut query: Query) -> Result<Value, Problem> {
    let (plan, lookup) = (&host.topology().plan, &host.backend().lookup);
    if let Some(key) = key {
        let (found, name) = (host.in_turn(lookup.row(plan, table, key, &query)).await?, &plan.processors[table].name);
        return found.ok_or_else(|| Problem::not_found(format!("table {name} has no row {key:?}")));
    }
    let (range, limit) = take_paging(&mut query, MAX_ITEMS)?;
    if !query.is_empty() {
        return Err(Problem::bad_request("from and to go with a key"));
    }
    let (rows, next) = host.in_turn(lookup.rows(plan, table, range, limit)).await?;
    Ok(json!({"rows": rows, "next": next}))
}

pub(super) async fn keys(host: &Host, processor: usize, mut query: Query) -> Result<Value, Problem> {
    let (range, limit) = take_paging(&mut query, MAX_KEYS)?;
    let mut keys =
        host.in_turn(host.backend().lookup.keys(&host.topology().plan, processor, &range, limit + 1)).await?;
    let next = (keys.len() > limit).then(|| keys[limit - 1].clone());
    keys.truncate(limit);
    Ok(json!({"keys": keys, "next": next}))
}

/// The processor whose name is this part of a path.
pub(super) fn named(plan: &Plan, name: &str, is_table: bool) -> Result<usize, Problem> {
    let name = decode(name)?;
    let unknown = || format!("the topology has no processor {name:?} that keeps state");
    if is_table { plan.table(&name) } else { plan.processor(&name).ok_or_else(unknown) }.map_err(Problem::not_found)
}

/// The processor of a type, which must be named if there are several.
pub(super) fn of_type(plan: &Plan, kind: &str, name: Option<String>) -> Result<usize, Problem> {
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
