//! `tidemark redrive`: gives dead letters another try, such as results whose key was rolled out late.
//!
//! A letter goes back as it came, signature and all, so it earns its verdict afresh and redriving vouches for nothing.

use std::collections::{BTreeMap, HashSet};
use std::ops::ControlFlow;
use std::process::ExitCode;

use anyhow::Context;
use serde::Serialize;

use super::FLUSH_TIMEOUT;
use super::letter::Letter;
use crate::cli::common::{TopologyArg, Usage};
use crate::cli::servers::block_on;
use crate::engine::{Engine, Plan, Resets, Source};
use crate::record::schema::Writers;
use crate::record::{Origin, Record, Time};
use crate::record::{Reason, Unfit};
use crate::runtime::Schemas;
use crate::schema_registry::SchemaRegistry;
use crate::text::{Page, Tone, count};
use crate::text::{clip, plain};
use crate::topology::{Extension, Registry};
use crate::trust;

/// How many letters of each outcome the report lists. It counts them all.
const MAX_LISTED: u64 = 1_000;

/// The reasons that one sink or processor gives for a record that its source let through.
const OF_ONE_TARGET: [Reason; 7] = [
    Reason::Malformed,
    Reason::Unwritable,
    Reason::TooLarge,
    Reason::Limit,
    Reason::Held,
    Reason::Panic,
    Reason::Expression,
];

const REASONS: [&str; 11] = [
    "unknown_key",
    "wrong_role",
    "bad_signature",
    "unsigned",
    "unexpected_type",
    "limit",
    "too_large",
    "malformed",
    "panic",
    "unwritable",
    "expression",
];

/// An attribute by which an application's events belong together.
#[derive(Clone, Copy)]
struct Label {
    name: &'static str,
    attribute: &'static str,
}

impl Extension for Label {}

impl Registry {
    /// Has `redrive` show this attribute of each event as `name`, and choose by it with `--NAME`, which must be a new flag.
    #[must_use]
    pub fn label(self, name: &'static str, attribute: &'static str) -> Self {
        self.extend(Label { name, attribute })
    }
}

/// Adds the flags of the registered labels to this command.
pub(in crate::cli) fn add_labels(command: clap::Command, registry: &Registry) -> clap::Command {
    command.next_help_heading(None).args(registry.extensions().map(|Label { name, .. }| {
        clap::Arg::new(name)
            .long(name)
            .value_name("ID")
            .help(format!("Only the events of this {name}"))
            .display_order(3)
    }))
}

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    #[command(flatten)]
    topology: TopologyArg,
    /// Choose the letters with any of these reasons
    #[arg(long, value_delimiter = ',', value_parser = REASONS, default_value = "unknown_key,wrong_role")]
    reason: Vec<String>,
    /// Only those that came from this source topic
    #[arg(long)]
    topic: Option<String>,
    /// Each registered label, with the value that its flag asks for.
    #[arg(skip)]
    labels: Vec<(Label, Option<String>)>,
    /// Only the events with this id; may be repeated
    #[arg(long)]
    id: Vec<String>,
    /// Only those that became dead letters at this RFC 3339 time or later
    #[arg(long, value_name = "TIME")]
    since: Option<Time>,
    /// Also send those that this topology and its key file would refuse again, or that some targets already have
    #[arg(long)]
    unchecked: bool,
    /// Send them. Without this, only say what would be sent
    #[arg(long)]
    apply: bool,
    #[command(flatten)]
    shared: super::SharedArgs,
}

#[derive(Default, Serialize)]
struct Report {
    applied: bool,
    /// All records of the dead-letter topic.
    read: u64,
    redriven: u64,
    skipped: u64,
    letters: Vec<Row>,
    /// When the newest letter to send was written.
    #[serde(skip)]
    newest: Option<i64>,
}

#[derive(Serialize)]
struct Row {
    topic: String,
    partition: i32,
    offset: i64,
    reason: String,
    id: Option<String>,
    #[serde(flatten)]
    labels: BTreeMap<&'static str, Option<String>>,
    /// Why it is not sent.
    skipped: Option<String>,
}

impl Args {
    pub fn run(mut self, registry: &Registry, matches: &clap::ArgMatches) -> anyhow::Result<ExitCode> {
        self.labels =
            registry.extensions().map(|label: &Label| (*label, matches.get_one(label.name).cloned())).collect();
        let plan = self.topology.load(registry)?.plan;
        let engine = Engine::new(plan.clone(), Resets::default(), None);
        let schemas = SchemaRegistry::of(&plan).map_err(Usage)?;
        let kafka = self.shared.servers.cluster()?;
        let mut sender = self.apply.then(|| kafka.sender()).transpose()?;
        let (mut report, mut seen, mut sent) =
            (Report { applied: self.apply, ..Report::default() }, HashSet::new(), Ok(()));
        kafka.read_all(&plan.dead_letter, &mut |_, dead| {
            report.read += 1;
            if let Some(letter) = Letter::open(dead).filter(|letter| self.chooses(letter, dead)) {
                let mut obstacle = self.obstacle(&engine, schemas.as_ref(), &letter);
                if obstacle.is_none() && !seen.insert(letter.fingerprint()) {
                    obstacle = Some("the same record as another letter".into());
                }
                if let (None, Some(sender)) = (&obstacle, &mut sender) {
                    sent = sender.send(letter.origin.topic, Some(letter.origin.partition), &letter.record);
                }
                report.newest = report.newest.max(dead.timestamp.filter(|_| obstacle.is_none()));
                report.add(&letter, self.labels.iter().map(|(label, _)| label), obstacle);
            }
            if sent.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })?;
        if let Some(sender) = &mut sender {
            sent.and_then(|()| sender.flush(FLUSH_TIMEOUT)).context("not every letter was sent")?;
        }
        super::print(self.shared.format, &report, |page| self.describe(&report, &plan, page))?;
        Ok(ExitCode::SUCCESS)
    }

    fn chooses(&self, letter: &Letter, dead: &Record) -> bool {
        // A timer's letter has no record.
        letter.origin.partition >= 0
            && self.reason.iter().any(|reason| reason == letter.reason)
            && self.topic.as_ref().is_none_or(|topic| topic == letter.origin.topic)
            && self.since.is_none_or(|since| dead.timestamp.is_some_and(|written| written >= since.millis()))
            && self
                .labels
                .iter()
                .all(|(label, wanted)| wanted.is_none() || *wanted == letter.attribute(label.attribute))
            && (self.id.is_empty() || letter.attribute("id").is_some_and(|id| self.id.contains(&id)))
    }

    /// Why a chosen letter must stay where it is.
    fn obstacle(&self, engine: &Engine, schemas: Option<&SchemaRegistry>, letter: &Letter) -> Option<String> {
        let plan = &engine.plan;
        // A letter names its own destination, so without this one could have us write to an internal topic.
        let Some(source) = plan.source_of(letter.origin.topic) else {
            return Some("its topic is not a source of this topology".into());
        };
        if letter.cut {
            return Some("the letter holds only part of the record".into());
        }
        if self.unchecked {
            return None;
        }
        if plan.sources[source].stream.shape.is_table {
            return Some("its source is a table, where it could undo a later change".into());
        }
        if let Err(unfit) = admit(plan, &plan.sources[source], letter) {
            return Some(format!("still {unfit}"));
        }
        let mut writers = Writers::new();
        for (registry, id) in schemas.into_iter().cycle().zip(plan.sources[source].formats.schema_ids(&letter.record)) {
            let fetched = block_on(registry.fetch(id)).map_err(|why| why.to_string());
            writers.insert(id, fetched.and_then(|fetched| fetched.map_err(|why| why.to_string())));
        }
        let is_one_targets =
            !letter.is_of_source && OF_ONE_TARGET.iter().any(|reason| reason.as_str() == letter.reason);
        let refuser = letter.step.and_then(|name| plan.step(name));
        match engine.reaches_others(source, (letter.origin, &letter.record), &writers, refuser) {
            Err(unfit) => Some(format!("still {unfit}")),
            Ok(true) if is_one_targets => Some("other targets or keys have it, and would get it twice".into()),
            Ok(_) => None,
        }
    }

    fn describe(&self, report: &Report, plan: &Plan, page: &mut Page) {
        let rows = report.letters.iter().map(|row| {
            let (style, outcome) = match &row.skipped {
                Some(why) => (Tone::Faint, format!("skipped: {why}")),
                None => (Tone::Good, if report.applied { "sent" } else { "to send" }.into()),
            };
            let from = format!("{}/{}@{}", row.topic, row.partition, row.offset);
            let labels =
                Vec::from_iter(row.labels.values().map(|value| value.as_deref().unwrap_or_default())).join(" ");
            let id = row.id.as_deref().unwrap_or_default();
            (style, [&from, &row.reason, &labels, id, &outcome].map(|cell| plain(&clip(cell, 160)).into()))
        });
        if let Some(first) = report.letters.first() {
            let labels = Vec::from_iter(first.labels.keys().copied()).join(" ");
            page.table(["from", "reason", &labels, "event", "outcome"], rows.collect());
            page.gap();
        }
        let (chosen, reasons) = (report.redriven + report.skipped, self.reason.join(", "));
        let read = count(report.read, "dead letter");
        page.line(Tone::Plain, &format!("Chose {chosen} of {read} in {} (--reason {reasons}).", plan.dead_letter));
        if chosen > report.letters.len() as u64 {
            page.line(Tone::Faint, &format!("Only the first {MAX_LISTED} of each outcome are listed."));
        }
        let Report { redriven, skipped, .. } = report;
        let outcome = match report.applied {
            true => format!("Sent {redriven} back, and skipped {skipped}."),
            false => format!("This was a dry run: --apply would send {redriven} back, and skip {skipped}."),
        };
        page.line(Tone::Plain, &outcome);
        if let Some(since) = report.newest.map(|newest| Time::from_millis(newest.saturating_add(1))) {
            let again = "Nothing notes what is sent, and a step would count a second copy.";
            page.line(Tone::Plain, &format!("{again} Once these are sent, --since {since} leaves them out."));
        }
    }
}

/// What the source would say of the record now, at the end of its partition.
fn admit(plan: &Plan, source: &Source, letter: &Letter) -> Result<(), Unfit> {
    let Some(event) = source.event(&letter.record)? else { return Ok(()) };
    if source.types.as_ref().is_some_and(|types| !types.iter().any(|ty| ty == event.ty())) {
        return Err(Unfit::new(Reason::UnexpectedType, "the source does not list its type"));
    }
    let origin = Origin { offset: i64::MAX, ..letter.origin };
    trust::judge(plan.keys.as_deref(), &source.policy, &[(&event, origin)]).remove(0).map(drop)
}

impl Report {
    fn add<'l>(&mut self, letter: &Letter, labels: impl Iterator<Item = &'l Label>, skipped: Option<String>) {
        let counted = if skipped.is_some() { &mut self.skipped } else { &mut self.redriven };
        *counted += 1;
        if *counted <= MAX_LISTED {
            let Origin { topic, partition, offset } = letter.origin;
            let shown = |name| letter.attribute(name).map(|value| clip(&value, 512).into_owned());
            let (topic, reason) = (clip(topic, 256).into(), letter.reason.into());
            self.letters.push(Row {
                topic,
                partition,
                offset,
                reason,
                id: shown("id"),
                labels: labels.map(|label| (label.name, shown(label.attribute))).collect(),
                skipped,
            });
        }
    }
}
