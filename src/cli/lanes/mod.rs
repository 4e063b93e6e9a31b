//! Commands for the people around a lane.

mod ack;
mod audit;
mod digest;
mod exchange;
mod import;
mod output;
mod page;
mod release;
mod render;
mod target;

use std::process::ExitCode;

pub(super) use self::page::digest_text;
use crate::topology::Registry;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Print a lane's latest digest
    Digest(digest::Args),
    /// Ack a lane's entries, and print the watermark; exit 1 if the ack was stopped short
    Ack(ack::Args),
    /// Put a held entry through the gate again
    Release(release::Args),
    /// Turn digests in record lines into text or Markdown
    Render(render::Args),
    /// Check digests and watermarks against each other; exit 1 on a violation
    Audit(audit::Args),
    /// Bring in a lane that was kept in files; a dry run without --apply
    Import(import::Args),
}

impl Command {
    pub fn run(self, registry: &Registry) -> anyhow::Result<ExitCode> {
        let done = match self {
            Self::Digest(args) => args.run(registry).map(|()| true),
            Self::Ack(args) => args.run(registry),
            Self::Release(args) => args.run(registry).map(|()| true),
            Self::Render(args) => args.run(),
            Self::Audit(args) => args.run(registry),
            Self::Import(args) => args.run(registry).map(|()| true),
        };
        Ok(if done? { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}
