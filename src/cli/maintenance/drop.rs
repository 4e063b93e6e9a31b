//! `drop`: deletes a processor's unused state.

use std::process::ExitCode;

use super::{Common, end_dry_run, list_state};
use crate::maintenance::Dropped;
use crate::text::{Page, Tone};
use crate::topology::Registry;

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    /// The name that the processor had
    name: String,
    /// Do it; without this, only say what would be lost
    #[arg(long)]
    apply: bool,
    #[command(flatten)]
    common: Common,
}

pub(super) fn run(Args { name, apply, common }: &Args, registry: &Registry) -> anyhow::Result<ExitCode> {
    common.print(&common.work(registry, async |it| it.drop_store(name, *apply).await)?, describe)
}

fn describe(Dropped { application, processor, state, topics, applied }: &Dropped, page: &mut Page) {
    if state.is_empty() {
        return page.line(
            Tone::Plain,
            &format!("Processor {processor} of application {application} has been dropped already."),
        );
    }
    let heading =
        if *applied { "Deleted, and lost for good" } else { "A drop would delete, and this would be lost for good" };
    page.line(Tone::Notable, &format!("{heading}:"));
    list_state(state, page);
    topics.iter().for_each(|topic| page.line(Tone::Plain, &format!("  topic {topic}")));
    end_dry_run(*applied, page);
}
