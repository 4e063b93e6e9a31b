//! `verify`: compares Redis with the changelogs.

use std::cell::Cell;
use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use indicatif::{HumanCount, ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::json;

use crate::cli::common::{Format, TopologyArg, Usage};
use crate::cli::servers::{Servers, block_on};
use crate::engine::Plan;
use crate::maintenance::verify::{Example, Mismatch, Stage, Status, Verified, Verify};
use crate::record::Period;
use crate::text::{Page, Tone, count};
use crate::text::{clip, plain};
use crate::topology::Registry;

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    #[command(flatten)]
    topology: TopologyArg,
    /// Only this processor's shards
    #[arg(long, value_name = "NAME")]
    processor: Option<String>,
    /// Only the shards of this partition
    #[arg(long, value_name = "N")]
    partition: Option<u16>,
    /// Have each shard that differs rebuilt; without this, only compare
    #[arg(long)]
    apply: bool,
    /// How long to wait for a rebuild that makes no progress
    #[arg(long, default_value = "2m", value_name = "PERIOD")]
    timeout: Period,
    /// How to print the report
    #[arg(long, value_enum, default_value_t = Format::Text)]
    format: Format,
    #[command(flatten)]
    servers: Servers,
}

pub(super) fn run(args: &Args, registry: &Registry) -> anyhow::Result<ExitCode> {
    let plan = args.topology.load(registry)?.plan;
    let shards = chosen(args, &plan)?;
    let (kafka, redis) = (args.servers.cluster()?, args.servers.redis(&plan)?);

    // The bar draws only on a terminal.
    let style = ProgressStyle::with_template("{bar:30} {human_pos} of {human_len} offsets")?;
    let bar = ProgressBar::new(0).with_style(style).with_finish(ProgressFinish::AndClear);
    let (say, begun) = (|line: String| bar.suspend(|| _ = writeln!(io::stderr(), "{line}")), Cell::new(0));
    let progress = |stage: Stage| match stage {
        Stage::Comparing(shard) => {
            begun.set(begun.get() + 1);
            say(format!("comparing shard {shard} ({} of {})", begun.get(), shards.len()));
        }
        Stage::Rebuilding(shard) => say(format!("waiting for shard {shard} to be rebuilt")),
        Stage::Reading { done, total } => {
            if done % 1_024 == 0 || bar.length() != Some(total.unsigned_abs()) {
                bar.set_length(total.unsigned_abs());
                bar.set_position(done.unsigned_abs());
            }
        }
    };
    let patience = Duration::from_millis(args.timeout.millis().unsigned_abs());
    let verify = Verify { plan: &plan, kafka: &kafka, redis: &redis, apply: args.apply, patience, progress: &progress };
    let reports = block_on(verify.run(&shards))??;
    bar.finish_and_clear();

    let text = match args.format {
        Format::Json => {
            format!("{}\n", json!({"application": plan.application, "applied": args.apply, "shards": reports}))
        }
        Format::Text => describe(&reports),
    };
    let is_sound = !reports.iter().any(|report| matches!(report.status, Status::Differs | Status::Failed));
    match io::stdout().write_all(text.as_bytes()) {
        // A reader that has gone does not make a shard sound.
        Err(error) if is_sound => Err(error.into()),
        _ => Ok(ExitCode::from(u8::from(!is_sound))),
    }
}

/// Each shard to verify, as its processor's index and its partition.
fn chosen(args: &Args, plan: &Plan) -> Result<Vec<(usize, i32)>, Usage> {
    let processors = match &args.processor {
        None => 0..plan.processors.len(),
        Some(name) => plan.processor(name).map(|index| index..index + 1).ok_or_else(|| {
            let names: Vec<_> = plan.processors.iter().map(|node| node.name.as_str()).collect();
            Usage(format!("no processor that keeps state is named {name:?}; there is: {}", names.join(", ")))
        })?,
    };
    let partitions = match args.partition.map(i32::from) {
        None => 0..plan.partitions,
        Some(partition) if partition < plan.partitions => partition..partition + 1,
        Some(_) => return Err(Usage(format!("--partition: the topology has 0 to {}", plan.partitions - 1))),
    };
    Ok(processors.flat_map(|index| partitions.clone().map(move |partition| (index, partition))).collect())
}

fn describe(reports: &[Verified]) -> String {
    let mut page = Page::default();
    for Verified { processor, partition, status, found, detail } in reports {
        let differences = format!("{} missing, {} extra, {} wrong", found.missing, found.extra, found.wrong);
        let (style, what) = match status {
            Status::Same => continue,
            Status::Unbuilt => (Tone::Notable, "is not in Redis; the instance that takes it builds it".into()),
            Status::Differs => (Tone::Bad, format!("differs: {differences}")),
            Status::Discarded => {
                (Tone::Notable, format!("differed ({differences}); the next instance to run rebuilds it"))
            }
            Status::Rebuilt => (Tone::Good, format!("differed ({differences}), and is rebuilt")),
            Status::Failed => (Tone::Bad, format!("failed: {}", plain(detail.as_deref().unwrap_or_default()))),
        };
        page.line(style, &format!("Shard {processor}:{partition} {what}"));
        found.examples.iter().for_each(|example| page.line(Tone::Plain, &describe_example(example)));
    }
    let with = |status| reports.iter().filter(|report| report.status == status).count();
    let fields = HumanCount(reports.iter().map(|report| report.found.fields as u64).sum());
    let (same, all) = (with(Status::Same) + with(Status::Rebuilt), count(reports.len(), "shard"));
    page.line(Tone::Plain, &format!("Same as the changelog: {same} of {all}. Fields and timers compared: {fields}."));
    if with(Status::Differs) > 0 {
        page.line(Tone::Plain, "Nothing was changed. Add --apply to have the shards that differ rebuilt.");
    }
    page.text
}

fn describe_example(Example { key, name, timer, is }: &Example) -> String {
    let is = match is {
        Mismatch::Missing => "missing",
        Mismatch::Extra => "extra",
        Mismatch::Wrong => "wrong",
    };
    let (sort, key, name) = (if *timer { "timer" } else { "field" }, clip(key, 100), clip(name, 100));
    let place = if name.is_empty() { "in its type or an index".into() } else { format!("{sort} \"{}\"", plain(&name)) };
    format!("  {is:7}  key \"{}\", {place}", plain(&key))
}
