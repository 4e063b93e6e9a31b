//! The processor `lanes`: one consumer's queue a key, in which no ordinary ack passes an entry that was not shown.

mod command;
mod debounce;
mod digest;
pub(crate) mod events;
mod forget;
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
mod splice;
#[cfg(test)]
pub(crate) mod tests;
mod urgent;
mod view;
mod wake;
mod watermark;

pub(crate) use command::{ack_command, lane_argument};
pub(crate) use gate::{Form, hard_locators};
pub(crate) use lane::HEAD;
pub(crate) use options::Options;
pub(crate) use view::written_after;

use self::gate::Gate;
use self::input::{Fact, Input, Request};
use self::lane::Lane;
use self::seen::Fingerprint;
use super::roles::{self, Operators, signed_by};
use tidemark::{Context, Incoming, Keyed, Processor, Query, Reason, Result, Setup, Unfit, Verdict};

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
    operators: Operators,
    /// The keys of the role `processor`.
    processors: Vec<String>,
    /// Stands for them in a lane's state; 0 if there are none.
    signers: u32,
    /// The name that an ack command must give, where the topology has several of these processors.
    name: Option<String>,
}

impl Lanes {
    fn may_ack(&self, lane: &str, verdict: &Verdict) -> bool {
        let is_owner = |owners| signed_by(owners, verdict) || signed_by(&self.processors, verdict);
        self.options.owners.of(lane).is_none_or(|owners| is_owner(owners) || self.operators.admit(verdict))
    }
}

impl Processor for Lanes {
    type Options = Options;
    type Fact = Fact;

    const PORTS: &'static [&'static str] = &[DIGESTS, WATERMARKS, ALARMS];
    // It keeps its own orders, and is never cleared.
    const ORDERED: bool = false;

    fn new(options: Options, setup: &Setup) -> Result<Self, String> {
        options.check(setup)?;
        let processors = setup.role(roles::PROCESSOR).to_vec();
        Ok(Self {
            signers: if processors.is_empty() { 0 } else { Fingerprint::of(&processors).serial() as u32 | 1 },
            processors,
            gate: options.gate.iter().copied().collect(),
            operators: Operators::of(setup),
            name: setup.has_siblings().then(|| setup.name().to_owned()),
            options,
        })
    }

    fn select_record(&self, incoming: &Incoming) -> Result<Vec<Keyed<Fact>>, Unfit> {
        let is_writer = |lane: &str| match self.options.writers.of(lane).filter(|_| incoming.is_from_a_source()) {
            Some(writers) if !signed_by(writers, incoming.verdict()) => {
                let why = format!("only its writers may wake lane {lane:?}, and {}", roles::signer(incoming.verdict()));
                Err(Unfit::new(Reason::WrongRole, why))
            }
            _ => Ok(()),
        };
        Ok(input::select(incoming.required_event()?, self.gate, is_writer)?.into_iter().collect())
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
                ctx.note("before_reset", "an ack, release, import or forget from before this generation");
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
                        Request::Forget(request) => lane.forget(request),
                    }?;
                    lane.write_owed()
                })
            }
        }
    }

    fn on_timer(&self, name: &str, ctx: &mut Context) -> Result<()> {
        match name {
            seen::TIMER => seen::expire(ctx, self.options.duplicate_retention),
            hashes::TIMER => hashes::expire(ctx, self.options.hash_retention),
            release::TIMER => Lane::open(self, ctx)?.regate(),
            urgent::REMINDER => Lane::open(self, ctx)?.remind(),
            _ => Ok(()),
        }
    }

    // These go by the clock, and wait at no barrier.
    fn on_event_timer(&self, name: &str, ctx: &mut Context) -> Result<()> {
        match name {
            debounce::TIMER => Lane::open(self, ctx)?.end_quiet(),
            urgent::INDEXING => Lane::open(self, ctx)?.index_some(),
            forget::TIMER => Lane::open(self, ctx)?.forget_some(),
            _ => Ok(()),
        }
    }

    fn settings(&self) -> Option<String> {
        let Options { page, ahead, remind_after, .. } = self.options;
        Some(format!("{page} {ahead} {} {}", remind_after.map_or(0, |period| period.millis()), self.signers))
    }

    fn on_start(&self, ctx: &mut Context) -> Result<()> {
        Lane::open(self, ctx)?.revisit()
    }

    fn list_item(&self, filter: &Query, ctx: &mut Context) -> Result<Option<serde_json::Value>> {
        let filter = view::Filter::of(filter)?;
        Ok(Lane::open(self, ctx)?.list_item(&filter))
    }

    fn view(&self, query: &Query, ctx: &mut Context) -> Result<Option<serde_json::Value>> {
        let wanted = view::Wanted::of(query)?;
        Lane::open(self, ctx)?.view(wanted)
    }
}
