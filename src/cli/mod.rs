//! The command line.

pub mod command;
mod common;
mod demo;
mod kafka;
mod maintenance;
mod offline;
mod records;
mod run;
mod servers;
mod signing;
mod status;
mod table;

use std::process::ExitCode;

use clap::{FromArgMatches, Subcommand};

use self::command::Registered;
use crate::topology::Registry;

#[derive(clap::Subcommand)]
enum Command {
    /// Run the topology on Kafka and Redis
    #[command(display_order = 0)]
    Run(run::Args),
    #[command(flatten)]
    Offline(offline::Command),
    #[command(flatten)]
    Records(records::Command),
    /// Say how the application is, as the status page does
    Status(status::Args),
    /// Look up or list the rows of a table that a step keeps
    Table(table::Args),
    #[command(flatten)]
    Maintenance(maintenance::Command),
}

fn command_line(registry: &Registry) -> clap::Command {
    let own = Command::augment_subcommands(clap::Command::new("tidemark"));
    let own = own.mut_subcommand("redrive", |redrive| records::add_labels(redrive, registry));
    let all = registry.extensions::<Registered>().fold(own, |all, commands| (commands.add_to)(all));
    let all = all.about("A stream processor on Kafka and Redis").long_about(None).version(env!("CARGO_PKG_VERSION"));
    let has_own = registry.own_topology(Registry::OWN_TOPOLOGY.as_ref()).is_some();
    if has_own { with_own_topology(all) } else { all }.subcommand_required(true).arg_required_else_help(true)
}

/// Makes the program's own topology the default of each `--topology`.
fn with_own_topology(command: clap::Command) -> clap::Command {
    let command = command.mut_args(|arg| match arg.get_long() {
        Some("topology") => arg.required(false).env(None).default_value(Registry::OWN_TOPOLOGY),
        _ => arg,
    });
    command.mut_subcommands(with_own_topology)
}

/// Runs the whole `tidemark` command line, with the types and the commands in `registry`.
pub fn main(registry: Registry) -> ExitCode {
    let matches = command_line(&registry).get_matches();
    let (name, own) = matches.subcommand().expect("a command is required");
    let outcome = match registry.extensions::<Registered>().find(|commands| (commands.has)(name)) {
        Some(commands) => (commands.run)(&matches, &registry),
        None => match Command::from_arg_matches(&matches).unwrap_or_else(|why| why.exit()) {
            Command::Run(args) => run::run(args, &registry),
            Command::Status(args) => status::run(&args, &registry),
            Command::Table(args) => table::run(&args, &registry),
            Command::Maintenance(command) => command.run(&registry),
            Command::Offline(command) => command.run(&registry),
            Command::Records(command) => command.run(&registry, own),
        },
    };
    outcome.unwrap_or_else(common::report)
}
