//! Turns a topology as written into a plan.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use super::registry::{Logic, Type};
use super::spec::{self, DEFAULT_PARTITIONS, MAX_PARTITIONS, Spec, Timestamp, Trust};
use super::yaml::{self, Value, advice, nearest, quote};
use super::{Environment, Findings, Registry, names, wiring};
use crate::api::Setup;
use crate::engine::{Plan, Source, Start, Step, Stream, TopicSettings};
use crate::record::Format;
use crate::trust::{Keys, Mode, Policy};

/// The most sources, the most processors and the most sinks.
const MAX_PARTS: usize = 256;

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
    let mut plan = Plan {
        application: spec.application.clone(),
        partitions: partitions.cast_signed(),
        dead_letter: spec.dead_letter.as_str().into(),
        keys: spec.keys.as_ref().and_then(|spec| keys(spec, file, registry, environment, findings)).map(Arc::new),
        sources: spec
            .sources
            .0
            .iter()
            .map(|(name, it)| source(name, it, spec.keys.is_some(), registry, findings))
            .collect(),
        processors: Vec::new(),
        stateless: Vec::new(),
        sinks: spec.sinks.0.iter().map(|(name, sink)| (name.clone(), sink.topic.as_str().into())).collect(),
        stamped_now: stamped_now(spec, findings),
        topic_defaults: settings(&["topics"], topics.replication, &topics.config, findings),
        topic_settings: BTreeMap::new(),
        routes: registry.types.iter().filter(|(_, it)| it.profile.has_route).map(|(name, _)| name.clone()).collect(),
        flag_words: registry.flag_words,
    };
    for (name, topic) in &topics.overrides {
        let settings = settings(&["topics", "overrides", name], topic.replication, &topic.config, findings);
        plan.topic_settings.insert(name.clone(), settings);
    }

    for (name, processor) in &spec.processors.0 {
        let Some((logic, frames)) = logic(spec, name, &processor.kind, registry, findings) else { continue };
        let ports = ports(name, &logic, findings);
        let (name, kind) = (name.clone(), processor.kind.clone());
        let profile = registry.types[&kind].profile.clone();
        let frames = frames.unwrap_or(profile.takes_frames || logic.is_router());
        match logic {
            Logic::Processor(logic) => plan.processors.push(Step { name, kind, logic, ports, frames, profile }),
            Logic::Stateless(logic, _) => plan.stateless.push(Step { name, kind, logic, ports, frames, profile }),
        }
    }
    // The ports of a processor that could not be built are unknown, and would all be reported as dangling.
    if plan.processors.len() + plan.stateless.len() < spec.processors.0.len() {
        return None;
    }
    names::check_topics(&plan, findings);
    wiring::connect(spec, &mut plan, findings);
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

fn source(name: &str, spec: &spec::Source, has_keys: bool, registry: &Registry, findings: &mut Findings) -> Source {
    let format = match spec.format {
        None | Some(spec::Format::CloudEvents) => Format::CloudEvents,
        Some(spec::Format::Json) => Format::Json,
        Some(spec::Format::String) => Format::String,
        Some(spec::Format::Bytes) => Format::Bytes,
    };
    let asks = [("trust", spec.trust.is_some_and(|trust| trust != Trust::None)), ("types", spec.types.is_some())];
    for (key, _) in asks.into_iter().filter(|(_, is_asked)| *is_asked && format != Format::CloudEvents) {
        findings.error(&["sources", name, key], "only the format cloudevents has signatures and types; leave this out");
    }
    let mode = match spec.trust {
        _ if format != Format::CloudEvents => Mode::None,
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
    Source {
        stream: Stream { name: name.to_owned(), targets: Vec::new() },
        topic: spec.topic.as_str().into(),
        format,
        policy: Policy { mode, unsigned_before, rules: registry.signing_rules.clone() },
        types: spec.types.clone(),
        start: if spec.start == Some(spec::Start::Latest) { Start::Latest } else { Start::Earliest },
    }
}

fn stamped_now(spec: &Spec, findings: &mut Findings) -> BTreeSet<Arc<str>> {
    let (now, own): (Vec<_>, Vec<_>) =
        spec.sinks.0.iter().partition(|(_, sink)| sink.timestamp == Some(Timestamp::Now));
    for (name, sink) in own {
        if let Some((other, _)) = now.iter().find(|(_, other)| other.topic == sink.topic) {
            findings
                .error(&["sinks", name], format!("sink {other} writes this topic with timestamp: now; add that here"));
        }
    }
    now.iter().map(|(_, sink)| sink.topic.as_str().into()).collect()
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

/// A step's logic, and its `frames` if it has that key.
fn logic(
    spec: &Spec,
    name: &str,
    kind: &str,
    registry: &Registry,
    findings: &mut Findings,
) -> Option<(Logic, Option<bool>)> {
    let Some(Type { build, .. }) = registry.types.get(kind) else {
        let why = format!("unknown type {}; {}", quote(kind), advice(kind, &registry.names()));
        findings.error(&["processors", name, "type"], why);
        return None;
    };
    let (line, node) = findings.root.child("processors")?.1.child(name)?;
    let options = |without: &[&str]| {
        let options = node.entries().iter().filter(|entry| !without.contains(&entry.key.as_str()));
        yaml::Node { line, value: Value::Map(options.cloned().collect()) }
    };
    let setup = Setup {
        name: name.to_owned(),
        has_siblings: spec.processors.0.iter().any(|(other, it)| other != name && it.kind == kind),
        roles: spec.keys.as_ref().map(|keys| keys.roles.clone()),
    };
    // A type with an option of its own called `frames` keeps it, whatever it holds.
    let frames =
        node.child("frames").map(|(_, frames)| frames.read::<bool>().map_err(|problem| problem.under("frames")));
    let built = match (build(&options(&["type", "inputs"]), &setup), frames) {
        (Ok(logic), frames) => Ok((logic, frames.and_then(Result::ok))),
        (Err(problem), Some(frames)) if problem.is_unknown_key("frames") => {
            frames.and_then(|frames| Ok((build(&options(&["type", "inputs", "frames"]), &setup)?, Some(frames))))
        }
        (Err(problem), _) => Err(problem),
    };
    built.map_err(|problem| findings.errors.push(problem.under(name).under("processors"))).ok()
}

fn ports(processor: &str, logic: &Logic, findings: &mut Findings) -> Vec<Stream> {
    let ports = logic.ports();
    for (index, port) in ports.iter().enumerate() {
        let repeated = || ports[..index].contains(port).then(|| format!("{port} is there twice; rename one"));
        if let Some(why) = names::name_fault(port).or_else(repeated) {
            findings.error(&["processors", processor], format!("of its ports, {why}"));
        }
    }
    ports.iter().map(|port| Stream { name: format!("{processor}.{port}"), targets: Vec::new() }).collect()
}
