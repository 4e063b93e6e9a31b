//! Kafka commits a transaction in some partitions and aborts it in the others, and its tasks' next owners complete it.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::ops::Range;
use std::thread;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use rdkafka::admin::AdminOptions;
use rdkafka::producer::{BaseProducer, Producer};
use rdkafka::{Offset, TopicPartitionList};
use serde_json::json;

use super::{
    OpenTransactions, TASKS, assert_exactly_once, behind_a_proxy, cluster_behind_proxies, finish, send_groups,
    wait_running,
};
use crate::support::{App, Event, Held, Instance, KafkaCluster, PATIENCE, Proxy, wait_for};

const END_TXN: u16 = 26;
const WRITE_TXN_MARKERS: u16 = 27;

const REPAIRED: &str = "Kafka committed only a part of a transaction";

/// A request to commit, which has not reached the broker.
struct Commit {
    /// Where the transactional id is in it.
    id: Range<usize>,
    held: Held,
}

impl Commit {
    /// Sends the groups, and holds the first commit of a producer that has records in `partitions` of `topic`,
    /// until it is in doubt.
    fn hold(app: &App, proxy: &Proxy, id: &str, groups: Range<usize>, topic: &str, partitions: &[i32]) -> Self {
        let id = format!("{}-{id}", app.name);
        let (open, requests) = (OpenTransactions::of(app), proxy.hold_at(END_TXN, &id));
        send_groups(app, groups);
        let held = open.hold(&requests, topic, partitions);
        let (since, doubts) = (held.at.as_millisecond(), app.kafka.reader(&format!("{}-in-doubt", app.name)));
        doubts.find("the doubt", |message| message.timestamp >= since && message.json()["at"].is_i64());
        // The id goes on with a number. The byte before it is its length.
        let start = held.request.windows(id.len()).position(|bytes| bytes == id.as_bytes()).unwrap();
        let id = start..start + usize::from(held.request[start - 1]);
        Self { id, held }
    }

    /// Commits it in some partitions with the request of a deposed coordinator, and aborts it in the others.
    fn tear(self, app: &App, topic: &str, partitions: &[i32]) {
        let request = &self.held.request;
        let (id, producer_and_epoch) =
            (str::from_utf8(&request[self.id.clone()]).unwrap(), &request[self.id.end..][..10]);
        // Version 1, with no client id. A length is one more than the count, and each structure ends with no tags.
        let mut markers = [&WRITE_TXN_MARKERS.to_be_bytes()[..], &[0, 1, 0, 0, 0, 0, 0, 0, 0]].concat();
        markers.extend([&[2], producer_and_epoch, &[1, 2, topic.len() as u8 + 1], topic.as_bytes()].concat());
        markers.push(partitions.len() as u8 + 1);
        markers.extend(partitions.iter().flat_map(|partition| partition.to_be_bytes()));
        markers.extend([0; 7]);
        let mut broker = TcpStream::connect(&app.kafka.brokers).unwrap();
        broker.write_all(&[&(markers.len() as u32).to_be_bytes()[..], &markers].concat()).unwrap();
        broker.read_exact(&mut [0; 4]).unwrap();

        let usurper: BaseProducer = app.kafka.config().set("transactional.id", id).create().unwrap();
        usurper.init_transactions(PATIENCE).unwrap();
        self.held.release();
    }
}

fn run(app: &App, name: &str, args: &[&str]) -> Instance {
    app.run(&[&["--instance", name, "--kafka", "transaction.timeout.ms=15000"], args].concat())
}

#[test]
fn whichever_part_has_committed_nothing_is_lost_or_repeated() {
    let (proxy, kafka) = behind_a_proxy();
    let app = App::on(&kafka, "prefer");
    let [claims, input, changelog] =
        ["claims", "groups-input", "groups-changelog"].map(|to| format!("{}-{to}", app.name));
    let (ledger, all, some) = (app.topic("ledger"), &[0, 1, 2, 3][..], &[0, 1][..]);
    // The half, where it has records, where it commits, and whether its instance lives on.
    let tears = [
        ("ingest", &input, (&claims, &[0][..]), true),
        ("ingest", &input, (&input, some), false),
        ("stateful", &ledger, (&changelog, all), false),
        ("stateful", &ledger, (&ledger, some), true),
    ];
    for (round, (half, written, (topic, partitions), lives)) in tears.into_iter().enumerate() {
        let (name, groups) = (format!("torn{round}"), round * 16..(round + 1) * 16);
        let mut instance = run(&app, &name, &[]);
        wait_running(&instance, TASKS);
        let commit = Commit::hold(&app, &proxy, &format!("{name}/{half}"), groups.clone(), written, some);
        if !lives {
            instance.kill();
        }
        commit.tear(&app, topic, partitions);
        if !lives {
            instance = run(&app, "successor", &[]);
        }
        assert_exactly_once(&app, groups.end);
        instance.wait_for_log(REPAIRED);
        assert!(instance.terminate().success());
    }
    app.cli(&["verify"]).ok();
}

#[test]
fn a_task_goes_back_if_only_its_offset_has_committed_and_its_records_are_gone() {
    let (proxy, kafka) = behind_a_proxy();
    let app = App::on(&kafka, "prefer");
    let (torn, ledger, all) = (run(&app, "torn", &[]), app.topic("ledger"), &[0, 1, 2, 3]);
    wait_running(&torn, TASKS);
    let commit = Commit::hold(&app, &proxy, "torn/stateful", 0..8, &ledger, all);
    torn.kill();
    commit.tear(&app, "__consumer_offsets", &[0, 1]);
    let mut ends = TopicPartitionList::new();
    all.iter().for_each(|partition| ends.add_partition_offset(&ledger, *partition, Offset::End).unwrap());
    app.kafka.delete_records(&ends);

    let successor = run(&app, "successor", &[]);
    successor.wait_for_log("Kafka tore a transaction, and records may be repeated");
    assert_exactly_once(&app, 8);
}

#[test]
fn what_a_repair_needs_is_not_purged_while_its_task_has_no_owner() {
    let (proxy, kafka) = behind_a_proxy();
    let app = App::on(&kafka, "prefer");
    // The other instance purges twice before this one's session ends.
    let torn = run(&app, "torn", &["--kafka", "session.timeout.ms=25000"]);
    let other = run(&app, "other", &[]);
    wait_running(&other, TASKS / 2);
    wait_running(&torn, TASKS / 2);

    let input = format!("{}-groups-input", app.name);
    let commit = Commit::hold(&app, &proxy, "torn/ingest", 0..32, &input, &[0, 1, 2, 3]);
    torn.kill();
    commit.tear(&app, &format!("{}-claims", app.name), &[0]);
    assert_exactly_once(&app, 32);
    other.wait_for_log(REPAIRED);
    wait_for("the purge", || app.kafka.read(&input).is_empty());
}

#[test]
fn a_commit_that_is_confirmed_late_withdraws_its_doubt() {
    let (proxy, kafka) = behind_a_proxy();
    let app = App::on(&kafka, "prefer");
    let slow = run(&app, "slow", &[]);
    wait_running(&slow, TASKS);
    Commit::hold(&app, &proxy, "slow/stateful", 0..8, &app.topic("ledger"), &[0, 1, 2, 3]).held.release();
    assert_exactly_once(&app, 8);
    wait_for("each task's last doubt to be withdrawn", || {
        let doubts = app.kafka.read(&format!("{}-in-doubt", app.name));
        let last: BTreeMap<_, _> = doubts.iter().map(|doubt| (&doubt.key, doubt.json())).collect();
        last.values().filter(|doubt| doubt["at"].is_i64()).all(|doubt| doubt["confirmed"] == true)
    });
}

#[test]
fn junk_among_the_doubts_and_the_loss_of_their_topic_stop_nothing() {
    let app = App::new("prefer");
    let (first, in_doubt) = (app.run(&[]), format!("{}-in-doubt", app.name));
    let deadline_passes = |group: &str| {
        let deadline = (Timestamp::now() + SignedDuration::from_secs(1)).to_string();
        app.send("responses", [Event::started(group, json!({"expected": 1, "deadline_utc": deadline}))]);
        app.wait_for("ledger", "the deadline", |event| event["group"] == group && event["reason"] == "deadline");
    };
    let producer = app.kafka.producer();
    producer.send(&in_doubt, &Event::new("junk", "k", json!("hello")));
    producer.flush();
    deadline_passes("junk");
    first.wait_for_log("records that tidemark did not write");

    finish(app.kafka.admin().delete_topics(&[&in_doubt], &AdminOptions::new())).unwrap();
    deadline_passes("deleted");
    app.kafka.create_topics(&[&in_doubt], 1);
    let second = app.run(&[]);
    second.wait_for_log(&format!("{in_doubt} has cleanup.policy=delete"));
    assert!(second.terminate().success());
    wait_running(&first, TASKS);
    deadline_passes("smaller");
}

/// The broker's own fault, with no request of the test's.
#[test]
fn a_coordinator_that_is_killed_during_a_commit_and_returns_at_once_loses_nothing() {
    // Time for it to return on a busy machine.
    let (links, cluster) = cluster_behind_proxies(vec!["broker.session.timeout.ms=20000".into()]);
    let app = App::on(&cluster, "prefer");
    let torn = run(&app, "torn", &[]);
    wait_running(&torn, TASKS);

    // Its own partitions will abort. Either those or the others' must disagree with the checkpoints.
    let coordinator = cluster.transaction_coordinator(&app.kafka.transactional_id(&app.name, "torn/ingest").unwrap());
    let (input, leads_claims) =
        (format!("{}-groups-input", app.name), cluster.leader(&format!("{}-claims", app.name), 0));
    let disagrees =
        |partition: &i32| (cluster.leader(&input, *partition) == coordinator) != (leads_claims == coordinator);
    let partitions: Vec<_> = (0..4).filter(disagrees).collect();
    let commit = Commit::hold(&app, &links[coordinator as usize - 1], "torn/ingest", 0..32, &input, &partitions);
    // Once its followers' last fetches have been answered, the decision to commit stays in its own log.
    let followers = KafkaCluster::NODES.into_iter().filter(|node| *node != coordinator);
    followers.clone().for_each(|node| cluster.process(node).freeze());
    thread::sleep(Duration::from_millis(800));
    commit.held.release();
    thread::sleep(Duration::from_millis(400));
    cluster.kill(coordinator);
    torn.kill();
    followers.for_each(|node| cluster.process(node).thaw());
    cluster.start_again(coordinator);
    cluster.wait_in_sync();

    let successor = run(&app, "successor", &[]);
    assert_exactly_once(&app, 32);
    successor.wait_for_log(REPAIRED);
}
