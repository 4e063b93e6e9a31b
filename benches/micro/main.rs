//! What a signature and a terminal cost in one thread, with no servers.
//!
//! `cargo bench --features internals --bench micro`. It exits 1 if a stream of bad signatures runs at under half
//! the speed of checking singly, or if a terminal costs half as much again in large groups as in small ones.

use std::fs;
use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use ed25519_zebra::{Signature, SigningKey, VerificationKey};
use nix::time::ClockId;
use tidemark::internals::{Message, Pipeline, Verifier, public_key};

#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

const BATCH: usize = 1_000;
const ROUNDS: usize = 5;
const SIGNATURES: usize = 5_000;
const RUNNERS: usize = 2;

/// The data of a terminal as the platform writes it, with its keys out of order.
const RESULT: &[u8] = br#"{"type":"result","role":"final","text":"High tide is at 06:40.","stats":{"num_turns":1,"duration_ms":1840,"duration_api_ms":1630,"total_cost_usd":0.0125,"stop_reason":"end_turn","is_error":false,"usage":{"input_tokens":48,"output_tokens":12}}}"#;

/// Something to time. A round handles `items` items, and gives a count that must be `expected`.
struct Case {
    name: String,
    items: usize,
    expected: usize,
    round: Box<dyn FnMut() -> usize>,
}

impl Case {
    fn new(name: impl Into<String>, items: usize, expected: usize, round: impl FnMut() -> usize + 'static) -> Self {
        Self { name: name.into(), items, expected, round: Box::new(round) }
    }
}

fn main() -> anyhow::Result<ExitCode> {
    let [singly, all_bad, ..] = measure([
        singly()?,
        terminals("terminal, to the ledger, all bad", 1, 2 * SIGNATURES, feed)?,
        terminals("terminal, decoded", 100, SIGNATURES, |pipeline, batch| pipeline.decode(batch))?,
        terminals("terminal, decoded and judged, 1% bad", 100, SIGNATURES / 100 * 99, |pipeline, batch| {
            pipeline.judge(batch)
        })?,
    ])?;
    measure([in_batches(2, usize::MAX, BATCH), in_batches(2, 100, BATCH), in_batches(2, 100, 10)])?;
    measure([in_batches(50, usize::MAX, BATCH)])?;
    let [small, _, large] = measure([groups_of(10)?, groups_of(1_000)?, groups_of(100_000)?])?;
    let (speed, growth) = (singly / all_bad, large / small);
    writeln!(io::stdout(), "\nall signatures bad: {speed:.2} of the speed of checking singly (at least 0.5)")?;
    writeln!(io::stdout(), "groups of 100,000: {growth:.2} of the cost in groups of 10 (at most 1.5)")?;
    Ok(if speed >= 0.5 && growth <= 1.5 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Prints and gives each case's median CPU time an item, in microseconds. The cases take turns, so that
/// whatever else the machine does falls on all alike.
fn measure<const N: usize>(mut cases: [Case; N]) -> anyhow::Result<[f64; N]> {
    let mut costs = [const { Vec::new() }; N];
    for round in 0..=ROUNDS {
        for (case, costs) in cases.iter_mut().zip(&mut costs) {
            let start = cpu_micros();
            let counted = (case.round)();
            // The first round only warms up.
            costs.extend((round > 0).then(|| (cpu_micros() - start) / case.items as f64));
            anyhow::ensure!(counted == case.expected, "{}: counted {counted}, not {}", case.name, case.expected);
        }
    }
    for (case, costs) in cases.iter().zip(&mut costs) {
        costs.sort_by(f64::total_cmp);
        let (least, median, most) = (costs[0], costs[ROUNDS / 2], costs[ROUNDS - 1]);
        writeln!(io::stdout(), "{:<52} {median:>6.2} µs  ({least:.2} to {most:.2})", case.name)?;
    }
    Ok(costs.map(|costs| costs[ROUNDS / 2]))
}

/// Each signature's key, the signature, and a message of a terminal's length.
fn signatures(keys: usize, bad_every: usize) -> Vec<(usize, [u8; 64], Vec<u8>)> {
    let signers: Vec<_> = (0..keys).map(|key| SigningKey::from(seed(key))).collect();
    let one = |n: usize| {
        let mut message = format!("{n:0700}").into_bytes();
        let signature = signers[n % keys].sign(&message).to_bytes();
        message[0] ^= u8::from((n + 1).is_multiple_of(bad_every));
        (n % keys, signature, message)
    };
    (0..SIGNATURES).map(one).collect()
}

fn singly() -> anyhow::Result<Case> {
    let (key, items) = (VerificationKey::try_from(public_key(seed(0)))?, signatures(1, usize::MAX));
    Ok(Case::new("signature, ed25519-zebra singly", SIGNATURES, SIGNATURES, move || {
        items.iter().filter(|(_, signature, text)| key.verify(&Signature::from_bytes(signature), text).is_ok()).count()
    }))
}

fn in_batches(keys: usize, bad_every: usize, batch: usize) -> Case {
    let verifier = Verifier::new(&(0..keys).map(|key| public_key(seed(key))).collect::<Vec<_>>());
    let (items, bad) = (signatures(keys, bad_every), SIGNATURES / bad_every);
    let name = format!("signature, {keys} keys, {}% bad, batches of {batch}", 100 * bad / SIGNATURES);
    Case::new(name, SIGNATURES, SIGNATURES - bad, move || {
        let batches = items.chunks(batch).map(|batch| batch.iter().map(|(key, sig, text)| (*key, *sig, &text[..])));
        batches.flat_map(|batch| verifier.verify(batch)).filter(|holds| *holds).count()
    })
}

fn terminals(
    name: &str,
    bad_every: usize,
    expected: usize,
    stage: fn(&mut Pipeline, &[Message]) -> usize,
) -> anyhow::Result<Case> {
    let signed = |n: usize, forged: bool| {
        terminal(n, 100).signed(seed(if forged { RUNNERS } else { n % RUNNERS }), &format!("runner-{}", n % RUNNERS))
    };
    let mut pipeline = pipeline("require")?;
    let stream: Vec<_> = (0..SIGNATURES).map(|n| signed(n, (n + 1).is_multiple_of(bad_every))).collect();
    Ok(Case::new(name, SIGNATURES, expected, move || {
        stream.chunks(BATCH).map(|batch| stage(&mut pipeline, batch)).sum()
    }))
}

/// Unsigned, so that the signature's cost does not hide the group's.
fn groups_of(size: usize) -> anyhow::Result<Case> {
    const COUNT: usize = 100_000;
    let stream: Vec<_> = (0..COUNT).map(|n| terminal(n, size)).collect();
    let (mut fresh, mut round) = ((0..=ROUNDS).map(|_| pipeline("none")).collect::<Result<Vec<_>, _>>()?, 0);
    Ok(Case::new(format!("unsigned terminal, to the ledger, groups of {size}"), COUNT, COUNT, move || {
        round += 1;
        stream.chunks(BATCH).map(|batch| feed(&mut fresh[round - 1], batch)).sum()
    }))
}

fn feed(pipeline: &mut Pipeline, batch: &[Message]) -> usize {
    pipeline.feed(batch).expect("no processor fails")
}

fn cpu_micros() -> f64 {
    Duration::from(ClockId::CLOCK_THREAD_CPUTIME_ID.now().expect("Linux has this clock")).as_secs_f64() * 1e6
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
