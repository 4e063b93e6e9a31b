//! Commands that work on a topology with no servers.

use std::process::ExitCode;

use crate::topology::Registry;

#[derive(clap::Subcommand)]
pub(super) enum Command {}

impl Command {
    pub fn run(self, _registry: &Registry) -> anyhow::Result<ExitCode> {
        match self {}
    }
}
