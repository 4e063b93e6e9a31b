//! `tidemark validate`.

use std::process::ExitCode;

use serde_json::json;

use crate::cli::common::{Format, TopologyArg, Usage};
use crate::text;
use crate::text::count;
use crate::topology::{Registry, Topology};

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    #[command(flatten)]
    topology: TopologyArg,
    /// Treat warnings as errors
    #[arg(long)]
    strict: bool,
    /// How to print the result
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
}

impl Args {
    pub fn run(self, registry: &Registry) -> anyhow::Result<ExitCode> {
        let checked = super::checked(&self.topology, registry);
        let warnings = checked.as_ref().map_or(&[][..], |checked| &checked.warnings);
        let too_lax = self.strict && !warnings.is_empty();
        if self.format == Format::Json {
            let errors = checked.as_ref().err().map(ToString::to_string).unwrap_or_default();
            let (valid, errors) = (checked.is_ok() && !too_lax, errors.lines().collect::<Vec<_>>());
            // The exit code is the verdict, also where nobody reads this.
            let printed =
                super::print(format!("{}\n", json!({"valid": valid, "errors": errors, "warnings": warnings})));
            if valid {
                return printed;
            }
        }
        let Topology { plan, warnings, .. } = checked?;
        if too_lax {
            return Err(Usage(format!("{}, and --strict allows none", count(warnings.len(), "warning"))).into());
        }
        super::print(format!(
            "{} is valid: application {}, {}, {}, {}\n",
            text::plain(&self.topology.file.to_string_lossy()),
            plan.application,
            count(plan.sources.len(), "source"),
            count(plan.processors.len() + plan.stateless.len(), "processor"),
            count(plan.sinks.len(), "sink"),
        ))
    }
}
