//! What it costs to work off a backlog.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::{io, thread};

use crate::bench::Bench;
use crate::contender::{Contender, Job};
use crate::job::Workload;
use crate::meter::{peak_mb, work_off};
use crate::options::Side;

/// With no latency to mind, rare commits are cheapest.
pub const PEER_FOR_THROUGHPUT: &str = "commit.interval.ms=1000";

pub fn signed(bench: &Bench) {
    side_by_side(bench, bench.signed());
    if bench.includes(Side::Peer) {
        for (library, rate) in &bench.java().ed25519 {
            bench.record(&format!("Java {}, {library}", bench.java().version), "checks_per_cpu_second", *rate);
        }
    }
}

pub fn unsigned(bench: &Bench) {
    side_by_side(bench, bench.unsigned());
}

fn side_by_side(bench: &Bench, workload: Workload) {
    let sides = [Contender::tidemark("tidemark", ""), Contender::warm_peer(PEER_FOR_THROUGHPUT)];
    bench.alternate(&sides, bench.options.warm_ups, |contender| measure(bench, contender, workload));
}

pub fn tenfold(bench: &Bench) {
    let usual = bench.signed();
    bench.alternate(&["usual input", "ten times"].map(|name| Contender::tidemark(name, "")), 0, |contender| {
        let times = if contender.name == "ten times" { 10 } else { 1 };
        measure(bench, contender, Workload { groups: times * usual.groups, ..usual });
    });
}

static EXPORTED: AtomicU64 = AtomicU64::new(0);

pub fn tracing(bench: &Bench) {
    let collector = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut traced = Contender::tidemark("1% sampled", "");
    traced.env = vec![
        ("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://{}", collector.local_addr().unwrap())),
        ("OTEL_TRACES_SAMPLER", "parentbased_traceidratio".into()),
        ("OTEL_TRACES_SAMPLER_ARG", "0.01".into()),
    ];
    thread::spawn(move || collector.incoming().flatten().for_each(|client| drop(thread::spawn(|| collect(client)))));
    bench.alternate(&[Contender::tidemark("off", ""), traced], 0, |contender| {
        measure(bench, contender, bench.signed());
        let bytes = EXPORTED.swap(0, Relaxed);
        assert_eq!(bytes > 0, !contender.env.is_empty(), "{}: {bytes} bytes of spans", contender.name);
        bench.record(contender.name, "exported_kb", bytes as f64 / 1e3);
    });
}

/// Answers OTLP requests, and counts their bytes.
fn collect(client: TcpStream) -> io::Result<()> {
    let (mut requests, mut line, mut length) = (BufReader::new(&client), String::new(), 0);
    while requests.read_line(&mut line)? > 0 {
        if let Some(value) = line.to_lowercase().strip_prefix("content-length:") {
            length = value.trim().parse().map_err(io::Error::other)?;
        } else if line == "\r\n" {
            EXPORTED.fetch_add(io::copy(&mut requests.by_ref().take(length), &mut io::sink())?, Relaxed);
            (&client).write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n")?;
        }
        line.clear();
    }
    Ok(())
}

fn measure(bench: &Bench, contender: &Contender, workload: Workload) {
    measure_job(bench, contender, &Job::new(bench.kafka(), workload.signed).reading(&bench.input(workload)), workload);
}

pub fn measure_job(bench: &Bench, contender: &Contender, job: &Job, workload: Workload) {
    let (running, cost) = work_off(bench, contender, job, &workload);
    let (events, record) = (workload.records() as f64, |measure, value| bench.record(contender.name, measure, value));
    let own = cost.of(contender.side);
    if contender.side == Side::Tidemark {
        record("process_peak_mb", peak_mb(running.pid()));
        record("redis_peak_mb", peak_mb(job.redis.process.pid()));
        record("redis_us_per_event", cost.redis * 1e6 / events);
    } else {
        record("uncounted_jit_us_per_event", cost.compiler * 1e6 / events);
    }
    record("events_per_cpu_second", events / own);
    record("events_per_total_cpu_second", events / (own + cost.broker));
    record("events_per_second", events / cost.wall);
    record("process_us_per_event", cost.process * 1e6 / events);
    record("broker_us_per_event", cost.broker * 1e6 / events);
    running.stop();
}
