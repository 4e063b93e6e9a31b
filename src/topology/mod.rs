//! Reads and checks a topology file.

mod build;
mod builder;
pub(crate) mod change;
mod checked;
pub(crate) mod description;
mod formats;
pub(crate) mod layout;
mod names;
mod outline;
mod registry;
pub(crate) mod rollouts;
mod schema;
mod spec;
mod stages;
mod steps;
#[cfg(test)]
mod tests;
mod wiring;
pub(crate) mod yaml;

use std::collections::BTreeMap;
use std::path::Path;

pub use builder::TopologyBuilder;
pub use checked::Topology;
pub(crate) use registry::Extension;
pub use registry::Registry;
pub(crate) use schema::schema;
pub use stages::Stages;

use crate::api::Setup;
use crate::engine::Plan;
use crate::text::{advice, quote};
use crate::trust::Keys;
use yaml::{Node, Problem};

/// The most errors listed for one file.
const MAX_ERRORS: usize = 20;

/// The key ids of each role.
pub(crate) type Roles = BTreeMap<String, Vec<String>>;

/// What a topology takes from outside its own text. Tests and the demo bring their own.
#[derive(Clone, Copy)]
pub(crate) struct Environment<'a> {
    pub variables: yaml::Variables<'a>,
    pub keys: &'a dyn Fn(&Path, Roles) -> Result<Keys, String>,
}

impl Environment<'_> {
    /// The process's environment and the key file on disk.
    pub const REAL: Self =
        Self { variables: &|name| std::env::var(name).ok(), keys: &|file, roles| Keys::load(file, roles) };
}

/// Reads a topology file. The error has a line for each thing that is wrong.
pub(crate) fn read(file: &Path, registry: &Registry, environment: Environment) -> Result<Topology, String> {
    registry.own_topology(file).map_or_else(|| parse(&yaml::read_file(file)?, file, registry, environment), Ok)
}

/// Reads a topology from text. Its key file is relative to the working directory.
#[cfg(test)]
pub(crate) fn from_text(text: &str, registry: &Registry) -> Result<Plan, String> {
    parse(text, Path::new("topology.yaml"), registry, Environment::REAL)
        .map(|topology| std::sync::Arc::into_inner(topology.plan).expect("it is new"))
}

/// Reads `text` as if it were the content of `file`.
pub(crate) fn parse(
    text: &str,
    file: &Path,
    registry: &Registry,
    environment: Environment,
) -> Result<Topology, String> {
    let in_file = |problem: Problem| problem.in_file(file);
    let mut root = yaml::parse(text).map_err(in_file)?;
    root.expand(environment.variables).map_err(in_file)?;
    check(&root, text, file, registry, environment)
}

/// Checks a topology's tree, and makes its plan.
fn check(
    root: &Node,
    text: &str,
    file: &Path,
    registry: &Registry,
    environment: Environment,
) -> Result<Topology, String> {
    if let Some(problem) = steps::misspelt_key(root) {
        return Err(problem.in_file(file));
    }
    let spec = root.read().map_err(|problem| problem.in_file(file))?;
    let mut findings = Findings { root, text, errors: Vec::new(), warnings: Vec::new() };
    let plan = build::plan(&spec, file, registry, environment, &mut findings);
    match plan.filter(|_| findings.errors.is_empty()) {
        Some(plan) => {
            let (warnings, extensions) = (listed(findings.warnings, file), registry.extensions.clone());
            Ok(Topology { plan: plan.into(), warnings, extensions })
        }
        None => Err(listed(findings.errors, file).join("\n")),
    }
}

/// What the checks have found so far.
struct Findings<'a> {
    root: &'a Node,
    text: &'a str,
    errors: Vec<Problem>,
    warnings: Vec<Problem>,
}

impl Findings<'_> {
    /// True once more errors are known than will be listed.
    fn is_full(&self) -> bool {
        self.errors.len() > MAX_ERRORS
    }

    fn error(&mut self, path: &[&str], message: impl Into<String>) {
        if !self.is_full() {
            self.errors.push(self.root.problem(path, message));
        }
    }

    /// An error in a step's or a source's options. One in an expression is put on its line and column.
    fn blame(&mut self, [section, name]: [&str; 2], mut problem: Problem, setup: &Setup) {
        let options =
            self.root.child(section).and_then(|(_, all)| all.child(name)).map_or(&[][..], |(_, it)| it.entries());
        let options = options.iter().filter(|entry| !["type", "inputs", "topic"].contains(&entry.key.as_str()));
        if let Some((text, offset)) = setup.blamed.get()
            && let Some(scalar) = options.into_iter().find_map(|entry| entry.node.find(text))
        {
            problem = problem.within(scalar, *offset, self.text);
        }
        self.errors.push(problem.under(name).under(section));
    }

    fn warn(&mut self, path: &[&str], message: impl Into<String>) {
        if self.warnings.len() <= MAX_ERRORS {
            self.warnings.push(self.root.problem(path, message));
        }
    }
}

fn listed(mut problems: Vec<Problem>, file: &Path) -> Vec<String> {
    problems.sort_by_key(Problem::line);
    let mut lines: Vec<_> = problems.iter().take(MAX_ERRORS).map(|problem| problem.in_file(file)).collect();
    lines.extend((problems.len() > MAX_ERRORS).then(|| format!("only the first {MAX_ERRORS} are listed")));
    lines
}

/// The complaint about a record for a topic that no source reads.
pub(crate) fn no_source(plan: &Plan, topic: &str) -> String {
    let topics: Vec<&str> = plan
        .named_topics()
        .map(|topic| &**topic)
        .chain(plan.sources.iter().filter_map(|it| it.topics.pattern()))
        .collect();
    format!("the topology does not read the topic {}; {}", quote(topic), advice(topic, &topics))
}
