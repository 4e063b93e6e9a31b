//! `plan`: what starting a topology would change.

use std::process::ExitCode;

use super::{Common, list_state};
use crate::cli::common::Usage;
use crate::maintenance::Preview;
use crate::text::{Page, Tone, plain, quote};
use crate::topology::Registry;
use crate::topology::rollouts::Rank;

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    /// Choose this topology as the next, also if it has been replaced before
    #[arg(long)]
    apply: bool,
    /// Say that this step's state means the same after its edit, so that it is kept
    #[arg(long, value_name = "STEP")]
    accept: Vec<String>,
    #[command(flatten)]
    common: Common,
}

pub(super) fn run(Args { apply, accept, common }: &Args, registry: &Registry) -> anyhow::Result<ExitCode> {
    let preview =
        common.work(registry, async |it| match accept.iter().find(|name| it.plan.processor(name).is_none()) {
            Some(name) => Err(Usage(format!("--accept: no step with state is named {}", quote(name))).into()),
            None => it.preview(accept, *apply).await,
        })?;
    let printed = common.print(&preview, describe);
    // A reader that has gone does not make it fit to start.
    if preview.can_start { printed } else { Ok(ExitCode::FAILURE) }
}

fn describe(preview: &Preview, page: &mut Page) {
    let Preview { application, has_run, topology, can_start, changes, unused, refusals, unchecked, applied } = preview;
    let heading = match topology {
        _ if !has_run => format!("Application {application} has no state, and begins with this topology."),
        Rank::Current => format!("This is the current topology of application {application}."),
        _ if changes.is_empty() => {
            format!("This topology changes no processor with state in application {application}.")
        }
        _ => format!("This topology changes application {application}:"),
    };
    page.line(Tone::Plain, &heading);
    changes.iter().for_each(|note| page.line(Tone::Plain, &format!("  {}", plain(&note.to_string()))));
    if !unused.is_empty() {
        page.line(Tone::Notable, "It leaves this state unused, and its unread records unprocessed:");
        list_state(unused, page);
    }
    if let Some(why) = unchecked {
        page.line(
            Tone::Notable,
            &format!("Its topics were not checked, and its instances will wait for them: {}", plain(why)),
        );
    }
    if !can_start {
        page.line(Tone::Bad, "It cannot be started:");
        return refusals.iter().for_each(|why| page.line(Tone::Plain, &format!("  {}", plain(why))));
    }
    match topology {
        _ if !has_run => {}
        Rank::Current => {}
        Rank::Replaced if !applied => page.line(
            Tone::Notable,
            "It has been replaced before, so its instances stand by while any other is alive. Add --apply to make it current again.",
        ),
        _ if *applied => page.line(
            Tone::Good,
            "It is chosen now. It becomes current as soon as an instance has it, and the others then stand by.",
        ),
        _ => page.line(Tone::Good, "It takes over as soon as one instance has it. The others then stand by."),
    }
}
