//! With a server or a topic away, an instance says which, keeps trying, and still stops when asked.

use std::fs;

use super::{assert_exactly_once, send_groups};
use crate::support::{App, Instance, Kafka, KafkaOptions, Proxy, data, free_port, wait_for};

#[track_caller]
fn assert_unready(instance: &Instance, cause: &str) {
    instance.wait_for_log(cause);
    wait_for("the probe says why", || {
        let probe = instance.get("/readyz");
        probe.status == 503 && probe.body.contains(cause)
    });
    assert_eq!(instance.get("/healthz").status, 200);
}

#[test]
fn it_waits_for_redis_at_the_start_and_later() {
    let (mut app, proxy) = (App::new("prefer"), Proxy::start());
    app.redis_url = format!("redis://127.0.0.1:{}", proxy.port);
    let instance = app.spawn(&[]);
    assert_unready(&instance, "cannot reach Redis");
    proxy.forward_to(app.redis.port);
    instance.wait_ready();

    proxy.cut();
    send_groups(&app, 0..20);
    assert_unready(&instance, "cannot reach Redis");
    proxy.mend();
    assert_exactly_once(&app, 20);

    proxy.cut();
    assert!(instance.terminate().success());
}

#[test]
fn it_waits_for_kafka_and_stops_without_it() {
    let mut kafka = Kafka::start(KafkaOptions::default());
    let app = App::on(&kafka, "prefer");
    let instance = app.run(&[]);
    send_groups(&app, 0..100);
    kafka.kill();
    assert_unready(&instance, "cannot reach Kafka");
    kafka.restart();
    send_groups(&app, 100..120);
    assert_exactly_once(&app, 120);

    kafka.kill();
    assert!(instance.terminate().success());
}

#[test]
fn it_names_a_broker_that_was_never_there() {
    let mut app = App::new("prefer");
    app.brokers = format!("127.0.0.1:{}", free_port());
    let instance = app.spawn(&[]);
    assert_unready(&instance, &format!("cannot reach Kafka at {}", app.brokers));
    assert!(instance.terminate().success());
}

#[test]
fn it_waits_for_a_missing_source_topic_and_says_so() {
    let app = App::from_yaml(Kafka::shared(), &fs::read_to_string(data("scenarios/prefer.yaml")).unwrap());
    let instance = app.spawn(&[]);
    instance.wait_for_log(&format!("source topic {} does not exist", app.topic("responses")));
    app.kafka.create_topics(&[app.topic("responses")], 3);
    send_groups(&app, 0..4);
    assert_exactly_once(&app, 4);
}
