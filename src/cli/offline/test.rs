//! `tidemark test`.

use std::path::PathBuf;
use std::process::ExitCode;

use serde_json::json;

use crate::cli::common::{Format, Usage};
use crate::testing::suite::{Outcome, Suite};
use crate::text::plain;
use crate::text::{Page, Tone};
use crate::topology::Registry;

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    /// Files of tests
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// The topology to test [default: the one that each file names, else TIDEMARK_TOPOLOGY]
    #[arg(short, long, value_name = "FILE")]
    topology: Option<PathBuf>,
    /// How to print the results
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
}

impl Args {
    pub fn run(self, registry: &Registry) -> anyhow::Result<ExitCode> {
        let (mut page, mut passed, mut failed) = (Page::default(), 0, 0);
        for file in &self.files {
            let suite = Suite::read(file).map_err(Usage)?;
            let name = file.to_string_lossy();
            let from_environment = || std::env::var_os("TIDEMARK_TOPOLOGY").map(PathBuf::from);
            let topology = self.topology.clone().or_else(|| suite.topology()).or_else(from_environment);
            let topology =
                topology.ok_or_else(|| Usage(format!("{name} names no topology; add one, or give -t FILE")))?;
            if self.format == Format::Text {
                page.line(Tone::Heading, &plain(&name));
            }
            for outcome in suite.run(&topology, registry).map_err(Usage)? {
                let ok = outcome.failures.is_empty();
                *if ok { &mut passed } else { &mut failed } += 1;
                match self.format {
                    Format::Text => show(&mut page, &name, &outcome),
                    Format::Json => {
                        let line =
                            json!({"file": name, "name": outcome.name, "passed": ok, "failures": outcome.failures});
                        page.text += &format!("{line}\n");
                    }
                }
            }
        }
        if self.format == Format::Text {
            page.gap();
            page.line(if failed == 0 { Tone::Good } else { Tone::Bad }, &format!("{passed} passed, {failed} failed"));
        }
        // The exit code is the verdict, also where nobody reads the report.
        let printed = super::print(page.text);
        if failed == 0 { printed } else { Ok(ExitCode::FAILURE) }
    }
}

fn show(page: &mut Page, file: &str, outcome: &Outcome) {
    let (style, word) = if outcome.failures.is_empty() { (Tone::Plain, "ok    ") } else { (Tone::Bad, "FAILED") };
    page.line(style, &format!("  {word}  {}", plain(&outcome.name)));
    for failure in &outcome.failures {
        page.line(Tone::Plain, &plain(&format!("          {file}:{}: {}", failure.line, failure.message)));
        for record in &failure.written {
            page.line(Tone::Faint, &format!("            written: {}", plain(record)));
        }
    }
}
