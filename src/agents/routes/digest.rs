//! `GET /v1/lanes/{lane}/digest`: the latest digest, a later one when it comes, or a stream of them.

use std::rc::Rc;
use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;
use tidemark::http::{Host, Problem, Request, Response};
use tokio::time::timeout;

use crate::agents::lanes::events::{Digest, Revision};
use crate::agents::lanes::written_after;
use crate::agents::render::{Style, render};

const JSON: &str = "application/json";
const TEXT: &str = "text/plain";
const MARKDOWN: &str = "text/markdown";
const EVENTS: &str = "text/event-stream";

/// A wait that is shorter than this might end before Redis has answered at all.
const BRIEF: Duration = Duration::from_secs(1);

/// A stream says something this often, so that proxies keep it open, and a reader that has gone is noticed.
const HEARTBEAT: Duration = Duration::from_secs(10);

pub(super) async fn get(host: &Host, request: Request) -> Result<Response, Problem> {
    let format = request.preferred(&[JSON, TEXT, MARKDOWN, EVENTS]);
    let (after, wait) = (revision("after", request.query.get("after").map(String::as_str))?, super::wait(&request)?);
    if format == EVENTS {
        let resumed = revision("Last-Event-ID", request.header("last-event-id").filter(|id| !id.is_empty()))?;
        return follow(host.clone(), request, resumed.or(after).unwrap_or_default()).await;
    }
    let Request { processor, key: lane, .. } = &request;
    let (query, patience) = (written_after(after.unwrap_or_default()), wait.unwrap_or_default());
    let mut digest = if patience < BRIEF { host.view(processor, lane, &query).await?.map(Rc::new) } else { None };
    if digest.is_none() && !patience.is_zero() {
        digest = timeout(patience, host.wait_for(processor, lane, &query)).await.ok().transpose()?;
    }
    let page = |digest: &Value, style| {
        let digest =
            Digest::deserialize(digest).map_err(|why| Problem::new(500, format!("the digest is damaged: {why}")));
        digest.map(|digest| render(&digest, style))
    };
    Ok(match (digest, format) {
        (None, _) if after.is_none() && wait.is_none() => {
            return Err(Problem::not_found(format!("lane {lane:?} has no digest yet; wait for one with ?wait=30s")));
        }
        (None, _) => Response::new(204, JSON, String::new()),
        (Some(digest), TEXT) => Response::new(200, "text/plain; charset=utf-8", page(&digest, Style::Text)?),
        (Some(digest), MARKDOWN) => Response::new(200, "text/markdown; charset=utf-8", page(&digest, Style::Markdown)?),
        (Some(digest), _) => Response::json(200, &digest),
    })
}

fn revision(name: &str, text: Option<&str>) -> Result<Option<Revision>, Problem> {
    let number = text.map(|text| text.trim().parse()).transpose();
    number.map(|number| number.map(Revision)).map_err(|_| Problem::bad_request(format!("{name} must be a revision")))
}

/// Each event is the digest that is then the latest. It stands for any that a slow reader has missed.
async fn follow(
    host: Host,
    Request { processor, key: lane, .. }: Request,
    seen: Revision,
) -> Result<Response, Problem> {
    let first = host.view(&processor, &lane, &written_after(seen)).await?;
    let (opening, seen) = first.as_ref().map_or((String::new(), seen), event);
    let wait_after = move |seen| {
        let (host, processor, lane) = (host.clone(), processor.clone(), lane.clone());
        Box::pin(async move { host.wait_for(&processor, &lane, &written_after(seen)).await })
    };
    let start = (Some(format!("retry: 1000\n\n{opening}")), wait_after(seen));
    Ok(Response::parts(EVENTS, start, move |(opening, mut wait)| {
        let wait_after = wait_after.clone();
        async move {
            if let Some(opening) = opening {
                return Some((opening, (None, wait)));
            }
            // One wait outlasts the heartbeats, so that Redis is not read again for each.
            let Ok(digest) = timeout(HEARTBEAT, &mut wait).await else { return Some((":\n\n".into(), (None, wait))) };
            let (part, seen) = event(&*digest.ok()?);
            Some((part, (None, wait_after(seen))))
        }
    }))
}

fn event(digest: &Value) -> (String, Revision) {
    let revision = Revision(digest["revision"].as_u64().unwrap_or(u64::MAX));
    (format!("id: {revision}\ndata: {digest}\n\n"), revision)
}
