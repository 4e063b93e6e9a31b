//! Takes records through a plan. It is pure: `run`, `replay`, `test` and the simulation all drive it.

mod dead_letter;
mod erased;
mod ingest;
mod local;
mod out;
mod packed;
mod parcel;
mod plan;
mod step;
mod tally;
mod tracer;

use std::collections::BTreeMap;
use std::sync::Arc;

pub(crate) use erased::{AnyProcessor, AnyRouter};
pub(crate) use ingest::Judged;
pub(crate) use local::{Input, Local};
pub(crate) use out::{Out, Recall, Written};
#[cfg(test)]
pub(crate) use packed::Outgoing;
pub(crate) use packed::Packed;
pub(crate) use parcel::{Envelope, Parcel, partition_of};
pub(crate) use plan::{Node, Outlet, Plan, Source, Start, Target, TopicSettings};
pub(crate) use step::{Halt, Step, view};
pub(crate) use tally::Tally;
pub(crate) use tracer::{Hop, Traced, Tracer};

use crate::api::{Reason, Unfit};
use crate::event::{Origin, Trace};

/// Kafka's default `max.message.bytes`.
pub(crate) const DEFAULT_MESSAGE_LIMIT: usize = 1_048_588;

/// What a Kafka batch of one record takes beyond the record, with room for compression that gains nothing.
const BATCH_FRAME: usize = 128;

/// What the engine must know of the cluster that it runs on.
#[derive(Clone, Debug, Default)]
pub(crate) struct Site {
    /// How many times the application has been reset.
    pub generation: u32,
    /// For each source topic, its partitions' end offsets at the last reset.
    pub reset_at: BTreeMap<String, Vec<i64>>,
    /// Each output topic's `max.message.bytes`.
    pub message_limits: BTreeMap<String, usize>,
}

/// A plan, ready to run.
pub(crate) struct Engine {
    pub plan: Arc<Plan>,
    site: Site,
    tracer: Option<Arc<dyn Tracer>>,
    /// For each processor, the `source` of its events.
    sources: Vec<String>,
    input_topics: Vec<String>,
}

impl Engine {
    pub fn new(plan: Arc<Plan>, site: Site, tracer: Option<Arc<dyn Tracer>>) -> Self {
        let after = if site.generation == 0 { String::new() } else { format!("?reset={}", site.generation) };
        let sources =
            plan.processors.iter().map(|node| format!("tidemark://{}/{}{after}", plan.application, node.name));
        let input_topics = (0..plan.processors.len()).map(|processor| plan.input_topic(processor)).collect();
        Self { sources: sources.collect(), input_topics, plan, site, tracer }
    }

    fn before_reset(&self, origin: Origin) -> bool {
        let ends = self.site.reset_at.get(origin.topic);
        ends.and_then(|ends| ends.get(usize::try_from(origin.partition).ok()?)).is_some_and(|end| origin.offset < *end)
    }

    /// The largest record that a topic takes.
    fn limit(&self, topic: &str) -> usize {
        let limit = self.site.message_limits.get(topic).copied().unwrap_or(DEFAULT_MESSAGE_LIMIT);
        limit.saturating_sub(BATCH_FRAME + limit / 200)
    }

    fn fits(&self, topic: &str, size: usize) -> Result<(), Unfit> {
        let limit = self.limit(topic);
        if size <= limit {
            return Ok(());
        }
        let detail =
            format!("it would write {size} bytes to {topic}, which takes {limit}; raise its max.message.bytes");
        Err(Unfit::new(Reason::TooLarge, detail))
    }

    /// A span for the hop if it is sampled, and the context that its outputs then carry.
    fn start_span(&self, hop: &Hop, out: &mut Out) -> (Option<Box<dyn Traced>>, Option<Trace>) {
        let span = self.tracer.as_ref().and_then(|tracer| tracer.start(hop));
        let trace = span.as_ref().map(|span| span.trace());
        trace.iter().for_each(|trace| out.tally.link(trace));
        (span, trace)
    }
}
