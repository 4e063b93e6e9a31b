//! Commands that work on a topology with no servers.

mod describe;
pub(super) mod replay;
mod test;
mod validate;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use super::common::{TopologyArg, Usage};
use crate::topology::{self, Environment, Registry, Topology};

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Run a topology over record lines, with no servers
    Replay(replay::Args),
    /// Check a topology
    Validate(validate::Args),
    /// Print a topology's graph, its topics and the least ACLs that it needs
    Describe(describe::Args),
    /// Run YAML topology tests: records in, expected records out
    Test(test::Args),
    /// Print the JSON Schema of topology files
    Schema,
    /// Print a shell's completion script
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

impl Command {
    pub fn run(self, registry: &Registry) -> anyhow::Result<ExitCode> {
        match self {
            Self::Replay(args) => args.run(registry),
            Self::Validate(args) => args.run(registry),
            Self::Describe(args) => args.run(registry),
            Self::Test(args) => args.run(registry),
            Self::Schema => print(format!("{:#}\n", topology::schema(registry))),
            Self::Completions { shell } => {
                // A build with types of its own has another name.
                let program = PathBuf::from(std::env::args_os().next().unwrap_or_default());
                let name = program.file_stem().and_then(|name| name.to_str()).unwrap_or("tidemark");
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut super::command_line(registry), name, &mut script);
                print(script)
            }
        }
    }
}

/// Writes a command's whole result.
pub(in crate::cli) fn print(result: impl AsRef<[u8]>) -> anyhow::Result<ExitCode> {
    io::stdout().write_all(result.as_ref())?;
    Ok(ExitCode::SUCCESS)
}

/// Reads the topology, and prints its warnings.
fn checked(topology: &TopologyArg, registry: &Registry) -> anyhow::Result<Topology> {
    let checked = topology::read(&topology.file, registry, Environment::REAL).map_err(Usage)?;
    for warning in &checked.warnings {
        let _ = writeln!(io::stderr(), "warning: {warning}");
    }
    Ok(checked)
}
