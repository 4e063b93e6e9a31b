//! `tidemark digest`: prints a lane's latest digest, and with `--follow` each one after it.

use std::time::{Duration, Instant};

use super::output::{DigestFormat, Printer, notice};
use super::target::{LaneArg, Live, LiveArgs};
use crate::agents::lanes::DIGESTS;
use crate::agents::lanes::events::{self, Digest};
use tidemark::Event;
use tidemark::Registry;

/// More than Redis takes to catch up with a commit.
const SETTLE: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    lane: LaneArg,
    /// Go on, and print each new digest as it is written
    #[arg(long, short)]
    follow: bool,
    /// How to print it
    #[arg(long, value_enum, default_value_t = DigestFormat::Text)]
    format: DigestFormat,
    #[command(flatten)]
    live: LiveArgs,
}

impl Args {
    pub(super) fn run(self, registry: &Registry) -> anyhow::Result<()> {
        let (live, lane, mut printer) = (self.live.open(registry)?, self.lane.name(), Printer::new(self.format));
        if self.follow { follow_lane(&live, lane, printer) } else { Ok(printer.print(&live.known_digest(lane)?)?) }
    }
}

fn follow_lane(live: &Live, lane: &str, mut printer: Printer) -> anyhow::Result<()> {
    let (topic, kafka) = (live.needed_sink(DIGESTS)?, live.servers.kafka()?);
    let mut tail = kafka.follow(&topic)?;
    let mut arrived = Vec::from_iter(live.digest(lane)?);
    if arrived.is_empty() {
        notice(format_args!("lane {lane:?} has no digest yet; waiting"));
    }
    // A digest that was committed just before the topic was joined may have reached Redis just after it was read.
    let mut second_look = Some(Instant::now() + SETTLE);
    let mut newest = None;
    loop {
        for digest in arrived.drain(..) {
            if newest < Some(digest.revision) {
                newest = Some(digest.revision);
                printer.print(&digest)?;
            }
        }
        tail.poll(SETTLE, |record| {
            if record.key() == Some(lane.as_bytes()) {
                let event =
                    Event::decode(record).ok().filter(|event| event.ty() == events::DIGEST && live.wrote(event));
                arrived.extend(event.and_then(|event| event.json::<Digest>().ok()));
            }
        })?;
        if second_look.take_if(|at| !arrived.is_empty() || *at <= Instant::now()).is_some() && arrived.is_empty() {
            arrived.extend(live.digest(lane)?);
        }
    }
}
