//! Takes records through a plan. It is pure: `run`, `replay`, `test` and the simulation all drive it.

mod binding;
mod buffer;
mod call;
mod counts;
mod dead_letter;
mod erased;
mod forward;
mod memory;
mod migration;
mod out;
mod outputs;
mod panics;
mod plan;
mod repartition;
mod rules;
mod runner;
mod signing;
mod source;
mod source_topics;
mod stream_time;
#[cfg(test)]
mod tests;
mod timing;
mod tracer;

use std::collections::BTreeMap;
use std::sync::{Arc, RwLock};

pub(crate) use binding::{Binding, Ends, Meaning, Term};
#[cfg(test)]
pub(crate) use buffer::Outgoing;
pub(crate) use buffer::RecordBuffer;
pub(crate) use call::{Call, Halt, view};
pub(crate) use counts::{Caution, Counts};
pub(crate) use erased::{AnyProcessor, Look, Stateless};
pub(crate) use memory::{Input, MemoryDriver};
pub(crate) use migration::migrate;
pub(crate) use out::{BatchOutput, Written};
pub(crate) use plan::{
    Gate, Plan, RegistryAccess, Source, Start, Step, StoreTopics, Stream, Target, TimeOf, TopicSettings,
};
pub(crate) use repartition::{Envelope, RepartitionRecord, partition_of};
pub(crate) use rules::TopicRules;
pub(crate) use runner::{Flags, StepRunner};
pub(crate) use source::Decoded;
pub(crate) use source_topics::SourceTopics;
pub(crate) use stream_time::StreamTime;
pub(crate) use timing::{Stage, Timing};
pub(crate) use tracer::{OpenSpan, SpanInfo, Tracer};

use crate::record::{Origin, Trace};
use crate::trust::Signer;

/// Kafka's default `max.message.bytes`.
pub(crate) const DEFAULT_MESSAGE_LIMIT: usize = 1_048_588;

/// What the engine must know of the cluster that it runs on.
#[derive(Clone, Debug, Default)]
pub(crate) struct Resets {
    /// That of the last reset or restore, or 0. A processor that was added since has a later one.
    pub generation: u32,
    /// Where the source topics ended then.
    pub reset_at: Ends,
}

/// A plan, ready to run.
pub(crate) struct Engine {
    pub plan: Arc<Plan>,
    pub timing: Timing,
    resets: Resets,
    tracer: Option<Arc<dyn Tracer>>,
    signer: Option<Arc<Signer>>,
    /// For each processor, the `source` of its events.
    sources: Vec<String>,
    /// For each processor, those at whose beginning a record on its way there must not have been in a topic yet.
    beginnings: Vec<Vec<usize>>,
    input_topics: Vec<String>,
    /// The sinks that must not be compacted, and why.
    uncompactable: BTreeMap<Arc<str>, String>,
    /// Of the output topics. They can change while the engine runs.
    rules: RwLock<BTreeMap<String, TopicRules>>,
}

impl Engine {
    pub fn new(plan: Arc<Plan>, resets: Resets, tracer: Option<Arc<dyn Tracer>>) -> Self {
        let source = |Step { name, binding, .. }: &Step<_>| {
            let generation = Some(resets.generation.max(binding.generation)).filter(|generation| *generation > 0);
            let first = Some(&binding.first_name).filter(|first| *first != name).map(|first| format!("was={first}"));
            let query = Vec::from_iter(generation.map(|it| format!("reset={it}")).into_iter().chain(first)).join("&");
            format!("tidemark://{}/{name}{}{query}", plan.application, if query.is_empty() { "" } else { "?" })
        };
        let sources = plan.processors.iter().map(source);
        let input_topics = (0..plan.processors.len()).map(|processor| plan.input_topic(processor)).collect();
        let (sources, timing) = (sources.collect(), Timing::of(&plan));
        let uncompactable =
            plan.output_topics().into_iter().filter_map(|it| Some((it.clone(), plan.refuses_compaction(&it)?)));
        let uncompactable = uncompactable.collect();
        Self {
            beginnings: (0..plan.processors.len()).map(|processor| beginnings(&plan, &timing, processor)).collect(),
            sources,
            timing,
            input_topics,
            uncompactable,
            rules: RwLock::default(),
            plan,
            resets,
            tracer,
            signer: None,
        }
    }

    pub fn generation(&self, stage: Stage) -> u32 {
        match stage {
            Stage::Source(_) => self.resets.generation,
            Stage::Processor(index) => self.resets.generation.max(self.plan.processors[index].binding.generation),
        }
    }

    /// True if a record that has been at these places was there before the processor was.
    fn predates(&self, processor: usize, places: [Option<Origin>; 2]) -> bool {
        let mut ends = self.beginnings[processor].iter().map(|index| &self.plan.processors[*index].binding.began_at);
        ends.any(|ends| places.into_iter().flatten().any(|place| ends.had(place)))
    }

    /// A span for a record or a call if it is sampled, and the context that its outputs then carry.
    fn start_span(&self, info: &SpanInfo, out: &mut BatchOutput) -> (Option<Box<dyn OpenSpan>>, Option<Trace>) {
        let span = self.tracer.as_ref().and_then(|tracer| tracer.start(info));
        let trace = span.as_ref().map(|span| span.trace());
        trace.iter().for_each(|trace| out.counts.link(trace));
        (span, trace)
    }
}

/// A fact remembers only the last place that its record was at. So a processor also answers for those that were added two
/// or more topics behind it.
fn beginnings(plan: &Plan, timing: &Timing, processor: usize) -> Vec<usize> {
    let all = || 0..plan.processors.len();
    let precedes = |earlier, later| timing.precedes(Stage::Processor(earlier), Stage::Processor(later));
    let is_far = |added: usize| all().any(|between| precedes(processor, between) && precedes(between, added));
    let added = all().filter(|index| !plan.processors[*index].binding.began_at.is_empty());
    added.filter(|added| *added == processor || is_far(*added)).collect()
}
