//! `repartition`: changes an application's number of partitions.

use std::collections::BTreeSet;
use std::process::ExitCode;

use super::{Common, end_dry_run, list_state};
use crate::maintenance::Repartition;
use crate::text::{Page, Tone, count};
use crate::topology::Registry;

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    /// Do it; without this, only say what would be moved
    #[arg(long)]
    apply: bool,
    #[command(flatten)]
    common: Common,
}

pub(super) fn run(Args { apply, common }: &Args, registry: &Registry) -> anyhow::Result<ExitCode> {
    common.print(&common.work(registry, async |it| it.repartition(*apply).await)?, describe)
}

fn describe(
    Repartition { application, partitions, state, resumes, instances, applied }: &Repartition,
    page: &mut Page,
) {
    let to = count(*partitions, "partition");
    if state.is_empty() {
        page.line(
            Tone::Plain,
            &format!("Application {application} has no state at other than {to}, so there is nothing to move."),
        );
        return end_dry_run(*applied || !resumes, page);
    }
    let from = Vec::from_iter(BTreeSet::from_iter(state.iter().map(|it| it.partitions)).iter().map(i32::to_string))
        .join(" and ");
    let moved = if *applied { "has moved" } else { "would move" };
    page.line(Tone::Plain, &format!("Application {application} {moved} from {from} to {to}:"));
    match resumes {
        true => page.line(Tone::Plain, "  all of its state, from where an earlier run was cut short"),
        false => list_state(state, page),
    }
    page.line(
        Tone::Plain,
        "Nothing is lost. Sinks keep their partitions, and the next instances rebuild Redis from Kafka.",
    );
    if *instances > 0 {
        page.line(Tone::Notable, &format!("Stop its {} first.", count(*instances, "instance")));
    }
    end_dry_run(*applied, page);
}
