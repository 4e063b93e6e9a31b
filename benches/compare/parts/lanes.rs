//! Wakes and acks, in many shallow lanes and in one deep lane.

use std::cell::Cell;
use std::collections::HashMap;
use std::iter;
use std::time::Duration;

use rdkafka::{Message, Offset};
use serde_json::{Value, json};

use crate::bench::{Bench, PARTITIONS};
use crate::contender::{Contender, Job, Running, settled};
use crate::job::{consumer, scan};
use crate::meter::{Meter, SLACK, peak_mb, written};
use crate::options::Side;
use crate::support::Event;

type Progress = Box<dyn Fn() -> i64>;

struct Shape {
    lanes: usize,
    depth: usize,
    /// The entries that one ack consumes.
    stride: usize,
}

pub fn run(bench: &Bench) {
    let shapes = [Contender::tidemark("10,000 lanes", ""), Contender::tidemark("one deep lane", "")];
    bench.alternate(&shapes, 0, |contender| match contender.name {
        "one deep lane" => measure(bench, contender, Shape { lanes: 1, depth: 5 * bench.scaled(10_000), stride: 5 }),
        _ => measure(bench, contender, Shape { lanes: bench.scaled(10_000), depth: 10, stride: 1 }),
    });
}

fn measure(bench: &Bench, contender: &Contender, shape: Shape) {
    let mut job = Job::new(bench.kafka(), false).reading_live(PARTITIONS);
    job.topology["processors"] = json!({"lanes": {"type": "lanes", "inputs": ["responses"]}});
    let sink = |port: &str| (port.to_owned(), json!({"topic": job.topic(port), "inputs": [format!("lanes.{port}")]}));
    job.topology["sinks"] = Value::Object(["digests", "watermarks", "alarms"].map(sink).into_iter().collect());
    let instance = contender.start_tidemark(bench, &job);
    instance.wait_until("every task runs", || settled(&instance).filter(|&tasks| tasks > 0));

    let each_lane = |number| (0..shape.lanes).map(move |lane| (format!("lane-{lane}"), number));
    let wakes = (1..=shape.depth).flat_map(each_lane).map(|(lane, seq)| {
        let (locator, summary) = (json!({"repo": "acme/site", "issue": seq}), format!("Review pull request {seq}"));
        let data = json!({"lane": lane, "kind": "pr", "id": seq.to_string(), "summary": summary, "locator": locator, "hash": "77aa"});
        Event::new("dev.tidemark.wake.v1", &lane, data)
    });
    let acks = (shape.stride..=shape.depth).step_by(shape.stride).flat_map(each_lane);
    let acks = acks.map(|(lane, upto)| Event::new("dev.tidemark.ack.v1", &lane, json!({"lane": lane, "upto": upto})));

    // No output follows every wake. So the last lanes' wakes are followed by acks that move nothing, and the wakes
    // are done when those have their watermarks.
    let idle_ack = |lane: String| Event::new("dev.tidemark.ack.v1", &lane, json!({"lane": lane, "upto": 0}));
    let markers: Vec<_> = each_lane(0).rev().take(200).map(|(lane, _)| idle_ack(lane)).collect();
    let (producer, (watermarks, _)) =
        (job.kafka.producer(), consumer(&job.kafka, &job.topic("watermarks"), Offset::Beginning));
    let (answered, written) = (Cell::new(0), written(&job.kafka, &job.topic("watermarks")));
    let marked = move || {
        answered.update(|count| count + iter::from_fn(|| watermarks.poll(Duration::ZERO)).flatten().count() as i64);
        answered.get() * (SLACK + 1)
    };
    let acks: Vec<_> = acks.collect();
    let all_acks = (markers.len() + acks.len()) as i64;
    let phases: [(_, Vec<_>, _, Progress, _); 2] = [
        ("wakes", wakes.collect(), markers.len() as i64 * (SLACK + 1), Box::new(marked), &markers[..]),
        ("acks", acks, all_acks, Box::new(written), &[]),
    ];
    for (what, events, goal, progress, markers) in phases {
        // Held still, so that it meets a backlog and does not share the machine with the sender.
        instance.freeze();
        events.iter().chain(markers).for_each(|event| producer.send(&job.topic("live"), event));
        producer.flush();
        let meter = Meter::start(bench, &job, instance.pid(), Side::Tidemark);
        instance.thaw();
        let cost = meter.until(goal, &progress, |stalled| {
            assert!(!stalled, "{} of {goal} were processed: {:?}", progress(), instance.tasks());
            true
        });
        let count = events.len() as f64;
        bench.record(contender.name, &format!("{what}_per_second"), count / cost.wall);
        bench.record(contender.name, &format!("{what}_per_cpu_second"), count / (cost.process + cost.redis));
    }
    bench.record(contender.name, "process_peak_mb", peak_mb(instance.pid()));
    Running::Tidemark(instance).stop();

    let mut marks = HashMap::<Vec<u8>, usize>::new();
    scan(&job.kafka, &job.topic("watermarks"), |message| {
        let watermark: Value = serde_json::from_slice(message.payload().unwrap()).unwrap();
        if watermark["requested"] == 0 {
            return;
        }
        let mark = marks.entry(message.key().unwrap().into()).or_default();
        *mark += shape.stride;
        assert_eq!(watermark["consumed_seq"], *mark, "an ack was lost, repeated or clamped: {watermark}");
    });
    assert_eq!(marks.values().sum::<usize>(), shape.lanes * shape.depth, "not every wake was consumed");
}
