//! Prometheus counters and histograms. Work is counted once it is committed, and no label is a key.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use prometheus_client::encoding::prometheus_text;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

use super::gauges::Gauges;
use super::outcome_name;
use crate::engine::{Counts, Plan};
use crate::record::Reason;
use crate::runtime::{BatchReport, Listener, Outcome, StatusBoard, TaskId};

/// The reasons for a dead letter. The last four are rejections.
const REJECTIONS: &[Reason] = Reason::ALL.split_at(10).1;
const RULES: [&str; 5] = ["revocation", "epoch", "checkpoint", "subscription", "capacity"];
const CAUSES: [&str; 5] = ["lease", "state", "server", "failed", "panic"];
const STEP_RESULTS: [&str; 3] = ["received", "sent", "failed"];
const SECONDS: [f64; 14] = [0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 120.0];

/// Counters of one name, told apart by `N` labels.
struct Counters<const N: usize> {
    labels: [&'static str; N],
    family: Family<[(&'static str, String); N], Counter>,
}

impl<const N: usize> Counters<N> {
    fn new(registry: &mut Registry, name: &str, labels: [&'static str; N], help: &str) -> Self {
        let family = Family::default();
        registry.register(name, help, family.clone());
        Self { labels, family }
    }

    /// Adding 0 makes the series exist, without which `increase` would miss its first step.
    fn add(&self, values: [&str; N], count: u64) {
        self.family.get_or_create(&std::array::from_fn(|at| (self.labels[at], values[at].to_owned()))).inc_by(count);
    }

    /// As `add`, for the path of every batch, where most counts are 0.
    fn add_any(&self, values: [&str; N], count: u64) {
        if count > 0 {
            self.add(values, count);
        }
    }
}

/// All that `/metrics` serves.
pub(crate) struct Metrics {
    registry: Registry,
    events: Counters<1>,
    outputs: Counters<1>,
    dropped: Counters<1>,
    timers: Counters<1>,
    verdicts: Counters<2>,
    dead_letters: Counters<2>,
    notes: Counters<2>,
    step_records: Counters<2>,
    /// The names of the stateless steps.
    steps: Vec<String>,
    cache: Counters<2>,
    transactions: Counters<1>,
    refusals: Counters<1>,
    restarts: Counters<2>,
    restored: Counters<1>,
    spans: Counters<1>,
    revocations: Counter,
    key_file_bad: Gauge,
    commit_seconds: Histogram,
    batch_seconds: Histogram,
    handoff_seconds: Histogram,
}

impl Metrics {
    /// The media type of [`render`](Self::render).
    pub const CONTENT_TYPE: &str = prometheus_text::CONTENT_TYPE;

    /// The metrics of a plan, with every counter that is known beforehand at 0.
    pub fn new(plan: &Plan, board: Arc<StatusBoard>) -> Self {
        let application = (Cow::from("application"), Cow::from(plan.application.clone()));
        let mut root = Registry::with_labels([application].into_iter());
        root.register_collector(Box::new(Gauges::new(plan, board)));
        let r = root.sub_registry_with_prefix("tidemark");
        let mut histogram = |name, help| {
            let histogram = Histogram::new(SECONDS);
            r.register(name, help, histogram.clone());
            histogram
        };
        let commit_seconds = histogram("commit_duration_seconds", "Time that a committed transaction took");
        let batch_seconds = histogram("batch_duration_seconds", "Time from a batch's first record to its commit");
        let handoff_seconds = histogram("handoff_duration_seconds", "Time to claim, restore and start a task");
        let (revocations, key_file_bad) = (Counter::default(), Gauge::default());
        r.register("revocations", "Tasks that the consumer group took away", revocations.clone());
        r.register("key_file_bad", "1 while the key file is unusable and older keys stand", key_file_bad.clone());
        let metrics = Self {
            events: Counters::new(r, "events", ["stage"], "Records read by a source, or facts by a processor"),
            outputs: Counters::new(r, "outputs", ["stage"], "Records written to sinks"),
            dropped: Counters::new(r, "dropped", ["stage"], "Sound events that no processor had a use for"),
            timers: Counters::new(r, "timers", ["stage"], "Timers fired"),
            verdicts: Counters::new(r, "verdicts", ["stage", "verdict"], "Events by their source's verdict"),
            dead_letters: Counters::new(r, "dead_letters", ["stage", "reason"], "Dead letters written"),
            notes: Counters::new(r, "notes", ["stage", "kind"], "What processors noted"),
            step_records: Counters::new(r, "step_records", ["step", "result"], "Records of steps without state"),
            steps: plan.stateless.iter().map(|step| step.name.clone()).collect(),
            cache: Counters::new(r, "cache_lookups", ["stage", "result"], "Steps by whether their state was cached"),
            transactions: Counters::new(r, "transactions", ["outcome"], "Kafka transactions"),
            refusals: Counters::new(r, "admission_refusals", ["rule"], "Admission rules that a task violated"),
            restarts: Counters::new(r, "task_restarts", ["stage", "cause"], "Tasks that stopped and started again"),
            restored: Counters::new(r, "restored_records", ["stage"], "Changelog records replayed into Redis"),
            spans: Counters::new(r, "spans", ["result"], "Spans offered to the collector"),
            registry: root,
            revocations,
            key_file_bad,
            commit_seconds,
            batch_seconds,
            handoff_seconds,
        };
        metrics.start_at_zero(plan);
        metrics
    }

    /// The metrics as they stand, in Prometheus's text format.
    pub fn render(&self) -> String {
        let mut text = String::with_capacity(16 << 10);
        // Only the writer can fail, and a string does not.
        let _ = prometheus_text::encode(&mut text, &self.registry);
        text
    }

    pub(super) fn exported(&self, spans: u64, ok: bool) {
        self.spans.add([if ok { "sent" } else { "failed" }], spans);
    }

    fn start_at_zero(&self, plan: &Plan) {
        let sources = || plan.sources.iter().map(|source| source.stream.name.as_str());
        for stage in sources().chain(plan.processors.iter().map(|node| node.name.as_str())) {
            [&self.events, &self.outputs, &self.dropped].iter().for_each(|counters| counters.add([stage], 0));
            Reason::ALL.iter().for_each(|reason| self.dead_letters.add([stage, reason.as_str()], 0));
            CAUSES.iter().for_each(|cause| self.restarts.add([stage, cause], 0));
        }
        for stage in sources() {
            ["verified", "unverified", "rejected"].iter().for_each(|verdict| self.verdicts.add([stage, verdict], 0));
        }
        for node in &plan.processors {
            [&self.timers, &self.restored].iter().for_each(|counters| counters.add([&node.name], 0));
            ["hit", "miss"].iter().for_each(|result| self.cache.add([&node.name, result], 0));
            node.profile.notes.iter().for_each(|kind| self.notes.add([&node.name, kind], 0));
        }
        for step in &self.steps {
            STEP_RESULTS.iter().for_each(|result| self.step_records.add([step, result], 0));
        }
        for outcome in [Outcome::Committed, Outcome::Aborted, Outcome::Unknown] {
            self.transactions.add([outcome_name(outcome)], 0);
        }
        RULES.iter().for_each(|rule| self.refusals.add([rule], 0));
        [true, false].into_iter().for_each(|ok| self.exported(0, ok));
    }

    fn count(&self, stage: &str, counts: &Counts) {
        self.events.add_any([stage], counts.events);
        self.outputs.add_any([stage], counts.outputs);
        self.dropped.add_any([stage], counts.dropped);
        self.timers.add_any([stage], counts.timers);
        self.verdicts.add_any([stage, "verified"], counts.verified);
        self.verdicts.add_any([stage, "unverified"], counts.unverified);
        self.cache.add_any([stage, "hit"], counts.cache_hits);
        self.cache.add_any([stage, "miss"], counts.cache_misses);
        for (reason, &count) in &counts.dead_letters {
            self.dead_letters.add_any([stage, reason.as_str()], count);
            if REJECTIONS.contains(reason) {
                self.verdicts.add_any([stage, "rejected"], count);
            }
        }
        for (step, it) in self.steps.iter().zip(&counts.steps) {
            let each = STEP_RESULTS.into_iter().zip([it.received, it.sent, it.failed]);
            each.for_each(|(result, count)| self.step_records.add_any([step, result], count));
        }
        for (kind, &count) in &counts.notes {
            self.notes.add_any([stage, kind], count);
        }
        for (caution, &count) in &counts.cautions {
            self.notes.add_any([stage, caution.kind()], count);
        }
    }
}

impl Listener for Metrics {
    fn transaction(&self, outcome: Outcome, took: Duration, batches: &[BatchReport]) {
        self.transactions.add([outcome_name(outcome)], 1);
        if outcome != Outcome::Committed {
            return;
        }
        self.commit_seconds.observe(took.as_secs_f64());
        for batch in batches {
            self.count(batch.stage, batch.counts);
            // An idle task also commits, only to move its offset past a transaction marker.
            if batch.counts.events + batch.counts.timers > 0 {
                self.batch_seconds.observe(batch.opened.as_secs_f64());
            }
        }
    }

    fn admitted(&self, _: &TaskId, stage: &str, _: i64, restored: u64, took: Duration) {
        self.handoff_seconds.observe(took.as_secs_f64());
        self.restored.add_any([stage], restored);
    }

    fn refused(&self, _: &TaskId, _: &str, rules: &[&'static str]) {
        rules.iter().for_each(|rule| self.refusals.add([rule], 1));
    }

    fn restarted(&self, _: &TaskId, stage: &str, cause: &'static str) {
        self.restarts.add([stage, cause], 1);
    }

    fn revoked(&self, _: &TaskId) {
        self.revocations.inc();
    }

    fn keys_reloaded(&self, ok: bool) {
        self.key_file_bad.set(i64::from(!ok));
    }
}
