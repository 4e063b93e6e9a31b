//! What a program's own commands are written against. They use `clap` 4 and `anyhow` 1.

use std::process::ExitCode;

use clap::ArgMatches;

pub use super::common::{Format, TopologyArg, Usage};
pub use super::demo::{Demo, DemoArgs};
pub use super::kafka::{Kafka, Sender, Tail};
pub use super::offline::replay::{Firsts, Summary};
pub use super::servers::Servers;
pub use super::signing::SigningArgs;
pub use crate::record::Origin;
pub use crate::record::lines::{BadLine, Line, LineReader};
use crate::topology::{Extension, Registry};
pub use crate::trust::Signer;

/// Commands that [`Registry::commands`] adds to the command line.
pub trait Commands: clap::Subcommand {
    /// Runs the one that was given.
    fn run(self, registry: &Registry) -> anyhow::Result<ExitCode>;
}

/// A type of [`Commands`], without its type.
pub(super) struct Registered {
    pub add_to: fn(clap::Command) -> clap::Command,
    pub has: fn(&str) -> bool,
    pub run: fn(&ArgMatches, &Registry) -> anyhow::Result<ExitCode>,
}

impl Extension for Registered {}

impl Registry {
    /// Adds commands. Their names must be new.
    #[must_use]
    pub fn commands<C: Commands>(self) -> Self {
        self.extend(Registered {
            add_to: C::augment_subcommands,
            has: C::has_subcommand,
            run: |matches, registry| C::from_arg_matches(matches).unwrap_or_else(|why| why.exit()).run(registry),
        })
    }
}
