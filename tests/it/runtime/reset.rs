//! A reset starts over, and nothing from before it is mistaken for something after it.

use std::collections::BTreeMap;

use serde_json::json;

use crate::support::{App, Event, Kafka, KafkaOptions, Process, wait_for};

fn wake(id: &str) -> Event {
    Event::new(
        "dev.tidemark.wake.v1",
        "ops",
        json!({"lane": "ops", "kind": "pr", "id": id, "class": "digest", "summary": id}),
    )
}

#[test]
fn a_reset_refuses_while_live_and_then_forgets_old_acks() {
    let app = App::new("prefer");
    let instance = app.run(&[]);
    app.send("wakes", [wake("a"), wake("b")]);
    let cited = app.wait_for("digests", "both entries", |digest| digest["observed_seq"] == 2)["revision"].to_string();
    app.cli(&["ack", "--lane", "ops", "--upto", "2"]).ok();

    let refused = app.cli(&["reset", "--apply"]);
    assert!(refused.code == 1 && refused.stderr.contains("has live instances"), "{}", refused.stderr);
    assert!(instance.terminate().success());

    let keys = || app.redis.command::<Vec<String>>(&["KEYS", "*{*"]).len();
    assert!(app.cli(&["reset"]).ok().contains("Nothing was changed"));
    assert!(keys() > 0);
    let report = app.cli(&["reset", "--apply", "--format", "json"]).json();
    assert_eq!((&report["shards"], &report["generation"], keys()), (&json!(8), &json!(1), 0));

    let instance = app.run(&[]);
    wait_for("the wakes are read again", || instance.get("/v1/lanes/ops").body.contains("\"observed_seq\":2"));
    let stale = app.cli(&["ack", "--lane", "ops", "--upto", "2", "--digest", &cited]);
    assert_eq!(stale.code, 1, "{}", stale.stdout);
    let watermarks: Vec<_> =
        app.read("watermarks").iter().map(|message| message.json()["consumed_seq"].clone()).collect();
    assert_eq!(watermarks, [2, 0]);

    let mut seen = BTreeMap::new();
    for message in app.read("digests") {
        let name = (message.header("ce_source").unwrap().to_owned(), message.header("ce_id").unwrap().to_owned());
        assert_eq!(seen.insert(name, message.payload), None);
    }
    assert_eq!(seen.len(), 5);
}

#[test]
fn an_instance_that_slept_through_a_reset_ends_without_writing() {
    let app = App::new("prefer");
    let sleeper = app.run(&[]);
    sleeper.freeze();
    wait_for("the group forgets it", || app.cli(&["reset", "--apply"]).code == 0);
    app.send("wakes", [wake("a")]);
    sleeper.thaw();
    assert_eq!(sleeper.wait().code(), Some(1));
    assert!(sleeper.log().contains("was reset, restored or repartitioned while this instance was away"));
    assert!(app.read("digests").is_empty());
}

#[test]
fn a_command_waits_for_a_clusters_first_group_coordinator_and_says_if_none_comes() {
    // This broker cannot make the topic of offsets itself, so the test decides when there is a coordinator.
    let properties = vec!["offsets.topic.replication.factor=2".into(), "offsets.topic.num.partitions=1".into()];
    let kafka = Kafka::start(KafkaOptions { properties, ..KafkaOptions::default() });
    let app = App::on(&kafka, "prefer");
    let in_vain = Process::spawn("tidemark reset", app.command(&["reset", "--apply"]));
    assert!(!in_vain.wait().success());
    assert!(in_vain.log().contains("Kafka answers, but no coordinator of the group does"), "{}", in_vain.log());

    let searches = || kafka.process.log().matches("Sent auto-creation request").count();
    let before = searches();
    let reset = Process::spawn("tidemark reset", app.command(&["reset", "--apply"]));
    // librdkafka tries three times.
    reset.wait_until("it asks once more", || (searches() > before + 3).then_some(()));
    app.kafka.create_topics(&["__consumer_offsets"], 1);
    assert!(reset.wait().success(), "{}", reset.log());
}
