//! Takes records through a plan. It is pure: `run`, `replay`, `test` and the simulation all drive it.

mod dead_letter;
mod erased;
mod ingest;
mod local;
mod out;
mod packed;
mod panics;
mod parcel;
mod plan;
mod rules;
mod step;
mod tally;
#[cfg(test)]
mod tests;
mod tracer;

use std::collections::BTreeMap;
use std::sync::{Arc, RwLock};

pub(crate) use erased::{AnyProcessor, AnyRouter};
pub(crate) use ingest::Judged;
pub(crate) use local::{Input, Local};
pub(crate) use out::{Out, Recall, Written};
#[cfg(test)]
pub(crate) use packed::Outgoing;
pub(crate) use packed::Packed;
pub(crate) use parcel::{Envelope, Parcel, partition_of};
pub(crate) use plan::{Node, Outlet, Plan, Source, Start, Target, TopicSettings};
pub(crate) use rules::TopicRules;
pub(crate) use step::{Halt, Step, view};
pub(crate) use tally::{Caution, Tally};
pub(crate) use tracer::{Hop, Traced, Tracer};

use crate::record::{Origin, Trace};

/// Kafka's default `max.message.bytes`.
pub(crate) const DEFAULT_MESSAGE_LIMIT: usize = 1_048_588;

/// What the engine must know of the cluster that it runs on.
#[derive(Clone, Debug, Default)]
pub(crate) struct Site {
    /// How many times the application has been reset.
    pub generation: u32,
    /// For each source topic, its partitions' end offsets at the last reset.
    pub reset_at: BTreeMap<String, Vec<i64>>,
}

/// A plan, ready to run.
pub(crate) struct Engine {
    pub plan: Arc<Plan>,
    site: Site,
    tracer: Option<Arc<dyn Tracer>>,
    /// For each processor, the `source` of its events.
    sources: Vec<String>,
    input_topics: Vec<String>,
    /// Of the output topics. They can change while the engine runs.
    rules: RwLock<BTreeMap<String, TopicRules>>,
}

impl Engine {
    pub fn new(plan: Arc<Plan>, site: Site, tracer: Option<Arc<dyn Tracer>>) -> Self {
        let after = if site.generation == 0 { String::new() } else { format!("?reset={}", site.generation) };
        let sources =
            plan.processors.iter().map(|node| format!("tidemark://{}/{}{after}", plan.application, node.name));
        let input_topics = (0..plan.processors.len()).map(|processor| plan.input_topic(processor)).collect();
        Self { sources: sources.collect(), input_topics, rules: RwLock::default(), plan, site, tracer }
    }

    pub fn generation(&self) -> u32 {
        self.site.generation
    }

    fn before_reset(&self, origin: Origin) -> bool {
        let ends = self.site.reset_at.get(origin.topic);
        ends.and_then(|ends| ends.get(usize::try_from(origin.partition).ok()?)).is_some_and(|end| origin.offset < *end)
    }

    /// A span for the hop if it is sampled, and the context that its outputs then carry.
    fn start_span(&self, hop: &Hop, out: &mut Out) -> (Option<Box<dyn Traced>>, Option<Trace>) {
        let span = self.tracer.as_ref().and_then(|tracer| tracer.start(hop));
        let trace = span.as_ref().map(|span| span.trace());
        trace.iter().for_each(|trace| out.tally.link(trace));
        (span, trace)
    }
}
