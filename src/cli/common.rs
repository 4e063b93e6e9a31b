//! The options and exit codes that commands share.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::text;
use crate::topology::{Registry, Topology};

/// Bad usage or a bad topology, for which the exit code is 2. For any other error it is 1.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Usage(pub String);

/// Prints an error and gives its exit code. A reader that has gone, such as `head`, is no error.
pub(super) fn report(error: anyhow::Error) -> ExitCode {
    if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    let lines: Vec<_> = format!("{error:#}").lines().map(|line| text::plain(line).into_owned()).collect();
    let _ = writeln!(io::stderr(), "error: {}", lines.join("\n  "));
    ExitCode::from(if error.is::<Usage>() { 2 } else { 1 })
}

/// The option `--format`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// For people
    Text,
    /// For programs
    Json,
}

/// The option `-t`.
#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub struct TopologyArg {
    /// The topology file
    #[arg(short = 't', long = "topology", env = "TIDEMARK_TOPOLOGY", value_name = "FILE")]
    pub file: PathBuf,
}

impl TopologyArg {
    /// Reads the file.
    pub fn load(&self, registry: &Registry) -> Result<Topology, Usage> {
        Topology::load(&self.file, registry).map_err(|why| Usage(why.to_string()))
    }
}

/// A bar for reading this many bytes. It draws only on a terminal.
pub(super) fn progress(size: Option<u64>) -> ProgressBar {
    let (bar, template) = match size {
        Some(size) => (ProgressBar::new(size), "{bar:30} {bytes} of {total_bytes}, {bytes_per_sec}, {eta} left"),
        None => (ProgressBar::no_length(), "{spinner} {bytes}, {bytes_per_sec}"),
    };
    let style = ProgressStyle::with_template(template).expect("the templates are well formed");
    bar.with_style(style).with_finish(ProgressFinish::AndClear)
}
