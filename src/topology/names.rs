//! Checks that names are safe in Kafka and Redis, and that no topic serves two purposes.

use std::collections::BTreeMap;

use super::Findings;
use super::spec::{SourceTopics, Spec};
use crate::engine::Plan;
use crate::text::{advice, quote};

/// Kafka's own limit.
const MAX_TOPIC: usize = 249;
/// Two of these and a suffix make an internal topic's name.
const MAX_NAME: usize = 100;

fn spelt_with(name: &str, punctuation: &str) -> bool {
    name.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}

fn fault(name: &str, punctuation: &str) -> Option<String> {
    let sound = name.starts_with(|c: char| c.is_ascii_alphanumeric()) && spelt_with(name, punctuation);
    (!sound || name.len() > MAX_NAME).then(|| {
        let rule = format!("use up to {MAX_NAME} letters, digits and any of {punctuation:?}");
        format!("{} cannot be a name; {rule}, starting with a letter or a digit", quote(name))
    })
}

/// What is wrong with the name of a source, a processor, a port or a sink. A dot would read as `PROCESSOR.PORT`.
pub(super) fn name_fault(name: &str) -> Option<String> {
    fault(name, "_-")
}

fn topic_fault(topic: &str) -> Option<String> {
    if topic.starts_with("__") {
        return Some(format!("{} starts with __, as Kafka's own topics do; choose another", quote(topic)));
    }
    let sound = spelt_with(topic, "._-") && topic.len() <= MAX_TOPIC && !matches!(topic, "" | "." | "..");
    (!sound)
        .then(|| format!("{} cannot be a topic; use 1 to {MAX_TOPIC} letters, digits and any of \"._-\"", quote(topic)))
}

pub(super) fn check_spelling(spec: &Spec, findings: &mut Findings) {
    let mut check = |path: &[&str], fault: Option<String>| fault.into_iter().for_each(|why| findings.error(path, why));
    check(&["application"], fault(&spec.application, "._-"));
    check(&["dead_letter"], topic_fault(&spec.dead_letter));
    for (name, source) in &spec.sources.0 {
        check(&["sources", name], name_fault(name));
        check(&["sources", name, "topic"], source.topic.as_deref().and_then(topic_fault));
        if let Some(SourceTopics::List(topics)) = &source.topics {
            check(&["sources", name, "topics"], topics.iter().find_map(|topic| topic_fault(topic)));
        }
    }
    for (name, _) in &spec.processors.0 {
        check(&["processors", name], name_fault(name));
    }
    for (name, sink) in &spec.sinks.0 {
        check(&["sinks", name], name_fault(name));
        check(&["sinks", name, "topic"], topic_fault(&sink.topic));
    }
}

#[derive(Clone, Copy)]
enum Use<'a> {
    Internal,
    Source(&'a str),
    DeadLetter,
    Sink,
}

pub(super) fn check_topics(plan: &Plan, findings: &mut Findings) {
    let mut internal = vec![plan.claims_topic(), plan.manifest_topic(), plan.in_doubt_topic()];
    let of_processors: Vec<_> =
        (0..plan.processors.len()).map(|index| [plan.input_topic(index), plan.changelog_topic(index)]).collect();

    let mut uses: Vec<(&str, Use, Vec<&str>)> = Vec::new();
    uses.extend(internal.iter().map(|topic| (&**topic, Use::Internal, vec!["application"])));
    for (node, topics) in plan.processors.iter().zip(&of_processors) {
        uses.extend(topics.iter().map(|topic| (&**topic, Use::Internal, vec!["processors", &node.name])));
    }
    for source in &plan.sources {
        let name = &*source.stream.name;
        let path = vec!["sources", name, if source.topics.names.len() == 1 { "topic" } else { "topics" }];
        uses.extend(source.topics.names.iter().map(|topic| (&**topic, Use::Source(name), path.clone())));
    }
    uses.push((&plan.dead_letter, Use::DeadLetter, vec!["dead_letter"]));
    uses.extend(plan.sinks.iter().map(|(name, topic)| (&**topic, Use::Sink, vec!["sinks", name, "topic"])));

    let mut taken = BTreeMap::new();
    for (topic, second, path) in uses {
        // Kafka refuses to create a topic that differs from another only in '.' against '_'.
        let Some(&(other, first)) = taken.get(&topic.replace('.', "_")) else {
            taken.insert(topic.replace('.', "_"), (topic, second));
            continue;
        };
        let why = match (first, second) {
            _ if other != topic => format!("collides in Kafka with {other}, as '.' and '_' count alike; rename one"),
            (Use::Sink, _) => continue,
            (Use::Internal, _) => "is an internal topic of this application; choose another".into(),
            (Use::Source(name), Use::Source(_)) => {
                format!("is already read by the source {name}; list that one in several inputs instead")
            }
            (Use::Source(name), _) => format!("is read by the source {name}, which makes a cycle; write to another"),
            (Use::DeadLetter, _) => "is the dead-letter topic; give the sink one of its own".into(),
        };
        findings.error(&path, format!("the topic {topic} {why}"));
    }

    internal.extend(of_processors.into_iter().flatten());
    let outputs = plan.output_topics();
    let written: Vec<&str> = outputs.iter().map(|topic| &**topic).chain(internal.iter().map(String::as_str)).collect();
    for topic in plan.topic_settings.keys().filter(|topic| !written.contains(&topic.as_str())) {
        let why = format!("tidemark does not create {}; {}", quote(topic), advice(topic, &written));
        findings.error(&["topics", "overrides", topic], why);
    }
}
