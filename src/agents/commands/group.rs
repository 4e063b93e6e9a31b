//! `tidemark group`: a group's ledger, from Redis.

use anyhow::Context;
use serde::Deserialize;
use serde_json::Value;

use super::member;
use super::output::{print, print_json};
use super::target::processor_of;
use crate::agents::groups::{DEFAULT_PAGE, MemberStatus, Trust, View};
use tidemark::Query;
use tidemark::Registry;
use tidemark::command::{Format, Servers, TopologyArg};
use tidemark::text::plain;
use tidemark::text::{Page, Tone, count};

#[derive(clap::Args)]
pub(crate) struct Args {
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
    #[arg(long, value_parser = ["requested", "running", "succeeded", "failed"])]
    status: Option<String>,
    /// Print what this member answered, from its place in the source topic, and check its signature again
    #[arg(long, value_name = "MEMBER", conflicts_with_all = ["limit", "after", "status"])]
    member: Option<String>,
    /// Who the output is for
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
    #[command(flatten)]
    servers: Servers,
}

impl Args {
    pub fn run(self, registry: &Registry) -> anyhow::Result<()> {
        let topology = self.topology.load(registry)?;
        let processor = processor_of(&topology, "groups", self.processor.as_deref())?;
        let limit = self.limit.map(|limit| limit.to_string());
        let query = [("limit", limit), ("after", self.after), ("status", self.status), ("member", self.member.clone())];
        let query: Query = query.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).collect();
        let look_up = |query: &Query| self.servers.view(&topology, processor, &self.id, query);
        let found = full_page(look_up, query, self.limit.unwrap_or(DEFAULT_PAGE))?.with_context(|| {
            let (application, id) = (topology.application(), &self.id);
            format!(
                "{application} has no group {id:?}: none of its events has been processed, it was forgotten, or its retention is over"
            )
        })?;
        if let Some(id) = &self.member {
            let row = View::deserialize(&found)?.members.pop();
            let row = row.with_context(|| format!("group {:?} has no member {id:?}", self.id))?;
            return member::print_answer(&topology, &self.servers, &self.id, &row, self.format);
        }
        if self.format == Format::Json {
            return Ok(print_json(&found)?);
        }
        let (view, mut page) = (View::deserialize(&found)?, Page::default());
        [summary, members, rejections].iter().for_each(|section| section(&view, &mut page));
        Ok(print(&page.to_string())?)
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
    page.line(Tone::Heading, &format!("Group {}{label}: {status}", plain(&ledger.group)));
    let mut fact = |style, name: &str, text: String| page.line(style, &format!("  {name:<10} {text}"));
    if view.founded == Some(false) {
        fact(Tone::Bad, "ending", "unfounded: its reason does not hold by the events that stand".into());
    }
    let expected = ledger.expected.map_or_else(String::new, |expected| format!(", of {expected} expected"));
    let mut counts = format!("{} succeeded, {} failed, {} running", ledger.succeeded, ledger.failed, ledger.running);
    counts.extend((ledger.requested > 0).then(|| format!(", {} requested", ledger.requested)));
    fact(if ledger.failed > 0 { Tone::Bad } else { Tone::Plain }, "members", counts + &expected);
    let terminals = count(ledger.succeeded + ledger.failed, "terminal");
    let conflicts = count(ledger.conflicts, "conflict");
    let trust = format!("{} of {terminals} verified, {} rejected, {conflicts}", ledger.verified, ledger.rejected);
    fact(if ledger.rejected + ledger.conflicts > 0 { Tone::Notable } else { Tone::Plain }, "trust", trust);
    let started = view.started.as_ref().map(|started| signer(started.trust, started.kid.as_deref()));
    fact(Tone::Plain, "started", started.unwrap_or_else(|| "not seen yet".into()));
    if let Some(min_success) = view.min_success {
        fact(Tone::Plain, "quorum", min_success.to_string());
    }
    if let Some(deadline) = &view.deadline {
        fact(Tone::Plain, "deadline", format!("{deadline}, {} after it", count(view.late, "terminal")));
    }
    fact(Tone::Plain, "lane", plain(&view.lane).into());
    fact(Tone::Faint, "revision", format!("{}, kept until {}", ledger.revision, view.expires));
}

fn members(view: &View, page: &mut Page) {
    if view.members.is_empty() {
        return;
    }
    let rows = view.members.iter().map(|row| {
        let member = &row.standing;
        let style = match (member.status, member.trust) {
            (MemberStatus::Failed, _) => Tone::Bad,
            (MemberStatus::Succeeded, Trust::Verified) => Tone::Good,
            _ => Tone::Plain,
        };
        let trust = signer(member.trust, member.kid.as_deref());
        (style, [plain(&member.id).into(), member.status.as_str().into(), trust, row.time.clone()])
    });
    page.heading("Members");
    page.table(["member", "status", "trust", "time"], rows.collect());
    if view.next.is_some() {
        page.line(Tone::Faint, "  There are more. Give the last member's id as --after, or raise --limit.");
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
        (
            Tone::Notable,
            [&*row.reason, row.claimed.as_str(), member, &row.event_id, &row.time].map(|cell| plain(cell).into()),
        )
    });
    page.table(["reason", "claimed", "member", "event", "time"], rows.collect());
}

pub(super) fn signer(trust: Trust, kid: Option<&str>) -> String {
    match (trust, kid) {
        (Trust::Verified, Some(kid)) => format!("verified, key {}", plain(kid)),
        (Trust::Verified, None) => "verified".into(),
        (Trust::Unverified, _) => "unverified".into(),
    }
}
