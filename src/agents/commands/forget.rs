//! `tidemark forget`: removes a lane or a group.

use anyhow::{Context, bail};
use serde_json::json;

use super::ack::parse_reason;
use super::exchange::{Exchange, PAUSE, SendArgs};
use super::output::{notice, print, print_json};
use super::target::{parse_hex_lane, parse_lane};
use crate::agents::lanes::events::{self, Force, Forget};
use tidemark::Registry;
use tidemark::command::Format;
use tidemark::text::{count, plain};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    which: Which,
    /// Forget a lane though entries are pending, which are then never delivered; or a group though it is open
    #[arg(long, requires = "reason")]
    force: bool,
    /// Why. A lane's alarm repeats it
    #[arg(long, requires = "force", value_name = "TEXT", value_parser = parse_reason)]
    reason: Option<String>,
    #[command(flatten)]
    send: SendArgs,
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct Which {
    /// The lane
    #[arg(long, allow_hyphen_values = true, value_parser = parse_lane)]
    lane: Option<String>,
    /// The lane's UTF-8 bytes in hex, for a name that cannot be typed
    #[arg(long, value_name = "HEX", value_parser = parse_hex_lane)]
    lane_hex: Option<String>,
    /// The group's id
    #[arg(long, allow_hyphen_values = true, value_name = "ID")]
    group: Option<String>,
}

impl Args {
    pub(super) fn run(self, registry: &Registry) -> anyhow::Result<()> {
        match (&self.which.group, self.which.lane.as_ref().or(self.which.lane_hex.as_ref())) {
            (Some(group), _) => self.forget_group(group, registry),
            (None, lane) => self.forget_lane(lane.map_or("", String::as_str), registry),
        }
    }

    fn forget_lane(&self, lane: &str, registry: &Registry) -> anyhow::Result<()> {
        let live = self.send.live.open(registry)?;
        let digest = live.known_digest(lane)?;
        let (upto, skipped) = (digest.observed_seq, digest.observed_seq.0 - digest.consumed_seq.0);
        if skipped > 0 && !self.force {
            let pending = count(skipped, "pending seq");
            bail!(
                "lane {lane:?} has {pending}, which would never be delivered; ack them, or give --force and --reason"
            );
        }
        let mut exchange = Exchange::open(&live, &self.send, events::FORGET)?;
        let force = self.reason.clone().map(|reason| Force { reason });
        exchange.send(lane, &Forget::Lane { lane: lane.into(), upto, digest: digest.revision, force })?;
        let is_back = exchange.wait(|| {
            std::thread::sleep(PAUSE);
            Ok(match live.digest(lane)? {
                None => Some(false),
                Some(now) => (skipped > 0 && now.consumed_seq >= upto && now.observed_seq > upto).then_some(true),
            })
        })?;
        let loud = (skipped > 0).then(|| {
            format!("FORCED: skipped seq {} to {upto}, which will never be delivered.", digest.consumed_seq.next())
        });
        let back = is_back.then(|| "Wakes have come since, and those are pending.".to_owned());
        let said = format!("Lane {} is forgotten. Its seqs go on after {upto}.", plain(lane));
        self.report(
            said,
            &json!({"lane": lane, "forgotten": true, "upto": upto, "skipped": skipped}),
            loud.into_iter().chain(back),
        )
    }

    fn forget_group(&self, group: &str, registry: &Registry) -> anyhow::Result<()> {
        let live = self.send.live.open_as("groups", registry)?;
        let look = || live.servers.view(&live.topology, &live.processor, group, &[("limit".into(), "0".into())].into());
        let before = look()?.with_context(|| format!("{} has no group {group:?}", live.topology.application()))?;
        let is_open = before["status"] == "open";
        if is_open && !self.force {
            bail!("group {group:?} is open, and would never wake its lane; give --force and --reason");
        }
        let mut exchange = Exchange::open(&live, &self.send, events::FORGET)?;
        exchange.send(group, &Forget::Group { group: group.into(), reason: self.reason.clone() })?;
        exchange.wait(|| {
            std::thread::sleep(PAUSE);
            // A later event begins it anew.
            Ok(look()?.is_none_or(|now| now["revision"].as_u64() < before["revision"].as_u64()).then_some(()))
        })?;
        let loud = is_open.then(|| "FORCED: it was open, and wakes no lane.".to_owned());
        self.report(format!("Group {} is forgotten.", plain(group)), &json!({"group": group, "forgotten": true}), loud)
    }

    fn report(
        &self,
        said: String,
        json: &serde_json::Value,
        remarks: impl IntoIterator<Item = String>,
    ) -> anyhow::Result<()> {
        if self.send.format == Format::Json {
            remarks.into_iter().for_each(notice);
            return Ok(print_json(json)?);
        }
        Ok(print(&String::from_iter([said].into_iter().chain(remarks).map(|line| line + "\n")))?)
    }
}
