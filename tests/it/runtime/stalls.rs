//! A task that has input and commits none says so, and why.

use std::thread::sleep;
use std::time::Duration;

use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use serde_json::Value;

use super::{TASKS, assert_exactly_once, send_groups, wait_running};
use crate::support::{App, Instance, Kafka, PATIENCE, wait_for_some};

/// Waits for a stalled task whose detail holds `cause`.
#[track_caller]
fn stalled(instance: &Instance, cause: &str) -> Value {
    let is_it = |task: &Value| task["state"] == "stalled" && task["detail"].as_str().unwrap().contains(cause);
    let task = wait_for_some(cause, || instance.tasks().into_iter().find(is_it));
    instance.wait_for_log(cause);
    task
}

#[test]
fn a_task_behind_an_open_transaction_is_stalled_until_that_ends() {
    let app = App::new("prefer");
    let (instance, topic) = (app.run(&["--stall-after", "2s"]), app.topic("responses"));
    let mut config = app.kafka.config();
    config.set("transactional.id", &topic).set("transaction.timeout.ms", "600000");
    let producer: BaseProducer = config.create().unwrap();
    producer.init_transactions(PATIENCE).unwrap();
    producer.begin_transaction().unwrap();
    producer.send(BaseRecord::<(), _>::to(&topic).partition(2).payload("never committed")).unwrap();
    producer.flush(PATIENCE).unwrap();
    send_groups(&app, 0..8);

    let task = stalled(&instance, "a producer's transaction is open at offset 0");
    assert_eq!((task["topic"].as_str(), task["partition"].as_i64()), (Some(&*topic), Some(2)));
    let metrics = instance.get("/metrics").body;
    let is_its = |line: &str| line.starts_with("tidemark_stalled_seconds") && line.contains("partition=\"2\"");
    assert!(metrics.lines().any(is_its), "{metrics}");

    producer.abort_transaction(PATIENCE).unwrap();
    assert_exactly_once(&app, 8);
    wait_running(&instance, TASKS);
}

#[test]
fn a_task_whose_sink_is_gone_is_stalled_by_its_commit() {
    let app = App::new("prefer");
    let (instance, topic) = (app.run(&["--stall-after", "2s"]), app.topic("ledger"));
    super::finish(app.kafka.admin().delete_topics(&[&topic], &<_>::default())).unwrap().remove(0).unwrap();
    send_groups(&app, 0..8);
    wait_for_some("a task says that it cannot commit", || {
        instance.tasks().into_iter().find(|task| task["detail"].as_str().is_some_and(|why| why.contains("not commit")))
    });

    app.kafka.create_topics(&[&topic], 4);
    assert_exactly_once(&app, 8);
    wait_running(&instance, TASKS);
}

#[test]
fn a_long_commit_interval_is_no_stall_and_does_not_hold_up_a_stop() {
    let topology = "application: a\ndead_letter: dead\nsources: {in: {topic: in, format: json}}
sinks: {out: {topic: out, inputs: [in], format: json}}";
    let app = App::from_yaml(Kafka::shared(), topology);
    app.create_sources(1);
    let (instance, producer) = (app.run(&["--commit-interval", "1h", "--stall-after", "1s"]), app.kafka.producer());
    wait_running(&instance, 1);
    producer.send_json(&app.topic("in"), "k", &1.into());
    producer.flush();
    sleep(Duration::from_secs(4));
    assert_eq!((instance.tasks()[0]["state"].as_str(), app.read("out").len()), (Some("running"), 0));

    assert!(instance.terminate().success());
    assert_eq!(app.read("out").len(), 1, "{}", instance.log());
}

#[test]
#[cfg(target_os = "linux")]
fn an_instance_whose_kafka_client_deadlocks_ends_and_its_successor_repeats_nothing() {
    use std::fs;

    use nix::sys::ptrace;
    use nix::unistd::Pid;

    let app = App::new("prefer");
    let instance = app.run(&[]);
    send_groups(&app, 0..4);
    assert_exactly_once(&app, 4);
    // It holds the main thread of each client, until it ends itself.
    let hold = || {
        for thread in fs::read_dir(format!("/proc/{}/task", instance.pid())).unwrap().flatten() {
            if fs::read_to_string(thread.path().join("comm")).is_ok_and(|name| name.trim() == "rdk:main") {
                let id = Pid::from_raw(thread.file_name().to_str().unwrap().parse().unwrap());
                // A short-lived client's may be gone.
                let held = ptrace::seize(id, ptrace::Options::empty()).and_then(|()| ptrace::interrupt(id));
                assert!(held.is_ok() || held == Err(nix::Error::ESRCH), "cannot hold a thread: {held:?}");
            }
        }
        send_groups(&app, 4..8);
        instance.wait_for_log("a Kafka client has shown no sign of life");
    };
    std::thread::scope(|scope| drop(scope.spawn(hold)));
    assert_eq!(instance.wait().code(), Some(1));

    let _successor = app.run(&[]);
    assert_exactly_once(&app, 8);
}
