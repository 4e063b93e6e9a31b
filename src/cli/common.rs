//! The options and exit codes that commands share.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use crate::engine::Plan;
use crate::text;
use crate::topology::{self, Registry};

/// Bad usage or a bad topology: exit 2. Any other error is exit 1.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct Usage(pub String);

/// Prints an error and gives its exit code. A reader that has gone, such as `head`, is no error.
pub(super) fn report(error: anyhow::Error) -> ExitCode {
    if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    let lines: Vec<_> = format!("{error:#}").lines().map(|line| text::plain(line).into_owned()).collect();
    let _ = writeln!(io::stderr(), "error: {}", lines.join("\n  "));
    ExitCode::from(if error.is::<Usage>() { 2 } else { 1 })
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum Format {
    /// For people
    Text,
    /// For programs
    Json,
}

#[derive(clap::Args)]
pub(super) struct TopologyArg {
    /// The topology file
    #[arg(short = 't', long = "topology", env = "TIDEMARK_TOPOLOGY", value_name = "FILE")]
    pub file: PathBuf,
}

impl TopologyArg {
    pub fn load(&self, registry: &Registry) -> anyhow::Result<Arc<Plan>> {
        Ok(Arc::new(topology::load(&self.file, registry).map_err(Usage)?))
    }
}

/// The processor of this type: the one named, or the only one.
pub(super) fn processor_of(plan: &Plan, kind: &str, name: Option<&str>) -> Result<usize, Usage> {
    let of_kind = || plan.processors.iter().enumerate().filter(|(_, node)| node.kind == kind);
    let mut fitting = of_kind().filter(|(_, node)| name.is_none_or(|name| node.name == name));
    let names = of_kind().map(|(_, node)| node.name.as_str()).collect::<Vec<_>>().join(", ");
    match (fitting.next(), fitting.next()) {
        (Some((index, _)), None) => Ok(index),
        _ if names.is_empty() => Err(Usage(format!("the topology has no processor of type {kind}"))),
        _ => Err(Usage(format!("name one of the {kind} processors with --processor: {names}"))),
    }
}
