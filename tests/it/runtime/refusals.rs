//! What an instance must not run with, and how it says so.

use rdkafka::admin::{AdminOptions, NewPartitions};
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::{Offset, TopicPartitionList};

use super::{assert_exactly_once, finish, send_groups};
use crate::support::{App, Event, Instance, wait_for};

#[track_caller]
fn assert_refuses(instance: &Instance, cause: &str) {
    assert_eq!(instance.wait().code(), Some(1), "{}", instance.log());
    assert!(instance.log().contains(cause), "{}", instance.log());
}

#[test]
fn a_redis_that_may_evict_is_refused() {
    let app = App::new("prefer");
    let instance = app.run(&[]);
    app.redis.command::<()>(&["CONFIG", "SET", "maxmemory-policy", "allkeys-random"]);
    assert_refuses(&instance, "maxmemory-policy allkeys-random");
    app.redis.command::<()>(&["CONFIG", "SET", "maxmemory-policy", "allkeys-lru"]);
    assert_refuses(&app.spawn(&[]), "maxmemory-policy allkeys-lru");
}

#[test]
fn a_recreated_source_topic_is_refused() {
    let app = App::new("prefer");
    let live = app.run(&[]);
    let topic = app.topic("wakes");
    finish(app.kafka.admin().delete_topics(&[&topic], &AdminOptions::new())).unwrap().remove(0).unwrap();
    live.wait_for_log("does not exist; waiting for it");
    app.kafka.create_topics(&[&topic], 4);
    let cause = format!("topic {topic} was deleted and created again");
    assert_refuses(&live, &cause);
    assert_refuses(&app.spawn(&[]), &cause);
}

#[test]
fn another_number_of_partitions_is_refused() {
    let mut app = App::new("prefer");
    assert!(app.run(&[]).terminate().success());
    app.edit(|topology| topology["partitions"] = 6.into());
    assert_refuses(&app.spawn(&[]), "has 4 partitions, and the topology needs 6");

    app.edit(|topology| topology["partitions"] = 4.into());
    let topic = format!("{}-groups-input", app.name);
    finish(app.kafka.admin().create_partitions(&[NewPartitions::new(&topic, 6)], &AdminOptions::new()))
        .unwrap()
        .remove(0)
        .unwrap();
    wait_for("the refusal", || {
        app.cli(&["run", "--listen", "127.0.0.1:0"]).stderr.contains("was repartitioned from 4 to 6")
    });
}

#[test]
fn state_of_another_cluster_in_redis_is_refused() {
    let app = App::new("prefer");
    assert!(app.run(&[]).terminate().success());
    app.redis.command::<()>(&["HSET", &format!("{}:{{lanes:1}}:meta", app.name), "lineage", "0/elsewhere"]);
    assert_refuses(&app.spawn(&[]), "shard lanes:1 in Redis was built from another topic");
}

#[test]
fn input_that_aged_out_stops_its_task_until_an_operator_passes_the_gap() {
    let app = App::new("prefer");
    assert!(app.run(&[]).terminate().success());
    app.send("responses", (0..5).map(|_| Event::frame("lost", "m")));
    let last = app.read("responses").pop().unwrap();
    let mut gap = TopicPartitionList::new();
    gap.add_partition_offset(&last.topic, last.partition, Offset::Offset(5)).unwrap();
    app.kafka.delete_records(&gap);

    let instance = app.run(&[]);
    instance.wait_for_log(&format!(
        "offsets 0 to 4 of {}/{} were deleted before they were read",
        last.topic, last.partition
    ));
    wait_for("the refusal shows", || {
        instance.tasks().iter().filter(|task| task["refusal"][0] == "checkpoint").count() == 1
    });
    assert!(instance.terminate().success());

    let operator: BaseConsumer = app.kafka.config().set("group.id", &app.name).create().unwrap();
    operator.commit(&gap, CommitMode::Sync).unwrap();
    let _instance = app.run(&[]);
    send_groups(&app, 0..8);
    assert_exactly_once(&app, 8);
}
