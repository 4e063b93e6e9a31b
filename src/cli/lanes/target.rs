//! Which lane a command means, and where its processor reads and writes.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::anyhow;
use serde_json::Value;

use crate::agents::lanes::events::Digest;
use crate::agents::lanes::limits;
use crate::cli::common::{TopologyArg, Usage, processor_of};
use crate::cli::servers::Servers;
use crate::engine::{Plan, Source, Target};
use crate::record::Event;
use crate::topology::Registry;

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub(super) struct LaneArg {
    /// The lane
    #[arg(long, allow_hyphen_values = true, value_parser = parse_lane)]
    lane: Option<String>,
    /// The lane's UTF-8 bytes in hex, for a name that cannot be typed
    #[arg(long, value_name = "HEX", value_parser = parse_hex_lane)]
    lane_hex: Option<String>,
}

impl LaneArg {
    pub fn name(&self) -> &str {
        self.lane.as_deref().or(self.lane_hex.as_deref()).unwrap_or_default()
    }
}

fn parse_lane(lane: &str) -> Result<String, String> {
    if (1..=limits::LANE).contains(&lane.len()) {
        Ok(lane.into())
    } else {
        Err(format!("use 1 to {} bytes", limits::LANE))
    }
}

fn parse_hex_lane(digits: &str) -> Result<String, String> {
    let bytes = hex::decode(digits).map_err(|why| why.to_string())?;
    parse_lane(str::from_utf8(&bytes).map_err(|_| "these bytes are not UTF-8")?)
}

#[derive(clap::Args)]
pub(super) struct LiveArgs {
    /// The topology file
    #[arg(short = 't', long, env = "TIDEMARK_TOPOLOGY", value_name = "FILE")]
    pub topology: Option<PathBuf>,
    /// The lanes processor, where the topology has several
    #[arg(long, value_name = "NAME")]
    pub processor: Option<String>,
    #[command(flatten)]
    pub servers: Servers,
}

impl LiveArgs {
    pub fn plan(&self, registry: &Registry) -> anyhow::Result<Arc<Plan>> {
        let file = self.topology.clone().ok_or(Usage("give the topology with -t FILE or TIDEMARK_TOPOLOGY".into()))?;
        TopologyArg { file }.load(registry)
    }

    pub fn open(&self, registry: &Registry) -> anyhow::Result<Live<'_>> {
        let plan = self.plan(registry)?;
        Ok(Live { processor: processor_of(&plan, "lanes", self.processor.as_deref())?, plan, servers: &self.servers })
    }
}

/// One lanes processor of a running application.
pub(super) struct Live<'a> {
    pub plan: Arc<Plan>,
    pub processor: usize,
    pub servers: &'a Servers,
}

impl Live<'_> {
    fn name(&self) -> &str {
        &self.plan.processors[self.processor].name
    }

    /// A lane as Redis has it, with `limit` held wakes above `held_after`. `None` if it has never had an entry.
    pub fn view(&self, lane: &str, held_after: u64, limit: u64) -> anyhow::Result<Option<Value>> {
        let query =
            [("held_after", held_after), ("limit", limit)].map(|(name, value)| (name.into(), value.to_string()));
        self.servers.view(&self.plan, self.processor, lane, &query.into())
    }

    pub fn digest(&self, lane: &str) -> anyhow::Result<Option<Digest>> {
        Ok(self.view(lane, 0, 0)?.map(serde_json::from_value).transpose()?)
    }

    pub fn known_digest(&self, lane: &str) -> anyhow::Result<Digest> {
        self.digest(lane)?.ok_or_else(|| anyhow!("lane {lane:?} has no digest: it has never had an entry"))
    }

    /// The topic of a port's first sink. Those behind a router do not count, as none need have all of the port.
    pub fn sink(&self, port: &str) -> Option<Arc<str>> {
        let node = &self.plan.processors[self.processor];
        let index = node.logic.ports().iter().position(|name| *name == port)?;
        let sink = |target: &Target| if let Target::Sink(topic) = target { Some(topic.clone()) } else { None };
        node.ports[index].targets.iter().find_map(sink)
    }

    pub fn needed_sink(&self, port: &str) -> Result<Arc<str>, Usage> {
        let missing =
            || Usage(format!("this command reads {}.{port}, and no sink of the topology has that input", self.name()));
        self.sink(port).ok_or_else(missing)
    }

    /// The topic of the one source that takes events of this type to the processor.
    pub fn source(&self, ty: &str) -> Result<Arc<str>, Usage> {
        let admits =
            |source: &&Source| source.types.as_ref().is_none_or(|types| types.iter().any(|listed| listed == ty));
        let feeds = |source: &&Source| self.plan.feeds(&source.stream, self.processor);
        let topics: Vec<_> =
            self.plan.sources.iter().filter(feeds).filter(admits).map(|source| &source.topic).collect();
        match topics[..] {
            [topic] => Ok(topic.clone()),
            [] => Err(Usage(format!("no source of processor {} admits {ty}; add it to one's `types`", self.name()))),
            _ => {
                let topics = topics.iter().map(|topic| &***topic).collect::<Vec<_>>().join(", ");
                Err(Usage(format!("several sources admit {ty}; choose one with --topic: {topics}")))
            }
        }
    }

    /// True if this processor wrote the event, before or after any reset.
    pub fn wrote(&self, event: &Event) -> bool {
        let path = event.source().split('?').next().and_then(|source| source.strip_prefix("tidemark://"));
        path.and_then(|path| path.split_once('/')) == Some((&self.plan.application, self.name()))
    }
}
