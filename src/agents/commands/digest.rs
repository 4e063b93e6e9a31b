//! `tidemark digest`: prints a lane's latest digest, and with `--follow` each one after it.

use std::io;
use std::time::{Duration, Instant};

use super::exchange::PAUSE;
use super::output::{DigestFormat, Printer, notice};
use super::target::{LaneArg, Live, LiveArgs};
use crate::agents::lanes::DIGESTS;
use crate::agents::lanes::events::{self, Digest, Revision};
use crate::agents::roles::Provenance;
use tidemark::{Event, Record, Registry};

/// More than Redis takes to catch up with a commit.
const SETTLE: Duration = Duration::from_secs(1);

/// How often Redis is asked while the topic brings nothing.
const LOOK_EVERY: Duration = Duration::from_secs(10);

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
        if !self.follow {
            return Ok(printer.print(&live.known_digest(lane)?)?);
        }
        let provenance = Provenance::of(&live.topology, &[&live.processor]);
        Follower { live: &live, lane, provenance, printer, printed: Revision(0) }.run()
    }
}

/// Prints a lane's digests in order. Anyone may be able to write their topic, so each needs a signature or Redis's word.
struct Follower<'a> {
    live: &'a Live<'a>,
    lane: &'a str,
    provenance: Option<Provenance>,
    printer: Printer,
    printed: Revision,
}

impl Follower<'_> {
    fn run(mut self) -> anyhow::Result<()> {
        let (topic, kafka) = (self.live.needed_sink(DIGESTS)?, self.live.servers.kafka()?);
        let mut tail = kafka.follow(&topic)?;
        match self.live.written_after(self.lane, self.printed)? {
            Some(digest) => self.print(&digest)?,
            None => notice(format_args!("lane {:?} has no digest yet; waiting", self.lane)),
        }
        // The topic may bring again what Redis had by then, and lacks what Redis was about to get.
        let (overlap_ends, mut next_look) = (Instant::now() + SETTLE, Instant::now() + SETTLE);
        loop {
            let mut arrived = Vec::new();
            tail.poll(SETTLE, |record| arrived.extend(self.claim(record)))?;
            for old in arrived.extract_if(.., |digest| digest.revision <= self.printed) {
                if Instant::now() >= overlap_ends && old.revision < self.printed {
                    notice(format_args!("digest {} is not believed: a later one has come before it", old.revision));
                }
            }
            if !arrived.is_empty() || next_look <= Instant::now() {
                self.confirm(arrived)?;
                self.live.topology.reload_keys();
                next_look = Instant::now() + LOOK_EVERY;
            }
        }
    }

    /// The digest of this lane that a record has, unless its signature shows it to be none.
    fn claim(&self, record: &Record) -> Option<Digest> {
        let event = (record.key() == Some(self.lane.as_bytes())).then(|| Event::decode(record).ok()).flatten()?;
        let is_heeded = event.ty() == events::DIGEST && (self.provenance.is_some() || self.live.wrote(&event));
        let digest = event.json::<Digest>().ok().filter(|digest| is_heeded && digest.lane == self.lane)?;
        let checked = self.provenance.as_ref().map_or(Ok(()), |provenance| provenance.check(&event));
        checked.map_err(|why| notice(format_args!("digest {} is not believed: {why}", digest.revision))).ok()?;
        Some(digest)
    }

    /// Prints those that the lane has written by what Redis says, and then Redis's own.
    fn confirm(&mut self, mut arrived: Vec<Digest>) -> io::Result<()> {
        arrived.sort_by_key(|digest| digest.revision);
        let (highest, began) = (arrived.last().map(|digest| digest.revision), Instant::now());
        let stored = loop {
            match self.live.written_after(self.lane, self.printed) {
                Ok(stored) if stored.as_ref().map(|it| it.revision) < highest && began.elapsed() < SETTLE => {
                    std::thread::sleep(PAUSE);
                }
                stored => break stored.map_err(|why| notice(format_args!("{why:#}"))).ok().flatten(),
            }
        };
        let known = stored.as_ref().map_or(self.printed, |stored| stored.revision);
        for digest in &arrived {
            // A signed one may be ahead of Redis, but may also be from before a reset.
            let is_vouched = digest.revision <= known || self.provenance.is_some() && known > Revision(0);
            if !is_vouched || digest.revision.generation() < known.generation() {
                notice(format_args!("digest {} is not believed: the lane's latest is {known}", digest.revision));
            } else {
                self.print(stored.as_ref().filter(|stored| stored.revision == digest.revision).unwrap_or(digest))?;
            }
        }
        stored.map_or(Ok(()), |stored| self.print(&stored))
    }

    fn print(&mut self, digest: &Digest) -> io::Result<()> {
        if digest.revision <= self.printed {
            return Ok(());
        }
        self.printed = digest.revision;
        self.printer.print(digest)
    }
}
