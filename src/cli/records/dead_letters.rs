//! `tidemark dead-letters`: lists them, counts them by reason, shows one, or follows them.

use std::collections::BTreeMap;
use std::io::Write;
use std::ops::ControlFlow;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, ensure};
use serde::Serialize;
use serde_json::{Value, json};

use super::letter::Letter;
use crate::cli::common::TopologyArg;
use crate::cli::kafka::Kafka;
use crate::record::{Origin, Reason, Record, Time};
use crate::runtime::Edge;
use crate::text::{Page, Tone, clip, count, plain};
use crate::topology::Registry;

/// Stands for any reason that this build does not know, so that forged letters make no endless table.
const OTHER: &str = "other";

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    #[command(flatten)]
    topology: TopologyArg,
    /// Only the letters with any of these reasons
    #[arg(long, value_delimiter = ',', value_parser = Reason::ALL.map(Reason::as_str))]
    reason: Vec<String>,
    /// Only those that came from this topic
    #[arg(long)]
    topic: Option<String>,
    /// Only those that became dead letters at this RFC 3339 time or later
    #[arg(long, value_name = "TIME")]
    since: Option<Time>,
    /// How many of the newest to list
    #[arg(long, default_value_t = 50, value_name = "N", value_parser = clap::value_parser!(u32).range(..=100_000))]
    limit: u32,
    /// Only count them by reason
    #[arg(long, conflicts_with_all = ["show", "follow", "limit"])]
    count: bool,
    /// Print all of the letter at this place of the dead-letter topic
    #[arg(long, value_name = "PARTITION@OFFSET", value_parser = place, conflicts_with_all = ["follow", "reason", "topic", "since", "limit"])]
    show: Option<(i32, i64)>,
    /// Print each new one as it comes, until interrupted
    #[arg(long, short, conflicts_with_all = ["since", "limit"])]
    follow: bool,
    #[command(flatten)]
    shared: super::SharedArgs,
}

fn place(text: &str) -> Result<(i32, i64), String> {
    let read = || text.split_once('@').and_then(|(partition, offset)| partition.parse().ok().zip(offset.parse().ok()));
    read()
        .filter(|(partition, offset)| *partition >= 0 && *offset >= 0)
        .ok_or_else(|| "write it as the list does, such as 0@17".into())
}

#[derive(Serialize)]
struct Row {
    /// Its place in the dead-letter topic.
    letter: String,
    time: Option<String>,
    reason: String,
    detail: String,
    /// Where its record was. A timer's has -1 for both numbers.
    topic: String,
    partition: i32,
    offset: i64,
    key: Option<String>,
    id: Option<String>,
    #[serde(rename = "type")]
    ty: Option<String>,
}

#[derive(Default, Serialize)]
struct Report {
    /// How many are chosen.
    total: u64,
    by_reason: BTreeMap<&'static str, u64>,
    /// Records of the topic that are no dead letters.
    strays: u64,
    /// The newest, in the order of their time.
    letters: Vec<Row>,
}

impl Args {
    pub fn run(self, registry: &Registry) -> anyhow::Result<ExitCode> {
        let (topic, kafka) = (self.topology.load(registry)?.plan.dead_letter.clone(), self.shared.servers.kafka()?);
        ensure!(kafka.has_topic(&topic)?, "the topic {topic} does not exist; has `tidemark run` been started?");
        match self.show {
            Some((partition, offset)) => self.show(&kafka, Origin { topic: &topic, partition, offset }),
            None if self.follow => self.follow(&kafka, &topic),
            None => self.list(&kafka, &topic),
        }?;
        Ok(ExitCode::SUCCESS)
    }

    fn chooses(&self, letter: &Letter, dead: &Record) -> bool {
        (self.reason.is_empty() || self.reason.iter().any(|reason| reason == letter.reason))
            && self.topic.as_ref().is_none_or(|topic| topic == letter.origin.topic)
            && self.since.is_none_or(|since| dead.time() >= Some(since))
    }

    fn list(&self, kafka: &Kafka, topic: &str) -> anyhow::Result<()> {
        let (mut report, mut newest) = (Report::default(), BTreeMap::new());
        let limit = if self.count { 0 } else { self.limit as usize };
        kafka.read_all(topic, |at, dead| {
            match Letter::open(dead) {
                None => report.strays += 1,
                Some(letter) if self.chooses(&letter, dead) => {
                    let reason = Reason::ALL.map(Reason::as_str).into_iter().find(|known| *known == letter.reason);
                    *report.by_reason.entry(reason.unwrap_or(OTHER)).or_default() += 1;
                    report.total += 1;
                    newest.insert((dead.timestamp, at.partition, at.offset), Row::of(at, &letter, dead));
                    if newest.len() > limit {
                        newest.pop_first();
                    }
                }
                Some(_) => {}
            }
            ControlFlow::Continue(())
        })?;
        report.letters = newest.into_values().collect();
        super::print(self.shared.format, &report, |page| {
            if !report.letters.is_empty() {
                let rows = report.letters.iter().map(|row| (Tone::Plain, row.cells()));
                page.table(["letter", "time", "reason", "from", "key", "detail"], rows.collect());
                page.gap();
            }
            let counts = Vec::from_iter(
                report
                    .by_reason
                    .iter()
                    .map(|(reason, number)| (Tone::Plain, [(*reason).to_owned(), number.to_string()])),
            );
            page.line(
                Tone::Plain,
                &format!(
                    "{} in {topic}{}",
                    count(report.total, "dead letter"),
                    if counts.is_empty() { "." } else { ":" }
                ),
            );
            if !counts.is_empty() {
                page.table(["reason", "count"], counts);
            }
            if (1..report.total).contains(&(report.letters.len() as u64)) {
                page.line(
                    Tone::Faint,
                    &format!("The newest {limit} are listed; --limit lists more, and --show all of one."),
                );
            }
            if report.strays > 0 {
                page.line(
                    Tone::Notable,
                    &format!("The topic also has {} that tidemark did not write.", count(report.strays, "record")),
                );
            }
        })
    }

    fn show(&self, kafka: &Kafka, at: Origin) -> anyhow::Result<()> {
        let missing = || format!("{} has no dead letter at {}@{}", at.topic, at.partition, at.offset);
        let dead = kafka.read(at)?.with_context(missing)?;
        let letter = Letter::open(&dead).with_context(missing)?;
        let (row, text) = (Row::of(at, &letter, &dead), |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned());
        let headers =
            Vec::from_iter(letter.record.headers.iter().map(|(name, value)| (text(name), value.as_deref().map(text))));
        let (mut whole, payload) = (json!(row), letter.record.value().map(text));
        (whole["headers"], whole["payload"], whole["cut"]) =
            (json!(headers), Value::from(payload.clone()), letter.cut.into());
        super::print(self.shared.format, &whole, |page| {
            let [place, time, reason, from, key, _] = row.cells();
            page.line(Tone::Heading, &format!("Dead letter {place}, {time}: {reason}"));
            page.line(Tone::Plain, &format!("  {}\n  from {from}, with key {key:?}", plain(&row.detail)));
            page.heading("Headers");
            for (name, value) in &headers {
                page.line(Tone::Plain, &format!("  {}: {}", plain(name), plain(value.as_deref().unwrap_or_default())));
            }
            page.heading("Value");
            payload
                .as_deref()
                .unwrap_or("none")
                .lines()
                .for_each(|line| page.line(Tone::Plain, &format!("  {}", plain(line))));
        })
    }

    fn follow(&self, Kafka(cluster): &Kafka, topic: &str) -> anyhow::Result<()> {
        let (mut tail, mut rows) = (cluster.tail(topic, &cluster.offsets(topic, Edge::Stable)?)?, Vec::new());
        let _ = writeln!(std::io::stderr(), "following {topic}");
        loop {
            let _ = tail.poll(Duration::from_secs(1), &mut |at, dead| {
                rows.extend(
                    Letter::open(dead).filter(|it| self.chooses(it, dead)).map(|letter| Row::of(at, &letter, dead)),
                );
                ControlFlow::Continue(())
            })?;
            for row in rows.drain(..) {
                super::print(self.shared.format, &row, |page: &mut Page| {
                    page.line(Tone::Plain, &row.cells().join("  "))
                })?;
            }
        }
    }
}

impl Row {
    fn of(at: Origin, letter: &Letter, dead: &Record) -> Self {
        let short = |text: &str| clip(text, 1_200).into_owned();
        Self {
            letter: format!("{}@{}", at.partition, at.offset),
            time: dead.time().map(|time| time.to_string()),
            reason: short(letter.reason),
            detail: short(letter.detail),
            topic: short(letter.origin.topic),
            partition: letter.origin.partition,
            offset: letter.origin.offset,
            key: letter.record.key().map(|key| short(&String::from_utf8_lossy(key))),
            id: letter.attribute("id").as_deref().map(short),
            ty: letter.attribute("type").as_deref().map(short),
        }
    }

    fn cells(&self) -> [String; 6] {
        let Self { letter, time, reason, detail, topic, partition, offset, key, .. } = self;
        let from = if *partition < 0 { format!("a timer of {topic}") } else { format!("{topic}/{partition}@{offset}") };
        let [time, key] = [time, key].map(|cell| cell.as_deref().unwrap_or_default());
        [letter, time, reason, &from, &clip(key, 40), detail].map(|cell| plain(&clip(cell, 160)).into())
    }
}
