//! An OTLP/HTTP receiver that keeps the spans that it is sent.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::KeyValue;
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::trace::v1::Span;
use prost::Message;

use crate::support::wait_for_some;

#[derive(Clone, Default)]
pub struct Received {
    /// The request line and headers of the latest export.
    pub head: String,
    pub resource: Vec<KeyValue>,
    pub spans: Vec<Span>,
}

pub struct Collector {
    pub url: String,
    received: Arc<Mutex<Received>>,
}

impl Collector {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let collector = Self { url: format!("http://{}", listener.local_addr().unwrap()), received: Arc::default() };
        let received = collector.received.clone();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                // An exporter that is killed midway is no failure of the test's.
                let _ = receive(&stream, &received);
            }
        });
        collector
    }

    pub fn received(&self) -> Received {
        self.received.lock().unwrap().clone()
    }

    #[track_caller]
    pub fn wait_for(&self, what: &str, wanted: impl Fn(&Span) -> bool) -> Span {
        wait_for_some(what, || self.received.lock().unwrap().spans.iter().find(|span| wanted(span)).cloned())
    }
}

fn receive(mut stream: &TcpStream, received: &Mutex<Received>) -> io::Result<()> {
    let (mut reader, mut head) = (BufReader::new(stream), String::new());
    while reader.read_line(&mut head)? > "\r\n".len() {}
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let mut body = vec![0; length.ok_or(io::ErrorKind::InvalidData)?];
    reader.read_exact(&mut body)?;
    let mut received = received.lock().unwrap();
    received.head = head;
    for batch in ExportTraceServiceRequest::decode(&*body)?.resource_spans {
        received.resource = batch.resource.unwrap_or_default().attributes;
        received.spans.extend(batch.scope_spans.into_iter().flat_map(|scope| scope.spans));
    }
    stream.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\nconnection: close\r\n\r\n")
}

/// An attribute as text, which is empty if it is absent.
pub fn attribute(attributes: &[KeyValue], name: &str) -> String {
    let value = attributes.iter().find(|pair| pair.key == name).and_then(|pair| pair.value.clone()?.value);
    match value {
        Some(Value::StringValue(text)) => text,
        Some(Value::IntValue(number)) => number.to_string(),
        Some(Value::BoolValue(flag)) => flag.to_string(),
        _ => String::new(),
    }
}
