//! The commands that look after an application's stored state.

mod backup;
mod drop;
mod meter;
mod plan;
mod repartition;
mod reset;
mod restore;
mod verify;

use std::io::Write;
use std::process::ExitCode;

use serde::Serialize;

use self::meter::Meter;
use super::common::{Format, TopologyArg};
use super::servers::{Servers, block_on};
use crate::maintenance::{Deployment, Loss};
use crate::text::{Page, Tone, count};
use crate::topology::Registry;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Say what starting this topology would change in the running application
    Plan(plan::Args),
    /// Delete the state of a processor that is gone from the topology
    Drop(drop::Args),
    /// Write one consistent copy of all state, timers, unread input and offsets to a file
    Backup(backup::Args),
    /// Fill an application that has no state from a backup
    Restore(restore::Args),
    /// Move a stopped application to the topology's number of partitions
    Repartition(repartition::Args),
    /// Compare the state in Redis with its changelog, and have what differs rebuilt
    Verify(verify::Args),
    /// Clear the application's state and offsets, so that it starts again from its sources
    Reset(reset::Args),
}

impl Command {
    pub fn run(self, registry: &Registry) -> anyhow::Result<ExitCode> {
        match self {
            Self::Plan(args) => plan::run(&args, registry),
            Self::Drop(args) => drop::run(&args, registry),
            Self::Backup(args) => backup::run(&args, registry),
            Self::Restore(args) => restore::run(&args, registry),
            Self::Repartition(args) => repartition::run(&args, registry),
            Self::Verify(args) => verify::run(&args, registry),
            Self::Reset(args) => reset::run(&args, registry),
        }
    }
}

#[derive(clap::Args)]
struct Common {
    #[command(flatten)]
    topology: TopologyArg,
    /// How to print the report
    #[arg(long, value_enum, default_value_t = Format::Text)]
    format: Format,
    #[command(flatten)]
    servers: Servers,
}

impl Common {
    fn work<T>(
        &self,
        registry: &Registry,
        work: impl AsyncFnOnce(Deployment) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        let plan = self.topology.load(registry)?.plan;
        let (kafka, redis) = (self.servers.cluster()?, self.servers.redis(&plan)?);
        block_on(work(Deployment { plan: &plan, kafka: &kafka, redis: &redis, progress: &Meter::default() }))?
    }

    fn print<T: Serialize>(&self, report: &T, describe: impl FnOnce(&T, &mut Page)) -> anyhow::Result<ExitCode> {
        let mut page = Page::default();
        match self.format {
            Format::Json => page.line(Tone::Plain, &serde_json::to_string(report)?),
            Format::Text => describe(report, &mut page),
        }
        std::io::stdout().write_all(page.text.as_bytes())?;
        Ok(ExitCode::SUCCESS)
    }
}

/// A line for each processor.
fn list_state(state: &[Loss], page: &mut Page) {
    for Loss { processor, partitions, holdings, unread } in state {
        let counts = [(holdings.keys, "key"), (holdings.timers, "timer"), (unread.unwrap_or(0), "unread record")];
        let mut parts = Vec::from_iter(
            counts.into_iter().filter(|(number, _)| *number > 0).map(|(number, noun)| count(number, noun)),
        );
        let states =
            [(holdings.pending, "pending"), (holdings.held, "held")].into_iter().filter(|(number, _)| *number > 0);
        parts.extend(states.map(|(number, state)| format!("{} {state}", indicatif::HumanCount(number))));
        if holdings.counted < *partitions {
            parts.push(format!(
                "and whatever is in {} partitions that Redis does not have now",
                partitions - holdings.counted
            ));
        }
        parts.extend(unread.is_none().then(|| "and any unread records, in topics that may not be read".into()));
        let parts = if parts.is_empty() { "nothing".into() } else { parts.join(", ") };
        page.line(Tone::Plain, &format!("  {processor}: {}", parts.trim_start_matches("and ")));
    }
}

fn end_dry_run(applied: bool, page: &mut Page) {
    if !applied {
        page.line(Tone::Plain, "Nothing was changed. Add --apply to do it.");
    }
}
