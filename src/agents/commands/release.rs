//! `tidemark release`: puts a held entry through the gate again.

use serde_json::{Value, json};

use super::exchange::{Exchange, PAUSE, SendArgs};
use super::output::{print, print_json};
use super::target::LaneArg;
use crate::agents::lanes::events::{self, Release, Seq, WakeFields};
use tidemark::Registry;
use tidemark::command::Format;
use tidemark::text::plain;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    lane: LaneArg,
    /// The held entry
    #[arg(long, value_parser = clap::value_parser!(u64).range(1..))]
    seq: u64,
    /// A new locator, such as '{"path": "runbooks/disk.md"}'
    #[arg(long, value_name = "JSON", value_parser = parse_locator)]
    locator: Option<Value>,
    /// A new summary
    #[arg(long, value_name = "TEXT")]
    summary: Option<String>,
    /// A new class; `digest` needs no locator
    #[arg(long, value_parser = ["actionable", "digest"])]
    class: Option<String>,
    /// A new kind
    #[arg(long)]
    kind: Option<String>,
    /// A new id
    #[arg(long)]
    id: Option<String>,
    /// A new hash
    #[arg(long)]
    hash: Option<String>,
    #[command(flatten)]
    send: SendArgs,
}

fn parse_locator(text: &str) -> Result<Value, String> {
    let locator = serde_json::from_str(text).ok().filter(Value::is_object);
    locator.ok_or_else(|| r#"write a JSON object, such as '{"url": "https://example.com/1"}'"#.into())
}

impl Args {
    pub(super) fn run(self, registry: &Registry) -> anyhow::Result<()> {
        let (live, lane, seq) = (self.send.live.open(registry)?, self.lane.name(), self.seq);
        let mut exchange = Exchange::open(&live, &self.send, events::RELEASE)?;
        let look = || live.view(lane, seq - 1, 1).map(Option::unwrap_or_default);
        let is_held = |view: &Value| view["held_wakes"][0]["seq"] == seq;
        // One that is not held is sent all the same: Redis may be behind, and the lane's refusal says why.
        let mut was_held = is_held(&look()?);

        let [summary, class, kind, id, hash] =
            [self.summary, self.class, self.kind, self.id, self.hash].map(|field| field.map(Value::from));
        let fields = WakeFields { kind, id, summary, class, locator: self.locator, hash };
        exchange.send(lane, &Release { lane: lane.into(), seq: Seq(seq), fields })?;
        let revision = exchange.wait(|| {
            std::thread::sleep(PAUSE);
            let view = look()?;
            was_held |= is_held(&view);
            Ok(view["revision"].as_u64().filter(|_| was_held && !is_held(&view)))
        })?;
        match self.send.format {
            Format::Text => print(&format!("Lane {}: seq {seq} is released, as of digest {revision}.\n", plain(lane)))?,
            Format::Json => print_json(&json!({"lane": lane, "seq": seq, "released": true, "revision": revision}))?,
        }
        Ok(())
    }
}
