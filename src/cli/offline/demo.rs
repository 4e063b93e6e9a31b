//! `tidemark demo`: a replay whose files are built in.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, anyhow, bail};

use super::replay::{Replay, SHOWN};
use crate::cli::common::Format;
use crate::record::lines::{BadLine, Parser};
use crate::text;
use crate::topology::{self, Environment, Registry};
use crate::trust::Keys;

/// Each file's name and content.
const TOPOLOGY: (&str, &str) = ("try.yaml", include_str!("../../../topologies/try.yaml"));
const KEYS: (&str, &str) = ("try.keys.json", include_str!("../../../topologies/try.keys.json"));
const RECORDS: (&str, &str) = ("demo.jsonl", include_str!("../../../topologies/demo.jsonl"));

const STORY: &str = "\
Three agents work on the group nightly-42. Before two of them report, someone forges a failure
for each: one unsigned, one under a copied signature. Meanwhile the lane ops gets three wakes.
The second says to act but not where, and the lane's consumer acks all three without looking.

";

const NEXT: &str = "\nTo change the input and run it again: tidemark demo --save demo\n";

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    /// Write the demo's topology, keys and records to this directory instead
    #[arg(long, value_name = "DIR")]
    save: Option<PathBuf>,
    /// A summary, or every record as it is written
    #[arg(long, value_enum, default_value = "text", conflicts_with = "save")]
    format: Format,
}

impl Args {
    pub fn run(self, registry: &Registry) -> anyhow::Result<ExitCode> {
        if let Some(directory) = &self.save {
            return save(directory);
        }
        let environment = Environment { variables: &|_| None, keys: &|_, roles| Keys::from_json(KEYS.1, roles) };
        let checked =
            topology::parse(TOPOLOGY.1, Path::new(TOPOLOGY.0), registry, environment).map_err(|why| anyhow!(why))?;
        let mut parser = Parser::new(None);
        let items = RECORDS.1.lines().zip(1..).map(|(text, line)| {
            let place = |cause| BadLine { file: RECORDS.0.into(), line, cause };
            parser.parse(text.as_bytes()).map(|record| (record, place(String::new()))).map_err(place)
        });
        let narrate = |words| if self.format == Format::Text { super::print(words).map(drop) } else { Ok(()) };
        narrate(STORY)?;
        let mut replay = Replay::new(checked.plan, self.format, SHOWN);
        replay.feed(items.collect())?;
        let code = replay.finish(None)?;
        narrate(NEXT).map(|()| code)
    }
}

fn save(directory: &Path) -> anyhow::Result<ExitCode> {
    // The hint for editors points into a checkout.
    let topology = TOPOLOGY.1.splitn(3, '\n').last().unwrap_or_default();
    let files = [(TOPOLOGY.0, topology), KEYS, RECORDS].map(|(name, content)| (directory.join(name), content));
    if let Some((path, _)) = files.iter().find(|(path, _)| path.exists()) {
        bail!("{} exists; choose another directory", path.display());
    }
    fs::create_dir_all(directory).with_context(|| format!("cannot create {}", directory.display()))?;
    for (path, content) in &files {
        let written = fs::File::create_new(path).and_then(|mut file| file.write_all(content.as_bytes()));
        written.with_context(|| format!("cannot write {}", path.display()))?;
    }
    let directory = directory.to_string_lossy();
    super::print(format!(
        "Saved. In {}, run: tidemark replay -t {} {}\n",
        text::plain(&directory),
        TOPOLOGY.0,
        RECORDS.0
    ))
}
