//! Commands for the people around groups and lanes.

mod ack;
mod audit;
mod demo;
mod digest;
mod exchange;
mod forget;
mod group;
mod import;
mod list;
mod member;
mod output;
mod release;
mod render;
mod target;

use std::process::ExitCode;

use tidemark::Registry;
use tidemark::command::{Commands, DemoArgs};

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Show a forged result losing and a held entry stopping an ack, with no servers and no files
    #[command(display_order = 0)]
    Demo(DemoArgs),
    /// Print a group's ledger, its members and what was rejected; or what one member answered
    Group(group::Args),
    /// List groups
    Groups(list::Groups),
    /// List lanes
    Lanes(list::Lanes),
    /// Print a lane's latest digest
    Digest(digest::Args),
    /// Ack a lane's entries, and print the watermark; exit 1 if the ack was stopped short
    Ack(ack::Args),
    /// Put a held entry through the gate again
    Release(release::Args),
    /// Remove a lane or a group
    Forget(forget::Args),
    /// Turn digests in record lines into text or Markdown
    Render(render::Args),
    /// Check digests and watermarks against each other; exit 1 on a violation
    Audit(audit::Args),
    /// Bring in a lane that was kept in files; a dry run without --apply
    Import(import::Args),
}

impl Commands for Command {
    fn run(self, registry: &Registry) -> anyhow::Result<ExitCode> {
        let done = match self {
            Self::Demo(args) => return args.run(&demo::DEMO, registry),
            Self::Group(args) => args.run(registry).map(|()| true),
            Self::Groups(args) => args.run(registry).map(|()| true),
            Self::Lanes(args) => args.run(registry).map(|()| true),
            Self::Forget(args) => args.run(registry).map(|()| true),
            Self::Digest(args) => args.run(registry).map(|()| true),
            Self::Ack(args) => args.run(registry),
            Self::Release(args) => args.run(registry).map(|()| true),
            Self::Render(args) => args.run(registry),
            Self::Audit(args) => args.run(registry),
            Self::Import(args) => args.run(registry).map(|()| true),
        };
        Ok(if done? { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}
