//! `tidemark group`: a group's ledger, from Redis.

use std::process::ExitCode;

use anyhow::Context;
use serde::Deserialize;
use serde_json::Value;

use crate::agents::groups::{DEFAULT_PAGE, MemberStatus, Trust, View};
use crate::api::Query;
use crate::cli::common::{TopologyArg, processor_of};
use crate::cli::offline::layout::{BAD, FAINT, GOOD, HEADING, NOTABLE, PLAIN, Page, count};
use crate::text::plain;
use crate::topology::Registry;

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    /// The group's id
    id: String,
    #[command(flatten)]
    topology: TopologyArg,
    /// The groups processor, where the topology has several
    #[arg(long, value_name = "NAME")]
    processor: Option<String>,
    /// How many members to list, up to 10000 [default: 100]
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    /// List the members whose ids follow this one
    #[arg(long, value_name = "MEMBER")]
    after: Option<String>,
    /// List only the members with this status
    #[arg(long, value_parser = ["running", "succeeded", "failed"])]
    status: Option<String>,
    #[command(flatten)]
    shared: super::SharedArgs,
}

impl Args {
    pub fn run(self, registry: &Registry) -> anyhow::Result<ExitCode> {
        let plan = self.topology.load(registry)?;
        let processor = processor_of(&plan, "groups", self.processor.as_deref())?;
        let query =
            [("limit", self.limit.map(|limit| limit.to_string())), ("after", self.after), ("status", self.status)];
        let query: Query = query.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).collect();
        let look_up = |query: &Query| self.shared.servers.view(&plan, processor, &self.id, query);
        let found = full_page(look_up, query, self.limit.unwrap_or(DEFAULT_PAGE))?.with_context(|| {
            let (application, id) = (&plan.application, &self.id);
            format!(
                "{application} has no group {id:?}: none of its events has been processed, or its retention is over"
            )
        })?;
        let view = View::deserialize(&found)?;
        super::print(self.shared.format, &found, |page| {
            summary(&view, page);
            members(&view, page);
            rejections(&view, page);
        })?;
        Ok(ExitCode::SUCCESS)
    }
}

/// A look-up searches only so many members for a status, so this asks again until it has `limit` or there are no more.
fn full_page(
    look_up: impl Fn(&Query) -> anyhow::Result<Option<Value>>,
    mut query: Query,
    limit: usize,
) -> anyhow::Result<Option<Value>> {
    let mut members = Vec::new();
    while let Some(mut view) = look_up(&query)? {
        members.extend(view["members"].as_array_mut().map(std::mem::take).unwrap_or_default());
        let Some(next) = view["next"].as_str().filter(|_| members.len() < limit) else {
            view["members"] = members.into();
            return Ok(Some(view));
        };
        query.extend([("after".into(), next.into()), ("limit".into(), (limit - members.len()).to_string())]);
    }
    Ok(None)
}

fn summary(view: &View, page: &mut Page) {
    let ledger = &view.ledger;
    let label = ledger.label.as_ref().map_or_else(String::new, |label| format!(" ({})", plain(label)));
    let status = ledger.reason.map_or_else(|| "open".into(), |reason| format!("completed, {}", reason.as_str()));
    page.line(HEADING, &format!("Group {}{label}: {status}", plain(&ledger.group)));
    let mut fact = |style, name: &str, text: String| page.line(style, &format!("  {name:<10} {text}"));
    if view.founded == Some(false) {
        fact(BAD, "ending", "unfounded: its reason does not hold by the events that stand".into());
    }
    let expected = ledger.expected.map_or_else(String::new, |expected| format!(", of {expected} expected"));
    let counts = format!("{} succeeded, {} failed, {} running", ledger.succeeded, ledger.failed, ledger.running);
    fact(if ledger.failed > 0 { BAD } else { PLAIN }, "members", counts + &expected);
    let terminals = count(ledger.succeeded + ledger.failed, "terminal");
    let conflicts = count(ledger.conflicts, "conflict");
    let trust = format!("{} of {terminals} verified, {} rejected, {conflicts}", ledger.verified, ledger.rejected);
    fact(if ledger.rejected + ledger.conflicts > 0 { NOTABLE } else { PLAIN }, "trust", trust);
    let started = view.started.as_ref().map(|started| signer(started.trust, started.kid.as_deref()));
    fact(PLAIN, "started", started.unwrap_or_else(|| "not seen yet".into()));
    if let Some(min_success) = view.min_success {
        fact(PLAIN, "quorum", min_success.to_string());
    }
    if let Some(deadline) = &view.deadline {
        fact(PLAIN, "deadline", format!("{deadline}, {} after it", count(view.late, "terminal")));
    }
    fact(PLAIN, "lane", plain(&view.lane).into());
    fact(FAINT, "revision", format!("{}, kept until {}", ledger.revision, view.expires));
}

fn members(view: &View, page: &mut Page) {
    if view.members.is_empty() {
        return;
    }
    let rows = view.members.iter().map(|row| {
        let member = &row.standing;
        let style = match (member.status, member.trust) {
            (MemberStatus::Failed, _) => BAD,
            (MemberStatus::Succeeded, Trust::Verified) => GOOD,
            _ => PLAIN,
        };
        let trust = signer(member.trust, member.kid.as_deref());
        (style, [plain(&member.id).into(), member.status.as_str().into(), trust, row.time.clone()])
    });
    page.heading("Members");
    page.table(["member", "status", "trust", "time"], rows.collect());
    if view.next.is_some() {
        page.line(FAINT, "  There are more. Give the last member's id as --after, or raise --limit.");
    }
}

fn rejections(view: &View, page: &mut Page) {
    match view.rejections.len() as u64 {
        0 => return,
        listed if listed < view.ledger.rejected => page.heading(&format!("Rejected, the latest {listed}")),
        _ => page.heading("Rejected"),
    }
    let rows = view.rejections.iter().map(|row| {
        let member = row.member.as_deref().unwrap_or_default();
        (NOTABLE, [&*row.reason, row.claimed.as_str(), member, &row.event_id, &row.time].map(|cell| plain(cell).into()))
    });
    page.table(["reason", "claimed", "member", "event", "time"], rows.collect());
}

fn signer(trust: Trust, kid: Option<&str>) -> String {
    match (trust, kid) {
        (Trust::Verified, Some(kid)) => format!("verified, key {}", plain(kid)),
        (Trust::Verified, None) => "verified".into(),
        (Trust::Unverified, _) => "unverified".into(),
    }
}
