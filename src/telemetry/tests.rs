//! The rules of logs, metrics and traces.

use std::sync::Mutex;
use std::time::SystemTime;

use opentelemetry::trace::{SpanId, Status};
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{SpanData, SpanExporter};
use serde_json::Value;

use super::*;
use crate::engine::{Counts, SpanInfo};
use crate::record::Reason;
use crate::record::{Origin, Trace};
use crate::state::Note;

const SAMPLED: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
const ALL: Sampling = Sampling { parent_based: true, ratio: 1.0 };

const TOPOLOGY: &str = "
application: agents
dead_letter: dead-letters
sources:
  responses: {topic: responses}
  wakes: {topic: wakes}
processors:
  groups: {type: groups, inputs: [responses]}
  lanes: {type: lanes, inputs: [wakes]}
  urgent: {type: lanes, inputs: [groups.wakes]}
sinks:
  digests: {topic: digests, inputs: [lanes.digests, urgent.digests]}
";

/// A plan with one processor of type `groups` and two of type `lanes`.
pub(crate) fn topology() -> crate::Topology {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, TOPOLOGY).unwrap();
    crate::Topology::load(file.path(), &crate::Registry::default()).unwrap()
}

fn plan() -> Plan {
    Arc::into_inner(topology().plan).unwrap()
}

fn env<'a>(pairs: &'a [(&str, &str)]) -> impl Fn(&str) -> Option<String> + 'a {
    |name| pairs.iter().find(|(is, _)| *is == name).map(|(_, value)| value.to_string())
}

#[derive(Clone, Debug, Default)]
struct Kept(Arc<Mutex<Vec<SpanData>>>);

impl SpanExporter for Kept {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        self.0.lock().unwrap().extend(batch);
        Ok(())
    }
}

/// The spans that `act` gives rise to, in the order that they end.
fn traced(sampling: Sampling, act: impl FnOnce(&Spans)) -> Vec<SpanData> {
    let kept = Kept::default();
    let provider = export::recording(sampling).with_simple_exporter(kept.clone()).build();
    let subscriber = tracing_subscriber::registry().with(spans::layer(&provider));
    tracing::subscriber::with_default(subscriber, || act(&Spans::new(sampling, "agents")));
    kept.0.lock().unwrap().clone()
}

fn logged(format: LogFormat, act: impl FnOnce()) -> String {
    let file = tempfile::NamedTempFile::new().unwrap();
    let lines = Lines::new(format, false, "agents", "a", file.reopen().unwrap());
    tracing::subscriber::with_default(tracing_subscriber::registry().with(lines), act);
    std::fs::read_to_string(file).unwrap()
}

fn trace(parent: &str) -> Trace {
    Trace { parent: parent.into(), state: None, baggage: None }
}

/// A record at a source, or with a key a fact at a processor.
fn info<'a>(key: Option<&'a str>, parent: Option<&'a Trace>) -> SpanInfo<'a> {
    SpanInfo {
        stage: "s",
        origin: Some(Origin { topic: "t", partition: 0, offset: 7 }),
        record: None,
        event: None,
        key,
        parent,
    }
}

fn task() -> TaskId {
    TaskId { topic: "t".into(), partition: 0 }
}

fn report<'a>(task: &'a TaskId, counts: &'a Counts) -> [BatchReport<'a>; 1] {
    let (opened, sealed) = (Duration::from_secs(300), Duration::from_secs(200));
    [BatchReport { task, stage: "lanes", epoch: Some(3), offset: 8, opened, sealed, counts }]
}

fn metrics() -> Arc<Metrics> {
    Arc::new(Metrics::new(&plan(), Arc::default()))
}

fn value_of(metrics: &Metrics, name: &str, labels: &str) -> Option<f64> {
    let series = format!("tidemark_{name}{{application=\"agents\",{labels}}} ");
    metrics.render().lines().find_map(|line| line.strip_prefix(&series)?.parse().ok())
}

#[test]
fn tracing_is_off_without_an_endpoint_or_when_disabled() {
    let collector = ("OTEL_EXPORTER_OTLP_ENDPOINT", "http://127.0.0.1:4318");
    for pairs in [&[][..], &[collector, ("OTEL_SDK_DISABLED", "TRUE")], &[collector, ("OTEL_TRACES_EXPORTER", "none")]]
    {
        assert!(super::collector::endpoint(&env(pairs)).unwrap().is_none(), "{pairs:?}");
    }
    assert!(super::collector::endpoint(&env(&[collector, ("OTEL_SDK_DISABLED", "false")])).unwrap().is_some());
}

#[test]
fn the_general_endpoint_gains_a_path_and_no_endpoint_shows_its_secrets() {
    let shown = |pairs| super::collector::endpoint(&env(pairs)).unwrap().unwrap().to_string();
    let general = ("OTEL_EXPORTER_OTLP_ENDPOINT", "https://me:secret@otel.example/base/?key=secret");
    let both = [general, ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "http://otel.example:1/in")];
    assert_eq!(shown(&both[..1]), "https://otel.example/base/v1/traces");
    assert_eq!(shown(&both), "http://otel.example:1/in");
}

#[test]
fn a_setting_that_cannot_work_is_named() {
    let collector = ("OTEL_EXPORTER_OTLP_ENDPOINT", "http://127.0.0.1:4317");
    for bad in [
        ("OTEL_EXPORTER_OTLP_CERTIFICATE", "no/such/ca.pem"),
        ("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "http/json"),
        ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "collector:4318"),
        ("OTEL_TRACES_EXPORTER", "zipkin"),
    ] {
        assert!(super::collector::endpoint(&env(&[collector, bad])).unwrap_err().starts_with(bad.0));
    }
}

#[test]
fn the_environment_names_the_service() {
    let listed = ("OTEL_RESOURCE_ATTRIBUTES", "service.name=listed, team=night%20shift,junk");
    let read = |pairs: &[_], key: &'static str| export::resource(&env(pairs), "agents", "a").get(&key.into()).unwrap();
    assert_eq!(read(&[], "service.name").as_str(), "tidemark");
    assert_eq!(read(&[listed], "service.name").as_str(), "listed");
    assert_eq!(read(&[listed], "team").as_str(), "night shift");
    assert_eq!(read(&[listed, ("OTEL_SERVICE_NAME", "named")], "service.name").as_str(), "named");
}

#[test]
fn a_bad_sampler_is_a_warning_and_the_default() {
    let read = |name, arg| {
        let mut trouble = Vec::new();
        let pairs = [("OTEL_TRACES_SAMPLER", name), ("OTEL_TRACES_SAMPLER_ARG", arg)];
        let Sampling { parent_based, ratio } = Sampling::read(&env(&pairs), &mut trouble);
        (parent_based, ratio, trouble.len())
    };
    assert_eq!(read("parentbased_traceidratio", "0.01"), (true, 0.01, 0));
    assert_eq!(read("ALWAYS_OFF", "x"), (false, 0.0, 0));
    assert_eq!(read("traceidratio", "1%"), (false, 1.0, 1));
    assert_eq!(read("traceidratio", "NaN"), (false, 1.0, 1));
    assert_eq!(read("xray", ""), (true, 1.0, 1));
}

#[test]
fn a_sampled_trace_is_whole_and_a_passed_over_one_never_starts_midway() {
    for parent_based in [true, false] {
        let spans = traced(Sampling { parent_based, ratio: 0.1 }, |spans| {
            for _ in 0..5_000 {
                let first = spans.start(&info(None, None)).map(|span| span.trace());
                assert_eq!(spans.start(&info(Some("g"), first.as_ref())).is_some(), first.is_some());
            }
        });
        // 500 traces, give or take nine standard deviations.
        assert!((300..700).contains(&(spans.len() / 2)), "{} spans", spans.len());
        assert!(spans.chunks(2).all(|pair| pair[1].parent_span_id == pair[0].span_context.span_id()));
    }
}

#[test]
fn a_parent_decides_only_under_a_parent_based_sampler() {
    let unsampled = SAMPLED.replace("-01", "-00");
    let decides = |parent_based, ratio, parent| Sampling { parent_based, ratio }.continues(parent);
    assert_eq!(decides(true, 0.0, SAMPLED), Some(true));
    assert_eq!(decides(true, 1.0, &unsampled), Some(false));
    assert_eq!(decides(false, 0.0, SAMPLED), Some(false));
    assert_eq!(decides(false, 1.0, &unsampled), Some(true));
    // The low half of this id is 0.517 of the way up.
    assert_eq!((decides(false, 0.51, SAMPLED), decides(false, 0.52, SAMPLED)), (Some(false), Some(true)));
}

#[test]
fn a_parent_that_names_no_trace_is_no_parent() {
    let spans = traced(ALL, |spans| {
        for parent in [&format!("00-{:032}-b7ad6b7169203331-01", 0), &SAMPLED.replacen("00", "ff", 1), "é"] {
            spans.start(&info(None, Some(&trace(parent))));
        }
    });
    assert_eq!(spans.len(), 3);
    assert!(spans.iter().all(|span| span.span_context.is_valid() && span.parent_span_id == SpanId::INVALID));
}

#[test]
fn a_rejection_fails_its_span_and_a_hold_or_a_clamp_only_shows() {
    let spans = traced(ALL, |spans| {
        for kind in ["bad_signature", "held", "clamped"] {
            spans.start(&info(None, None)).unwrap().note(kind, "why");
        }
    });
    let seen: Vec<_> = spans.iter().map(|span| (&*span.events[0].name, span.status.clone())).collect();
    assert_eq!(seen, [("bad_signature", Status::error("why")), ("held", Status::Unset), ("clamped", Status::Unset)]);
}

#[test]
fn a_batch_begins_when_it_was_opened_and_links_to_its_records_and_its_handoff() {
    let task = task();
    let spans = traced(ALL, |spans| {
        spans.admitted(&task, "lanes", 3, 0, Duration::from_secs(1));
        spans.transaction(Outcome::Committed, Duration::ZERO, &report(&task, &Counts::default()));
        let counts = Counts { links: vec![trace(SAMPLED)], ..Counts::default() };
        spans.transaction(Outcome::Committed, Duration::ZERO, &report(&task, &counts));
    });
    let [handoff, batch, commit] = &spans[..] else { panic!("{spans:#?}") };
    assert_eq!([&handoff.name, &batch.name, &commit.name], ["handoff t", "batch t", "commit"]);
    assert_eq!(batch.parent_span_id, commit.span_context.span_id());
    assert!(batch.start_time < SystemTime::now() - Duration::from_secs(299));
    let links = |span: &SpanData| span.links.iter().map(|link| link.span_context.span_id()).collect::<Vec<_>>();
    let record = SpanId::from_hex(&SAMPLED[36..52]).unwrap();
    assert_eq!((links(batch), links(commit)), (vec![handoff.span_context.span_id(), record], vec![record]));
}

#[test]
fn work_is_counted_and_warned_of_only_once_it_is_committed() {
    let note = Note { kind: "forced", detail: "skipped 68".into(), warn: true };
    let counts = Counts {
        notes: [("forced", 1)].into(),
        dead_letters: [(Reason::WrongRole, 2), (Reason::Malformed, 5)].into(),
        warnings: vec![("ops".into(), note, Some(trace(SAMPLED)))],
        ..Counts::default()
    };
    let observer = Observer { metrics: metrics(), spans: None, cautions: logs::Cautions::new(Arc::new(plan())) };
    let forced = || value_of(&observer.metrics, "notes_total", r#"stage="lanes",kind="forced""#);
    let end =
        |outcome| logged(LogFormat::Json, || observer.transaction(outcome, Duration::ZERO, &report(&task(), &counts)));

    assert_eq!((end(Outcome::Aborted) + &end(Outcome::Unknown), forced()), (String::new(), Some(0.0)));
    let line: Value = serde_json::from_str(&end(Outcome::Committed)).unwrap();
    assert_eq!(forced(), Some(1.0));
    assert_eq!(value_of(&observer.metrics, "verdicts_total", r#"stage="lanes",verdict="rejected""#), Some(2.0));
    assert_eq!([&line["level"], &line["key"], &line["trace_id"]], ["warn", "ops", &SAMPLED[3..35]]);
    assert!(!observer.metrics.render().contains("ops"), "no label is a lane");
}

#[test]
fn a_flood_of_holds_is_cut_short_and_hides_no_force() {
    let warning = |kind| ("ops".to_owned(), Note { kind, detail: "d".into(), warn: true }, None);
    let warnings = std::iter::repeat_n("held", 250).chain(["forced"]).map(warning).collect();
    let counts = Counts { warnings, ..Counts::default() };
    let log = logged(LogFormat::Text, || logs::warnings(&report(&task(), &counts)[0]));
    assert_eq!(log.lines().count(), 102);
    assert!(log.contains("WARN forced: d kind=forced stage=lanes key=ops\n"), "{log}");
    assert!(log.contains("held: 150 more in this batch"), "{log}");
}

#[test]
fn a_caution_is_logged_once_for_many_batches() {
    let counts =
        Counts { cautions: [(crate::engine::Caution::FramesWithheld("lanes".into()), 3)].into(), ..Counts::default() };
    let cautions = logs::Cautions::new(Arc::new(plan()));
    let log = logged(LogFormat::Text, || (0..2).for_each(|_| cautions.log(&report(&task(), &counts)[0])));
    assert_eq!(log.lines().count(), 1);
    assert!(log.contains("withheld from processor lanes") && log.contains("frames: true"), "{log}");
}

#[test]
fn no_text_forges_a_log_line_or_acts_on_a_terminal() {
    let hostile = "a\n2026-01-01 ERROR \u{1b}[2J\u{9b}\u{202e}\" level=x";
    for format in [LogFormat::Text, LogFormat::Json] {
        let log = logged(format, || tracing::info!(key = hostile, level = "forged", "{hostile}"));
        assert!(!log.trim_end().contains(crate::text::acts), "{log:?}");
        if format == LogFormat::Json {
            let line: Value = serde_json::from_str(&log).unwrap();
            assert_eq!([&line["message"], &line["key"], &line["level"]], [hostile, hostile, "info"]);
        }
    }
}
