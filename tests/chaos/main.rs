//! Instances on real Kafka and Redis, under a steady load and seeded faults, judged by an independent checker.
//!
//! With no arguments it is a short run of each job, part of `make test`. `make chaos` gives it `--full`, and
//! `make test-upgrade` gives it `--upgrade-from`.

mod backfill;
mod evidence;
mod job;
mod lanes;
mod load;
mod options;
mod plan;
mod received;
mod rig;
mod state;
#[path = "../it/support/mod.rs"]
mod support;
mod totals;

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use crate::backfill::Backfill;
use crate::evidence::Evidence;
use crate::job::{Findings, Outputs};
use crate::load::{Dials, Load};
use crate::options::{Job, Options};
use crate::received::Received;
use crate::rig::{APP, OnPanic, RECOVERY, Rig, lock};
use crate::state::Logs;
use crate::support::{Redis, repository};
use crate::totals::Totals;

/// The share of the load that is kept for after the last fault, so that every shard is used once more.
const KEPT_BACK: f64 = 0.05;

fn main() -> ExitCode {
    let failed = Options::read().iter().filter(|options| !passes(options)).count();
    if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn passes(options: &Options) -> bool {
    let logs = repository()
        .join(format!("target/chaos/{}-{}-{}-{}", options.job, options.seed, options.brokers, options.redis));
    let _ = fs::remove_dir_all(&logs);
    fs::create_dir_all(&logs).unwrap();
    let advise = || eprintln!("The logs are in {}. For the same faults again: {options}", logs.display());
    let _advice = OnPanic(advise);
    let (journal, start) = (File::create(logs.join("faults.log")).unwrap(), Instant::now());
    let tell = |what: &str| {
        let line = format!("{:.3} {:>4}s {what}\n", jiff::Timestamp::now(), start.elapsed().as_secs());
        eprint!("{line}");
        let _ = (&journal).write_all(line.as_bytes());
    };
    tell(&format!("chaos {options}"));

    let backfill = (options.job == Job::Backfill).then(|| Backfill::new(options.records));
    let rig =
        Rig::start(options, &logs, |kafka| backfill.iter().for_each(|job| job.send(kafka, 0..job.history(), None)));
    let _evidence = OnPanic(|| rig.save_brokers());
    let Outcome { faults, records, mut findings, changelogs } = match &backfill {
        Some(backfill) => run_backfill(&rig, options, backfill, &tell),
        None => run_groups(&rig, options, &tell),
    };
    let (mut spare, mut compared) = (Redis::start(&[]), 0);
    for (number, snapshot) in lock(&rig.stores).snapshots.iter().enumerate() {
        for shard in state::saved_shards(&mut spare, snapshot, options.processors()) {
            compared += usize::from(shard.fence.is_some());
            changelogs.compare(&shard, false, &format!("in snapshot {number}"), &mut findings);
        }
    }
    let (claims, batches): (Vec<_>, Vec<_>) = changelogs.checkpoints.iter().partition(|point| point.says.claim);
    tell(&format!("checked {} batches under {} claims, and {compared} saved shards", batches.len(), claims.len()));
    findings.examples.iter().for_each(|example| tell(example));

    let (panics, verify) = (panics(&logs), rig.verify());
    if verify.code != 0 {
        tell(&format!("tidemark verify fails: {}{}", verify.stdout, verify.stderr));
    }
    panics.iter().for_each(|line| tell(line));
    let passed = findings.is_clean() && panics.is_empty() && verify.code == 0;
    if passed && !options.keep_logs {
        fs::remove_dir_all(&logs).unwrap();
    } else {
        rig.save_topics();
        rig.save_brokers();
        advise();
    }
    let _ = writeln!(io::stdout(), "faults={faults} records={records} {findings}");
    passed
}

/// What a job's run came to, with its instances stopped.
struct Outcome {
    faults: usize,
    records: usize,
    findings: Findings,
    changelogs: Logs,
}

fn run_groups(rig: &Rig, options: &Options, tell: &(impl Fn(&str) + Sync)) -> Outcome {
    let (load, dials) = (Load::of(options), Dials::default());
    let (faults, received, acks) = thread::scope(|scope| {
        let _stop = OnPanic(|| dials.stop.store(true, Relaxed));
        let consumer = scope.spawn(|| load::consume(&rig.brokers.client, &dials));
        let sender = scope.spawn(|| load.send(&rig.brokers.client, &dials));
        let faults = inflict(rig, options, load.records(), &dials, tell);
        sender.join().unwrap();
        let received = Received::read(&rig.brokers.client, &load);
        tell("all is sent; waiting for the last outputs");
        wait_for_outputs(rig, &load, &received, &dials);
        dials.stop.store(true, Relaxed);
        (faults, received, consumer.join().unwrap())
    });
    rig.stop_instances();

    let evidence = Evidence::gather(rig, options, received);
    let findings = evidence.check(&load, &acks);
    if findings.is_clean() {
        tell(&format!(
            "the checker caught all {} kinds of doctored evidence",
            evidence.prove_the_checker(&load, &acks)
        ));
    }
    Outcome { faults, records: load.records() + acks.len(), findings, changelogs: evidence.logs }
}

fn run_backfill(rig: &Rig, options: &Options, job: &Backfill, tell: &(impl Fn(&str) + Sync)) -> Outcome {
    let (kafka, dials, rest) = (&rig.brokers.client, Dials::default(), job.history()..options.records);
    let faults = thread::scope(|scope| {
        let _stop = OnPanic(|| dials.stop.store(true, Relaxed));
        scope.spawn(|| job.send(kafka, rest.clone(), Some(&dials)));
        inflict(rig, options, rest.len(), &dials, tell)
    });
    let received = job.received(kafka);
    let (expected, copies) = (job.expected(rig, &received), received.len() - options.records);
    tell(&format!("all is sent, with {copies} copies; waiting for the {} rows of replay", expected.len()));
    Backfill::wait_for(expected.len(), rig, &dials);
    rig.stop_instances();

    let (mut findings, changelogs) = (Findings::default(), Logs::read(kafka, options.processors()));
    Backfill::check(&expected, &Backfill::written(kafka), &mut findings);
    changelogs.check(&mut findings);
    let stores = lock(&rig.stores);
    for shard in state::shards(options.processors(), |key| stores.master(key)) {
        changelogs.compare(&shard, true, "at the end", &mut findings);
    }
    Outcome { faults, records: options.records, findings, changelogs }
}

/// Does every fault of the plan, and after each burst waits for the instances to recover by themselves.
fn inflict(rig: &Rig, options: &Options, records: usize, dials: &Dials, tell: &(impl Fn(&str) + Sync)) -> usize {
    // A backfill meets its first faults while it is still at its history.
    if options.job == Job::Groups {
        rig.wait_until_healthy();
    } else {
        rig.wait_until_running();
    }
    let bursts = match options.upgrade_from {
        Some(_) => plan::upgrade(options.seed, options.lose_redis),
        None => plan::bursts(options),
    };
    let (start, faults, mut done) = (Instant::now(), bursts.iter().map(Vec::len).sum::<usize>(), 0);
    for burst in bursts {
        // The load is spread over the time that the remaining faults are likely to take.
        let seconds_a_fault = (start.elapsed().as_secs_f64() + 12.0) / (done + 4) as f64;
        let unsent = records as f64 * (1.0 - KEPT_BACK) - dials.sent.load(Relaxed) as f64;
        dials.rate.store((unsent / (seconds_a_fault * (faults - done) as f64)) as u64, Relaxed);
        let share = (2.0 * burst.len() as f64 / (faults - done + burst.len()) as f64).min(1.0);
        dials.quota.store(dials.sent.load(Relaxed) + (unsent * share) as usize, Relaxed);
        sleep(Duration::from_secs(1));

        thread::scope(|scope| {
            for fault in &burst {
                scope.spawn(|| {
                    sleep(fault.delay);
                    rig.inflict(fault, tell);
                });
            }
        });
        let ended = Instant::now();
        rig.wait_until_healthy();
        let took = ended.elapsed().as_secs_f64();
        done += burst.len();
        let (sent, consumed) = (dials.sent.load(Relaxed), dials.consumed.load(Relaxed));
        let lanes =
            if options.job == Job::Groups { format!(", {consumed} lane entries consumed") } else { String::new() };
        tell(&format!("recovered in {took:.1} s: {done} faults, {sent} records sent{lanes}"));
    }
    dials.rate.store(u64::MAX, Relaxed);
    done
}

/// Returns when nothing is owed, or when nothing more has come for long. The checker then says what is missing.
fn wait_for_outputs(rig: &Rig, load: &Load, received: &Received, dials: &Dials) {
    let revisions: u64 = (0..load.workload.groups).map(|group| load.workload.revisions(group)).sum();
    let revisions = revisions + received.repeated_forgeries.len() as u64;
    let (mut best, mut moved) = ((0, 0, 0), Instant::now());
    while moved.elapsed() < RECOVERY {
        let consumed = dials.consumed.load(Relaxed);
        let delivered = consumed >= load.wakes + load.workload.groups;
        let ledger = if delivered { Outputs::read(&rig.brokers.client, APP).ledger.len() as u64 } else { 0 };
        let mut totals = Findings::default();
        if ledger >= revisions {
            Totals::read(&rig.brokers.client).check(&received.changes, &mut totals);
            if totals.lost == 0 {
                return;
            }
        }
        let progress = (consumed, ledger, u64::MAX - totals.lost);
        if progress > best {
            (best, moved) = (progress, Instant::now());
        }
        sleep(Duration::from_millis(250));
    }
    rig.save_tasks();
}

/// A panicked actor is rebuilt and loses nothing, so only the logs show it.
fn panics(logs: &Path) -> Vec<String> {
    let of = |file: fs::DirEntry| {
        let log = fs::read_to_string(file.path()).ok()?;
        Some(format!("{}: {}", file.path().display(), log.lines().find(|line| line.contains("panicked"))?))
    };
    fs::read_dir(logs).unwrap().flatten().filter_map(of).collect()
}
