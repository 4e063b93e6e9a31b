//! A replay whose files are built in.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, anyhow, bail};

use super::offline::print;
use super::offline::replay::{Replay, SHOWN};
use crate::cli::common::Format;
use crate::engine::MemoryDriver;
use crate::record::lines::{BadLine, Parser};
use crate::text;
use crate::topology::{self, Environment, Registry};
use crate::trust::Keys;

/// A replay whose files are built into the program. Each file is its name and its content.
#[derive(Clone, Copy, Debug)]
pub struct Demo {
    /// What is said before the summary.
    pub story: &'static str,
    /// The topology.
    pub topology: (&'static str, &'static str),
    /// The key file that it names.
    pub keys: (&'static str, &'static str),
    /// The record lines.
    pub records: (&'static str, &'static str),
}

const NEXT: &str = "\nTo change the input and run it again: tidemark demo --save demo\n";

/// The options of a command that runs a [`Demo`].
#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub struct DemoArgs {
    /// Write the demo's topology, keys and records to this directory instead
    #[arg(long, value_name = "DIR")]
    save: Option<PathBuf>,
    /// A summary, or every record as it is written
    #[arg(long, value_enum, default_value = "text", conflicts_with = "save")]
    format: Format,
}

impl DemoArgs {
    /// Runs the demo, or saves it.
    pub fn run(self, demo: &Demo, registry: &Registry) -> anyhow::Result<ExitCode> {
        if let Some(directory) = &self.save {
            return save(demo, directory);
        }
        let environment = Environment { variables: &|_| None, keys: &|_, roles| Keys::from_json(demo.keys.1, roles) };
        let checked = topology::parse(demo.topology.1, Path::new(demo.topology.0), registry, environment)
            .map_err(|why| anyhow!(why))?;
        let mut parser = Parser::new(None);
        let items = demo.records.1.lines().zip(1..).map(|(text, line)| {
            let place = |cause| BadLine { file: demo.records.0.into(), line, cause };
            parser.parse(text.as_bytes()).map(|record| (record, place(String::new()))).map_err(place)
        });
        let narrate = |words| if self.format == Format::Text { print(words).map(drop) } else { Ok(()) };
        narrate(demo.story)?;
        let mut replay = Replay::new(MemoryDriver::new(checked.plan), registry, self.format, SHOWN);
        replay.feed(items.collect())?;
        let code = replay.finish(None)?;
        narrate(NEXT).map(|()| code)
    }
}

fn save(demo: &Demo, directory: &Path) -> anyhow::Result<ExitCode> {
    // The hint for editors points into a checkout.
    let hinted = demo.topology.1.strip_prefix("# yaml-language-server").and_then(|text| text.split_once('\n'));
    let topology = hinted.map_or(demo.topology.1, |(_, rest)| rest.trim_start_matches("#\n"));
    let files =
        [(demo.topology.0, topology), demo.keys, demo.records].map(|(name, content)| (directory.join(name), content));
    if let Some((path, _)) = files.iter().find(|(path, _)| path.exists()) {
        bail!("{} exists; choose another directory", path.display());
    }
    fs::create_dir_all(directory).with_context(|| format!("cannot create {}", directory.display()))?;
    for (path, content) in &files {
        let written = fs::File::create_new(path).and_then(|mut file| file.write_all(content.as_bytes()));
        written.with_context(|| format!("cannot write {}", path.display()))?;
    }
    let directory = directory.to_string_lossy();
    print(format!(
        "Saved. In {}, run: tidemark replay -t {} {}\n",
        text::plain(&directory),
        demo.topology.0,
        demo.records.0
    ))
}
