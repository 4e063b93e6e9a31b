//! Redis and the group's offsets are lost or go back, and Kafka mends them.

use rdkafka::admin::AdminOptions;
use serde_json::json;

use super::{MEMBERS, TASKS, assert_exactly_once, finish, send_groups, wait_running};
use crate::support::{App, Event, Instance, wait_for};

fn send_half(app: &App, second: bool) {
    let members = (0..MEMBERS).filter(|member| (*member >= MEMBERS / 2) == second);
    let terminals = members.flat_map(|member| {
        (0..8).map(move |group| Event::terminal(&format!("g-{group}"), &format!("m-{member}"), true))
    });
    let starts =
        (0..8).filter(|_| second).map(|group| Event::started(&format!("g-{group}"), json!({"expected": MEMBERS})));
    app.send("responses", terminals.chain(starts));
}

/// Waits until Redis has this many successes for each group.
fn wait_stored(instance: &Instance, succeeded: usize) {
    let stored =
        |group| instance.get(&format!("/v1/groups/g-{group}")).body.contains(&format!("\"succeeded\":{succeeded},"));
    wait_for("Redis has every group", || (0..8).all(stored));
}

#[test]
fn redis_flushed_under_a_live_owner_is_rebuilt() {
    let app = App::new("prefer");
    // Without a cache, every step asks Redis.
    let instance = app.run(&["--cache-mb", "0"]);
    send_half(&app, false);
    wait_stored(&instance, MEMBERS / 2);
    app.redis.flush();
    send_half(&app, true);
    assert_exactly_once(&app, 8);
    wait_stored(&instance, MEMBERS);

    // An idle owner notices too.
    app.redis.flush();
    wait_stored(&instance, MEMBERS);
}

#[test]
fn redis_restored_from_an_old_snapshot_catches_up() {
    let mut app = App::new("prefer");
    let instance = app.run(&["--cache-mb", "0"]);
    wait_running(&instance, TASKS);
    app.redis.command::<()>(&["SAVE"]);
    send_half(&app, false);
    wait_stored(&instance, MEMBERS / 2);
    app.redis.restart();
    send_half(&app, true);
    assert_exactly_once(&app, 8);
    wait_stored(&instance, MEMBERS);
}

#[test]
fn a_shard_that_may_have_missed_tombstones_is_rebuilt_whole() {
    let app = App::new("prefer");
    let instance = app.run(&[]);
    send_half(&app, false);
    wait_stored(&instance, MEMBERS / 2);
    assert!(instance.terminate().success());

    let prefix = format!("{}:{{groups:0}}:", app.name);
    app.redis.command::<()>(&["HSET", &format!("{prefix}k:long-gone"), "field", "value"]);
    app.redis.command::<()>(&["HSET", &format!("{prefix}meta"), "fresh", "1000"]);
    let instance = app.run(&[]);
    wait_stored(&instance, MEMBERS / 2);
    assert!(!app.redis.command::<bool>(&["EXISTS", &format!("{prefix}k:long-gone")]));
}

#[test]
fn expired_group_offsets_are_found_beside_the_claims() {
    let app = App::new("prefer");
    let instance = app.run(&[]);
    send_groups(&app, 0..8);
    app.send("responses", [Event::terminal("g-0", "forged", false).signed("nobody").with("groupid", "")]);
    assert_exactly_once(&app, 8);
    wait_for("the dead letter", || app.read("dead-letters").len() == 1);
    assert!(instance.terminate().success());

    finish(app.kafka.admin().delete_groups(&[&app.name], &AdminOptions::new())).unwrap().remove(0).unwrap();
    let instance = app.run(&[]);
    send_groups(&app, 8..16);
    assert_exactly_once(&app, 16);
    wait_for("all is read", || instance.tasks().iter().all(|task| task["lag"] == 0));
    assert_eq!(app.read("dead-letters").len(), 1);
}

#[test]
fn what_is_processed_is_purged_from_the_internal_topics() {
    let app = App::new("prefer");
    let _instance = app.run(&[]);
    send_groups(&app, 0..8);
    assert_exactly_once(&app, 8);
    wait_for("the purge", || app.kafka.read(&format!("{}-groups-input", app.name)).is_empty());
}

#[test]
fn a_new_application_at_latest_skips_history_and_nothing_after_it() {
    let mut app = App::new("prefer");
    app.edit(|topology| topology["sources"]["responses"]["start"] = "latest".into());
    send_groups(&app, 100..104);
    // It admits no task, so only the manifest knows where the application began.
    assert!(app.run(&["--max-tasks", "0"]).terminate().success());
    send_groups(&app, 0..4);
    let _instance = app.run(&[]);
    assert_exactly_once(&app, 4);
    assert!(app.read("ledger").iter().all(|message| !message.key.starts_with(b"g-10")));
}
