//! `tidemark replay`.

mod intake;
mod report;
mod summary;

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::anyhow;
use indicatif::ProgressBar;

use self::intake::{Intake, Item};
use self::summary::Collected;
pub use self::summary::{Firsts, Summary};
use crate::api::Shape;
use crate::cli::common::progress;
use crate::cli::common::{Format, TopologyArg, Usage};
use crate::cli::signing::SigningArgs;
use crate::engine::{Input, MemoryDriver, Plan, Stream, Target, Written};
use crate::record::lines::{self, BadLine, LineReader};
use crate::record::{Formats, Time};
use crate::text;
use crate::topology::{Registry, no_source};

/// How many items a section of the text form lists by default.
pub(in crate::cli) const SHOWN: usize = 20;

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    #[command(flatten)]
    topology: TopologyArg,
    /// Files of record lines, as `kcat -C -J` prints them [default: standard input]
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The topic of bare CloudEvents, and of lines that name none
    #[arg(long)]
    topic: Option<String>,
    /// The time for timers and windows after the last line, in RFC 3339 [default: every window closes, and timers go by the latest event]
    #[arg(long, value_name = "TIME")]
    now: Option<Time>,
    /// A summary at the end, or every record as it is written
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
    /// The most items that each section of the summary lists
    #[arg(long, value_name = "N", default_value_t = SHOWN)]
    show: usize,
    #[command(flatten)]
    signing: SigningArgs,
}

impl Args {
    pub fn run(self, registry: &Registry) -> anyhow::Result<ExitCode> {
        let (topology, signer) = (super::checked(&self.topology, registry)?, self.signing.signer()?.map(Arc::new));
        let unsigned = |why| Some(format!("{why}, so its events are not signed; give --key and --kid"));
        if let Some(warning) = topology.check_signer(signer.as_deref()).unwrap_or_else(unsigned) {
            let _ = writeln!(io::stderr(), "warning: {}", text::plain(&warning));
        }
        let plan = topology.plan;
        if let Some(topic) = self.topic.as_deref().filter(|topic| plan.source_of(topic).is_none()) {
            return Err(Usage(format!("--topic: {}", no_source(&plan, topic))).into());
        }
        let size = LineReader::open(&self.files, None).map_err(Usage)?.total_bytes();
        let typed = self.files.is_empty() && io::stdin().is_terminal();
        if typed {
            let _ = writeln!(io::stderr(), "Reading record lines from the terminal; end with Ctrl-D.");
        }
        let shares_screen = typed || (self.format == Format::Json && io::stdout().is_terminal());
        let bar = if shares_screen { ProgressBar::hidden() } else { progress(size) };

        let mut replay = Replay::new(MemoryDriver::signing(plan, signer), registry, self.format, self.show);
        let intake = Intake::start(self.files, self.topic);
        while let Some((items, position)) = intake.next_chunk() {
            for bad in replay.feed(items)? {
                bar.suspend(|| drop(writeln!(io::stderr(), "{}", text::plain(&bad.to_string()))));
            }
            bar.set_position(position);
        }
        intake.finish().map_err(|why| anyhow!(why))?;
        bar.finish_and_clear();
        replay.finish(self.now)
    }
}

/// Takes lines through a plan and prints the outcome.
pub(in crate::cli) struct Replay {
    driver: MemoryDriver,
    output: Output,
    bad_lines: u64,
}

struct Output {
    /// The topics that may get a record as it came, so that nothing on them is taken for tidemark's own word.
    foreign: BTreeSet<Arc<str>>,
    /// The topics that get only tables' changes, each with whether it has a row for each window.
    tables: BTreeMap<Arc<str>, bool>,
    plan: Arc<Plan>,
    form: Form,
}

enum Form {
    Text(Box<Collected>),
    /// The result holds the first failure to write.
    Json(BufWriter<io::Stdout>, io::Result<()>),
}

impl Replay {
    pub fn new(driver: MemoryDriver, registry: &Registry, format: Format, show: usize) -> Self {
        let plan = driver.plan().clone();
        let mut foreign = BTreeSet::from([plan.dead_letter.clone()]);
        plan.sources.iter().for_each(|source| reached_unchanged(&plan, &source.stream, &mut foreign));
        let form = match format {
            Format::Text => Form::Text(Box::new(Collected::new(registry, show))),
            Format::Json => Form::Json(BufWriter::with_capacity(256 << 10, io::stdout()), Ok(())),
        };
        let output = Output { foreign, tables: table_topics(&plan), plan, form };
        Self { driver, output, bad_lines: 0 }
    }

    /// Runs the lines that are records of a source, and gives back the rest.
    pub fn feed(&mut self, mut items: Vec<Item>) -> anyhow::Result<Vec<BadLine>> {
        let plan = self.driver.plan().clone();
        for item in items.iter_mut().filter(|_| plan.sources.iter().any(|source| source.formats.is_binary())) {
            if let Ok((line, place)) = item
                && let Some(Err(cause)) =
                    plan.source_of(&line.topic).map(|source| line.encode(&plan.sources[source].formats))
            {
                *item = Err(BadLine { cause, ..place.clone() });
            }
        }
        let (mut inputs, mut bad) = (Vec::with_capacity(items.len()), Vec::new());
        for item in &items {
            match item {
                Ok((line, place)) => match plan.source_of(&line.topic) {
                    Some(_) => inputs.push(Input { origin: line.origin(), record: &line.record }),
                    None => bad.push(BadLine { cause: no_source(&plan, &line.topic), ..place.clone() }),
                },
                Err(line) => bad.push(line.clone()),
            }
        }
        self.bad_lines += bad.len() as u64;
        let fed = self.driver.feed(&inputs, &mut |written| self.output.take(written, &items));
        self.output.flush()?;
        fed.map(|()| bad).map_err(|why| anyhow!(why))
    }

    /// Closes windows, fires the timers that are due, and prints what is left to print.
    pub fn finish(mut self, now: Option<Time>) -> anyhow::Result<ExitCode> {
        let clock = now.or(self.driver.clock());
        let emit = &mut |written| self.output.take(written, &[]);
        let fired = match now {
            Some(now) => self.driver.advance(now, emit).and_then(|()| self.driver.flush(now, emit)),
            None => self.driver.finish(emit),
        };
        self.output.flush()?;
        fired.map_err(|why| anyhow!(why))?;
        if let Form::Text(summary) = &self.output.form {
            super::print(report::text(summary, &self.driver, clock, self.bad_lines))?;
        }
        Ok(if self.bad_lines == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

impl Output {
    fn take(&mut self, written: Written, chunk: &[Item]) {
        let own = !self.foreign.contains(&written.topic);
        let is_dead = written.topic == self.plan.dead_letter;
        let decoded = self.plan.decoded(&written.topic, &written.record);
        match &mut self.form {
            Form::Text(summary) if is_dead => summary.add_dead_letter(&written.record, chunk),
            Form::Text(summary) if let Some(is_windowed) = self.tables.get(&written.topic) => {
                summary.add_change(&written.topic, *is_windowed, decoded.as_ref().unwrap_or(&written.record));
            }
            Form::Text(summary) => summary.add(Written { record: decoded.unwrap_or(written.record), ..written }, own),
            Form::Json(out, result @ Ok(())) if let Some(decoded) = decoded => {
                *result = lines::write_decoded(out, &written.topic, &written.record, &decoded);
            }
            Form::Json(out, result @ Ok(())) => {
                let is_json_sink = self.plan.sink_formats.get(&written.topic).is_some_and(Formats::has_json);
                let own = (own || is_json_sink || (!is_dead && looks_own(&written))) && is_json(&written);
                *result = lines::write(out, &written.topic, &written.record, own);
            }
            Form::Json(..) => {}
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        match &mut self.form {
            Form::Text(_) => Ok(()),
            Form::Json(out, result) => std::mem::replace(result, Ok(())).and_then(|()| out.flush()),
        }
    }
}

/// For a topic that mixes tidemark's events with others. A look-alike is harmless, as its value must be sound JSON.
fn looks_own(written: &Written) -> bool {
    written.record.header("ce_source").is_some_and(|source| source.starts_with(b"tidemark://"))
}

fn is_json(written: &Written) -> bool {
    let is_json = |text: &str| !text.contains('\r') && serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok();
    written.record.text().is_ok_and(|text| text.is_some_and(is_json))
}

fn table_topics(plan: &Plan) -> BTreeMap<Arc<str>, bool> {
    let shapes = plan.sinks.iter().filter_map(|(_, topic)| {
        let own = plan.streams().filter(|stream| stream.targets.contains(&Target::Sink(topic.clone())));
        Some((topic.clone(), own.map(|stream| stream.shape.clone()).reduce(Shape::merge)?))
    });
    shapes.filter(|(_, shape)| shape.is_table).map(|(topic, shape)| (topic, shape.is_windowed)).collect()
}

fn reached_unchanged(plan: &Plan, stream: &Stream, topics: &mut BTreeSet<Arc<str>>) {
    for target in &stream.targets {
        match target {
            Target::Sink(topic) => drop(topics.insert(topic.clone())),
            Target::Stateless(index) => {
                plan.stateless[*index].ports.iter().for_each(|port| reached_unchanged(plan, port, topics));
            }
            Target::Processor(_) => {}
        }
    }
}
