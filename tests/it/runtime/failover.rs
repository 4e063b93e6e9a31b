//! Brokers and coordinators go away for good, and the work goes on without them.

use std::thread;

use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::{TASKS, assert_exactly_once, behind_a_proxy, send_groups, wait_running};
use crate::support::{App, Event, KafkaCluster};

const JOIN_GROUP: u16 = 11;

#[test]
fn commits_hand_offs_and_deadlines_go_on_while_the_groups_coordinator_stays_down() {
    let cluster = KafkaCluster::start(<_>::default());
    let app = App::on(&cluster, "prefer");
    let (first, second) = (app.run(&[]), app.run(&[]));
    wait_running(&second, TASKS / 2);
    send_groups(&app, 0..10);
    assert_exactly_once(&app, 10);

    thread::scope(|scope| {
        scope.spawn(|| (1..10).for_each(|round| send_groups(&app, round * 10..(round + 1) * 10)));
        cluster.kill(cluster.group_coordinator(&app.name));
    });
    assert_exactly_once(&app, 100);

    // These ask for the offsets of partitions that the dead broker led, through clients that knew it.
    assert!(first.terminate().success());
    wait_running(&second, TASKS);
    send_groups(&app, 100..110);
    assert_exactly_once(&app, 110);
    let deadline = (Timestamp::now() + SignedDuration::from_secs(1)).to_string();
    app.send("responses", [Event::started("slow", json!({"expected": 1, "deadline_utc": deadline}))]);
    app.wait_for("ledger", "the deadline", |event| event["reason"] == "deadline");
}

#[test]
fn an_instance_whose_rebalance_never_ends_joins_anew() {
    let (proxy, kafka) = behind_a_proxy();
    let app = App::on(&kafka, "prefer");
    // librdkafka would otherwise leave the silent connection by itself.
    let stuck = app.run(&["--kafka", "socket.max.fails=0"]);
    wait_running(&stuck, TASKS);

    // It is told of no revocation: its request to join is simply never answered.
    proxy.silence_at(JOIN_GROUP);
    let other = app.run(&[]);
    send_groups(&app, 0..8);
    assert_exactly_once(&app, 8);

    stuck.wait_for_log("joining anew");
    wait_running(&stuck, TASKS / 2);
    wait_running(&other, TASKS / 2);
    send_groups(&app, 8..16);
    assert_exactly_once(&app, 16);
}
