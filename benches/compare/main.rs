//! `make bench`: tidemark and Kafka Streams on one broker with the same input. docs/performance.md has the method.

mod bench;
mod contender;
#[allow(dead_code, unused_imports, reason = "the chaos test, which owns this module, uses the rest")]
#[path = "../../tests/chaos/job/mod.rs"]
mod job;
mod link;
mod meter;
mod options;
mod parts;
mod peer;
mod report;
#[path = "../../tests/it/support/mod.rs"]
mod support;

use std::io::{self, Write};
use std::panic::{self, AssertUnwindSafe};
use std::process::ExitCode;
use std::time::Instant;

use clap::{Parser, ValueEnum};

use crate::bench::Bench;
use crate::options::{Options, Part};
use crate::report::Report;

fn main() -> ExitCode {
    let options = Options::parse();
    let mut report = Report::load(&options.out);
    let parts = match options.only.as_slice() {
        _ if options.report => &[],
        [] => Part::value_variants(),
        chosen => chosen,
    };

    let (bench, mut failed) = (Bench::new(options.clone(), report.clone()), Vec::new());
    for &part in parts {
        let start = Instant::now();
        // A part that fails, its checker included, leaves no figure, and the others still run.
        let outcome = panic::catch_unwind(AssertUnwindSafe(|| parts::run(part, &bench)));
        let figures = bench.take_figures();
        match outcome {
            Ok(()) => report.merge(&part.name(), figures),
            Err(_) => {
                report.forget(&part.name());
                failed.push(part.name());
            }
        }
        report.save(&options.out);
        eprintln!("{}: took {:.0} s", part.name(), start.elapsed().as_secs_f64());
    }

    let shown: Vec<_> = options.only.iter().map(|part| part.name()).collect();
    let _ = write!(io::stdout(), "{}", report::tables(&report, &shown));
    if options.chart {
        let chart = report::chart(&report).expect("the chart needs every ratio, measured at --scale 1");
        let folder = support::repository().join("docs/images");
        std::fs::create_dir_all(&folder).and_then(|()| std::fs::write(folder.join("bench.svg"), chart)).unwrap();
    }
    if failed.is_empty() {
        return ExitCode::SUCCESS;
    }
    eprintln!("failed: {}", failed.join(", "));
    ExitCode::FAILURE
}
