//! Which lane a command means, and where its processor reads and writes.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::anyhow;
use serde_json::Value;

use crate::agents::lanes::events::{Digest, Revision};
use crate::agents::lanes::{limits, written_after};
use crate::agents::roles::{Provenance, writer};
use tidemark::Event;
use tidemark::Registry;
use tidemark::Topology;
use tidemark::command::Servers;
use tidemark::command::{TopologyArg, Usage};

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

pub(super) fn parse_lane(lane: &str) -> Result<String, String> {
    if (1..=limits::LANE).contains(&lane.len()) {
        Ok(lane.into())
    } else {
        Err(format!("use 1 to {} bytes", limits::LANE))
    }
}

pub(super) fn parse_hex_lane(digits: &str) -> Result<String, String> {
    let bytes = hex::decode(digits).map_err(|why| why.to_string())?;
    parse_lane(str::from_utf8(&bytes).map_err(|_| "these bytes are not UTF-8")?)
}

#[derive(clap::Args)]
pub(super) struct LiveArgs {
    /// The topology file
    #[arg(short = 't', long, env = "TIDEMARK_TOPOLOGY", value_name = "FILE")]
    pub topology: Option<PathBuf>,
    /// The processor, where the topology has several
    #[arg(long, value_name = "NAME")]
    pub processor: Option<String>,
    #[command(flatten)]
    pub servers: Servers,
}

impl LiveArgs {
    pub fn topology(&self, registry: &Registry) -> Result<Topology, Usage> {
        let file = self.topology.clone().ok_or(Usage("give the topology with -t FILE or TIDEMARK_TOPOLOGY".into()))?;
        TopologyArg { file }.load(registry)
    }

    pub fn open(&self, registry: &Registry) -> Result<Live<'_>, Usage> {
        self.open_as("lanes", registry)
    }

    pub fn open_as(&self, ty: &str, registry: &Registry) -> Result<Live<'_>, Usage> {
        let topology = self.topology(registry)?;
        let processor = processor_of(&topology, ty, self.processor.as_deref())?.into();
        Ok(Live { topology, processor, servers: &self.servers })
    }
}

/// The processor of this type: the one named, or the only one.
pub(super) fn processor_of<'t>(topology: &'t Topology, ty: &str, name: Option<&str>) -> Result<&'t str, Usage> {
    let all = topology.processors(ty);
    match Vec::from_iter(all.iter().filter(|own| name.is_none_or(|name| **own == name)))[..] {
        [only] => Ok(*only),
        _ if all.is_empty() => Err(Usage(format!("the topology has no processor of type {ty}"))),
        _ => Err(Usage(format!("name one of the {ty} processors with --processor: {}", all.join(", ")))),
    }
}

/// What tells the events of the named lanes processor, or else of any, from forgeries. `None` if nothing does.
pub(super) fn provenance(topology: &Topology, name: Option<&str>) -> Result<Option<Provenance>, Usage> {
    let named = name.map(|_| processor_of(topology, "lanes", name)).transpose()?;
    Ok(Provenance::of(topology, &named.map_or_else(|| topology.processors("lanes"), |name| vec![name])))
}

/// One processor of a running application.
pub(super) struct Live<'a> {
    pub topology: Topology,
    pub processor: String,
    pub servers: &'a Servers,
}

impl Live<'_> {
    /// A lane as Redis has it, with `limit` held wakes above `held_after`. `None` if it has never had an entry.
    pub fn view(&self, lane: &str, held_after: u64, limit: u64) -> anyhow::Result<Option<Value>> {
        let query =
            [("held_after", held_after), ("limit", limit)].map(|(name, value)| (name.into(), value.to_string()));
        self.servers.view(&self.topology, &self.processor, lane, &query.into())
    }

    pub fn digest(&self, lane: &str) -> anyhow::Result<Option<Digest>> {
        Ok(self.view(lane, 0, 0)?.map(serde_json::from_value).transpose()?)
    }

    /// The latest digest as it was written, if it is later than this one.
    pub fn written_after(&self, lane: &str, seen: Revision) -> anyhow::Result<Option<Digest>> {
        let found = self.servers.view(&self.topology, &self.processor, lane, &written_after(seen))?;
        Ok(found.map(serde_json::from_value).transpose()?)
    }

    pub fn known_digest(&self, lane: &str) -> anyhow::Result<Digest> {
        self.digest(lane)?
            .ok_or_else(|| anyhow!("lane {lane:?} has no digest: it has never had an entry, or is forgotten"))
    }

    pub fn sink(&self, port: &str) -> Option<Arc<str>> {
        self.topology.sink(&self.processor, port).map(Arc::from)
    }

    pub fn needed_sink(&self, port: &str) -> Result<Arc<str>, Usage> {
        let missing = || {
            Usage(format!("this command reads {}.{port}, and no sink of the topology has that input", self.processor))
        };
        self.sink(port).ok_or_else(missing)
    }

    /// The topic of the one source that takes events of this type to the processor.
    pub fn source(&self, ty: &str) -> Result<Arc<str>, Usage> {
        let topics = self.topology.sources(&self.processor, ty);
        match topics[..] {
            [topic] => Ok(topic.into()),
            [] => Err(Usage(format!("no source of processor {} admits {ty}; add it to one's `types`", self.processor))),
            _ => {
                let topics = topics.join(", ");
                Err(Usage(format!("several sources admit {ty}; choose one with --topic: {topics}")))
            }
        }
    }

    /// True if the event names this processor as its source.
    pub fn wrote(&self, event: &Event) -> bool {
        // This file may be from before the processor was renamed.
        let first = || event.source().rsplit_once("was=").map(|(_, first)| first);
        writer(&self.topology, event).is_some_and(|name| name == &*self.processor || first() == Some(&self.processor))
    }
}
