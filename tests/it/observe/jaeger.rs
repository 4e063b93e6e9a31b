//! A real Jaeger. The version that is packaged predates OTLP, so spans are relayed to its Zipkin port.

use opentelemetry_proto::tonic::trace::v1::Span;
use opentelemetry_proto::tonic::trace::v1::span::SpanKind;
use serde_json::{Map, Value, json};

use super::collector::{Received, attribute};
use super::{call, list};
use crate::support::{Process, free_port, tool};

pub struct Jaeger {
    process: Process,
    zipkin: String,
    query: String,
}

impl Jaeger {
    pub fn start() -> Self {
        let address = || format!("127.0.0.1:{}", free_port());
        let (zipkin, query, grpc) = (address(), address(), address());
        let mut command = tool("jaeger-all-in-one");
        command.arg(format!("--collector.zipkin.host-port={zipkin}"));
        command.arg(format!("--query.http-server.host-port={query}"));
        command.arg(format!("--collector.grpc-server.host-port={grpc}"));
        command.arg(format!("--reporter.grpc.host-port={grpc}"));
        // Each of the other listeners would take a fixed port on every interface.
        for server in ["admin.http", "collector.http-server", "http-server", "query.grpc-server"] {
            command.arg(format!("--{server}.host-port={}", address()));
        }
        for udp in ["jaeger-binary", "jaeger-compact", "zipkin-compact"] {
            command.arg(format!("--processor.{udp}.server-host-port=127.0.0.1:0"));
        }
        // Jaeger traces itself too, by default to whatever has the agent's usual port.
        command.env("JAEGER_DISABLED", "true");
        command.env("JAEGER_AGENT_HOST", "127.0.0.1").env("JAEGER_AGENT_PORT", free_port().to_string());
        Self { process: Process::spawn("jaeger", command), zipkin, query }
    }

    /// Passes every span on with the ids, parent, times and attributes that it came with.
    pub fn relay(&self, received: &Received) {
        let service = attribute(&received.resource, "service.name");
        let spans = received.spans.iter().map(|span| as_zipkin(span, &service)).collect();
        let url = format!("http://{}/api/v2/spans", self.zipkin);
        self.process.wait_until("it takes spans", || call("POST", &url, Some(&spans)).ok());
    }

    /// The spans of a trace, once Jaeger has at least so many.
    pub fn trace(&self, id: &str, spans: usize) -> Vec<Value> {
        self.process.wait_until("it has the trace", || {
            let found = call("GET", &format!("http://{}/api/traces/{id}", self.query), None).ok()?;
            Some(list(&found["data"][0]["spans"]).to_vec()).filter(|found| found.len() >= spans)
        })
    }

    /// The ids of the traces that have a span with this tag, once there is one.
    pub fn search(&self, service: &str, tag: &str) -> Vec<Value> {
        self.process.wait_until(&format!("it finds {tag}"), || {
            let found =
                call("GET", &format!("http://{}/api/traces?service={service}&tag={tag}", self.query), None).ok()?;
            let ids: Vec<_> = list(&found["data"]).iter().map(|trace| trace["traceID"].clone()).collect();
            Some(ids).filter(|ids| !ids.is_empty())
        })
    }
}

fn as_zipkin(span: &Span, service: &str) -> Value {
    let tags = span.attributes.iter().map(|pair| (pair.key.clone(), attribute(&span.attributes, &pair.key).into()));
    let events = span.events.iter().map(|event| json!({"timestamp": event.time_unix_nano / 1000, "value": event.name}));
    let mut zipkin = json!({
        "traceId": hex::encode(&span.trace_id),
        "id": hex::encode(&span.span_id),
        "name": span.name,
        "timestamp": span.start_time_unix_nano / 1000,
        "duration": (span.end_time_unix_nano - span.start_time_unix_nano).div_ceil(1000).max(1),
        "localEndpoint": {"serviceName": service},
        "tags": tags.collect::<Map<_, _>>(),
        "annotations": events.collect::<Value>(),
    });
    if !span.parent_span_id.is_empty() {
        zipkin["parentId"] = hex::encode(&span.parent_span_id).into();
    }
    if span.kind() == SpanKind::Consumer {
        zipkin["kind"] = "CONSUMER".into();
    }
    zipkin
}
