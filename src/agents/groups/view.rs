//! Describes a group for `tidemark group` and `/v1/groups/{id}`.

use std::borrow::Cow;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Groups;
use super::fact::Claim;
use super::ledger::{Ledger, Standing, Trust};
use super::state::{self, KEPT_REJECTIONS, MEMBER_PREFIX, Member, Place, Rejected, State};
use crate::agents::values::truth;
use tidemark::{Context, Error, Query, Range, Result};

pub(crate) const DEFAULT_PAGE: usize = 100;

/// The most members in one page, and the most that one look-up searches for a status.
const MAX_PAGE: usize = 10_000;

/// A group's ledger, with a page of its members and its latest rejections.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct View<'a> {
    #[serde(flatten)]
    pub ledger: Ledger<'a>,
    /// Whether `reason` holds by the `started` and the terminals that now stand. Null while the group is open.
    pub founded: Option<bool>,
    pub started: Option<Started<'a>>,
    pub min_success: Option<u64>,
    pub deadline: Option<String>,
    /// Standing terminals that are timed after the deadline.
    pub late: u64,
    pub lane: Cow<'a, str>,
    /// When retention ends, unless the group changes.
    pub expires: String,
    /// In order of id.
    pub members: Vec<Row<'a>>,
    /// The `after` of the next page.
    pub next: Option<Cow<'a, str>>,
    /// Oldest first.
    pub rejections: Vec<RejectionRow>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Started<'a> {
    pub trust: Trust,
    pub kid: Option<Cow<'a, str>>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Row<'a> {
    #[serde(flatten)]
    pub standing: Standing<'a>,
    pub time: String,
    /// Where its terminal was read.
    pub answer: Option<Place>,
}

/// A rejected event. All but the reason is only what it claimed.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct RejectionRow {
    pub reason: String,
    pub claimed: Claim,
    pub member: Option<String>,
    pub event_id: String,
    pub time: String,
}

/// The query may have `limit`, `after` (a member's id), `status` and `member`. With `limit=0` no member is read.
pub(super) fn of(options: &Groups, query: &Query, ctx: &Context) -> Result<Option<Value>> {
    let limit = query.get("limit").map_or(Some(DEFAULT_PAGE), |limit| limit.parse().ok()).filter(|n| *n <= MAX_PAGE);
    let limit = limit.ok_or_else(|| Error::new(format!("limit must be a whole number from 0 to {MAX_PAGE}")))?;
    if query
        .get("status")
        .is_some_and(|status| !["requested", "running", "succeeded", "failed"].contains(&status.as_str()))
    {
        return Err(Error::new("status must be requested, running, succeeded or failed"));
    }
    ctx.need([state::HEAD, state::START])?;
    let state = State::load(ctx)?;
    if state.head.revision == 0 {
        return Ok(None);
    }
    let range = Range::prefix(MEMBER_PREFIX);
    let range = query.get("after").map_or(range.clone(), |after| range.after(&state::member_field(after)));
    let only = |id: &String| range.clone().from(&state::member_field(id)).through(&state::member_field(id));
    let range = query.get("member").map_or(range.clone(), only);
    let searched = if query.contains_key("status") { MAX_PAGE } else { limit };
    let mut page: Vec<(&str, Member)> = if limit == 0 { Vec::new() } else { ctx.range(&range, searched + 1)? };
    let has_more = page.len() > searched;
    page.truncate(searched);
    let page: Vec<_> = page.iter().map(|(field, member)| (&field[MEMBER_PREFIX.len()..], member)).collect();
    let mut wanted = (page.iter())
        .filter(|(_, member)| query.get("status").is_none_or(|status| status == member.status.as_str()))
        .map(|(id, member)| Row {
            standing: Standing::new(id, member),
            time: member.time.to_string(),
            answer: member.added.answer.clone(),
        });
    let members: Vec<Row> = wanted.by_ref().take(limit).collect();
    let last_searched = page.last().filter(|_| has_more).map(|(id, _)| Cow::from(*id));
    let view = View {
        ledger: Ledger::new(ctx.key(), &state, None),
        founded: state.is_founded(),
        started: (state.start.as_ref())
            .map(|start| Started { trust: Trust::of(&start.verdict), kid: start.verdict.kid().map(Cow::from) }),
        min_success: state.terms().and_then(|terms| terms.min_success),
        deadline: state.deadline().map(|deadline| deadline.to_string()),
        late: state.head.late.total(),
        lane: state.lane(options).into(),
        expires: state.expires(options).to_string(),
        next: wanted.next().and(members.last()).map(|row| row.standing.id.clone()).or(last_searched),
        members,
        rejections: rejections(state.head.rejected, ctx)?,
    };
    serde_json::to_value(view).map(Some).map_err(|why| Error::new(why.to_string()))
}

/// The filter may have `status` and `failed`.
pub(super) fn list_item(options: &Groups, filter: &Query, ctx: &Context) -> Result<Option<Value>> {
    let (status, has_failed) = (filter.get("status").map(String::as_str), truth(filter, "failed")?);
    if !matches!(status, None | Some("open" | "completed")) {
        return Err(Error::new("status must be open or completed"));
    }
    ctx.need([state::HEAD, state::START])?;
    let state = State::load(ctx)?;
    let it = Ledger::new(ctx.key(), &state, None);
    let fits = status.is_none_or(|status| (status == "open") == it.reason.is_none())
        && has_failed.is_none_or(|wanted| wanted == (it.failed > 0));
    Ok((fits && it.revision > 0).then(|| {
        json!({
            "group": it.group, "status": it.status, "reason": it.reason, "label": it.label, "expected": it.expected,
            "requested": it.requested, "running": it.running, "succeeded": it.succeeded, "failed": it.failed,
            "deadline": state.deadline().map(|deadline| deadline.to_string()), "lane": state.lane(options),
        })
    }))
}

fn rejections(count: u64, ctx: &Context) -> Result<Vec<RejectionRow>> {
    let fields: Vec<String> = (count.saturating_sub(KEPT_REJECTIONS)..count).map(state::rejection_field).collect();
    ctx.need(&fields)?;
    let row = |(rejection, time): Rejected| RejectionRow {
        reason: rejection.reason,
        claimed: rejection.claim,
        member: rejection.member,
        event_id: rejection.event_id,
        time: time.to_string(),
    };
    fields.iter().filter_map(|field| ctx.get(field).transpose()).map(|stored| stored.map(row)).collect()
}
