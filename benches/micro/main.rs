//! What a signature and a terminal cost in one thread, with no servers.
//!
//! `cargo bench --features internals --bench micro`. It exits 1 if a stream of bad signatures runs at under half
//! the speed of checking singly, or if a terminal costs half as much again in large groups as in small ones.

use std::io::{self, Write};
use std::process::ExitCode;
use std::{fs, mem};

use ed25519_zebra::{Signature, SigningKey, VerificationKey};
use tidemark::internals::{Message, Pipeline, Verifier, public_key};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const BATCH: usize = 1_000;
const ROUNDS: usize = 5;
const RUNNERS: usize = 2;

/// The data of a terminal as the platform writes it, with its keys out of order.
const RESULT: &[u8] = br#"{"type":"result","role":"final","text":"High tide is at 06:40.","stats":{"num_turns":1,"duration_ms":1840,"duration_api_ms":1630,"total_cost_usd":0.0125,"stop_reason":"end_turn","is_error":false,"usage":{"input_tokens":48,"output_tokens":12}}}"#;

fn main() -> anyhow::Result<ExitCode> {
    let singly = signatures()?;
    let all_bad = events()?;
    let by_size = group_sizes()?;
    let (speed, growth) = (singly / all_bad, by_size[by_size.len() - 1] / by_size[0]);
    writeln!(io::stdout(), "\nall signatures bad: {speed:.2} of the speed of checking singly (at least 0.5)")?;
    writeln!(io::stdout(), "groups of 100,000: {growth:.2} of the cost in groups of 10 (at most 1.5)")?;
    Ok(if speed >= 0.5 && growth <= 1.5 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Bare signatures over messages of a terminal's length. Gives the cost of checking singly.
fn signatures() -> anyhow::Result<f64> {
    const COUNT: usize = 4_000;
    let signed = |keys: usize, bad_every: usize| -> Vec<(usize, [u8; 64], Vec<u8>)> {
        let signers: Vec<_> = (0..keys).map(|key| SigningKey::from(seed(key))).collect();
        let one = |n: usize| {
            let mut message = format!("{n:0700}").into_bytes();
            let signature = signers[n % keys].sign(&message).to_bytes();
            message[0] ^= u8::from((n + 1).is_multiple_of(bad_every));
            (n % keys, signature, message)
        };
        (0..COUNT).map(one).collect()
    };
    let good = signed(RUNNERS, usize::MAX);
    let keys = (0..RUNNERS).map(|key| VerificationKey::try_from(public_key(seed(key))));
    let keys = keys.collect::<Result<Vec<_>, _>>()?;
    let singly = measure("signature, ed25519-zebra singly", COUNT, COUNT, || {
        good.iter()
            .filter(|(key, sig, message)| keys[*key].verify(&Signature::from_bytes(sig), message).is_ok())
            .count()
    })?;
    for (what, keys, bad_every, batch) in [
        ("2 keys, all good", 2, usize::MAX, BATCH),
        ("2 keys, 1% bad", 2, 100, BATCH),
        ("2 keys, 1% bad, batches of 10", 2, 100, 10),
        ("50 keys, all good", 50, usize::MAX, BATCH),
    ] {
        let (items, verifier) = (signed(keys, bad_every), (0..keys).map(|key| public_key(seed(key))));
        let verifier = Verifier::new(&verifier.collect::<Vec<_>>());
        measure(&format!("signature, {what}"), COUNT, COUNT - COUNT / bad_every, || {
            let batches = items.chunks(batch).map(|batch| batch.iter().map(|(key, sig, text)| (*key, *sig, &text[..])));
            batches.flat_map(|batch| verifier.verify(batch)).filter(|holds| *holds).count()
        })?;
    }
    Ok(singly)
}

/// Signed terminals, stage by stage. Gives the whole cost of one whose signature is bad.
fn events() -> anyhow::Result<f64> {
    const COUNT: usize = 10_000;
    let stream = |bad_every: usize| -> Vec<Message> {
        let by = |n: usize| if (n + 1).is_multiple_of(bad_every) { RUNNERS } else { n % RUNNERS };
        (0..COUNT).map(|n| terminal(n, 100).signed(seed(by(n)), &format!("runner-{}", n % RUNNERS))).collect()
    };
    let (mixed, bad, mut pipeline) = (stream(100), stream(1), pipeline("require")?);
    measure("terminal, decoded", COUNT, COUNT, || mixed.chunks(BATCH).map(|batch| pipeline.decode(batch)).sum())?;
    measure("terminal, decoded and judged, 1% bad", COUNT, COUNT - COUNT / 100, || {
        mixed.chunks(BATCH).map(|batch| pipeline.judge(batch)).sum()
    })?;
    // The keys have their tables by now, which is the worst case: each forgery is checked twice.
    measure("terminal, to the ledger, all bad", COUNT, 2 * COUNT, || feed(&mut pipeline, &bad))
}

/// Unsigned, so that the signature's cost does not hide the group's.
fn group_sizes() -> anyhow::Result<Vec<f64>> {
    const COUNT: usize = 100_000;
    let cost = |size: usize| {
        let stream: Vec<_> = (0..COUNT).map(|n| terminal(n, size)).collect();
        let mut fresh = (0..=ROUNDS).map(|_| pipeline("none")).collect::<anyhow::Result<Vec<_>>>()?;
        let mut fresh = fresh.iter_mut();
        measure(&format!("unsigned terminal, to the ledger, groups of {size}"), COUNT, COUNT, || {
            feed(fresh.next().expect("one for each round"), &stream)
        })
    };
    [10, 1_000, 100_000].into_iter().map(cost).collect()
}

fn feed(pipeline: &mut Pipeline, stream: &[Message]) -> usize {
    stream.chunks(BATCH).map(|batch| pipeline.feed(batch).expect("no processor fails")).sum()
}

/// Prints and gives the median CPU time of an item, in microseconds. Each round must count `expected`.
fn measure(what: &str, items: usize, expected: usize, mut round: impl FnMut() -> usize) -> anyhow::Result<f64> {
    let mut costs = Vec::new();
    for _ in 0..=ROUNDS {
        let start = cpu_micros();
        let counted = round();
        costs.push((cpu_micros() - start) / items as f64);
        anyhow::ensure!(counted == expected, "{what}: counted {counted}, not {expected}");
    }
    // The first round only warms up.
    costs.remove(0);
    costs.sort_by(f64::total_cmp);
    let (least, median, most) = (costs[0], costs[ROUNDS / 2], costs[ROUNDS - 1]);
    writeln!(io::stdout(), "{what:<52} {median:>6.2} µs  ({least:.2} to {most:.2})")?;
    Ok(median)
}

fn cpu_micros() -> f64 {
    // SAFETY: a timespec is plain integers, and clock_gettime only writes to the one that it is given.
    let time = unsafe {
        let mut time: libc::timespec = mem::zeroed();
        libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time);
        time
    };
    time.tv_sec as f64 * 1e6 + time.tv_nsec as f64 / 1e3
}

fn seed(key: usize) -> [u8; 32] {
    [key as u8; 32]
}

fn terminal(n: usize, group_size: usize) -> Message {
    let uuid = format!("698d3dd4-1d67-4805-ac66-{n:012}");
    let attributes = [
        ("specversion", "1.0"),
        ("type", "dev.rossoctl.agent.response.v1"),
        ("source", "rossoctl://eventrunner/local"),
        ("datacontenttype", "application/json"),
        ("correlationid", &format!("quiet-heron-{n:06}")),
        ("sessionuuid", &uuid),
        ("sequence", "2"),
        ("phase", "result"),
        ("final", "true"),
        ("causationid", &uuid),
        ("groupid", &format!("plain-falcon-{:05}", n / group_size)),
        ("id", &uuid),
        ("time", "2026-12-01T09:00:02.500Z"),
    ];
    Message::new(&attributes, RESULT)
}

fn pipeline(trust: &str) -> anyhow::Result<Pipeline> {
    let dir = tempfile::tempdir()?;
    let keys = (0..RUNNERS).map(|key| (format!("runner-{key}"), hex::encode(public_key(seed(key)))));
    fs::write(dir.path().join("keys.json"), serde_json::Value::from_iter(keys).to_string())?;
    let topology = serde_json::json!({
        "application": "micro",
        "dead_letter": "dead-letters",
        "keys": {"file": "keys.json"},
        "sources": {"responses": {"topic": "responses", "trust": trust}},
        "processors": {"groups": {"type": "groups", "inputs": ["responses"]}},
        "sinks": {"ledger": {"topic": "ledger", "inputs": ["groups.ledger"]}},
    });
    fs::write(dir.path().join("topology.yaml"), topology.to_string())?;
    Pipeline::new(&dir.path().join("topology.yaml")).map_err(anyhow::Error::msg)
}
