//! The wake of a completed group.

use serde_json::{Value, json};

use super::ledger::{Ending, MemberStatus};
use super::state::{MEMBER_PREFIX, Member, State};
use tidemark::text::clip;
use tidemark::{Context, Range, Result};

/// How many members of each sort a summary names, and among how many it looks for them.
const NAMED: usize = 5;
const SEARCHED: usize = 10_000;

pub(super) fn of(lane: &str, ending: Ending, state: &State, ctx: &Context) -> Result<Value> {
    let (group, head) = (ctx.key(), &state.head);
    let name = clip(state.terms().and_then(|terms| terms.label.as_deref()).unwrap_or(group), 200);
    let (succeeded, failed) = (head.terminals.succeeded, head.terminals.failed);
    let mut summary = format!("Group {name} completed ({}): {succeeded} succeeded, {failed} failed", ending.as_str());
    let unheard = state.expected().unwrap_or(0).saturating_sub(head.terminals.total() + head.running);
    for (count, words) in [(head.running, "still running"), (unheard.max(head.added.requested), "not heard from")] {
        summary.extend((count > 0).then(|| format!(", {count} {words}")));
    }
    if state.is_founded() == Some(false) {
        summary += "; that reason does not hold by the events that stand";
    }
    Ok(json!({
        "lane": lane,
        "kind": "group",
        "id": group,
        "summary": summary + &names(state, ctx)?,
        "class": if state.ended_well() { "digest" } else { "actionable" },
        "locator": {"group": group},
    }))
}

/// A sentence for each sort of member that needs a look.
fn names(state: &State, ctx: &Context) -> Result<String> {
    let sorts = [
        ("Failed", MemberStatus::Failed, state.head.terminals.failed),
        ("Still running", MemberStatus::Running, state.head.running),
        ("Never answered", MemberStatus::Requested, state.head.added.requested),
    ];
    if sorts.iter().all(|(.., count)| *count == 0) {
        return Ok(String::new());
    }
    let (members, mut text) = (ctx.range::<Member>(&Range::prefix(MEMBER_PREFIX), SEARCHED)?, String::new());
    // Anyone can write a frame, with any words for an id, and those must not get into a verified wake.
    let may_be_named =
        |member: &Member| !state.is_verified() || member.verdict.is_verified() || member.added.was_requested;
    for (title, status, count) in sorts {
        let own = members.iter().filter(|(_, member)| member.status == status && may_be_named(member));
        let ids = Vec::from_iter(own.take(NAMED).map(|(field, _)| short(&field[MEMBER_PREFIX.len()..])));
        if !ids.is_empty() {
            text += &format!(". {title}: {}", ids.join(", "));
            text.extend(
                count.checked_sub(ids.len() as u64).filter(|rest| *rest > 0).map(|rest| format!(" and {rest} more")),
            );
        }
    }
    Ok(text)
}

/// Fifteen of these fit in a summary beside any label, however JSON must escape them.
fn short(id: &str) -> String {
    clip(&id.replace(char::is_control, " "), 80).into_owned()
}
