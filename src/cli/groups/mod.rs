//! Commands for signed events and group ledgers.

mod signing;

use std::process::ExitCode;

pub(super) use signing::SigningArgs;

use crate::topology::Registry;

#[derive(clap::Subcommand)]
pub(super) enum Command {}

impl Command {
    pub fn run(self, _registry: &Registry) -> anyhow::Result<ExitCode> {
        match self {}
    }
}
