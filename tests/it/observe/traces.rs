//! A record's trace, from `run` through OTLP.

use std::net::TcpListener;

use opentelemetry_proto::tonic::trace::v1::Span;
use opentelemetry_proto::tonic::trace::v1::span::SpanKind;
use opentelemetry_proto::tonic::trace::v1::status::StatusCode;
use serde_json::{Value, json};

use super::collector::{Collector, attribute};
use super::jaeger::Jaeger;
use super::{ack, app, forced_ack, list, settle, wake};
use crate::deploy::pki::pem;
use crate::support::{App, Event, Instance, Spread};

const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";
const PRODUCER: &str = "00f067aa0ba902b7";

fn run_traced(app: &App, endpoint: &str, env: &[(&str, &str)]) -> Instance {
    // The last spans get a tenth of the grace period.
    let mut command = app.run_command(&["--log-format", "json", "--grace", "50s"]);
    command.env("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint).env("OTEL_BSP_SCHEDULE_DELAY", "100");
    command.env("NO_PROXY", "127.0.0.1").envs(env.iter().copied());
    let instance = Instance::spawn("tidemark run, traced", command);
    instance.wait_ready();
    instance
}

/// Completes a group of one with a terminal that has Kafka's trace headers, and returns the digest's `traceparent`.
fn complete_traced(app: &App, group: &str, flags: &str) -> String {
    app.send("responses", [Event::started(group, json!({"expected": 1})).signed("bridge-1")]);
    app.wait_for("ledger", "the group's start", |ledger| ledger["group"] == group);
    let mut terminal = Event::terminal(group, "m-1", true).signed("runner-1").line("responses");
    terminal["headers"]["traceparent"] = format!("00-{TRACE}-{PRODUCER}-{flags}").into();
    terminal["headers"]["tracestate"] = "vendor=opaque".into();
    terminal["headers"]["baggage"] = "tenant=blue,note=a%20b".into();
    app.produce(&[terminal], Spread::ByKey);
    let lists_it = |digest: &Value| list(&digest["entries"]).iter().any(|entry| entry["id"] == group);
    let digest = app.kafka.reader(&app.topic("digests")).find("the group's wake", |digest| lists_it(&digest.json()));
    assert_eq!(
        ["tracestate", "baggage"].map(|it| digest.header(it)),
        [Some("vendor=opaque"), Some("tenant=blue,note=a%20b")]
    );
    digest.header("traceparent").expect("the digest carries a trace").to_owned()
}

#[test]
fn a_deadlines_wake_is_in_the_trace_of_its_groups_start() {
    let (app, collector) = (app(), Collector::start());
    let _instance = run_traced(&app, &collector.url, &[]);
    let started = Event::started("g", json!({"deadline_utc": jiff::Timestamp::now().to_string()})).signed("bridge-1");
    app.send("responses", [started.with("traceparent", format!("00-{TRACE}-{PRODUCER}-01"))]);
    let digest = app.kafka.reader(&app.topic("digests")).find("the group's wake", |_| true);
    assert_eq!(digest.header("traceparent").map(|parent| &parent[3..35]), Some(TRACE));
}

fn links_to(span: &Span, other: &Span) -> bool {
    span.links.iter().any(|link| link.trace_id == other.trace_id && link.span_id == other.span_id)
}

fn one_trace_runs_from_a_members_result_to_the_digest(jaeger: &Jaeger, endpoint: &str, env: &[(&str, &str)]) {
    let app = app();
    let instance = run_traced(&app, endpoint, &[env, &[("OTEL_SERVICE_NAME", "ledger-keeper")]].concat());
    let digest = complete_traced(&app, "g-1", "01");
    assert!(instance.terminate().success());
    let spans = jaeger.trace(TRACE, 3);
    let (mut at, mut chain) = (digest[36..52].to_owned(), Vec::new());
    while let Some(span) = spans.iter().find(|span| span["spanID"] == at) {
        chain.push(span["operationName"].as_str().unwrap().to_owned());
        at = span["references"][0]["spanID"].as_str().unwrap().to_owned();
    }
    let name = &app.name;
    let stages = [format!("{name}-lanes-input"), format!("{name}-groups-input"), app.topic("responses")];
    assert_eq!(chain, stages.map(|topic| format!("process {topic}")));
    assert_eq!((&digest[3..35], at.as_str(), spans.len()), (TRACE, PRODUCER, 3));
    assert_eq!(jaeger.search("ledger-keeper", "messaging.kafka.message.key:m-1"), [TRACE]);
}

#[test]
fn jaeger_takes_a_whole_trace_over_http_and_over_grpc_with_and_without_certificates() {
    let [ca, certificate, key] = ["ca.crt", "client.crt", "client.key"].map(pem);
    let certificates = [
        ("OTEL_EXPORTER_OTLP_CERTIFICATE", &*ca),
        ("OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE", &certificate),
        ("OTEL_EXPORTER_OTLP_TRACES_CLIENT_KEY", &key),
    ];
    for (protocol, is_secured) in [("http/protobuf", false), ("grpc", false), ("http/protobuf", true), ("grpc", true)] {
        let (jaeger, mut env) = (Jaeger::start(is_secured), vec![("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)]);
        env.extend(certificates.iter().filter(|_| is_secured));
        let endpoint = if protocol == "grpc" { &jaeger.grpc } else { &jaeger.http };
        one_trace_runs_from_a_members_result_to_the_digest(&jaeger, endpoint, &env);
    }
}

#[test]
fn spans_have_the_usual_attributes_and_link_to_their_batch_commit_and_hand_off() {
    let (app, collector) = (app(), Collector::start());
    let env =
        [("OTEL_RESOURCE_ATTRIBUTES", "team=night"), ("OTEL_EXPORTER_OTLP_HEADERS", "x-api-key=k3y-0f-the-collector")];
    let instance = run_traced(&app, &collector.url, &env);
    complete_traced(&app, "g-1", "01");
    // The last spans must leave with the process.
    assert!(instance.terminate().success());

    let received = collector.received();
    assert!(received.head.starts_with("POST /v1/traces ") && received.head.contains("x-api-key: k3y-0f-the-collector"));
    assert_eq!(attribute(&received.resource, "team"), "night");
    assert!(!instance.log().contains("k3y-0f-the-collector"));

    let completed = app.read("ledger").pop().unwrap();
    assert_eq!(completed.header("ce_traceparent").map(|parent| &parent[3..35]), Some(TRACE));

    let source = collector.wait_for("the source's span", |span| hex::encode(&span.parent_span_id) == PRODUCER);
    assert_eq!(source.kind(), SpanKind::Consumer);
    for (name, value) in [
        ("messaging.system", "kafka"),
        ("messaging.operation.type", "process"),
        ("messaging.destination.name", &app.topic("responses")),
        ("messaging.consumer.group.name", &app.name),
        ("cloudevents.event_type", "dev.rossoctl.agent.response.v1"),
        ("cloudevents.event_source", "example://agents"),
    ] {
        assert_eq!(attribute(&source.attributes, name), value);
    }
    let batch = collector.wait_for("its batch", |span| span.name.starts_with("batch ") && links_to(span, &source));
    let commit = collector.wait_for("its commit", |span| span.span_id == batch.parent_span_id);
    assert!(links_to(&commit, &source) && attribute(&commit.attributes, "tidemark.outcome") == "committed");
    collector.wait_for("its task's hand-off", |span| span.name.starts_with("handoff ") && links_to(&batch, span));
}

#[test]
fn a_rejection_a_hold_a_clamp_and_a_force_each_show_on_their_span() {
    let (app, collector) = (app(), Collector::start());
    let instance = run_traced(&app, &collector.url, &[]);
    app.send("responses", [Event::terminal("g-1", "m-1", false)]);
    app.send("wakes", [wake("ops", "1", "a private summary", None)]);
    app.wait_for("digests", "the hold", |digest| digest["held_total"] == 1);
    settle(&app, ack("ops", 1));
    settle(&app, forced_ack("ops", 1));

    let noted = |kind| collector.wait_for(kind, |span| span.events.iter().any(|event| event.name == kind));
    let rejected = noted("unsigned");
    assert_eq!(rejected.status.unwrap().code(), StatusCode::Error);
    assert_eq!(attribute(&rejected.attributes, "error.type"), "unsigned");
    for kind in ["held", "clamped", "forced"] {
        assert_eq!(attribute(&noted(kind).attributes, "tidemark.key"), "ops");
    }

    let warning: Value = serde_json::from_str(&instance.wait_for_log(r#""kind":"forced""#)).unwrap();
    assert_eq!([&warning["level"], &warning["trace_id"]], ["warn", &hex::encode(noted("forced").trace_id)]);
    let log = instance.log();
    assert!(log.lines().all(|line| serde_json::from_str::<Value>(line).is_ok()), "{log}");
    assert!(!format!("{log}{:?}", collector.received().spans).contains("a private summary"));
}

#[test]
fn a_trace_that_is_not_sampled_is_passed_on_untouched() {
    let (app, collector) = (app(), Collector::start());
    let instance = run_traced(&app, &collector.url, &[("OTEL_TRACES_SAMPLER", "parentbased_always_off")]);
    assert_eq!(complete_traced(&app, "g-1", "00"), format!("00-{TRACE}-{PRODUCER}-00"));
    assert_ne!(complete_traced(&app, "g-2", "01")[36..52], *PRODUCER);
    assert!(instance.terminate().success());
    let spans = collector.received().spans;
    assert_eq!(spans.iter().filter(|span| span.name.starts_with("process ")).count(), 3, "only those of g-2");
}

#[test]
fn a_collector_that_never_answers_holds_up_neither_work_nor_the_stop() {
    // It takes connections and reads nothing, and an export waits for longer than any test does.
    let (app, mute) = (app(), TcpListener::bind("127.0.0.1:0").unwrap());
    let env = [("OTEL_EXPORTER_OTLP_TIMEOUT", "3600000"), ("OTEL_BSP_MAX_QUEUE_SIZE", "16")];
    let instance = run_traced(&app, &format!("http://{}", mute.local_addr().unwrap()), &env);
    app.send("responses", (0..500).map(|member| Event::frame("g-1", &format!("m-{member}"))));
    app.wait_for("ledger", "every frame", |ledger| ledger["running"] == 500);
    assert!(instance.terminate().success());
    instance.wait_for_log("the last spans did not reach the collector");
}

#[test]
fn another_protocol_is_refused_in_words_and_the_trace_still_passes() {
    let (app, collector) = (app(), Collector::start());
    let instance = run_traced(&app, &collector.url, &[("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json")]);
    assert!(instance.wait_for_log("tracing is off").contains("the protocols are http/protobuf and grpc"));
    assert_eq!(complete_traced(&app, "g-1", "01"), format!("00-{TRACE}-{PRODUCER}-01"));
}
