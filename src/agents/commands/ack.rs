//! `tidemark ack`: sends an ack, and explains its watermark.

use super::exchange::{Exchange, PAUSE, SendArgs};
use super::output::{notice, print, print_json, ranges};
use super::target::LaneArg;
use crate::agents::lanes::events::{self, Ack, Block, Force, Revision, Seq, Stop, Watermark};
use crate::agents::lanes::{WATERMARKS, lane_argument, limits};
use crate::agents::roles::Provenance;
use tidemark::Event;
use tidemark::Registry;
use tidemark::command::Format;
use tidemark::text::plain;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    lane: LaneArg,
    /// The highest seq to ack
    #[arg(long, value_name = "SEQ")]
    upto: u64,
    /// The revision of the digest that you read; with --force, the latest by default
    #[arg(long, value_name = "REVISION")]
    digest: Option<u64>,
    /// Skip the held entries up to there. They are never delivered
    #[arg(long, requires = "reason")]
    force: bool,
    /// Why they are skipped, for the alarm and the log
    #[arg(long, requires = "force", value_name = "TEXT", value_parser = parse_reason)]
    reason: Option<String>,
    #[command(flatten)]
    send: SendArgs,
}

pub(super) fn parse_reason(reason: &str) -> Result<String, String> {
    let fits = !reason.trim().is_empty() && reason.len() <= limits::NOTE;
    if fits { Ok(reason.into()) } else { Err(format!("give a reason, of at most {} bytes", limits::NOTE)) }
}

impl Args {
    /// False if the ack was clamped.
    pub(super) fn run(self, registry: &Registry) -> anyhow::Result<bool> {
        let (live, lane) = (self.send.live.open(registry)?, self.lane.name());
        let topic = live.needed_sink(WATERMARKS)?;
        let mut exchange = Exchange::open(&live, &self.send, events::ACK)?;
        // A force that lay in the topic for a while must not skip what was held after it was sent.
        let digest = match self.digest {
            None if self.force => Some(live.known_digest(lane)?.revision),
            cited => cited.map(Revision),
        };
        let ack =
            Ack { lane: lane.into(), upto: Seq(self.upto), digest, force: self.reason.map(|reason| Force { reason }) };

        let provenance = Provenance::of(&live.topology, &[&live.processor]).filter(|_| live.topology.signs(&topic));
        let is_sound = |event: &Event| provenance.as_ref().is_none_or(|it| it.check(event).is_ok());
        let mut watermarks = exchange.follow(&topic)?;
        let id = exchange.send(lane, &ack)?;
        let watermark = exchange.wait(|| {
            let mut found = None;
            watermarks.poll(PAUSE, |record| {
                let event =
                    Event::decode(record).ok().filter(|event| event.ty() == events::WATERMARK && live.wrote(event));
                let answer =
                    |event: Event| event.json::<Watermark>().ok().filter(|it| it.ack == id && is_sound(&event));
                found = found.take().or(event.and_then(answer));
            })?;
            Ok(found)
        })?;

        let mut which = lane_argument(lane);
        which.extend(self.send.live.processor.iter().map(|name| format!(" --processor={name}")));
        let remarks = remarks(&ack, &watermark, &which);
        match self.send.format {
            Format::Text => {
                print(&([summary(&watermark)].into_iter().chain(remarks).collect::<Vec<_>>().join("\n") + "\n"))?
            }
            Format::Json => {
                print_json(&watermark)?;
                remarks.iter().for_each(notice);
            }
        }
        Ok(!watermark.clamped)
    }
}

fn consumed(watermark: &Watermark) -> String {
    ranges(&watermark.consumed.iter().map(|row| row.seq).collect::<Vec<_>>())
}

fn summary(watermark: &Watermark) -> String {
    let consumed = if watermark.consumed.is_empty() { "no entry".to_owned() } else { consumed(watermark) };
    format!(
        "Lane {}: the watermark is at {}. This ack consumed {consumed}.",
        plain(&watermark.lane),
        watermark.consumed_seq
    )
}

/// What was forced, what stopped the ack, and what to do. `which` is the options that name the lane.
fn remarks(ack: &Ack, watermark: &Watermark, which: &str) -> Vec<String> {
    let mut lines = Vec::new();
    if let Some(Force { reason }) = &ack.force {
        lines.push(match &watermark.skipped[..] {
            [] => "Force skipped no entry.".to_owned(),
            seqs => format!(
                "FORCED: skipped held seq {}, which will never be delivered. Reason: {}",
                ranges(seqs),
                plain(reason)
            ),
        });
        if !watermark.consumed.is_empty() {
            lines.push(format!(
                "Seq {} now counts as delivered, whether or not the consumer has read it.",
                consumed(watermark)
            ));
        }
    }
    let Some(Block { seq, reason }) = watermark.blocked_by else { return lines };
    lines.push(format!(
        "Clamped: you asked for {}, and seq {seq} stopped it ({}).",
        watermark.requested,
        reason.as_str()
    ));
    lines.extend(match reason {
        Stop::Held if ack.force.is_some() => vec![
            "Force needs an operator's key (--key, --kid), and passes only the held entries that the cited digest had listed.".into(),
        ],
        Stop::Held => vec![
            format!("An operator can repair it:    tidemark release {which} --seq {seq} --locator JSON"),
            format!("or skip it for good:          tidemark ack {which} --upto {seq} --force --reason TEXT"),
        ],
        Stop::Undisclosed => vec![
            match ack.digest {
                Some(cited) => format!("Digest {cited} had not shown it, or the lane has no such digest or seq."),
                None => "It has not been shown yet, or the ack must cite the digest that showed it.".into(),
            },
            format!("Read the latest digest, and run the ack line at its end: tidemark digest {which}"),
        ],
        Stop::Limit => vec![format!("One ack passes {} seqs at most. Send it again for the rest.", limits::ACK_SPAN)],
        Stop::Refused => vec!["This lane has owners. Sign with an owner's or an operator's key: --key FILE --kid KID".into()],
    });
    lines
}
