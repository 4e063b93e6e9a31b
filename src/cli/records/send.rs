//! `tidemark send`: produces record lines to Kafka as it reads them.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Context;
use serde::Serialize;

use super::FLUSH_TIMEOUT;
use crate::cli::common::progress;
use crate::cli::common::{TopologyArg, Usage};
use crate::cli::servers::block_on;
use crate::cli::signing::SigningArgs;
use crate::engine::{Plan, TopicSettings};
use crate::kafka::Cluster;
use crate::record::lines::{Line, LineReader};
use crate::record::schema::Kind;
use crate::record::{Event, MAX_RECORD, Record};
use crate::schema_registry::SchemaRegistry;
use crate::text::{Tone, count};
use crate::text::{clip, plain};
use crate::topology::Registry;
use crate::trust::Signer;

/// The partitions of a topic that is created without a topology: the same as a topology's default.
const DEFAULT_PARTITIONS: i32 = 12;

/// Deliveries are awaited after this many bytes, which bounds memory and shows a failure early.
const FLUSH_BYTES: usize = 8 << 20;

/// Stands for the topic of a line that has none, until the topology names one. Kafka allows no such name.
const UNNAMED: &str = "?";

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    /// Files of record lines; standard input if there is none
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The topology, which says how to create a missing topic and where a bare event goes
    #[arg(short = 't', long, env = "TIDEMARK_TOPOLOGY", value_name = "FILE")]
    topology: Option<PathBuf>,
    /// The topic of bare CloudEvents, and of lines that name none
    #[arg(long)]
    topic: Option<String>,
    /// Send every record to this partition, not to that of its line or its key
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i32).range(0..))]
    partition: Option<i32>,
    #[command(flatten)]
    signing: SigningArgs,
    #[command(flatten)]
    shared: super::SharedArgs,
}

#[derive(Default, Serialize)]
struct Report {
    sent: u64,
    topics: BTreeMap<Arc<str>, u64>,
    created: Vec<Arc<str>>,
    bad_lines: u64,
}

/// Finds each record its topic and partition.
struct Addresser {
    kafka: Cluster,
    plan: Option<Arc<Plan>>,
    registry: Option<SchemaRegistry>,
    signer: Option<Signer>,
    partition: Option<i32>,
    /// How many partitions each topic met so far has.
    known: BTreeMap<Arc<str>, i32>,
}

impl Args {
    pub fn run(self, registry: &Registry) -> anyhow::Result<ExitCode> {
        let plan =
            self.topology.map(|file| TopologyArg { file }.load(registry)).transpose()?.map(|topology| topology.plan);
        let signer = self.signing.signer()?;
        let mut reader =
            LineReader::open(&self.files, Some(self.topic.as_deref().unwrap_or(UNNAMED))).map_err(Usage)?;
        let kafka = self.shared.servers.cluster()?;
        let mut sender = kafka.sender()?;
        let registry = plan.as_ref().map(SchemaRegistry::of).transpose().map_err(Usage)?.flatten();
        let mut addresser =
            Addresser { kafka, plan, registry, signer, partition: self.partition, known: BTreeMap::new() };
        let (mut report, bar) = (Report::default(), progress(reader.total_bytes()));
        let (mut delivered, mut waiting_bytes) = (0, 0);
        let unsure = |delivered| format!("{} arrived, and some later ones may have", count(delivered, "record"));

        while let Some(line) = reader.next() {
            let addressed = match line {
                Ok(mut line) => (addresser.address(&mut line, &mut report)?)
                    .map(|partition| (line, partition))
                    .map_err(|cause| reader.bad(cause)),
                Err(bad) => Err(bad),
            };
            match addressed {
                Ok((line, partition)) => {
                    sender.send(&line.topic, partition, &line.record).with_context(|| unsure(delivered))?;
                    waiting_bytes += line.record.size();
                    report.sent += 1;
                    *report.topics.entry(line.topic).or_default() += 1;
                }
                Err(bad) => {
                    report.bad_lines += 1;
                    bar.suspend(|| _ = writeln!(io::stderr(), "{}", plain(&bad.to_string())));
                }
            }
            if waiting_bytes > FLUSH_BYTES {
                sender.flush(FLUSH_TIMEOUT).with_context(|| unsure(delivered))?;
                (delivered, waiting_bytes) = (report.sent, 0);
                bar.set_position(reader.bytes_read());
            }
        }
        sender.flush(FLUSH_TIMEOUT).with_context(|| unsure(delivered))?;
        bar.finish_and_clear();

        let signed = addresser.signer.map_or_else(String::new, |signer| format!(", signed by {}", plain(signer.kid())));
        super::print(self.shared.format, &report, |page| {
            for (topic, sent) in &report.topics {
                let new = if report.created.contains(topic) { " (created)" } else { "" };
                page.line(Tone::Plain, &format!("Sent {} to {topic}{new}{signed}.", count(*sent, "record")));
            }
            if report.sent == 0 {
                page.line(Tone::Plain, "Sent nothing.");
            }
            if report.bad_lines > 0 {
                page.line(Tone::Plain, &format!("Left out {}.", count(report.bad_lines, "bad line")));
            }
        })?;
        Ok(if report.bad_lines == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

impl Addresser {
    /// Readies a line, and gives its partition unless its key decides that. The inner error is the line's own.
    fn address(&mut self, line: &mut Line, report: &mut Report) -> anyhow::Result<Result<Option<i32>, String>> {
        if let Err(cause) = self.prepare(line) {
            return Ok(Err(cause));
        }
        if let Some((plan, source)) = self.plan.as_ref().and_then(|plan| Some((plan, plan.source_of(&line.topic)?))) {
            let formats = &plan.sources[source].formats;
            let lacks_id =
                formats.schemas().any(|(_, it)| it.has_file() && it.kind != Kind::Json && it.id.get().is_none());
            if let Some(registry) = self.registry.as_ref().filter(|_| lacks_id && line.is_natural.contains(&true)) {
                block_on(registry.register(&line.topic, formats))??;
            }
            if let Err(cause) = line.encode(formats) {
                return Ok(Err(cause));
            }
        }
        let partitions = self.partitions(&line.topic, report)?;
        // Records without a key would be scattered, and so lose the order of their lines.
        let own = (line.names_partition || line.record.key.is_none()).then_some(line.partition);
        Ok(match self.partition.or(own) {
            Some(partition) if partition >= partitions => {
                Err(format!("topic {} has no partition {partition}, only 0 to {}", line.topic, partitions - 1))
            }
            partition => Ok(partition),
        })
    }

    fn prepare(&self, line: &mut Line) -> Result<(), String> {
        if *line.topic == *UNNAMED {
            line.topic = self.source_for(&line.record).ok_or("the line names no topic; add one, or give --topic")?;
        }
        let is_legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
        if line.topic.len() > 249 || !line.topic.bytes().all(is_legal) || ["", ".", ".."].contains(&&*line.topic) {
            let topic = clip(&line.topic, 64);
            return Err(format!("{topic:?} is no topic name: Kafka takes up to 249 letters, digits, '.', '_' and '-'"));
        }
        if let Some(signer) = &self.signer {
            signer.sign(&mut line.record).map_err(|unfit| format!("cannot sign it: {}", unfit.detail))?;
        }
        match line.record.size() {
            size if size > MAX_RECORD => Err(format!("the record takes {size} bytes; the limit is {MAX_RECORD}")),
            _ => Ok(()),
        }
    }

    /// The one source whose `types` admits an event, of those that feed a processor whose profile names its type.
    fn source_for(&self, record: &Record) -> Option<Arc<str>> {
        let plan = self.plan.as_ref()?;
        let event = Event::decode(record).ok()?;
        let takes =
            |index: &usize| plan.processors[*index].profile.event_prefix.is_some_and(|it| event.ty().starts_with(it));
        let takers = || (0..plan.processors.len()).filter(takes);
        let feeding = || plan.sources.iter().filter(|source| takers().any(|index| plan.feeds(&source.stream, index)));
        let listing: Vec<_> =
            feeding().filter(|source| source.types.iter().flatten().any(|ty| ty == event.ty())).collect();
        let admitting =
            if listing.is_empty() { feeding().filter(|source| source.types.is_none()).collect() } else { listing };
        let [source] = admitting[..] else { return None };
        source.topics.names.first().filter(|_| source.topics.names.len() == 1).cloned()
    }

    /// How many partitions a topic has. A missing one is created.
    fn partitions(&mut self, topic: &Arc<str>, report: &mut Report) -> anyhow::Result<i32> {
        if let Some(partitions) = self.known.get(topic) {
            return Ok(*partitions);
        }
        let found = match self.kafka.topic(topic)? {
            Some(found) => found,
            None => {
                report.created.push(topic.clone());
                match &self.plan {
                    Some(plan) => self.kafka.ensure_topic(plan, topic)?,
                    None => self.kafka.create(topic, DEFAULT_PARTITIONS, &TopicSettings::default())?,
                }
            }
        };
        Ok(*self.known.entry(topic.clone()).or_insert(found.partitions))
    }
}
