//! What much state costs: memory, a takeover, a hand-off and a rebuild.

use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use rdkafka::Offset;
use rdkafka::consumer::BaseConsumer;

use crate::bench::{Bench, PARTITIONS};
use crate::contender::{Contender, Job, Running, settled};
use crate::job::ledger::Row;
use crate::job::{GROUP_SIZE, Workload, consumer};
use crate::meter::{peak_mb, work_off};
use crate::options::Side;
use crate::support::{PATIENCE, Producer};

/// Enough groups that every partition has some.
const PROBED: usize = 100;

/// Asks after groups with terminals that conflict with the standing ones. Only an instance that has a group's state,
/// and its member's, answers with the right revision and count of conflicts.
struct Probes {
    workload: Workload,
    topic: String,
    producer: Producer,
    ledger: BaseConsumer,
    rounds: u64,
}

impl Probes {
    fn new(job: &Job, workload: Workload) -> Self {
        let (ledger, partitions) = consumer(&job.kafka, &job.topic("ledger"), Offset::End);
        // Each partition reports its end once, and only then is the consumer's place certain.
        (0..partitions).for_each(|_| assert!(ledger.poll(PATIENCE).is_some_and(|end| end.is_err())));
        Self { workload, topic: job.topic("live"), producer: job.kafka.producer(), ledger, rounds: 0 }
    }

    fn groups(&self) -> usize {
        PROBED.min(self.workload.groups)
    }

    fn ask(&mut self) {
        self.rounds += 1;
        for member in (0..self.groups()).map(|group| group * GROUP_SIZE) {
            let now = format!("{:.3}", jiff::Timestamp::now());
            let probe = self.workload.terminal(member, !Workload::succeeds(member), &now);
            self.producer.send(&self.topic, &probe.with("id", format!("probe-{member}-{}", self.rounds)));
        }
    }

    fn wait_for_answers(&self) {
        let (mut missing, start) = (self.groups(), Instant::now());
        while missing > 0 {
            assert!(start.elapsed() < 3 * PATIENCE, "{missing} probes have no answer");
            if let Some(Ok(message)) = self.ledger.poll(Duration::from_secs(1)) {
                let row = Row::parse(&message);
                let due = (self.workload.revisions(row.group) + self.rounds, self.rounds as i32);
                assert_eq!((row.revision, row.counts.conflicts), due, "the state did not survive: {row:?}");
                missing -= 1;
            }
        }
    }

    /// The longest wait for a round of answers while `change` happens, in seconds. Each round follows the last at once.
    fn longest_wait(&mut self, change: impl FnOnce() + Send) -> f64 {
        let (mut done, mut longest) = (false, 0f64);
        thread::scope(|scope| {
            let change = scope.spawn(change);
            while !done {
                done = change.is_finished();
                let start = Instant::now();
                self.ask();
                self.wait_for_answers();
                longest = longest.max(start.elapsed().as_secs_f64());
            }
        });
        longest
    }

    /// Seconds from the start of a new process until it has answered for every partition.
    fn time_start(&mut self, start: impl FnOnce() -> Running) -> (Running, f64) {
        self.ask();
        self.producer.flush();
        let began = Instant::now();
        let running = start();
        self.wait_for_answers();
        (running, began.elapsed().as_secs_f64())
    }
}

fn loaded(bench: &Bench, contender: &Contender, workload: Workload) -> (Job, Running) {
    let job = Job::new(bench.kafka(), false).reading(&bench.input(workload)).reading_live(1);
    let (running, cost) = work_off(bench, contender, &job, &workload);
    eprintln!(
        "  {}: {} members in {:.1} s, {:.1} s of CPU",
        contender.name,
        workload.members(),
        cost.wall,
        cost.process
    );
    (job, running)
}

pub fn memory_and_takeover(bench: &Bench) {
    let workload = bench.members(1_000_000);
    // The peer is set up to be small while it is weighed, and to be quick while it is timed.
    let small = Contender::cold_peer(
        "-Xmx128m -XX:+UseSerialGC -Xss512k",
        "num.stream.threads=1 statestore.cache.max.bytes=4194304 producer.buffer.memory=16777216",
    );
    let quick = Contender::cold_peer(
        "-Xms1g -Xmx1g -XX:+UseSerialGC -XX:+UseTransparentHugePages -XX:TieredStopAtLevel=1 \
         -XX:+AutoCreateSharedArchive -XX:SharedArchiveFile=classes.jsa",
        "",
    );
    if bench.includes(Side::Peer) {
        // This run leaves the archive of classes that shortens the later starts.
        let (_job, running) = loaded(bench, &quick, bench.members(10_000));
        running.stop();
    }
    bench.alternate(&[Contender::tidemark("tidemark", ""), small], 0, |contender| {
        let (job, running) = loaded(bench, contender, workload);
        let mut peak = peak_mb(running.pid());
        bench.record(contender.name, "process_peak_mb", peak);
        if contender.side == Side::Tidemark {
            bench.record(contender.name, "redis_peak_mb", peak_mb(job.redis.process.pid()));
            peak += peak_mb(job.redis.process.pid());
        }
        bench.record(contender.name, "peak_mb", peak);
        running.stop();

        let successor = if contender.side == Side::Peer { &quick } else { contender };
        let (running, seconds) = Probes::new(&job, workload).time_start(|| successor.start(bench, &job));
        bench.record(contender.name, "takeover_seconds", seconds);
        running.stop();
    });
}

pub fn handoff(bench: &Bench) {
    if !bench.includes(Side::Tidemark) {
        return;
    }
    // Ingest tasks for the input and the probes, and the processor's own.
    const TASKS: usize = 2 * PARTITIONS as usize + 1;
    let tidemark = Contender::tidemark("tidemark", "");
    for workload in [bench.members(10_000), bench.members(1_000_000)] {
        let record = |measure, value| bench.record(&format!("{} members", workload.members()), measure, value);
        let (job, mut running) = loaded(bench, &tidemark, workload);
        let mut probes = Probes::new(&job, workload);
        for _ in 0..bench.options.rounds {
            let Running::Tidemark(old) = running else { unreachable!() };
            record("no_change_seconds", probes.longest_wait(|| sleep(Duration::from_secs(1))));
            let new = tidemark.start_tidemark(bench, &job);
            let shared = || Some((settled(&old)?, settled(&new)?)).filter(|&(old, new)| new > 0 && old + new == TASKS);
            record("join_pause_seconds", probes.longest_wait(|| _ = new.wait_until("the tasks are shared", shared)));
            let leave = || {
                Running::Tidemark(old).stop();
                new.wait_until("it has every task", || settled(&new).filter(|&tasks| tasks == TASKS));
            };
            record("leave_pause_seconds", probes.longest_wait(leave));

            Running::Tidemark(new).stop();
            job.redis.flush();
            let seconds;
            (running, seconds) = probes.time_start(|| tidemark.start(bench, &job));
            record("rebuild_seconds", seconds);
        }
        running.stop();
    }
}
