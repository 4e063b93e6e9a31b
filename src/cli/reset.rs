//! `reset`: clears an application.

use std::io::Write;
use std::process::ExitCode;

use super::common::{Format, TopologyArg};
use super::servers::{Servers, block_on};
use crate::service::Reset;
use crate::topology::Registry;

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    topology: TopologyArg,
    /// Do it; without this, only say what would be cleared
    #[arg(long)]
    apply: bool,
    /// How to print the report
    #[arg(long, value_enum, default_value_t = Format::Text)]
    format: Format,
    #[command(flatten)]
    servers: Servers,
}

pub(super) fn run(args: &Args, registry: &Registry) -> anyhow::Result<ExitCode> {
    let plan = args.topology.load(registry)?.plan;
    let (kafka, redis) = (args.servers.cluster()?, args.servers.redis(&plan)?);
    let reset = block_on(Reset::run(&plan, &kafka, &redis, args.apply))??;
    let mut out = std::io::stdout().lock();
    if args.format == Format::Json {
        writeln!(out, "{}", serde_json::to_string(&reset)?)?;
        return Ok(ExitCode::SUCCESS);
    }
    let Reset { application, topics, shards, generation, applied } = reset;
    writeln!(out, "{} of application {application}:", if applied { "Deleted" } else { "A reset would delete" })?;
    writeln!(out, "  the consumer group and its offsets\n  {shards} shards in Redis")?;
    for topic in topics {
        writeln!(out, "  topic {topic}")?;
    }
    writeln!(
        out,
        "Sources, sinks and dead letters stay. The next run reads the sources again, as generation {generation},"
    )?;
    writeln!(out, "and ignores the acks, releases and imports that are in them now.")?;
    if !applied {
        writeln!(out, "Nothing was changed. Add --apply to do it.")?;
    }
    Ok(ExitCode::SUCCESS)
}
