//! `tidemark groups` and `tidemark lanes`.

use serde_json::{Value, json};

use super::output::{print, print_json};
use super::target::LiveArgs;
use tidemark::command::Format;
use tidemark::text::{Page, Tone, clip, plain};
use tidemark::{Query, Registry};

#[derive(clap::Args)]
pub(crate) struct Groups {
    /// Only the groups with this status
    #[arg(long, value_parser = ["open", "completed"])]
    status: Option<String>,
    /// Only those in which a member has failed
    #[arg(long)]
    failed: bool,
    #[command(flatten)]
    paging: Paging,
}

#[derive(clap::Args)]
pub(crate) struct Lanes {
    /// Only the lanes that have pending entries
    #[arg(long)]
    pending: bool,
    /// Only those that hold entries
    #[arg(long)]
    held: bool,
    #[command(flatten)]
    paging: Paging,
}

#[derive(clap::Args)]
struct Paging {
    /// Only those whose names begin with this
    #[arg(long, value_name = "TEXT")]
    prefix: Option<String>,
    /// Only those after this one
    #[arg(long, value_name = "NAME")]
    after: Option<String>,
    /// The most to list
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    limit: u32,
    /// Who the output is for
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
    #[command(flatten)]
    live: LiveArgs,
}

fn if_set(flag: bool) -> Option<String> {
    flag.then(|| "true".into())
}

impl Groups {
    pub(super) fn run(self, registry: &Registry) -> anyhow::Result<()> {
        let columns = ["group", "status", "reason", "expected", "requested", "running", "succeeded", "failed", "label"];
        self.paging.print("groups", [("status", self.status), ("failed", if_set(self.failed))], columns, registry)
    }
}

impl Lanes {
    pub(super) fn run(self, registry: &Registry) -> anyhow::Result<()> {
        let columns = ["lane", "pending", "held_total", "pending_since", "revision", "consumed_seq"];
        self.paging.print("lanes", [("pending", if_set(self.pending)), ("held", if_set(self.held))], columns, registry)
    }
}

impl Paging {
    fn print<const N: usize>(
        self,
        ty: &str,
        filter: [(&str, Option<String>); 2],
        columns: [&str; N],
        registry: &Registry,
    ) -> anyhow::Result<()> {
        let live = self.live.open_as(ty, registry)?;
        let given = filter.into_iter().chain([("prefix", self.prefix), ("after", self.after)]);
        let mut query = Query::from_iter(given.filter_map(|(name, value)| Some((name.to_owned(), value?))));
        let mut items = Vec::new();
        // A page is searched only so far, and may be short.
        let next = loop {
            query.insert("limit".into(), (self.limit as usize - items.len()).min(1_000).to_string());
            let (page, next) = live.servers.list(&live.topology, &live.processor, &query)?;
            items.extend(page);
            match next {
                Some(next) if items.len() < self.limit as usize => query.insert("after".into(), next),
                next => break next,
            };
        };
        if self.format == Format::Json {
            return Ok(print_json(&json!({ty: items, "next": next}))?);
        }
        let cell = |value: &Value| match value {
            Value::Null => String::new(),
            Value::String(text) => plain(&clip(text, 200)).into_owned(),
            other => other.to_string(),
        };
        let needs_a_look = |item: &Value| ["failed", "held_total"].iter().any(|name| item[name].as_u64() > Some(0));
        let row = |item: &Value| {
            (if needs_a_look(item) { Tone::Notable } else { Tone::Plain }, columns.map(|it| cell(&item[it])))
        };
        let mut page = Page::default();
        match items.is_empty() {
            true => page.line(Tone::Plain, &format!("No {ty}.")),
            false => page.table(columns, items.iter().map(row).collect()),
        }
        if let Some(next) = next {
            page.line(Tone::Faint, &format!("  There may be more: give --after the name \"{}\".", plain(&next)));
        }
        Ok(print(&page.to_string())?)
    }
}
