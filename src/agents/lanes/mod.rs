//! The processor `lanes`: one consumer's queue a key, in which no ordinary ack passes an entry that was not shown.

mod command;
mod digest;
pub(crate) mod events;
mod gate;
mod hashes;
mod import;
mod input;
mod lane;
pub(crate) mod limits;
mod options;
mod release;
mod seen;
mod seqs;
#[cfg(test)]
pub(crate) mod tests;
mod view;
mod wake;
mod watermark;

pub(crate) use command::{ack_command, lane_argument};
pub(crate) use gate::{Form, hard_locators};
pub(crate) use options::Options;

use self::gate::Gate;
use self::input::{Fact, Input, Request};
use self::lane::Lane;
use tidemark::{Context, Event, Keyed, Processor, Query, Result, Setup, Unfit, Verdict};

/// The port of digests.
pub(crate) const DIGESTS: &str = "digests";
/// The port of watermarks.
pub(crate) const WATERMARKS: &str = "watermarks";
/// The port of alarms.
pub(crate) const ALARMS: &str = "alarms";

/// The processor, with its options checked.
pub(crate) struct Lanes {
    options: Options,
    gate: Gate,
    /// `None` if the topology has no keys, so that anyone may act as an operator.
    operators: Option<Vec<String>>,
    /// The name that an ack command must give, where the topology has several of these processors.
    name: Option<String>,
}

impl Lanes {
    fn is_operator(&self, verdict: &Verdict) -> bool {
        self.operators.as_ref().is_none_or(|operators| signed_by(operators, verdict))
    }

    fn may_ack(&self, lane: &str, verdict: &Verdict) -> bool {
        self.options.owners.get(lane).is_none_or(|owners| signed_by(owners, verdict) || self.is_operator(verdict))
    }
}

fn signed_by(kids: &[String], verdict: &Verdict) -> bool {
    verdict.kid().is_some_and(|kid| kids.iter().any(|listed| listed == kid))
}

impl Processor for Lanes {
    type Options = Options;
    type Fact = Fact;

    const PORTS: &'static [&'static str] = &[DIGESTS, WATERMARKS, ALARMS];
    // It keeps its own orders, and is never cleared.
    const ORDERED: bool = false;

    fn new(options: Options, setup: &Setup) -> Result<Self, String> {
        options.check(setup)?;
        Ok(Self {
            gate: options.gate.iter().copied().collect(),
            operators: setup.has_keys().then(|| setup.role("operator").to_vec()),
            name: setup.has_siblings().then(|| setup.name().to_owned()),
            options,
        })
    }

    fn select(&self, event: &Event, _verdict: &Verdict) -> Result<Option<Keyed<Fact>>, Unfit> {
        input::select(event, self.gate)
    }

    fn process(&self, fact: Fact, ctx: &mut Context) -> Result<()> {
        let event = seen::fingerprint(fact.event, ctx);
        let known = [lane::HEAD.to_owned(), seen::QUEUE.to_owned(), seen::field(event)];
        match fact.input {
            Input::Wake(draft) => {
                let arrival = draft.read();
                ctx.need(known.into_iter().chain([hashes::field(arrival.pair())]))?;
                Lane::once(self, ctx, event, |lane| lane.wake(&arrival))
            }
            // A request names seqs, and since the reset the same seqs are other entries.
            Input::Request(..) if ctx.before_reset() => {
                ctx.note("before_reset", "an ack, release or import from before the last reset");
                Ok(())
            }
            Input::Request(id, request) => {
                ctx.need(known)?;
                Lane::once(self, ctx, event, |lane| {
                    lane.request = Some(id);
                    match &request {
                        Request::Ack(ack) => lane.ack(ack),
                        Request::Release(seq, fields) => lane.release(*seq, fields),
                        Request::Import(part) => lane.import(part),
                    }
                })
            }
        }
    }

    fn on_timer(&self, name: &str, ctx: &mut Context) -> Result<()> {
        match name {
            seen::TIMER => seen::expire(ctx, self.options.duplicate_retention),
            hashes::TIMER => hashes::expire(ctx, self.options.hash_retention),
            release::TIMER => Lane::open(self, ctx)?.regate(),
            _ => Ok(()),
        }
    }

    fn on_start(&self, ctx: &mut Context) -> Result<()> {
        Lane::open(self, ctx)?.regate()
    }

    fn view(&self, query: &Query, ctx: &mut Context) -> Result<Option<serde_json::Value>> {
        let window = view::Window::of(query)?;
        Lane::open(self, ctx)?.view(window)
    }
}
