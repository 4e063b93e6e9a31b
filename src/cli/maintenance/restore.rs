//! `restore`: fills an application from a backup.

use std::fs::File;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, ensure};

use super::{Common, backup, end_dry_run};
use crate::maintenance::{AgedOut, Restore, RestoreOptions};
use crate::text::{Page, Tone, count, plain};
use crate::topology::Registry;

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    /// The backup
    #[arg(id = "backup", value_name = "FILE")]
    file: PathBuf,
    /// Do it; without this, only check the backup and say what would be lost
    #[arg(long)]
    apply: bool,
    /// Read a source from its beginning if it is not the backup's topic, nor a copy with the same offsets
    #[arg(long)]
    reread: bool,
    /// The generation to begin, which must be above any before it [default: found]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=9_000_000))]
    generation: Option<u32>,
    #[command(flatten)]
    common: Common,
}

pub(super) fn run(
    &Args { ref file, apply, reread, generation, ref common }: &Args,
    registry: &Registry,
) -> anyhow::Result<ExitCode> {
    let restore = common.work(registry, async |deployment| {
        let opened = File::open(file).with_context(|| format!("cannot read {}", file.display()))?;
        ensure!(opened.metadata()?.is_file(), "{} is not a plain file, and a backup is read twice", file.display());
        deployment.restore(&opened, RestoreOptions { generation, reread, apply }).await
    })?;
    common.print(&restore, describe)
}

fn describe(restore: &Restore, page: &mut Page) {
    let Restore {
        application,
        backup,
        partitions,
        generation,
        is_a_leap,
        changes,
        past_the_cut,
        aged_out,
        from_the_beginning,
        shared_outputs,
        was_done,
        applied,
    } = restore;
    backup::describe(backup, page);
    let verb = if *was_done {
        "has it already"
    } else if *applied {
        "has it now"
    } else {
        "would have it"
    };
    page.line(
        Tone::Plain,
        &format!(
            "Application {application} {verb}, at {}, as generation {generation}.",
            count(*partitions, "partition")
        ),
    );
    if *is_a_leap {
        page.line(
            Tone::Notable,
            "The manifest and the output topics are not the backup's. If the application was restored before, on a Kafka that is lost too,\n\
             give --generation a number above that restore's, or an ack from there could pass entries that it never saw.",
        );
    }
    changes.iter().for_each(|note| page.line(Tone::Plain, &format!("  {}", plain(&note.to_string()))));
    page.line(
        Tone::Plain,
        &format!(
            "The sources have {} past the backup. Those records are processed again, and write their outputs again.",
            count(*past_the_cut, "offset")
        ),
    );
    page.line(
        Tone::Notable,
        "The acks, releases and imports among them are lost, so what was delivered since is delivered again.",
    );
    for topic in from_the_beginning {
        page.line(Tone::Notable, &format!("Source {} is a new topic, and is read from its beginning. What the old one had past the backup is lost.", plain(topic)));
    }
    for AgedOut { topic, offsets } in aged_out {
        let (topic, offsets) = (plain(topic), count(*offsets, "offset"));
        page.line(Tone::Bad, &format!("Source {topic} has lost {offsets} past the backup. Its tasks are refused until you move the group's offsets on."));
    }
    if !shared_outputs.is_empty() {
        let (topics, other) = (shared_outputs.join(", "), plain(&backup.application));
        page.line(
            Tone::Bad,
            &format!("It writes to {topics}, as {other} does. If both run, every output is there twice."),
        );
    }
    end_dry_run(*applied || *was_done, page);
}
