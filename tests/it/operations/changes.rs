//! `was`, `plan` and `drop`.

use rdkafka::admin::{NewTopic, TopicReplication};
use serde_json::json;

use super::{LANES, ack, app, digest_of, held_wake, ids, refusal, rename, report, wake};
use crate::offline::assert_says;
use crate::support::{Event, Proxy, output, wait_for};

#[test]
fn a_renamed_processor_with_no_was_is_a_new_one_that_no_old_ack_can_touch() {
    let mut app = app(LANES);
    let old = app.run(&[]);
    app.send("wakes", [wake("ops", "a"), wake("ops", "b")]);
    let seen = digest_of(&app, &["a", "b"]);
    std::fs::copy(app.topology_file(), app.dir.path().join("old")).unwrap();

    app.edit(|topology| rename(topology, "lanes", "inbox", false));
    let plan = app.cli(&["plan"]).ok();
    assert_says(&plan, &["processors.inbox is added", "processors.lanes is removed", "lanes: 1 key"]);
    let new = app.run(&[]);
    new.wait_for_log("its state is kept until `tidemark drop lanes`");
    old.wait_for_log("stands by");
    wait_for("the old file's look-up to fail", || {
        app.cli(&["digest", "--lane", "ops", "-t", "old"]).stderr.contains("not in the current")
    });
    assert_says(&old.get("/v1/lanes/ops").body, &["not in the current topology"]);
    app.send("wakes", [wake("ops", "c"), wake("ops", "d")]);
    let unseen = digest_of(&app, &["c", "d"]);
    assert!(unseen["revision"].as_u64() > seen["revision"].as_u64());
    assert_eq!(ack(&app, &seen)["consumed"], json!([]));
    assert_eq!(ids(&ack(&app, &unseen)["consumed"]), ["c", "d"]);
    app.cli(&["audit"]).ok();
    assert!(new.terminate().success());
    assert_says(&refusal(&app, &["status"]), &["Every instance stands by", "plan --apply"]);
}

#[test]
fn with_was_it_keeps_its_state_its_timers_and_its_numbers() {
    let mut app = app(&format!(
        "{}\n  ledger: {{topic: ledger, inputs: [groups.ledger]}}",
        LANES.replace("processors: {", "processors: {groups: {type: groups, inputs: [wakes]}, ")
    ));
    let old = app.run(&[]);
    let deadline = jiff::Timestamp::now() + jiff::SignedDuration::from_secs(4);
    app.send("wakes", [wake("ops", "a"), Event::started("g", json!({"deadline_utc": deadline.to_string()}))]);
    let seen = digest_of(&app, &["a"]);
    app.wait_for("ledger", "the group", |_| true);
    std::fs::copy(app.topology_file(), app.dir.path().join("old")).unwrap();
    assert!(old.terminate().success());

    app.edit(|topology| {
        rename(topology, "lanes", "inbox", true);
        rename(topology, "groups", "jobs", true);
    });
    assert_says(&app.cli(&["plan"]).ok(), &["processors.inbox is renamed", "processors.jobs is renamed"]);
    let new = app.run(&[]);
    app.send("wakes", [wake("ops", "b")]);
    assert_eq!(digest_of(&app, &["a", "b"])["revision"], seen["revision"].as_u64().unwrap() + 1);
    assert_eq!(app.wait_for("ledger", "its deadline", |group| group["reason"] == "deadline")["revision"], 2);
    assert!(new.terminate().success());

    // `was` has had its effect, and a look-up finds the state without it.
    app.edit(|topology| rename(topology, "inbox", "inbox", false));
    assert_eq!(report(&app, &["plan"])["topology"], "current");
    assert_eq!(report(&app, &["digest", "--lane", "ops"])["observed_seq"], 2);
    let new = app.run(&[]);
    assert_eq!(ids(&ack(&app, &seen)["consumed"]), ["a"]);
    app.cli(&["ack", "--lane", "ops", "--upto", "1", "-t", "old", "--topic", &app.topic("acks")]).ok();
    wait_for("the route to say so", || new.get("/v1/lanes/ops").json()["consumed_seq"] == 1);
    app.cli(&["audit"]).ok();
}

#[test]
fn an_edit_that_changes_what_state_means_is_refused_by_plan_and_by_run_and_stops_nothing() {
    let mut app = app("
sources: {in: {topic: in, format: json}}
processors:
  sums: {type: aggregate, inputs: [in], by: value.user, window: {tumbling: 1m}, grace: 10s, fields: {n: count}}
sinks: {out: {topic: out, inputs: [sums], format: json}}");
    let (running, first) = (app.run(&[]), app.topology().clone());
    for (pointer, value, phrases) in [
        (
            "/processors/sums/window",
            json!({"tumbling": "2m"}),
            &["sums cannot keep its state", "`window`", "a new name"][..],
        ),
        ("/processors/sums/by", json!("value.team"), &["`by` was value.user, and is value.team", "--accept sums"]),
        ("/processors/sums/grace", json!("1s"), &["`grace` was 10s, and is 1s"]),
        ("/processors/sums", json!({"type": "table", "inputs": ["in"]}), &["its type was aggregate, and is table"]),
        ("/partitions", json!(3), &["has 2 partitions, and the topology needs 3", "tidemark repartition"]),
    ] {
        app.edit(|topology| {
            *topology = first.clone();
            *topology.pointer_mut(pointer).unwrap() = value;
        });
        assert_says(&refusal(&app, &["plan", "--apply"]), phrases);
        let run = output(app.run_command(&[]), "");
        assert_eq!(run.code, 1);
        assert_says(&run.stderr, phrases);
    }
    assert!(!running.log().contains("stands by"));

    app.edit(|topology| {
        *topology = first;
        topology["processors"]["sums"]["by"] = "string(value.user)".into();
    });
    app.cli(&["plan", "--apply", "--accept", "sums"]).ok();
    let _accepted = app.run(&[]);
    running.wait_for_log("stands by");
}

#[test]
fn drop_says_what_it_would_lose_and_deletes_only_what_no_processor_has() {
    let mut app = app(LANES);
    let (old, with_lanes) = (app.run(&[]), app.topology().clone());
    app.send("wakes", [wake("ops", "a"), held_wake("ops", "b")]);
    let seen = app.wait_for("digests", "the hold", |digest| digest["held_total"] == 1);
    assert_says(&refusal(&app, &["drop", "lanes", "--apply"]), &["is in this topology"]);
    app.edit(|topology| rename(topology, "lanes", "inbox", false));
    assert_says(&refusal(&app, &["drop", "lanes", "--apply"]), &["is in the current topology"]);
    assert!(old.terminate().success());

    let new = app.run(&[]);
    assert_says(&refusal(&app, &["drop", "lane"]), &["unused: lanes"]);
    assert_says(&app.cli(&["drop", "lanes"]).ok(), &["lanes: 1 key", "2 pending, 1 held", "Nothing was changed"]);
    let left = || {
        let keys: Vec<String> = app.redis.command(&["KEYS", "*{*lanes*"]);
        (app.kafka.topics(&format!("{}-lanes", app.name)).len(), !keys.is_empty())
    };
    assert_eq!(left(), (2, true));
    app.cli(&["drop", "lanes", "--apply"]).ok();
    wait_for("its topics and keys to go", || left() == (0, false));
    assert_says(&app.cli(&["drop", "lanes", "--apply"]).ok(), &["dropped already"]);
    app.send("wakes", [wake("ops", "c")]);
    digest_of(&app, &["c"]);
    assert!(new.terminate().success());

    // A replaced file starts if it is alone, and the name then stands for a new processor.
    app.edit(|topology| *topology = with_lanes);
    let _again = app.run(&[]);
    app.send("wakes", [wake("ops", "d")]);
    digest_of(&app, &["d"]);
    assert_eq!(ack(&app, &seen)["consumed"], json!([]));
}

#[test]
fn a_first_start_that_failed_binds_nothing_and_plan_sees_an_unfit_sink() {
    let mut app = app("
sources: {in: {topic: in, format: json}}
processors: {sums: {type: aggregate, inputs: [in], window: {tumbling: 1m}, grace: 0s, fields: {n: count}}}
sinks: {out: {topic: out, inputs: [sums], format: json}}");
    app.kafka
        .create(&[NewTopic::new(&app.topic("out"), 1, TopicReplication::Fixed(1)).set("cleanup.policy", "compact")]);
    assert_says(&refusal(&app, &["plan"]), &["window_key"]);
    assert_says(&output(app.run_command(&[]), "").stderr, &["window_key"]);
    app.edit(|topology| {
        topology["sinks"]["out"]["window_key"] = true.into();
        topology["processors"]["sums"]["window"] = json!({"tumbling": "1h"});
    });
    app.cli(&["plan"]).ok();
    app.run(&[]);
}

#[test]
fn a_replaced_file_stays_replaced_when_all_instances_start_while_redis_is_away() {
    let (mut app, redis) = (app(LANES), Proxy::start());
    redis.forward_to(app.redis.port);
    app.redis_url = format!("redis://127.0.0.1:{}", redis.port);
    assert!(app.run(&[]).terminate().success());
    std::fs::copy(app.topology_file(), app.dir.path().join("old")).unwrap();
    app.edit(|topology| topology["processors"]["lanes"]["page"] = 7.into());
    assert!(app.run(&[]).terminate().success());

    redis.cut();
    let [old, current] = [&["-t", "old"][..], &[]].map(|args| app.spawn(args));
    [&old, &current].into_iter().for_each(|instance| _ = instance.wait_for_log("trying again"));
    redis.mend();
    old.wait_for_log("stands by");
    assert_eq!(report(&app, &["plan"])["topology"], "current");
}
