//! `tidemark import`: brings a lane that was kept in files into an empty lane.

mod rows;
mod sweep;
#[cfg(test)]
mod tests;

use std::fmt;
use std::path::PathBuf;

use anyhow::{anyhow, bail};
use serde::Serialize;

use self::sweep::{Disposition, Files, Sweep, Swept};
use super::exchange::{Exchange, PAUSE, SendArgs};
use super::output::{notice, print, print_json, ranges};
use super::target::LaneArg;
use crate::agents::lanes::events::{self, Seq};
use crate::agents::lanes::limits;
use tidemark::Registry;
use tidemark::command::{Format, Usage};
use tidemark::text::plain;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    lane: LaneArg,
    /// The old lane's watermark
    #[arg(long, value_name = "SEQ", value_parser = clap::value_parser!(u64).range(..=limits::IMPORT_SEQ))]
    consumed_seq: u64,
    /// The rows that it recorded as consumed: JSON lines with observed_seq, kind, id and observed_hash
    #[arg(long, value_name = "FILE")]
    consumed: PathBuf,
    /// The rows that it dead-lettered, which may have a wake's other fields too; /dev/null if there are none
    #[arg(long, value_name = "FILE")]
    dead_letter: PathBuf,
    /// The rows that are pending, likewise
    #[arg(long, value_name = "FILE")]
    pending: PathBuf,
    /// Send the import. Without this it only reports, and needs no topology and no servers
    #[arg(long)]
    apply: bool,
    #[command(flatten)]
    send: SendArgs,
}

#[derive(Serialize)]
struct Report<'a> {
    lane: &'a str,
    applied: bool,
    /// How many consumed rows and pending entries the lane gets.
    consumed: usize,
    pending: usize,
    #[serde(flatten)]
    sweep: &'a Sweep,
}

impl Args {
    pub(super) fn run(self, registry: &Registry) -> anyhow::Result<()> {
        let read = |path: &PathBuf| {
            let bytes = std::fs::read(path).map_err(|why| Usage(format!("cannot read {}: {why}", path.display())))?;
            let rows = rows::read(&path.display().to_string(), &bytes).map_err(|why| anyhow!(why))?;
            // A failed export leaves an empty file too, and an empty dead-letter file sweeps nothing.
            if rows.is_empty() && path.is_file() {
                notice(format_args!("warning: {} has no rows", path.display()));
            }
            anyhow::Ok(rows)
        };
        let files = Files {
            consumed: read(&self.consumed)?,
            dead_letter: read(&self.dead_letter)?,
            pending: read(&self.pending)?,
        };
        let sweep = Sweep::of(Seq(self.consumed_seq), &files).map_err(|why| anyhow!(why))?;
        if self.apply {
            self.apply(registry, &sweep)?;
        }
        let (consumed, pending) = (sweep.consumed.len(), sweep.entries.len());
        let report = Report { lane: self.lane.name(), applied: self.apply, consumed, pending, sweep: &sweep };
        match self.send.format {
            Format::Text => Ok(print(&report.to_string())?),
            Format::Json => Ok(print_json(&report)?),
        }
    }

    fn apply(&self, registry: &Registry, sweep: &Sweep) -> anyhow::Result<()> {
        let (live, lane) = (self.send.live.open(registry)?, self.lane.name());
        let mut exchange = Exchange::open(&live, &self.send, events::IMPORT)?;
        let parts = sweep.parts(lane);
        // How many of these parts the lane has, and its highest seq.
        let progress = || {
            let view = live.view(lane, 0, 0)?.unwrap_or_default();
            let applied = view["import"]["part"].as_u64().filter(|_| view["import"]["id"] == parts[0].import);
            anyhow::Ok((applied.unwrap_or(0), view["observed_seq"].as_u64().unwrap_or(0)))
        };
        let (applied, observed) = progress()?;
        match parts.get(applied as usize) {
            None => bail!("lane {lane:?} is not empty: these files have been imported already"),
            Some(_) if applied == 0 && observed > 0 => bail!("lane {lane:?} is not empty: it is at seq {observed}"),
            Some(_) => {}
        }
        for part in &parts[applied as usize..] {
            if part.parts > 1 {
                notice(format_args!("sending part {} of {}", part.part, part.parts));
            }
            exchange.send(lane, part)?;
            let arrived = exchange.wait(|| {
                std::thread::sleep(PAUSE);
                Ok((progress()?.0 >= part.part).then_some(()))
            });
            arrived.map_err(|error| match part.part {
                1 => error,
                _ => error.context("the import is unfinished; run the same command again to finish it"),
            })?;
        }
        Ok(())
    }
}

impl fmt::Display for Report<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { lane, consumed, pending, sweep, .. } = self;
        writeln!(f, "Lane {}: consumed to {}, observed to {}", plain(lane), sweep.consumed_seq, sweep.observed_seq)?;
        writeln!(f, "Consumed rows kept: {consumed}. Pending entries: {pending}.")?;
        if !sweep.swept.is_empty() {
            writeln!(f, "\nDead-lettered at or below the watermark, so never delivered:")?;
        }
        for Swept { seq, disposition } in &sweep.swept {
            match disposition {
                Disposition::Requeued { new_seq } => writeln!(f, "  seq {seq}: requeued as {new_seq}")?,
                Disposition::Superseded => writeln!(f, "  seq {seq}: superseded by a later delivery")?,
            }
        }
        for (seqs, what) in [
            (&sweep.missing, "In no file, so held for an operator to look into"),
            (&sweep.unconsumed, "Recorded as consumed above the watermark, so pending"),
            (&sweep.passed, "Listed as pending at or below the watermark, so left out"),
        ] {
            if !seqs.is_empty() {
                writeln!(f, "\n{what}: seq {}", ranges(seqs))?;
            }
        }
        writeln!(f, "\n{}", if self.applied { "Imported." } else { "This was a dry run. Add --apply to import." })
    }
}
