//! `tidemark describe`.

use std::process::ExitCode;

use crate::cli::common::TopologyArg;
use crate::kafka::{Internal, output_settings};
use crate::text;
use crate::text::{Page, Tone};
use crate::topology::Registry;
use crate::topology::description::{Acl, Description, Graph, Kind, Role, Topic, Vertex};

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// For people
    Text,
    /// The graph alone, as a Mermaid flowchart
    Mermaid,
    /// For programs
    Json,
}

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    #[command(flatten)]
    topology: TopologyArg,
    /// How to print the description
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
}

impl Args {
    pub fn run(self, registry: &Registry) -> anyhow::Result<ExitCode> {
        let plan = super::checked(&self.topology, registry)?.plan;
        let mut internal = Internal::of_generation(&plan);
        internal.extend([Internal::manifest(&plan), Internal::in_doubt(&plan)]);
        let description = Description::of(&plan, |name| match internal.iter().find(|topic| topic.name == name) {
            Some(topic) => (topic.partitions, topic.settings(&plan)),
            None => (plan.partitions, output_settings(&plan, name)),
        });
        super::print(match self.format {
            Format::Text => tables(&description),
            Format::Mermaid => mermaid(&description.graph),
            Format::Json => serde_json::to_string(&description)? + "\n",
        })
    }
}

fn tables(description: &Description) -> String {
    let Description { application, graph, topics, acls, redis_keys } = description;
    let mut page = Page::default();
    page.line(Tone::Heading, &format!("Application {application}"));
    page.heading("Graph");
    page.table(
        ["NODE", "NAME", "DETAIL", "INPUTS"],
        graph.nodes.iter().map(|it| (Tone::Plain, node(it, graph))).collect(),
    );
    page.heading("Topics");
    let names = ["TOPIC", "ROLE", "PARTITIONS", "REPLICATION", "CONFIG"];
    page.table(names, topics.iter().map(|it| (Tone::Plain, topic(it))).collect());
    page.line(Tone::Faint, "  --format json has every setting of the internal topics.");
    page.heading("Kafka ACLs for `run`");
    page.table(
        ["RESOURCE", "NAME", "OPERATIONS", "UNTIL IT EXISTS"],
        acls.iter().map(|it| (Tone::Plain, acl(it))).collect(),
    );
    page.line(
        Tone::Faint,
        &format!("  `reset`, `drop`, `restore` and `repartition` need every right on topics that begin with {application}-, and Delete on the group."),
    );
    page.line(
        Tone::Faint,
        "  A renamed processor keeps the topics of its first name. `backup` also reads those of unused state.",
    );
    page.line(
        Tone::Faint,
        "  With --tokens that may write, `run` also needs Write on the source that takes those events.",
    );
    page.heading("Redis keys");
    page.line(Tone::Plain, &format!("  {redis_keys}"));
    page.text
}

fn detail(node: &Vertex) -> String {
    let topic = node.topic.as_deref().unwrap_or_default();
    let detail = match (&node.ty, node.format, node.trust) {
        (Some(ty), ..) => format!("type {}", text::plain(ty)),
        (None, Some(format), _) => format!("topic {topic}, {format}"),
        (None, None, Some(trust)) => format!("topic {topic}, trust {trust}"),
        (None, None, None) => format!("topic {topic}"),
    };
    if node.table { detail + ", a table" } else { detail }
}

fn node(node: &Vertex, graph: &Graph) -> [String; 4] {
    let inputs = graph.edges.iter().filter(|edge| edge.to == node.id).map(|edge| {
        let name = edge.from.split_once(':').map_or("", |(_, name)| name);
        edge.port.as_ref().map_or(name.to_owned(), |port| format!("{name}.{port}"))
    });
    [format!("{:?}", node.kind).to_lowercase(), node.name.clone(), detail(node), inputs.collect::<Vec<_>>().join(", ")]
}

fn topic(topic: &Topic) -> [String; 5] {
    let role = match topic.role {
        Role::Source => "source",
        Role::Sink => "sink",
        Role::DeadLetter => "dead letters",
        Role::Input | Role::Changelog | Role::Claims | Role::Manifest | Role::InDoubt => "internal",
    };
    let number = |number: Option<i32>| number.map(|number| number.to_string()).unwrap_or_default();
    // An internal topic has too many for a table.
    let is_shown = |key: &String| role != "internal" || key == "cleanup.policy" || key == "min.insync.replicas";
    let shown = topic.config.iter().filter(|(key, _)| is_shown(key));
    let config: Vec<_> = shown.map(|(key, value)| format!("{key}={value}")).collect();
    let config = text::plain(&config.join(" ")).into_owned();
    [topic.name.clone(), role.into(), number(topic.partitions), number(topic.replication), config]
}

fn acl(acl: &Acl) -> [String; 4] {
    let name = if acl.pattern == "prefixed" { format!("{} (prefixed)", acl.name) } else { acl.name.clone() };
    [acl.resource.replace('_', " "), name, acl.operations.join(", "), acl.if_missing.join(", ")]
}

/// Nodes are numbered, since a name such as `end` would be read as a keyword.
fn mermaid(graph: &Graph) -> String {
    let mut chart = String::from("flowchart LR\n");
    for (number, node) in graph.nodes.iter().enumerate() {
        let (open, close) = if node.kind == Kind::Processor { ("[", "]") } else { ("([", "])") };
        chart += &format!("  n{number}{open}\"{}<br/>{}\"{close}\n", node.name, detail(node).replace('"', "#quot;"));
    }
    let number = |id: &str| graph.nodes.iter().position(|node| node.id == id).unwrap_or_default();
    for edge in &graph.edges {
        let label = edge.port.as_ref().map(|port| format!("|\"{port}\"|")).unwrap_or_default();
        chart += &format!("  n{} -->{label} n{}\n", number(&edge.from), number(&edge.to));
    }
    chart
}
