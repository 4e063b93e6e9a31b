//! The spans: one for each sampled record at each stage, and those of batches, commits and hand-offs.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, SystemTime};

use opentelemetry::trace::{
    SpanBuilder, SpanContext, SpanId, Status, TraceContextExt, TraceFlags, TraceId, TraceState, TracerProvider,
};
use opentelemetry::{Context, InstrumentationScope, KeyValue};
use opentelemetry_sdk::trace::{SdkTracer, SdkTracerProvider};
use tracing::level_filters::LevelFilter;
use tracing::subscriber::Interest;
use tracing::{Span, Subscriber, info_span};
use tracing_opentelemetry::OpenTelemetrySpanExt;
use tracing_subscriber::Layer;
use tracing_subscriber::filter::DynFilterFn;
use tracing_subscriber::registry::LookupSpan;

use super::outcome_name;
use super::sampling::Sampling;
use crate::engine::{OpenSpan, SpanInfo, Tracer};
use crate::record::Trace;
use crate::runtime::{BatchReport, Listener, Outcome, TaskId, lock};
use crate::text::clip;

/// The most bytes of other people's text in one attribute.
const MAX_TEXT: usize = 1024;

/// The CloudEvents conventions' names for an event's attributes.
const CLOUDEVENTS: [(&str, &str); 5] = [
    ("id", "cloudevents.event_id"),
    ("source", "cloudevents.event_source"),
    ("specversion", "cloudevents.event_spec_version"),
    ("subject", "cloudevents.event_subject"),
    ("type", "cloudevents.event_type"),
];

/// Exports this module's spans, and no library's.
pub(super) fn layer<S: Subscriber + for<'a> LookupSpan<'a>>(provider: &SdkTracerProvider) -> impl Layer<S> + use<S> {
    let scope = InstrumentationScope::builder("tidemark").with_version(env!("CARGO_PKG_VERSION")).build();
    // It is asked for each span. One that is always on inherits the answer to a library's last `log_enabled!` on its thread.
    let is_own = |site: &tracing::Metadata| site.target() == module_path!();
    let filter = DynFilterFn::new(move |site, _| is_own(site))
        .with_callsite_filter(move |site| if is_own(site) { Interest::sometimes() } else { Interest::never() });
    tracing_opentelemetry::layer()
        .with_tracer(Backdating(provider.tracer_with_scope(scope)))
        .with_location(false)
        .with_threads(false)
        .with_target(false)
        .with_tracked_inactivity(false)
        .with_filter(filter.with_max_level_hint(LevelFilter::INFO))
}

/// When a span began, if that was before it was made. It travels in the span's parent context.
struct Began(SystemTime);

/// Honours [`Began`]: the runtime reports after the fact, and `tracing` has no way to say so.
struct Backdating(SdkTracer);

impl opentelemetry::trace::Tracer for Backdating {
    type Span = opentelemetry_sdk::trace::Span;

    fn build_with_context(&self, mut builder: SpanBuilder, parent: &Context) -> Self::Span {
        builder.start_time = parent.get::<Began>().map(|began| began.0).or(builder.start_time);
        self.0.build_with_context(builder, parent)
    }
}

/// Makes the spans of one application.
pub(super) struct Spans {
    sampling: Sampling,
    /// The consumer group.
    application: String,
    /// The hand-off by which each running task came here.
    handoffs: Mutex<HashMap<TaskId, SpanContext>>,
}

impl Spans {
    pub fn new(sampling: Sampling, application: &str) -> Self {
        Self { sampling, application: application.to_owned(), handoffs: Mutex::default() }
    }

    fn record(&self, info: &SpanInfo, parent: Option<SpanContext>) -> Span {
        let span = match info.origin {
            Some(origin) => info_span!(
                parent: None,
                "process",
                otel.name = format!("process {}", origin.topic),
                otel.kind = "consumer",
                "messaging.system" = "kafka",
                "messaging.operation.name" = "process",
                "messaging.operation.type" = "process",
                "messaging.destination.name" = origin.topic,
                "messaging.destination.partition.id" = origin.partition.to_string(),
                "messaging.kafka.offset" = origin.offset,
                "messaging.consumer.group.name" = self.application,
                "tidemark.stage" = info.stage,
            ),
            None if info.key.is_none() => info_span!(
                parent: None,
                "step",
                otel.name = format!("step {}", info.stage),
                "tidemark.stage" = info.stage,
            ),
            None => info_span!(
                parent: None,
                "timer",
                otel.name = format!("timer {}", info.stage),
                "tidemark.stage" = info.stage,
            ),
        };
        let text = |name: &'static str, value: &str| span.set_attribute(name, clip(value, MAX_TEXT).into_owned());
        if let Some(key) = info.key {
            text("tidemark.key", key);
        }
        if let Some(event) = info.event {
            for (attribute, name) in CLOUDEVENTS {
                event.attribute(attribute).inspect(|value| text(name, value));
            }
        }
        if let Some(key) = info.record.and_then(|record| str::from_utf8(record.key()?).ok()) {
            text("messaging.kafka.message.key", key);
        }
        if let Some(parent) = parent {
            adopt(&span, Context::new().with_remote_span_context(parent));
        }
        span
    }

    fn batch(&self, batch: &BatchReport, commit: &Span, now: SystemTime) {
        let span = info_span!(
            parent: None,
            "batch",
            otel.name = format!("batch {}", batch.task.topic),
            "messaging.batch.message_count" = batch.counts.events as i64,
            "messaging.kafka.offset" = batch.offset,
            "tidemark.epoch" = batch.epoch,
            "tidemark.outputs" = batch.counts.outputs as i64,
        );
        self.describe(&span, batch.task, batch.stage);
        adopt(&span, commit.context().with_value(Began(now - batch.opened)));
        // First, since the SDK drops the links past its limit.
        let handoff = lock(&self.handoffs).get(batch.task).cloned();
        handoff.into_iter().chain(batch.counts.links.iter().filter_map(context_of)).for_each(|to| span.add_link(to));
        span.add_event_with_timestamp("sealed", now - batch.sealed, Vec::new());
    }

    /// Hand-offs are rare and telling, so any sampler that ever starts a trace keeps them all.
    fn handoff(&self, task: &TaskId, stage: &str, took: Duration) -> Option<Span> {
        let span = self
            .sampling
            .ever_starts()
            .then(|| info_span!(parent: None, "handoff", otel.name = format!("handoff {}", task.topic)))?;
        self.describe(&span, task, stage);
        adopt(&span, Context::new().with_value(Began(SystemTime::now() - took)));
        if let Some(earlier) = lock(&self.handoffs).remove(task) {
            span.add_link(earlier);
        }
        Some(span)
    }

    fn describe(&self, span: &Span, task: &TaskId, stage: &str) {
        span.set_attribute("messaging.system", "kafka");
        span.set_attribute("messaging.destination.name", task.topic.clone());
        span.set_attribute("messaging.destination.partition.id", task.partition.to_string());
        span.set_attribute("messaging.consumer.group.name", self.application.clone());
        span.set_attribute("tidemark.stage", stage.to_owned());
    }
}

impl Tracer for Spans {
    fn start(&self, info: &SpanInfo) -> Option<Box<dyn OpenSpan>> {
        let parent = match info.parent.and_then(|parent| Some((self.sampling.continues(&parent.parent)?, parent))) {
            Some((true, parent)) => context_of(parent),
            Some((false, _)) => return None,
            // A fact without a trace was passed over at its source. To decide again would start traces midway.
            None if info.origin.is_some() && info.key.is_some() => return None,
            None if self.sampling.starts() => None,
            None => return None,
        };
        let state = info.parent.filter(|_| parent.is_some()).and_then(|parent| parent.state.clone());
        let baggage = info.parent.and_then(|parent| parent.baggage.clone());
        Some(Box::new(RecordSpan { span: self.record(info, parent), state, baggage }))
    }
}

impl Listener for Spans {
    /// A commit is traced if one of its records was, so that each of those can be followed to its fate.
    fn transaction(&self, outcome: Outcome, took: Duration, batches: &[BatchReport]) {
        let traced = || batches.iter().filter(|batch| !batch.counts.links.is_empty());
        let telling = outcome != Outcome::Committed && self.sampling.ever_starts();
        if !telling && traced().next().is_none() {
            return;
        }
        let now = SystemTime::now();
        let commit = info_span!(
            parent: None,
            "commit",
            otel.kind = "client",
            "messaging.system" = "kafka",
            "messaging.operation.name" = "commit",
            "messaging.operation.type" = "settle",
            "messaging.consumer.group.name" = self.application,
            "messaging.batch.message_count" = batches.iter().map(|batch| batch.counts.events as i64).sum::<i64>(),
            "tidemark.outcome" = outcome_name(outcome),
        );
        adopt(&commit, Context::new().with_value(Began(now - took)));
        // A record of each batch in turn, so that the SDK's limit on links leaves no batch out.
        let deepest = traced().map(|batch| batch.counts.links.len()).max().unwrap_or(0);
        let links = (0..deepest).flat_map(|at| traced().filter_map(move |batch| batch.counts.links.get(at)));
        links.take(128).filter_map(context_of).for_each(|record| commit.add_link(record));
        if outcome != Outcome::Committed {
            fail(&commit, outcome_name(outcome), "");
        }
        traced().for_each(|batch| self.batch(batch, &commit, now));
    }

    fn admitted(&self, task: &TaskId, stage: &str, epoch: i64, restored: u64, took: Duration) {
        let Some(span) = self.handoff(task, stage, took) else { return };
        span.set_attribute("tidemark.epoch", epoch);
        span.set_attribute("tidemark.restored", restored as i64);
        let context = span.context().span().span_context().clone();
        lock(&self.handoffs).insert(task.clone(), context);
    }

    fn refused(&self, task: &TaskId, stage: &str, rules: &[&'static str]) {
        if let Some(span) = self.handoff(task, stage, Duration::ZERO) {
            fail(&span, "refused", &rules.join(", "));
        }
    }

    fn revoked(&self, task: &TaskId) {
        lock(&self.handoffs).remove(task);
    }
}

struct RecordSpan {
    span: Span,
    /// Passed on as they came: tidemark adds nothing to them.
    state: Option<String>,
    baggage: Option<String>,
}

impl OpenSpan for RecordSpan {
    fn trace(&self) -> Trace {
        let context = self.span.context();
        let span = context.span();
        let (trace, span) = (span.span_context().trace_id(), span.span_context().span_id());
        Trace { parent: format!("00-{trace}-{span}-01"), state: self.state.clone(), baggage: self.baggage.clone() }
    }

    fn note(&mut self, kind: &'static str, detail: &str) {
        let detail = clip(detail, MAX_TEXT).into_owned();
        // What is held is a dead letter too, but its processor did what it should with it.
        if kind != "held" && crate::record::Reason::ALL.iter().any(|reason| reason.as_str() == kind) {
            fail(&self.span, kind, &detail);
        }
        // Not every backend can search events.
        self.span.set_attribute(format!("tidemark.{kind}"), true);
        self.span.add_event(kind, vec![KeyValue::new("tidemark.detail", detail)]);
    }
}

fn adopt(span: &Span, parent: Context) {
    // It fails only for a span that has started or that nobody records.
    span.set_parent(parent).ok();
}

fn fail(span: &Span, kind: &'static str, detail: &str) {
    span.set_attribute("error.type", kind);
    span.set_status(Status::error(detail.to_owned()));
}

fn context_of(trace: &Trace) -> Option<SpanContext> {
    let id = TraceId::from_hex(trace.parent.get(3..35)?).ok()?;
    let span = SpanId::from_hex(trace.parent.get(36..52)?).ok()?;
    let state = trace.state.as_deref().and_then(|state| state.parse::<TraceState>().ok()).unwrap_or_default();
    Some(SpanContext::new(id, span, TraceFlags::SAMPLED, true, state))
}
