//! Commands that sign records and send them, and those for dead letters.

mod dead_letters;
mod keygen;
mod letter;
mod redrive;
mod send;

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

pub(super) use self::redrive::add_labels;
use super::common::Format;
use super::servers::Servers;
use crate::text::Page;
use crate::topology::Registry;

/// Longer than the producer's own timeout, so that its error is the one shown.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Make a signing key
    Keygen(keygen::Args),
    /// Produce record lines to Kafka, signed if a key is given
    Send(send::Args),
    /// List the dead letters, count them by reason, show one or follow them
    DeadLetters(dead_letters::Args),
    /// Send chosen dead letters back to their source topic; a dry run without --apply
    Redrive(redrive::Args),
}

/// The options of each command here that reaches a server.
#[derive(clap::Args)]
struct SharedArgs {
    /// Who the output is for
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
    #[command(flatten)]
    servers: Servers,
}

impl Command {
    pub fn run(self, registry: &Registry, matches: &clap::ArgMatches) -> anyhow::Result<ExitCode> {
        match self {
            Self::Keygen(args) => args.run(),
            Self::Send(args) => args.run(registry),
            Self::DeadLetters(args) => args.run(registry),
            Self::Redrive(args) => args.run(registry, matches),
        }
    }
}

/// Prints a result as one line of JSON, or as the text that `describe` lays out.
fn print(format: Format, result: &impl serde::Serialize, describe: impl FnOnce(&mut Page)) -> anyhow::Result<()> {
    let mut page = Page::default();
    match format {
        Format::Json => page.text = serde_json::to_string(result)? + "\n",
        Format::Text => describe(&mut page),
    }
    Ok(io::stdout().write_all(page.text.as_bytes())?)
}
