//! Commands for the people around a lane.

mod page;

use std::process::ExitCode;

pub(super) use self::page::digest_text;
use crate::topology::Registry;

#[derive(clap::Subcommand)]
pub(super) enum Command {}

impl Command {
    pub fn run(self, _registry: &Registry) -> anyhow::Result<ExitCode> {
        match self {}
    }
}
