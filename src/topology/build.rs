//! Turns a topology as written into a plan.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use super::formats::FormatBuilder;
use super::spec::{self, DEFAULT_PARTITIONS, MAX_PARTITIONS, Spec, Timestamp, Trust};
use super::yaml::Problem;
use super::{Environment, Findings, Registry, names, outline, steps, wiring};
use crate::api::{Incoming, Setup, Shape};
use crate::engine::{Plan, Source, SourceTopics, Stream, TimeOf, TopicSettings};
use crate::expr::{Expression, Template};
use crate::record::{Fields, Format, Formats, Period, Time, Value};
use crate::text::{nearest, quote};
use crate::trust::{Keys, Mode, Policy};

/// The most sources, the most processors and the most sinks.
const MAX_PARTS: usize = 256;

const MAX_PATTERN: usize = 1_000;

const DEFAULT_IDLE: Period = Period::minutes(1);

/// The plan, which is fit to run only if no error was found.
pub(super) fn plan(
    spec: &Spec,
    file: &Path,
    registry: &Registry,
    environment: Environment,
    findings: &mut Findings,
) -> Option<Plan> {
    let sizes =
        [("sources", spec.sources.0.len()), ("processors", spec.processors.0.len()), ("sinks", spec.sinks.0.len())];
    if let Some((section, size)) = sizes.into_iter().find(|(_, size)| *size > MAX_PARTS) {
        findings.error(&[section], format!("{size} are over the limit of {MAX_PARTS}; split the application"));
        return None;
    }
    if spec.sources.0.is_empty() {
        findings.error(&["sources"], "list at least one, such as events: {topic: events}");
    }
    let partitions = spec.partitions.unwrap_or(DEFAULT_PARTITIONS);
    if !(1..=MAX_PARTITIONS).contains(&partitions) {
        findings.error(&["partitions"], format!("must be from 1 to {MAX_PARTITIONS}"));
    }
    names::check_spelling(spec, findings);

    let topics = &spec.topics;
    let formats =
        FormatBuilder { directory: file.parent().unwrap_or(Path::new("")), has_registry: spec.registry.is_some() };
    let mut plan = Plan {
        application: spec.application.clone(),
        partitions: partitions.cast_signed(),
        idle: spec.idle.map_or(Some(DEFAULT_IDLE), |idle| idle.0),
        dead_letter: spec.dead_letter.as_str().into(),
        keys: spec.keys.as_ref().and_then(|spec| keys(spec, file, registry, environment, findings)).map(Arc::new),
        signing_rules: registry.signing_rules.clone(),
        registry: spec.registry.as_ref().and_then(|spec| formats.registry(spec, findings)),
        sources: spec
            .sources
            .0
            .iter()
            .map(|(name, it)| {
                source(name, it, formats.source(name, it, findings), spec.keys.is_some(), registry, findings)
            })
            .collect(),
        processors: Vec::new(),
        stateless: Vec::new(),
        sinks: spec.sinks.0.iter().map(|(name, sink)| (name.clone(), sink.topic.as_str().into())).collect(),
        sink_formats: formats.sinks(spec, findings),
        stamped_now: topics_with(spec, "timestamp: now", |sink| sink.timestamp == Some(Timestamp::Now), findings),
        window_keyed: topics_with(spec, "window_key: true", |sink| sink.window_key, findings),
        signed: topics_with(spec, "sign: true", |sink| sink.sign, findings),
        topic_defaults: settings(&["topics"], topics.replication, &topics.config, findings),
        topic_settings: BTreeMap::new(),
        routes: registry.types.iter().filter(|(_, it)| it.profile.has_route).map(|(name, _)| name.clone()).collect(),
        flag_words: registry.flag_words,
        outline: BTreeMap::new(),
    };
    for (name, topic) in &topics.overrides {
        let settings = settings(&["topics", "overrides", name], topic.replication, &topic.config, findings);
        plan.topic_settings.insert(name.clone(), settings);
    }

    // The ports of a step that could not be built are unknown, and would all be reported as dangling.
    let fronts = steps::add(spec, registry, &mut plan, findings)?;
    names::check_topics(&plan, findings);
    wiring::connect(spec, &fronts, &mut plan, findings);
    plan.outline = outline::of(findings.root, &plan);
    Some(plan)
}

fn keys(
    spec: &spec::Keys,
    topology: &Path,
    registry: &Registry,
    environment: Environment,
    findings: &mut Findings,
) -> Option<Keys> {
    let roles: Vec<_> = registry.signing_rules.roles.iter().map(|(role, _)| *role).collect();
    for (role, kids) in &spec.roles {
        let path = ["keys", "roles", role];
        match nearest(role, &roles) {
            Some(known) if known == role => {}
            // A misspelt role would leave the real one open to every key.
            Some(known) => findings.error(&path, format!("unknown role {}; did you mean {known}?", quote(role))),
            None if roles.is_empty() => findings.warn(&path, "only a custom processor heeds it"),
            None => {
                findings.warn(&path, format!("only a custom processor heeds it; tidemark's are {}", roles.join(", ")))
            }
        }
        if kids.is_empty() {
            findings.warn(&path, "no key holds this role");
        }
    }
    let file = topology.parent().unwrap_or(Path::new("")).join(&spec.file);
    let keys =
        (environment.keys)(&file, spec.roles.clone()).map_err(|why| findings.error(&["keys", "file"], why)).ok()?;
    for (role, kids) in &spec.roles {
        for kid in kids.iter().filter(|kid| !keys.has(kid)) {
            let why = format!("the key file has no {}; what it signs is rejected until it is added", quote(kid));
            findings.warn(&["keys", "roles", role], why);
        }
    }
    Some(keys)
}

fn source(
    name: &str,
    spec: &spec::Source,
    formats: Formats,
    has_keys: bool,
    registry: &Registry,
    findings: &mut Findings,
) -> Source {
    let asks = [("trust", spec.trust.is_some_and(|trust| trust != Trust::None)), ("types", spec.types.is_some())];
    for (key, _) in asks.into_iter().filter(|(_, is_asked)| *is_asked && !formats.has_events()) {
        findings.error(&["sources", name, key], "only the format cloudevents has signatures and types; leave this out");
    }
    let mode = match spec.trust {
        _ if !formats.has_events() => Mode::None,
        Some(Trust::Prefer) => Mode::Prefer,
        Some(Trust::Require) => Mode::Require,
        None if has_keys => Mode::Require,
        None | Some(Trust::None) => Mode::None,
    };
    if mode != Mode::None && !has_keys {
        let why = "signatures cannot be checked without keys; add keys: {file: keys.json}, or set trust: none";
        findings.error(&["sources", name, "trust"], why);
    }
    if mode == Mode::None && !spec.unsigned_before.is_empty() {
        findings.warn(&["sources", name, "unsigned_before"], "this has no effect under trust: none");
    }
    let mut unsigned_before = BTreeMap::new();
    for (partition, offset) in &spec.unsigned_before {
        match i32::try_from(*partition).ok().zip(i64::try_from(*offset).ok()) {
            Some((partition, offset)) => drop(unsigned_before.insert(partition, offset)),
            None => findings.error(&["sources", name, "unsigned_before"], "no Kafka partition or offset is this high"),
        }
    }
    match &spec.types {
        Some(types) if types.is_empty() || types.iter().any(|ty| ty.trim().is_empty()) => {
            findings.error(&["sources", name, "types"], "name at least one type and no blank one, or leave types out");
        }
        Some(types) if types.iter().any(|ty| ty.contains('*')) => {
            findings.warn(&["sources", name, "types"], "types are matched exactly, so * stands only for itself");
        }
        _ => {}
    }
    let shape = Shape {
        is_table: spec.table,
        is_windowed: false,
        outlives_windows: false,
        is_plain: !formats.has_events(),
        key: fields(&formats.key),
        value: formats.value.as_ref().map(fields).unwrap_or_default(),
    };
    let setup = Setup { name: name.to_owned(), is_source: true, input: shape.clone(), ..Setup::default() };
    let line = findings.root.problem(&["sources", name, "time"], "").line();
    let time = spec.time.as_ref().map(|template| time(template, mode, &setup)).transpose();
    let time = time.map_err(|why| findings.blame(["sources", name], Problem::at(line, why), &setup));
    Source {
        stream: Stream { name: name.to_owned(), shape, targets: Vec::new() },
        topics: topics(name, spec, findings),
        formats,
        time: time.unwrap_or_default(),
        policy: Policy { mode, unsigned_before, rules: registry.signing_rules.clone() },
        types: spec.types.clone(),
        start: spec.start.map(|start| start.0).unwrap_or_default(),
    }
}

fn topics(name: &str, spec: &spec::Source, findings: &mut Findings) -> SourceTopics {
    if spec.topics.is_some() && !spec.unsigned_before.is_empty() {
        findings.error(&["sources", name, "unsigned_before"], "offsets are of one topic; give it a source of its own");
    }
    let topics = match (&spec.topic, &spec.topics) {
        (Some(topic), None) => Ok(SourceTopics::named([topic])),
        (None, Some(spec::SourceTopics::List(names))) if (1..=MAX_PARTS).contains(&names.len()) => {
            Ok(SourceTopics::named(names))
        }
        (None, Some(spec::SourceTopics::List(_))) => Err(format!("list from 1 to {MAX_PARTS}, or write a pattern")),
        (None, Some(spec::SourceTopics::Pattern(text)))
            if text.contains("-*") || text.contains("_*") || text.starts_with('*') =>
        {
            Err("a pattern is a regular expression, so write .* where a shell has *".into())
        }
        (None, Some(spec::SourceTopics::Pattern(text)))
            if text.is_empty() || text.contains([',', ' ']) && !text.contains('{') =>
        {
            Err("text here is a pattern, and no topic's name fits this one; write a list as [a, b]".into())
        }
        (None, Some(spec::SourceTopics::Pattern(text))) if text.len() <= MAX_PATTERN => SourceTopics::matching(text)
            .map_err(|why| {
                format!(
                    "it is no regular expression: {}",
                    why.lines().last().unwrap_or_default().trim_start_matches("error: ")
                )
            }),
        (None, Some(spec::SourceTopics::Pattern(_))) => Err(format!("a pattern has at most {MAX_PATTERN} bytes")),
        (Some(_), Some(_)) => Err("write topic or topics, not both".into()),
        (None, None) => {
            findings.error(&["sources", name], "the key topic is missing");
            Ok(SourceTopics::default())
        }
    };
    topics.map_err(|why| findings.error(&["sources", name, "topics"], why)).unwrap_or_default()
}

fn fields(format: &Format) -> Fields {
    match format {
        Format::Schema(format) => format.fields(),
        Format::CloudEvents | Format::Json => Fields::default(),
        Format::String | Format::Bytes | Format::Int | Format::Long => Fields::none(),
    }
}

fn time(template: &Template, trust: Mode, setup: &Setup) -> Result<Arc<TimeOf>, String> {
    let expression = Expression::new(template, "time", setup)?;
    if trust != Mode::None && expression.reads_unsigned() {
        return Err("time: signatures do not cover what this reads, so anyone could move a verified event".into());
    }
    Ok(Arc::new(move |incoming: &Incoming| {
        let value = expression.evaluate(incoming)?;
        let nanos =
            value.nanos().or_else(|| Some(value.double().filter(|it| it.abs() < 1e15)?.floor() as i128 * 1_000_000));
        match nanos.and_then(Value::of_nanos) {
            Some(Value::Timestamp(nanos)) => {
                Ok((Time::from_millis(nanos.div_euclid(1_000_000) as i64), expression.is_covered(incoming)))
            }
            _ => Err(expression.unfit(&value, "a time: a timestamp, RFC 3339 text with a zone, or milliseconds")),
        }
    }))
}

/// The topics of the sinks that have an option. All sinks of one topic must agree on it.
fn topics_with(
    spec: &Spec,
    option: &str,
    has_it: fn(&spec::Sink) -> bool,
    findings: &mut Findings,
) -> BTreeSet<Arc<str>> {
    let (with, without): (Vec<_>, Vec<_>) = spec.sinks.0.iter().partition(|(_, sink)| has_it(sink));
    for (name, sink) in without {
        if let Some((other, _)) = with.iter().find(|(_, other)| other.topic == sink.topic) {
            findings.error(&["sinks", name], format!("sink {other} writes this topic with {option}; add that here"));
        }
    }
    with.iter().map(|(_, sink)| sink.topic.as_str().into()).collect()
}

fn settings(
    path: &[&str],
    replication: Option<u16>,
    config: &BTreeMap<String, String>,
    findings: &mut Findings,
) -> TopicSettings {
    if replication.is_some_and(|factor| factor == 0 || factor > i16::MAX.cast_unsigned()) {
        findings.error(&[path, &["replication"]].concat(), "must be from 1 to the number of brokers");
    }
    for (key, value) in config {
        if key.is_empty() || key.contains(char::is_whitespace) || format!("{key}{value}").contains(char::is_control) {
            findings
                .error(&[path, &["config", key]].concat(), "write a Kafka topic setting, such as retention.ms: 60000");
        }
    }
    TopicSettings { replication: replication.map(i32::from), config: config.clone() }
}
