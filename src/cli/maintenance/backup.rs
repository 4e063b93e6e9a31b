//! `backup`: writes an application's state to a file.

use std::fs;
use std::io::{self, BufReader, Seek};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use anyhow::{Context, ensure};
use serde::Serialize;

use super::Common;
use crate::cli::common::Usage;
use crate::maintenance::{Backup, Contents};
use crate::text::{Page, Tone, count, plain};
use crate::topology::Registry;

/// In a backup's name. Names sort by it.
const TIME: &str = "%Y%m%dT%H%M%SZ";

/// How the name of a file that is being written begins and ends.
const PARTIAL: (&str, &str) = (".tidemark-", ".partial");

/// A partial file that has not been written for this long is of a run that was killed.
const ABANDONED: Duration = Duration::from_secs(3_600);

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    /// The file to write, where an earlier backup is replaced once the new one is whole; or a directory, for APPLICATION-TIME.backup
    #[arg(id = "backup", value_name = "FILE")]
    file: PathBuf,
    /// In a directory, then delete all but the application's latest N backups
    #[arg(long, value_name = "N")]
    keep: Option<NonZeroUsize>,
    #[command(flatten)]
    common: Common,
}

#[derive(Serialize)]
struct Written {
    file: String,
    #[serde(flatten)]
    backup: Backup,
}

pub(super) fn run(Args { file, keep, common }: &Args, registry: &Registry) -> anyhow::Result<ExitCode> {
    if keep.is_some() && !file.is_dir() {
        return Err(Usage(format!("--keep needs a directory, and {} is none", file.display())).into());
    }
    let written = common.work(registry, async |deployment| {
        let application = &deployment.plan.application;
        let name = format!("{application}-{}.backup", jiff::Timestamp::now().strftime(TIME));
        let file = if file.is_dir() { file.join(name) } else { file.clone() };
        let of_file = || format!("cannot write {}", file.display());
        ensure!(file.metadata().is_err() || file.is_file(), "{}: it is not a plain file", of_file());
        ensure!(!file.as_os_str().as_encoded_bytes().ends_with(b"/"), "{}: there is no such directory", of_file());
        let is_free = fs::File::open(&file).ok().is_none_or(|old| Backup::may_replace(old).unwrap_or(false));
        ensure!(is_free, "{}: it exists, and is no backup", of_file());
        let directory = file.parent().filter(|it| !it.as_os_str().is_empty()).unwrap_or(Path::new("."));
        // Only its owner may read it.
        let mut partial = tempfile::Builder::new()
            .prefix(PARTIAL.0)
            .suffix(PARTIAL.1)
            .tempfile_in(directory)
            .with_context(of_file)?;
        deployment.back_up(partial.as_file()).await?;
        partial.as_file().sync_all().and_then(|()| partial.rewind()).with_context(of_file)?;
        deployment.progress.begin("checking the backup", None);
        let backup = Backup::check(BufReader::new(partial.as_file()))?;
        partial.persist(&file).with_context(of_file)?;
        if let Some(keep) = keep {
            prune(directory, application, keep.get())
                .context("the backup is written, but older ones are not deleted")?;
        }
        Ok(Written { file: file.display().to_string(), backup })
    })?;
    common.print(&written, |Written { file, backup }, page| {
        page.line(Tone::Good, &format!("Wrote {}.", plain(file)));
        describe(backup, page);
    })
}

/// Deletes an application's older backups, and what killed runs have left.
fn prune(directory: &Path, application: &str, keep: usize) -> io::Result<()> {
    let mut backups = Vec::new();
    for entry in fs::read_dir(directory)? {
        let (entry, is_old) = (entry?, |time: SystemTime| time.elapsed().is_ok_and(|age| age >= ABANDONED));
        let name = entry.file_name().into_string().unwrap_or_default();
        let time = || name.strip_prefix(application)?.strip_prefix('-')?.strip_suffix(".backup");
        if time().is_some_and(|time| jiff::civil::DateTime::strptime(TIME, time).is_ok()) {
            backups.push(entry.path());
        } else if name.starts_with(PARTIAL.0) && name.ends_with(PARTIAL.1) && is_old(entry.metadata()?.modified()?) {
            fs::remove_file(entry.path())?;
        }
    }
    backups.sort();
    backups.iter().rev().skip(keep).try_for_each(fs::remove_file)
}

pub(super) fn describe(Backup { application, taken, processors, offsets, .. }: &Backup, page: &mut Page) {
    page.line(Tone::Plain, &format!("The backup has application {} as of {taken}:", plain(application)));
    for Contents { processor, partitions, changes, facts } in processors {
        let counts = [count(*partitions, "partition"), count(*changes, "change"), count(*facts, "input record")];
        page.line(Tone::Plain, &format!("  {}: {}", plain(processor), counts.join(", ")));
    }
    page.line(Tone::Plain, &format!("  the offsets of {}", count(offsets.len(), "source topic")));
}
