//! Log lines, as text or JSON. Whatever a message holds, it is one line.

use std::collections::BTreeMap;
use std::fmt::{self, Write as _};
use std::io::Write;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde_json::{Map, Value};
use tracing::field::{Field, Visit};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::fmt::MakeWriter;
use tracing_subscriber::layer::Context;
use tracing_subscriber::{EnvFilter, Layer};

use crate::engine::{Caution, Plan};
use crate::runtime::{BatchReport, lock};
use crate::text::{clip, plain};

/// The HTTP server's own account of starting and stopping tells an operator nothing, and the Redis client warns of
/// each request in a failover, which tidemark says once.
const DEFAULT_FILTER: &str = "info,actix_server=warn,redis=off";

/// The most warnings of one kind that a batch logs. Counting each kind alone keeps a flood from hiding a force.
const MAX_WARNINGS: usize = 100;

/// The most bytes of a warning's detail.
const MAX_DETAIL: usize = 2048;

/// The form of log lines.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum LogFormat {
    /// For people
    #[default]
    Text,
    /// One object a line
    Json,
}

/// What `RUST_LOG` asks for.
pub(super) fn filter(directives: Option<&str>, trouble: &mut Vec<String>) -> EnvFilter {
    EnvFilter::builder().parse(directives.unwrap_or(DEFAULT_FILTER)).unwrap_or_else(|why| {
        trouble.push(format!("RUST_LOG is ignored: {why}"));
        EnvFilter::new(DEFAULT_FILTER)
    })
}

/// Logs what the processors warned of in a batch that has been committed.
pub(super) fn warnings(batch: &BatchReport) {
    let mut counts = BTreeMap::new();
    for (key, note, trace) in &batch.counts.warnings {
        let count = counts.entry(note.kind).or_insert(0);
        *count += 1;
        if *count <= MAX_WARNINGS {
            let trace_id = trace.as_ref().and_then(|trace| trace.parent.get(3..35));
            let span_id = trace.as_ref().and_then(|trace| trace.parent.get(36..52));
            let (kind, stage, detail) = (note.kind, batch.stage, clip(&note.detail, MAX_DETAIL));
            tracing::warn!(kind, stage, key, trace_id, span_id, "{kind}: {detail}");
        }
    }
    for (kind, count) in counts.into_iter().filter(|(_, count)| *count > MAX_WARNINGS) {
        tracing::warn!(kind, stage = batch.stage, "{kind}: {} more in this batch", count - MAX_WARNINGS);
    }
}

/// Logs each caution when it first occurs, and then now and then.
pub(super) struct Cautions {
    plan: Arc<Plan>,
    said: Mutex<BTreeMap<Caution, Instant>>,
}

impl Cautions {
    const REPEAT_AFTER: Duration = Duration::from_secs(600);

    pub fn new(plan: Arc<Plan>) -> Self {
        Self { plan, said: Mutex::default() }
    }

    /// Takes a batch that has been committed.
    pub fn log(&self, batch: &BatchReport) {
        for caution in batch.counts.cautions.keys() {
            let mut said = lock(&self.said);
            if said.get(caution).is_none_or(|at| at.elapsed() >= Self::REPEAT_AFTER) {
                said.insert(caution.clone(), Instant::now());
                tracing::warn!(kind = caution.kind(), stage = batch.stage, "{}", caution.explain(&self.plan));
            }
        }
    }
}

/// Writes each event as one line.
pub(super) struct Lines<W> {
    format: LogFormat,
    colour: bool,
    application: String,
    instance: String,
    out: W,
}

impl<W> Lines<W> {
    pub fn new(format: LogFormat, colour: bool, application: &str, instance: &str, out: W) -> Self {
        Self { format, colour, application: application.to_owned(), instance: instance.to_owned(), out }
    }

    fn text(&self, time: &str, level: Level, fields: &Fields) -> String {
        let colour = match level {
            Level::ERROR => "31",
            Level::WARN => "33",
            Level::INFO => "32",
            _ => "34",
        };
        let mut line = match self.colour {
            true => format!("\x1b[2m{time}\x1b[0m \x1b[{colour}m{level:>5}\x1b[0m "),
            false => format!("{time} {level:>5} "),
        };
        if !fields.target.starts_with("tidemark") {
            let _ = write!(line, "{}: ", plain(&fields.target));
        }
        line.push_str(&plain(&fields.message));
        let is_word = |text: &str| !text.is_empty() && !text.contains([' ', '"', '=']);
        for (name, value) in &fields.others {
            let _ = match value {
                Value::String(word) if is_word(word) => write!(line, " {name}={}", plain(word)),
                other => write!(line, " {name}={}", plain(&other.to_string())),
            };
        }
        line
    }

    fn json(&self, time: &str, level: Level, fields: Fields) -> String {
        let mut line = Map::new();
        line.insert("time".into(), time.into());
        line.insert("level".into(), level.as_str().to_ascii_lowercase().into());
        line.insert("message".into(), fields.message.into());
        line.insert("target".into(), fields.target.into());
        line.insert("application".into(), self.application.as_str().into());
        line.insert("instance".into(), self.instance.as_str().into());
        for (name, value) in fields.others {
            line.entry(name).or_insert(value);
        }
        // JSON lets these stand as they are, but such a log is also read on a terminal.
        let line = Value::Object(line).to_string();
        let mut safe = String::with_capacity(line.len() + 1);
        for c in line.chars() {
            let _ = if crate::text::acts(c) { write!(safe, "\\u{:04x}", u32::from(c)) } else { safe.write_char(c) };
        }
        safe
    }
}

impl<S: Subscriber, W: for<'a> MakeWriter<'a> + 'static> Layer<S> for Lines<W> {
    fn on_event(&self, event: &Event, _: Context<S>) {
        let mut fields = Fields { target: event.metadata().target().to_owned(), ..Fields::default() };
        event.record(&mut fields);
        let (time, level) = (format!("{:.3}", jiff::Timestamp::now()), *event.metadata().level());
        let mut line = match self.format {
            LogFormat::Text => self.text(&time, level, &fields),
            LogFormat::Json => self.json(&time, level, fields),
        };
        line.push('\n');
        // With stderr closed there is nowhere to say so.
        let _ = self.out.make_writer().write_all(line.as_bytes());
    }
}

#[derive(Default)]
struct Fields {
    message: String,
    target: String,
    others: Vec<(&'static str, Value)>,
}

impl Fields {
    fn add(&mut self, field: &Field, value: Value) {
        match (field.name(), value) {
            ("message", Value::String(message)) => self.message = message,
            // Libraries that use the `log` crate, such as rdkafka, arrive with their origin in fields.
            ("log.target", Value::String(target)) => self.target = target,
            (name, _) if name.starts_with("log.") => {}
            (name, value) => self.others.push((name, value)),
        }
    }
}

impl Visit for Fields {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.add(field, format!("{value:?}").into());
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.add(field, value.into());
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.add(field, value.into());
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.add(field, value.into());
    }

    fn record_f64(&mut self, field: &Field, value: f64) {
        self.add(field, value.into());
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.add(field, value.into());
    }
}
