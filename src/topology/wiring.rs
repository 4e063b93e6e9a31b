//! Joins each input to its source or port, and refuses graphs that cannot run.

use std::collections::BTreeSet;

use super::Findings;
use super::spec::{Format, Sink, Spec};
use super::steps::{Entrances, Fronts};
use crate::engine::{Plan, Source, Stream, Target};
use crate::text::{advice, quote};

/// The most ways through a graph. It bounds how often one event is copied, and every walk over the plan.
const MAX_PATHS: u64 = 100_000;

/// Fills in the targets of the plan's streams.
pub(super) fn connect(spec: &Spec, fronts: &Fronts, plan: &mut Plan, findings: &mut Findings) {
    for (name, processor) in &spec.processors.0 {
        let (Some(target), none) = (plan.step(name), Entrances::default()) else { continue };
        let Entrances { first, all, is_join } = *fronts.get(name).unwrap_or(&none);
        let mut behind = |front: Option<usize>, target: Target| {
            let ports = front.map_or(&mut [][..], |front| &mut plan.processors[front].ports);
            ports.iter_mut().for_each(|port| port.targets.push(target.clone()));
            front.map_or(target, Target::Processor)
        };
        let rest = behind(all, target);
        let targets = [behind(first, rest.clone()), rest];
        attach(plan, ["processors", name], &processor.inputs, (&targets, is_join), findings);
    }
    for (name, sink) in &spec.sinks.0 {
        let target = Target::Sink(sink.topic.as_str().into());
        attach(plan, ["sinks", name], &sink.inputs, (&[target.clone(), target.clone()], false), findings);
        let plain = plan.streams().find(|stream| stream.shape.is_plain && stream.targets.contains(&target));
        match (plain.map(|stream| &stream.name), sink.format) {
            (Some(input), Some(Format::CloudEvents)) => {
                findings.error(&["sinks", name], format!("{input} gives no CloudEvents; map them with an event_type"));
            }
            (Some(input), None) => {
                let why = format!("{input} gives no CloudEvents, so they are written as they come; name a format");
                findings.warn(&["sinks", name], why);
            }
            _ => {}
        }
        check_fields(name, &sink.topic, plan, findings);
        check_windows(name, &sink.topic, plan, findings);
    }
    check_flow(spec, findings);
    // With a cycle, the walk from a source would not end.
    if findings.errors.is_empty() {
        spec.sinks
            .0
            .iter()
            .filter(|(_, sink)| sink.sign)
            .for_each(|(name, sink)| check_signing(name, sink, plan, findings));
    }
    check_merged_tables(spec, fronts, plan, findings);

    for source in plan.sources.iter().filter(|source| source.stream.targets.is_empty()) {
        findings.warn(&["sources", &source.stream.name], "no inputs list this source, so its events are dropped");
    }
    for Source { stream, .. } in plan.sources.iter().filter(|source| !source.formats.has_events()) {
        for step in stream.targets.iter().filter_map(|target| plan.router(target)) {
            let why = format!("it routes CloudEvents, and source {} has another format", stream.name);
            findings.error(&["processors", &step.name, "inputs"], why);
        }
    }
    let processors = plan.processors.iter().map(|step| (&step.name, &step.ports, &step.profile));
    for (name, ports, profile) in
        processors.chain(plan.stateless.iter().map(|step| (&step.name, &step.ports, &step.profile)))
    {
        let is_unread = |port: &str| {
            ports.iter().find(|stream| stream.name == format!("{name}.{port}")).map(|stream| stream.targets.is_empty())
        };
        if is_unread("out") == Some(true) && plan.sources.iter().any(|source| source.stream.name == *name) {
            findings
                .warn(&["processors", name], format!("as an input, {name} means the source; list {name}.out for this"));
        }
        for (port, consequence) in &profile.needed_ports {
            if is_unread(port) != Some(false) {
                findings.warn(&["processors", name], format!("no inputs list {name}.{port}, so {consequence}"));
            }
        }
    }
}

/// Warns of fields that a sink's schema lacks. It is no error, since a schema may know a field by another name too.
fn check_fields(sink: &str, topic: &str, plan: &Plan, findings: &mut Findings) {
    let schema = plan.sink_formats.get(topic).and_then(|formats| formats.value.as_ref()?.schema());
    let Some(fields) = schema.map(|schema| schema.fields()).filter(|fields| !fields.names().is_empty()) else { return };
    for stream in plan.streams().filter(|stream| stream.targets.contains(&Target::Sink(topic.into()))) {
        for name in stream.shape.value.names().into_iter().filter(|name| *name != "_type") {
            if let Err(known) = fields.get(name) {
                let why = format!("{} gives the field {}, which the schema lacks", stream.name, quote(name));
                findings.warn(&["sinks", sink], format!("{why}; {}", advice(name, &known)));
            }
        }
    }
}

fn check_windows(sink: &str, topic: &str, plan: &Plan, findings: &mut Findings) {
    let has_none = |stream: &&Stream| stream.targets.contains(&Target::Sink(topic.into())) && !stream.shape.is_windowed;
    if let Some(stream) = plan.streams().find(has_none).filter(|_| plan.window_keyed.contains(topic)) {
        findings.error(&["sinks", sink, "window_key"], format!("{} gives no windows; leave this out", stream.name));
    }
    let is_compacted = plan.settings_of(topic).config.get("cleanup.policy").is_some_and(|it| it.contains("compact"));
    if let Some(why) = plan.refuses_compaction(topic).filter(|_| is_compacted) {
        findings.error(&["sinks", sink], why);
    }
}

/// Refuses to sign what is no event, and what anyone who can write a source could choose.
fn check_signing(name: &str, sink: &Sink, plan: &Plan, findings: &mut Findings) {
    fn reaches(plan: &Plan, stream: &Stream, sink: &Target) -> bool {
        stream.targets.iter().any(|target| match target {
            Target::Stateless(index) => plan.stateless[*index].ports.iter().any(|port| reaches(plan, port, sink)),
            _ => target == sink,
        })
    }
    let (path, target) = (["sinks", name, "sign"], Target::Sink(sink.topic.as_str().into()));
    let has_plain = plan.streams().any(|stream| stream.shape.is_plain && stream.targets.contains(&target));
    if let Some(source) = plan.sources.iter().find(|source| reaches(plan, &source.stream, &target)) {
        let why = "reaches this sink through no step with state, so whoever writes it could have anything signed";
        findings.error(&path, format!("source {} {why}", source.stream.name));
    } else if has_plain || sink.format.is_some_and(|format| format != Format::CloudEvents) {
        findings.error(&path, "only CloudEvents can be signed; map the records with an event_type, and name no format");
    }
}

fn streams_mut(plan: &mut Plan) -> impl Iterator<Item = &mut Stream> {
    let sources = plan.sources.iter_mut().map(|source| &mut source.stream);
    let ports = plan.processors.iter_mut().flat_map(|node| &mut node.ports);
    sources.chain(ports).chain(plan.stateless.iter_mut().flat_map(|node| &mut node.ports))
}

/// The first input leads to the first target, and the others to the second. A join gets an input that it lists twice once.
fn attach(
    plan: &mut Plan,
    [section, name]: [&str; 2],
    inputs: &[String],
    (targets, is_join): (&[Target; 2], bool),
    findings: &mut Findings,
) {
    if inputs.is_empty() {
        findings.error(&[section, name, "inputs"], "list at least one source or PROCESSOR.PORT");
    }
    for (index, input) in inputs.iter().enumerate() {
        let is_known = plan.streams().any(|stream| stream.name == *input);
        let whole = if is_known { input.clone() } else { format!("{input}.out") };
        let (found, target) = (streams_mut(plan).find(|stream| stream.name == whole), &targets[index.min(1)]);
        let why = match found {
            Some(stream) if stream.targets.contains(target) && is_join => continue,
            Some(stream) if stream.targets.contains(target) => {
                format!("{input} already leads here, and each event would come twice; list it once")
            }
            Some(stream) => {
                stream.targets.push(target.clone());
                continue;
            }
            None => dangling(input, &plan.streams().map(|stream| stream.name.as_str()).collect::<Vec<_>>()),
        };
        findings.error(&[section, name, "inputs", &index.to_string()], why);
        if findings.is_full() {
            return;
        }
    }
}

fn dangling(input: &str, known: &[&str]) -> String {
    let owner = input.split_once('.').map_or(input, |(owner, _)| owner);
    let is_its_port = |name: &&str| name.split_once('.').is_some_and(|(node, _)| node == owner);
    let ports: Vec<&str> = known.iter().copied().filter(is_its_port).collect();
    match ports[..] {
        [] => format!("{} is neither a source nor a port; {}", quote(input), advice(input, known)),
        _ if input == owner => format!("{owner} has no port out; use one of: {}", ports.join(", ")),
        _ => format!("{} is not a port of {owner}; {}", quote(input), advice(input, &ports)),
    }
}

/// For each input of each step, the index of the step that it names.
pub(super) fn feeders(spec: &Spec) -> Vec<Vec<Option<usize>>> {
    let nodes = &spec.processors.0;
    let feeder = |input: &String| {
        let is_source = spec.sources.0.iter().any(|(name, _)| name == input);
        let owner = input.split('.').next().filter(|_| !is_source)?;
        nodes.iter().position(|(name, _)| name == owner)
    };
    nodes.iter().map(|(_, node)| node.inputs.iter().map(feeder).collect()).collect()
}

/// Refuses to merge two branches of one table, since each deletes the rows that only the other has.
fn check_merged_tables(spec: &Spec, fronts: &Fronts, plan: &Plan, findings: &mut Findings) {
    let is_table = |stream: &&Stream| stream.shape.is_table;
    let tables: BTreeSet<String> = plan.streams().filter(is_table).map(|stream| stream.name.clone()).collect();
    let is_source = |input: &str| spec.sources.0.iter().any(|(name, _)| name == input);
    let whole =
        |input: &str| if is_source(input) || input.contains('.') { input.into() } else { format!("{input}.out") };
    // The step or the source that gives a table, and each that its keys have come through.
    let lineage = |input: &String| {
        let (mut left, mut found) = (vec![whole(input)], BTreeSet::new());
        while let Some(stream) = left.pop() {
            let step = stream.split_once('.').map(|(step, _)| step);
            if tables.contains(&stream) && found.insert(step.map_or(stream.clone(), |step| format!("{step}."))) {
                let own =
                    spec.processors.0.iter().find(|(name, _)| Some(&**name) == step && !fronts.contains_key(name));
                left.extend(own.iter().flat_map(|(_, step)| &step.inputs).map(|input| whole(input)));
            }
        }
        found
    };
    let merging = spec.processors.0.iter().filter(|(name, _)| fronts.get(name).is_none_or(|it| !it.is_join));
    let steps = merging.map(|(name, step)| ("processors", name, &step.inputs));
    for (section, name, inputs) in steps.chain(spec.sinks.0.iter().map(|(name, sink)| ("sinks", name, &sink.inputs))) {
        // The ports of one step have one lineage.
        let lineages: BTreeSet<_> = inputs.iter().filter(|_| inputs.len() > 1).map(lineage).collect();
        let mut seen = BTreeSet::new();
        if let Some(shared) = lineages.iter().flatten().find(|one| !seen.insert(*one)) {
            let why = format!(
                "two of these come from the table {}, and each would delete the other's rows; \
                 list the ports of one route, or put a step of type stream after each",
                shared.trim_end_matches('.')
            );
            findings.error(&[section, name, "inputs"], why);
        }
    }
}

/// Refuses a cycle, and more paths than the limit.
fn check_flow(spec: &Spec, findings: &mut Findings) {
    let (nodes, feeders) = (&spec.processors.0, feeders(spec));

    // How many paths lead to each processor, known once it is known of all its feeders.
    let mut paths: Vec<Option<u64>> = vec![None; nodes.len()];
    let sum = |feeders: &[Option<usize>], paths: &[Option<u64>]| {
        feeders.iter().try_fold(0, |sum: u64, feeder| Some(sum + feeder.map_or(Some(1), |index| paths[index])?))
    };
    while let Some((index, count)) =
        (0..nodes.len()).filter(|index| paths[*index].is_none()).find_map(|i| Some((i, sum(&feeders[i], &paths)?)))
    {
        if count > MAX_PATHS {
            let why = format!("more than {MAX_PATHS} paths lead here; split and join the stream less often");
            return findings.error(&["processors", &nodes[index].0], why);
        }
        paths[index] = Some(count);
    }

    // Whatever is left waits for another that is left, so walking upstream must come round.
    let (mut trail, mut seen) = (Vec::new(), BTreeSet::new());
    let mut next = paths.iter().position(Option::is_none);
    while let Some(index) = next {
        trail.push(index);
        if !seen.insert(index) {
            let cycle = trail.iter().skip_while(|step| **step != index).map(|step| nodes[*step].0.as_str());
            let mut names: Vec<_> = cycle.collect();
            names.reverse();
            let why = format!("{} is a cycle; remove one of its inputs", names.join(" -> "));
            return findings.error(&["processors", &nodes[index].0, "inputs"], why);
        }
        next = feeders[index].iter().flatten().copied().find(|feeder| paths[*feeder].is_none());
    }
}
