//! A real Jaeger, which takes OTLP over HTTP and gRPC.

use serde_json::Value;

use super::{call, list};
use crate::deploy::pki::pem;
use crate::support::{Process, free_port, tool};

pub struct Jaeger {
    process: Process,
    pub http: String,
    pub grpc: String,
    query: String,
}

impl Jaeger {
    /// With `is_secured` it speaks TLS, and demands a client's certificate.
    pub fn start(is_secured: bool) -> Self {
        let address = || format!("127.0.0.1:{}", free_port());
        let (http, grpc, query, mut command) = (address(), address(), address(), tool("jaeger"));
        for (protocol, address) in [("http", &http), ("grpc", &grpc)] {
            let tls = [("cert", "server.crt"), ("key", "server.key"), ("client-ca", "ca.crt")];
            let tls =
                tls.map(|(flag, file)| format!("tls.{flag}={}", pem(file))).into_iter().chain(["tls.enabled".into()]);
            let flags = tls.filter(|_| is_secured).chain([format!("host-port={address}")]);
            command.args(flags.map(|flag| format!("--collector.otlp.{protocol}.{flag}")));
        }
        command.arg(format!("--query.http-server.host-port={query}"));
        // Each of the other listeners would take a fixed port on every interface.
        for server in ["admin.http", "collector.grpc-server", "collector.http-server", "query.grpc-server"] {
            command.arg(format!("--{server}.host-port={}", address()));
        }
        // Jaeger traces itself too, by default to whatever has OTLP's usual port.
        command.env("OTEL_TRACES_SAMPLER", "always_off").env("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://{grpc}"));
        let process = Process::spawn("jaeger", command);
        process.wait_until("it answers", || call("GET", &format!("http://{query}/api/services"), None).ok());
        let [http, grpc] = [http, grpc].map(|address| format!("http{}://{address}", if is_secured { "s" } else { "" }));
        Self { process, http, grpc, query }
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
