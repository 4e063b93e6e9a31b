//! `tidemark table`: looks up or lists the rows that a step keeps.

use std::process::ExitCode;

use anyhow::Context;
use serde_json::{Value, json};

use super::common::{Format, TopologyArg, Usage};
use super::servers::Servers;
use crate::api::Query;
use crate::record::Time;
use crate::state::Range;
use crate::text::{Page, Tone, clip, plain};
use crate::topology::Registry;

#[derive(clap::Args)]
pub(super) struct Args {
    /// A step that keeps a table, or windows
    step: String,
    /// The key of one row [default: list the rows]
    #[arg(conflicts_with_all = ["prefix", "after", "limit"])]
    key: Option<String>,
    #[command(flatten)]
    topology: TopologyArg,
    /// List only the rows whose keys begin with this
    #[arg(long, default_value = "", hide_default_value = true)]
    prefix: String,
    /// List only the rows after this key
    #[arg(long, value_name = "KEY")]
    after: Option<String>,
    /// Of a key's open windows, only those that reach this RFC 3339 time or a later one
    #[arg(long, value_name = "TIME", requires = "key")]
    from: Option<Time>,
    /// Of a key's open windows, only those that have begun by this time
    #[arg(long, value_name = "TIME", requires = "key")]
    to: Option<Time>,
    /// The most rows to list
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = clap::value_parser!(u16).range(1..=1_000))]
    limit: u16,
    /// Who the output is for
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
    #[command(flatten)]
    servers: Servers,
}

pub(super) fn run(args: &Args, registry: &Registry) -> anyhow::Result<ExitCode> {
    let plan = args.topology.load(registry)?.plan;
    let table = plan.table(&args.step).map_err(Usage)?;
    let bounds = [("from", args.from), ("to", args.to)].into_iter();
    let query = Query::from_iter(bounds.filter_map(|(name, time)| Some((name.to_owned(), time?.to_string()))));
    if !query.is_empty() && !plan.processors[table].has_windows() {
        return Err(Usage(format!("--from and --to are for windows, and {} has none", args.step)).into());
    }
    if args.from.zip(args.to).is_some_and(|(from, to)| from > to) {
        return Err(Usage("--from is after --to".into()).into());
    }
    let (rows, next) = match &args.key {
        Some(key) => {
            let row = args.servers.look_up(&plan, table, key, async |it| it.row(&plan, table, key, &query).await)?;
            let missing = || match plan.processors[table].has_windows() {
                true => {
                    format!("{} has no row {key:?}: no window of it is open, and closed ones are not kept", args.step)
                }
                false => format!("table {} has no row {key:?}", args.step),
            };
            (vec![row.with_context(missing)?], None)
        }
        None => {
            let range = Range::prefix(&args.prefix);
            let range = args.after.as_ref().map_or(range.clone(), |after| range.after(after));
            args.servers.look_up(&plan, table, "", async |it| it.rows(&plan, table, range, args.limit.into()).await)?
        }
    };
    super::offline::print(match args.format {
        Format::Json if args.key.is_some() => format!("{}\n", rows[0]),
        Format::Json => format!("{}\n", json!({"rows": rows, "next": next})),
        Format::Text => text(&rows, next.as_deref(), if args.key.is_some() { usize::MAX } else { 200 }),
    })
}

fn text(rows: &[Value], next: Option<&str>, width: usize) -> String {
    let mut page = Page::default();
    let cell = |value: &Value| {
        plain(&clip(&value.as_str().map_or_else(|| value.to_string(), str::to_owned), width)).into_owned()
    };
    match rows {
        [] => page.line(Tone::Plain, "No rows."),
        [only] if only["windows"].as_array().is_some_and(Vec::is_empty) => page.line(Tone::Plain, "No open windows."),
        [first, ..] if first["windows"].is_array() => {
            let windows =
                rows.iter().flat_map(|row| row["windows"].as_array().into_iter().flatten().map(move |it| (row, it)));
            let cells =
                windows.map(|(row, it)| (Tone::Plain, [&row["key"], &it["start"], &it["end"], &it["value"]].map(cell)));
            page.table(["KEY", "START", "END", "VALUE"], cells.collect());
            if rows.iter().any(|row| !row["next"].is_null()) {
                page.line(Tone::Faint, "  A key has more windows: name it, and give a later --from.");
            }
        }
        _ => {
            let cells = rows.iter().map(|row| (Tone::Plain, ["key", "time", "value"].map(|name| cell(&row[name]))));
            page.table(["KEY", "TIME", "VALUE"], cells.collect());
        }
    }
    if let Some(next) = next {
        page.line(Tone::Faint, &format!("  There may be more: give --after the key \"{}\".", plain(next)));
    }
    page.text
}
