//! `reset`: clears an application.

use std::process::ExitCode;

use super::{Common, end_dry_run, list_state};
use crate::maintenance::{AgedOut, Reset};
use crate::text::{Page, Tone, count};
use crate::topology::Registry;

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    /// Do it; without this, only say what would be cleared
    #[arg(long)]
    apply: bool,
    #[command(flatten)]
    common: Common,
}

pub(super) fn run(Args { apply, common }: &Args, registry: &Registry) -> anyhow::Result<ExitCode> {
    common.print(&common.work(registry, async |it| it.reset(*apply).await)?, describe)
}

fn describe(reset: &Reset, page: &mut Page) {
    let Reset { application, topics, shards, generation, state, aged_out, instances, obstacle, applied } = reset;
    page.line(
        Tone::Plain,
        &format!("{} of application {application}:", if *applied { "Deleted" } else { "A reset would delete" }),
    );
    page.line(Tone::Plain, &format!("  the consumer group and its offsets\n  {shards} shards in Redis"));
    topics.iter().for_each(|topic| page.line(Tone::Plain, &format!("  topic {topic}")));
    if !state.is_empty() {
        page.line(Tone::Notable, "With them this state is lost, but for what the sources still have the records of:");
        list_state(state, page);
    }
    for AgedOut { topic, offsets } in aged_out {
        let offsets = count(*offsets, "offset");
        page.line(Tone::Bad, &format!("Source {topic} has lost its first {offsets}. What came of those, pending entries too, is lost for good."));
    }
    page.line(
        Tone::Plain,
        &format!(
            "Sources, sinks and dead letters stay. The next run reads the sources again, as generation {generation},"
        ),
    );
    page.line(Tone::Plain, "and ignores the acks, releases and imports that are in them now.");
    if *instances > 0 {
        page.line(Tone::Notable, &format!("Stop its {} first.", count(*instances, "instance")));
    }
    if let Some(why) = obstacle.as_ref().filter(|_| !applied) {
        page.line(Tone::Notable, &format!("Note that {why}."));
    } else if !applied {
        page.line(
            Tone::Plain,
            "To keep the state, see `tidemark backup`; to change `partitions`, `tidemark repartition`.",
        );
    }
    end_dry_run(*applied, page);
}
