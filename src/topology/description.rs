//! A plan as plain data: its graph, its topics, and the least rights that `run` needs.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::engine::{Plan, Stream, Target, TopicSettings};
use crate::record::{Format, Formats};
use crate::trust::Mode;

/// What `describe` prints.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Description {
    pub application: String,
    pub graph: Graph,
    pub topics: Vec<Topic>,
    pub acls: Vec<Acl>,
    /// The pattern of the application's Redis keys.
    pub redis_keys: String,
}

/// Sources, processors and sinks, each after all that feed it.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Graph {
    pub nodes: Vec<Vertex>,
    pub edges: Vec<Edge>,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Vertex {
    /// `KIND:NAME`, since a name is unique only within its kind.
    pub id: String,
    pub name: String,
    pub kind: Kind,
    /// A processor's type.
    #[serde(rename = "type")]
    pub ty: Option<String>,
    /// A source's topics or their pattern, a sink's topic, or a stateful processor's input topic.
    pub topic: Option<String>,
    /// A source's trust.
    pub trust: Option<&'static str>,
    /// The format of a source's or a sink's values, if the topology names one other than the default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub format: Option<&'static str>,
    /// What it gives is a table.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub table: bool,
    /// Its column in a picture: 0 for sources, and more than that of whatever feeds it. Sinks share the last.
    pub rank: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Kind {
    Source,
    Processor,
    Sink,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Edge {
    pub from: String,
    /// `None` from a source.
    pub port: Option<String>,
    pub to: String,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Topic {
    pub name: String,
    pub role: Role,
    /// `None` for a source, which tidemark does not create. Likewise `replication`, where the cluster's size decides it.
    pub partitions: Option<i32>,
    pub replication: Option<i32>,
    pub config: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Role {
    Source,
    Sink,
    DeadLetter,
    Input,
    Changelog,
    Claims,
    Manifest,
    InDoubt,
}

/// Rights on one Kafka resource. Operations are spelt as `kafka-acls` spells them.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Acl {
    /// `topic`, `group` or `transactional_id`.
    pub resource: &'static str,
    pub name: String,
    /// `literal` or `prefixed`.
    pub pattern: &'static str,
    pub operations: Vec<&'static str>,
    /// Needed only while the topic does not exist.
    pub if_missing: Vec<&'static str>,
}

impl Description {
    /// `creation` gives the partitions and settings that a topic is created with.
    pub fn of(plan: &Plan, creation: impl Fn(&str) -> (i32, TopicSettings)) -> Self {
        let topics = topics(plan, creation);
        let application = &plan.application;
        let mut acls: Vec<_> = topics.iter().map(Acl::on_topic).collect();
        for prefix in plan.sources.iter().filter_map(|source| source.topics.prefix()) {
            let (name, pattern) = if prefix.is_empty() { ("*".into(), "literal") } else { (prefix, "prefixed") };
            acls.push(Acl {
                resource: "topic",
                name,
                pattern,
                operations: vec!["Read", "Describe"],
                if_missing: Vec::new(),
            });
        }
        let acl = |resource, name, pattern, operation| Acl {
            resource,
            name,
            pattern,
            operations: vec![operation],
            if_missing: Vec::new(),
        };
        acls.push(acl("group", application.clone(), "literal", "Read"));
        acls.push(acl("transactional_id", format!("{application}-"), "prefixed", "Write"));
        let redis_keys = format!("{application}:*");
        Self { application: application.clone(), graph: Graph::of(plan), topics, acls, redis_keys }
    }
}

impl Acl {
    fn on_topic(topic: &Topic) -> Self {
        let operations = match topic.role {
            Role::Source => vec!["Read", "Describe"],
            Role::Input => vec!["Read", "Write", "Delete", "Describe", "DescribeConfigs"],
            Role::Sink | Role::DeadLetter | Role::Changelog | Role::Claims | Role::Manifest | Role::InDoubt => {
                vec!["Read", "Write", "Describe", "DescribeConfigs"]
            }
        };
        let if_missing = if topic.role == Role::Source { Vec::new() } else { vec!["Create"] };
        Self { resource: "topic", name: topic.name.clone(), pattern: "literal", operations, if_missing }
    }
}

fn topics(plan: &Plan, creation: impl Fn(&str) -> (i32, TopicSettings)) -> Vec<Topic> {
    let mut names: Vec<_> = plan.named_topics().map(|topic| (topic.to_string(), Role::Source)).collect();
    let role = |topic: &str| if topic == &*plan.dead_letter { Role::DeadLetter } else { Role::Sink };
    names.extend(plan.output_topics().iter().map(|topic| (topic.to_string(), role(topic))));
    for index in 0..plan.processors.len() {
        names.extend([(plan.input_topic(index), Role::Input), (plan.changelog_topic(index), Role::Changelog)]);
    }
    names.extend([(plan.claims_topic(), Role::Claims), (plan.manifest_topic(), Role::Manifest)]);
    names.push((plan.in_doubt_topic(), Role::InDoubt));
    let topic = |(name, role): (String, Role)| {
        let (partitions, TopicSettings { replication, config }) = match role {
            Role::Source => Default::default(),
            _ => {
                let (partitions, settings) = creation(&name);
                (Some(partitions), settings)
            }
        };
        Topic { name, role, partitions, replication, config }
    };
    names.into_iter().map(topic).collect()
}

impl Vertex {
    fn new(kind: Kind, name: &str, topic: Option<String>) -> Self {
        let id = format!("{kind:?}:").to_lowercase() + name;
        Self { id, name: name.to_owned(), kind, ty: None, topic, trust: None, format: None, table: false, rank: 0 }
    }
}

impl Graph {
    pub fn of(plan: &Plan) -> Self {
        let format = |formats: &Formats| formats.value.as_ref().filter(|_| !formats.has_events()).map(Format::name);
        let mut nodes = Vec::new();
        let mut streams: Vec<(usize, &Stream)> = Vec::new();
        for source in &plan.sources {
            let trust = match source.policy.mode {
                Mode::None => "none",
                Mode::Prefer => "prefer",
                Mode::Require => "require",
            };
            streams.push((nodes.len(), &source.stream));
            let vertex = Vertex::new(Kind::Source, &source.stream.name, Some(source.topics.to_string()));
            nodes.push(Vertex {
                trust: Some(trust),
                format: format(&source.formats),
                table: source.stream.shape.is_table,
                ..vertex
            });
        }
        let stateful = plan.processors.iter().enumerate().map(|(i, n)| (&n.name, &n.kind, &n.ports, Some(i)));
        for (name, ty, ports, index) in
            stateful.chain(plan.stateless.iter().map(|n| (&n.name, &n.kind, &n.ports, None)))
        {
            streams.extend(ports.iter().map(|port| (nodes.len(), port)));
            let vertex = Vertex::new(Kind::Processor, name, index.map(|index| plan.input_topic(index)));
            nodes.push(Vertex { ty: Some(ty.clone()), table: ports.iter().any(|port| port.shape.is_table), ..vertex });
        }
        // Sinks that share a topic are one node, as the plan does not tell their inputs apart.
        let mut sinks = BTreeMap::new();
        for (name, topic) in &plan.sinks {
            sinks.entry(topic).or_insert_with(|| {
                let format = plan.sink_formats.get(topic).and_then(format);
                nodes.push(Vertex { format, ..Vertex::new(Kind::Sink, name, Some(topic.to_string())) });
                nodes.len() - 1
            });
        }

        let position = |target: &Target| match target {
            Target::Processor(index) => Some(plan.sources.len() + index),
            Target::Stateless(index) => Some(plan.sources.len() + plan.processors.len() + index),
            Target::Sink(topic) => sinks.get(topic).copied(),
        };
        let mut links = Vec::new();
        for (from, stream) in streams {
            let port = stream.name.split_once('.').map(|(_, port)| port);
            links.extend(stream.targets.iter().filter_map(position).map(|to| (from, port, to)));
        }
        while let Some(&(from, _, to)) = links.iter().find(|(from, _, to)| nodes[*to].rank <= nodes[*from].rank) {
            nodes[to].rank = nodes[from].rank + 1;
        }
        let last = nodes.iter().map(|node| node.rank).max().unwrap_or(0);
        nodes.iter_mut().filter(|node| node.kind == Kind::Sink).for_each(|node| node.rank = last);

        let edge = |(from, port, to): (usize, Option<&str>, usize)| Edge {
            from: nodes[from].id.clone(),
            port: port.map(str::to_owned),
            to: nodes[to].id.clone(),
        };
        let edges = links.into_iter().map(edge).collect();
        nodes.sort_by_key(|node| node.rank);
        Self { nodes, edges }
    }
}
