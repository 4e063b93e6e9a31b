//! The time from an input to its committed ledger event, under a steady load.

use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use rdkafka::Offset;

use crate::bench::{Bench, PARTITIONS, generate};
use crate::contender::{Contender, Job, Running, settled};
use crate::job::ledger::{Row, Status};
use crate::job::{Workload, consumer};
use crate::meter::{Cost, Meter, work_off};
use crate::options::Side;
use crate::support::{Event, PATIENCE, wait_for};

/// The share of each run that is not measured.
const LEAD_IN: f64 = 0.25;
const LONGEST_RUN: f64 = 10.0;

/// A poll that waits for the default 100 ms would hold up a commit that is due.
pub const PEER_FOR_LATENCY: &str = "poll.ms=5 producer.linger.ms=10";

pub fn run(bench: &Bench) {
    let peer = Contender::warm_peer(PEER_FOR_LATENCY);
    let eager = peer.variant("peer at 10 ms", "poll.ms=2 producer.linger.ms=2 commit.interval.ms=10");
    let rate = bench.options.rate.unwrap_or_else(|| top_rate(bench, &peer) / 2.0);
    let groups = (rate * LONGEST_RUN / 100.0).ceil() as usize;
    let workload = Workload { groups: groups.min(bench.signed().groups), ..bench.signed() };
    let mut events = Vec::new();
    generate(workload, |more| events.extend(more));

    bench.alternate(&[Contender::tidemark("tidemark", ""), peer, eager], bench.options.warm_ups.min(1), |contender| {
        let job = Job::new(bench.kafka(), true).reading_live(PARTITIONS);
        under_load(bench, contender, &job, (&workload, &events), (rate, Duration::from_millis(1)));
    });
}

/// Sends the events to a job's live source at a steady rate, a tick at a time, and notes the delays. Gives the cost of the part that is measured.
pub fn under_load(
    bench: &Bench,
    contender: &Contender,
    job: &Job,
    (workload, events): (&Workload, &[Event]),
    pace @ (rate, _): (f64, Duration),
) -> Cost {
    let running = contender.start(bench, job);
    let (mut delays, cost) =
        delays(job, &running, (workload, events), pace, || Meter::start(bench, job, running.pid(), contender.side));
    let start = Instant::now();
    wait_for("the last outputs", || job.passes(workload, start.elapsed() > PATIENCE / 2));
    running.stop();
    delays.sort_by(f64::total_cmp);
    bench.record(contender.name, "p50_ms", delays[delays.len() / 2]);
    bench.record(contender.name, "p99_ms", delays[delays.len() * 99 / 100]);
    bench.record(contender.name, "offered_per_second", rate);
    cost
}

/// Events a second that the warm peer works off at its default commit interval.
fn top_rate(bench: &Bench, peer: &Contender) -> f64 {
    if !bench.includes(Side::Peer) {
        let offered = bench.earlier.median("latency", "peer", "offered_per_second");
        return 2.0 * offered.expect("without the peer, now or earlier, the latency part needs --rate");
    }
    let workload = bench.signed();
    let rates = (0..=bench.options.warm_ups).map(|_| {
        let job = Job::new(bench.kafka(), true).reading(&bench.input(workload));
        let (running, cost) = work_off(bench, &peer.variant("peer", ""), &job, &workload);
        running.stop();
        workload.records() as f64 / cost.wall
    });
    rates.fold(0.0, f64::max)
}

/// In milliseconds, from when each terminal was due to be sent, so that a sender that falls behind hides nothing.
fn delays(
    job: &Job,
    running: &Running,
    (workload, events): (&Workload, &[Event]),
    (rate, tick): (f64, Duration),
    meter: impl Fn() -> Meter,
) -> (Vec<f64>, Cost) {
    let ((ledger, _), producer) = (consumer(&job.kafka, &job.topic("ledger"), Offset::Beginning), job.kafka.producer());
    let next = || {
        let asked = Instant::now();
        loop {
            if let Some(Ok(message)) = ledger.poll(Duration::from_secs(1)) {
                return Row::parse(&message);
            }
            assert!(asked.elapsed() < PATIENCE, "the ledger has stopped");
        }
    };
    // A member's last event is its genuine terminal.
    let mut places = vec![0; workload.members()];
    for (place, event) in events.iter().enumerate().filter(|(_, event)| event.attributes.contains_key("final")) {
        places[event.key.rsplit('-').next().unwrap().parse::<usize>().unwrap()] = place;
    }

    // The clock starts once one event has been all the way through.
    let topic = job.topic("live");
    producer.send(&topic, &events[0]);
    running.wait_for_work();
    next();
    if let Running::Tidemark(instance) = running {
        instance.wait_until("every task runs", || settled(instance));
    }
    let start = Instant::now();
    let due = |place: usize| start + Duration::from_secs_f64(place as f64 / rate);
    thread::scope(|scope| {
        scope.spawn(|| {
            for (place, event) in events.iter().enumerate().skip(1) {
                if due(place) > Instant::now() {
                    sleep(tick.max(due(place) - Instant::now()));
                }
                producer.send(&topic, event);
            }
            producer.flush();
        });
        let (mut delays, mut metered, mut open) = (Vec::new(), None, vec![true; places.len()]);
        for _ in 1..(0..workload.groups).map(|group| workload.revisions(group)).sum() {
            let member = next().member.filter(|(_, status, _)| *status != Status::Running);
            if Instant::now() >= due((LEAD_IN * events.len() as f64) as usize) {
                metered.get_or_insert_with(&meter);
            }
            if let Some((member, ..)) = member
                && std::mem::take(&mut open[member])
                && places[member] as f64 >= LEAD_IN * events.len() as f64
            {
                delays.push(due(places[member]).elapsed().as_secs_f64() * 1e3);
            }
        }
        (delays, metered.expect("outputs came after the lead-in").so_far())
    })
}
