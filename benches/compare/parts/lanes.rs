//! Wakes and acks, in many shallow lanes and in one deep lane.

use std::collections::HashMap;

use rdkafka::Message;
use serde_json::{Value, json};

use crate::bench::{Bench, PARTITIONS};
use crate::contender::{Contender, Job, Running, settled};
use crate::job::scan;
use crate::meter::{Meter, Offsets, peak_mb};
use crate::options::Side;
use crate::support::Event;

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

    let (producer, progress) = (job.kafka.producer(), Offsets::read(&job.kafka, &job.app, &job.topic("lanes-input")));
    for (what, events) in [("wakes", wakes.collect::<Vec<_>>()), ("acks", acks.collect())] {
        let goal = progress() + events.len() as i64;
        // Held still, so that it meets a backlog and does not share the machine with the sender.
        instance.freeze();
        events.iter().for_each(|event| producer.send(&job.topic("live"), event));
        producer.flush();
        let meter = Meter::start(bench, &job, instance.pid(), Side::Tidemark);
        instance.thaw();
        let cost = meter.until(goal, &progress, |stalled| {
            assert!(!stalled, "the {what} were not all processed");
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
        let mark = marks.entry(message.key().unwrap().into()).or_default();
        *mark += shape.stride;
        assert_eq!(watermark["consumed_seq"], *mark, "an ack was lost, repeated or clamped: {watermark}");
    });
    assert_eq!(marks.values().sum::<usize>(), shape.lanes * shape.depth, "not every wake was consumed");
}
