//! Topologies rolled out over three instances under load.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;
use std::{fs, thread};

use serde_json::{Value, json};

use super::{app, rename, wake};
use crate::support::{App, Instance, wait_for};

const FIRST: &str = "
sources: {in: {topic: in, format: json}, wakes: {topic: wakes}}
processors:
  counts: {type: aggregate, inputs: [in], by: string(value % 7), fields: {n: count}}
  lanes: {type: lanes, inputs: [wakes]}
sinks:
  counts: {topic: counts, inputs: [counts], format: json}
  copies: {topic: copies, inputs: [in], format: json}
  digests: {topic: digests, inputs: [lanes.digests]}
  watermarks: {topic: watermarks, inputs: [lanes.watermarks]}
  alarms: {topic: alarms, inputs: [lanes.alarms]}";

/// So many that each wake is on its lane's page, and so writes a digest.
const LANES: u64 = 100;

#[derive(Default)]
struct Load {
    /// The records below the first are in their topic, and none from the second on has been sent.
    delivered: AtomicU64,
    begun: AtomicU64,
    stop: AtomicBool,
}

impl Load {
    /// Numbered records, and a wake for every tenth.
    fn send(&self, app: &App) {
        let producer = app.kafka.producer();
        while !self.stop.load(SeqCst) {
            let first = self.begun.fetch_add(10, SeqCst);
            (first..first + 10)
                .for_each(|number| producer.send_json(&app.topic("in"), &number.to_string(), &number.into()));
            producer.send(&app.topic("wakes"), &wake(&format!("lane-{}", first / 10 % LANES), &first.to_string()));
            producer.flush();
            self.delivered.store(first + 10, SeqCst);
            thread::sleep(Duration::from_millis(40));
        }
    }
}

/// Ends the load even if the test fails.
struct Stop<'a>(&'a Load);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.stop.store(true, SeqCst);
    }
}

struct Pods<'a>(&'a App, Vec<Instance>);

impl Pods<'_> {
    fn restart(&mut self, pod: usize, file: &str) {
        assert!(
            self.1[pod].exited().is_some_and(|status| status.code().is_none()) || self.1[pod].terminate().success()
        );
        self.1[pod] = self.0.run(&["-t", file, "--instance", &format!("pod-{pod}")]);
    }
}

/// How often a topic has each number.
fn numbers(app: &App, topic: &str) -> BTreeMap<u64, usize> {
    let mut numbers = BTreeMap::new();
    app.read(topic).iter().for_each(|record| *numbers.entry(record.json().as_u64().unwrap()).or_default() += 1);
    numbers
}

#[test]
fn a_processor_is_added_renamed_removed_and_rolled_back_with_nothing_lost_or_repeated() {
    let mut app = app(FIRST);
    let extras = app.topic("extras");
    let mut save = |file: &str, change: &dyn Fn(&mut Value)| {
        app.edit(change);
        fs::copy(app.topology_file(), app.dir.path().join(file)).unwrap();
    };
    save("first", &|_| ());
    save("added", &|topology| {
        topology["processors"]["extra"] = json!({"type": "table", "inputs": ["in"]});
        topology["sinks"]["extras"] = json!({"topic": extras, "inputs": ["extra"], "format": "json"});
    });
    save("renamed", &|topology| {
        [("counts", "tally"), ("lanes", "inbox"), ("extra", "more")]
            .into_iter()
            .for_each(|(old, new)| rename(topology, old, new, true));
    });
    save("removed", &|topology| {
        topology["processors"].as_object_mut().unwrap().remove("more");
        topology["sinks"].as_object_mut().unwrap().remove("extras");
    });

    let (app, load) = (&app, &Load::default());
    let pods = (0..3).map(|pod| app.run(&["-t", "first", "--instance", &format!("pod-{pod}")]));
    let mut pods = Pods(app, pods.collect());
    // Gives the first record that is later than this moment, once some such have been sent.
    let later = || {
        let first = load.begun.load(SeqCst);
        wait_for("more load", || load.delivered.load(SeqCst) > first + 200);
        first
    };
    // A record that no source task has read yet goes by the next topology.
    let read_so_far = || {
        let end = load.delivered.load(SeqCst);
        wait_for("the sources to be read", || numbers(app, "copies").range(..end).count() as u64 == end);
        end
    };
    let (before, added, kept, removed, gone, back) = thread::scope(|scope| {
        let (_stop, _sender) = (Stop(load), scope.spawn(|| load.send(app)));
        later();
        let before = read_so_far();
        pods.restart(2, "added");
        let added = later();
        pods.1[0].kill();
        pods.restart(0, "first");
        pods.1[0].wait_for_log("stands by");
        [1, 0].into_iter().for_each(|pod| pods.restart(pod, "added"));

        pods.restart(2, "renamed");
        pods.restart(1, "added");
        later();
        [1, 0].into_iter().for_each(|pod| pods.restart(pod, "renamed"));

        let kept = read_so_far();
        pods.restart(2, "removed");
        let removed = later();
        pods.restart(1, "removed");
        let gone = read_so_far();

        app.cli(&["plan", "-t", "renamed", "--apply"]).ok();
        let back = later();
        [2, 1].into_iter().for_each(|pod| pods.restart(pod, "renamed"));
        later();
        (before, added, kept, removed, gone, back)
    });

    let sent = load.delivered.load(SeqCst);
    let counted = || {
        let last =
            BTreeMap::from_iter(app.read("counts").iter().map(|row| (row.key.clone(), row.json()["n"].as_u64())));
        last.into_values().flatten().sum::<u64>()
    };
    wait_for("every record to be counted", || counted() >= sent);
    wait_for("the last extra", || numbers(app, "extras").range(back..).count() as u64 == sent - back);
    wait_for("the last digest", || app.read("digests").len() as u64 >= sent / 10);
    pods.1.iter().for_each(|pod| assert!(pod.terminate().success()));

    assert_eq!(counted(), sent);
    assert_eq!(numbers(app, "copies"), BTreeMap::from_iter((0..sent).map(|number| (number, 1))));
    let numbered =
        |digest: Value| (digest["lane"].to_string(), digest["revision"].as_u64(), digest["observed_seq"].as_u64());
    let mut digests = Vec::from_iter(app.read("digests").iter().map(|digest| numbered(digest.json())));
    let due = |wake| (format!("\"lane-{}\"", wake % LANES), Some(wake / LANES + 1), Some(wake / LANES + 1));
    let mut due = Vec::from_iter((0..sent / 10).map(due));
    [&mut digests, &mut due].into_iter().for_each(|all| all.sort_by(|a, b| a.0.cmp(&b.0)));
    assert_eq!(digests, due);
    let extras = numbers(app, "extras");
    assert!(extras.values().all(|times| *times == 1));
    for (span, is_there) in [(0..before, false), (added..kept, true), (removed..gone, false), (back..sent, true)] {
        let count = if is_there { span.end - span.start } else { 0 };
        assert_eq!((span.is_empty(), extras.range(span.clone()).count() as u64), (false, count), "of {span:?}");
    }
    app.cli(&["audit", "-t", "renamed"]).ok();
    app.cli(&["verify", "-t", "renamed"]).ok();
}
