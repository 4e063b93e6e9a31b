//! What the chart renders, and that its pod starts the real binary.

use std::fs;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::helm::{Rendered, everything, helm};
use super::job::run_job;
use super::kubelet::{Pod, Secrets};
use super::pki::pem;
use super::redis_forms::{self, Node};
use super::secured_broker::{self, Acl, BROKER, USER, described_acls};
use crate::support::{App, Event, Kafka, Redis, data, get, output, repository, wait_for};

fn read(path: impl AsRef<std::path::Path>) -> String {
    fs::read_to_string(path).unwrap()
}

#[test]
fn the_chart_passes_helms_lint() {
    for values in [json!({}), everything()] {
        helm(&["lint", "--strict"], &values).ok();
    }
}

#[test]
fn the_chart_deploys_this_version() {
    let image = concat!("tidemark:", env!("CARGO_PKG_VERSION"));
    assert_eq!(Rendered::with(&json!({})).pod()["spec"]["containers"][0]["image"], image);
}

#[test]
fn a_mistake_in_the_values_is_named() {
    let secret = json!({"existingSecret": "s"});
    let unknown = "application: ${APP}\ndead_letter: d";
    for (values, cause) in [
        (json!({"replicas": 3}), "replicas"),
        (json!({"replicaCount": "three"}), "replicaCount"),
        (json!({"topology": "topology.yaml"}), "topology"),
        (json!({"topology": read(data("scenarios/require.yaml"))}), "keys.existingSecret"),
        (json!({"redis": {"url": "redis://user:secret@redis:6379"}}), "redis.password.existingSecret"),
        (json!({"kafka": {"sasl": {"mechanism": "PLAIN", "password": secret}}}), "kafka.sasl.username"),
        (json!({"kafka": {"sasl": {"password": secret}}}), "kafka.sasl.mechanism"),
        (json!({"kafka": {"tls": {"ca": secret}}}), "kafka.tls.enabled"),
        (json!({"kafka": {"sasl": {"mechanism": "AWS_MSK_IAM"}}}), "kafka.tls.enabled"),
        (json!({"topology": "{application: a, sinks: {s: {sign: true}}}"}), "signing.key.existingSecret"),
        (json!({"signing": {"key": secret}}), "signing.kid"),
        (json!({"strimzi": {"user": {"enabled": true}}}), "strimzi.cluster"),
        (json!({"keda": {"enabled": true, "minReplicaCount": 0}}), "minReplicaCount"),
        (json!({"keda": {"enabled": true}, "topology": unknown}), "extraEnv"),
        (json!({"ingress": {"enabled": true, "host": "h"}}), "http.token.existingSecret"),
        (json!({"backup": {"enabled": true}}), "backup.existingClaim"),
    ] {
        let refused = helm(&["template", "tidemark"], &values);
        assert!(refused.code == 1 && refused.stderr.contains(cause), "{values}: {refused:#?}");
    }
}

#[test]
fn a_changed_topology_rolls_the_pods_and_scaling_does_not() {
    let pod = |values| Rendered::with(&values).pod().clone();
    assert_eq!(pod(json!({"replicaCount": 5})), pod(json!({})));
    assert_ne!(pod(json!({"topology": "application: other"})), pod(json!({})));
}

#[test]
fn schema_files_lie_beside_the_topology_and_a_changed_one_rolls_the_pods() {
    let topology = "{application: a, dead_letter: d, sources: {s: {topic: s, format: avro, schema: order.avsc}}}";
    let with = |schema: &str| Rendered::with(&json!({"topology": topology, "schemas": {"order.avsc": schema}}));
    let rendered = with(&read(data("schemas/order.avsc")));
    output(Pod::new(&rendered, &Secrets::new()).exec(&["validate"]), "").ok();
    assert_ne!(rendered.pod(), with("\"long\"").pod());
}

#[test]
fn keda_owns_the_replicas_and_watches_the_applications_group() {
    let topology = "{application: ${TEAM}-${STAGE:-test}}";
    let env = json!([{"name": "TEAM", "value": "blue"}]);
    let keda = json!({"enabled": true, "lagThreshold": 2_000_000});
    let rendered = Rendered::with(&json!({"topology": topology, "extraEnv": env, "keda": keda}));
    assert_eq!(rendered.one("StatefulSet")["spec"].get("replicas"), None);
    let trigger = &rendered.one("ScaledObject")["spec"]["triggers"][0]["metadata"];
    assert_eq!([&trigger["consumerGroup"], &trigger["lagThreshold"]], ["blue-test", "2000000"]);
}

#[test]
fn every_shipped_topology_can_be_deployed() {
    let files = fs::read_dir(repository().join("topologies")).unwrap().map(|entry| entry.unwrap().path());
    let topologies: Vec<_> = files.filter(|path| path.extension().is_some_and(|end| end == "yaml")).map(read).collect();
    let topologies: Vec<_> = topologies.iter().filter(|text| text.contains("\napplication:")).collect();
    assert!(topologies.len() >= 3);
    for topology in topologies {
        let mut values = everything();
        values["topology"] = topology.as_str().into();
        values["extraEnvFrom"] = json!([]);
        values["signing"] = json!({"kid": "processor-1", "key": {"existingSecret": "signing"}});
        let rendered = Rendered::with(&values);
        assert!(rendered.all("ConfigMap").iter().any(|map| map["data"]["topology.yaml"] == **topology));
    }
}

#[test]
fn the_strimzi_resources_say_what_describe_says() {
    let mut app = App::from_yaml(Kafka::shared(), &read(data("scenarios/require.yaml")));
    let ledger = app.topic("ledger");
    app.edit(|topology| {
        let own = json!({"replication": 2, "config": {"retention.ms": 2_592_000_000_u64}});
        topology["topics"] =
            json!({"replication": 3, "config": {"min.insync.replicas": 2}, "overrides": {ledger: own}});
        topology["sources"]["rows"] = json!({"topic": "rows", "format": "json", "table": true});
        topology["sources"]["some"] = json!({"topics": ["one", "two"], "format": "json"});
        topology["sources"]["many"] = json!({"topics": r"tenant\.x?[a-z]+", "format": "json"});
        topology["sinks"]["all"] = json!({"topic": "all", "inputs": ["some", "many"], "format": "json"});
        topology["processors"]["sums"] = json!({"type": "aggregate", "inputs": ["rows"], "fields": {"n": "count"}});
    });
    let mut values = everything();
    values["backup"]["enabled"] = false.into();
    values["topology"] = read(app.topology_file()).into();
    let rendered = Rendered::with(&values);

    let acl = |rule: &Value| {
        let resource = &rule["resource"];
        let kind = resource["type"].as_str().unwrap().replace("transactionalId", "transactional_id");
        let pattern = resource["patternType"].as_str().unwrap().replace("prefix", "prefixed");
        Acl::new(&kind, &resource["name"], &pattern, rule["operations"].as_array().unwrap())
    };
    let rules = rendered.one("KafkaUser")["spec"]["authorization"]["acls"].as_array().unwrap();
    let (mut granted, mut needed): (Vec<_>, _) = (rules.iter().map(acl).collect(), described_acls(&app));
    granted.sort();
    needed.sort();
    assert_eq!(granted, needed);

    let description = app.cli(&["describe", "--format", "json"]).json();
    let topics = description["topics"].as_array().unwrap().iter();
    let outputs = topics.filter(|topic| topic["role"] == "sink" || topic["role"] == "dead_letter");
    let described: Vec<_> =
        outputs.map(|topic| ["name", "partitions", "replication", "config"].map(|f| &topic[f])).collect();
    let specs = rendered.all("KafkaTopic").into_iter().map(|topic| &topic["spec"]);
    let declared: Vec<_> =
        specs.map(|spec| ["topicName", "partitions", "replicas", "config"].map(|f| &spec[f])).collect();
    assert_eq!(declared, described);
}

#[test]
fn the_default_pod_starts_the_real_binary() {
    let (kafka, redis) = (Kafka::shared(), Redis::start(&[]));
    let client = kafka.client();
    client.create_topics(&["responses", "wakes", "acks"], 1);
    let rendered = Rendered::with(&json!({"kafka": {"brokers": kafka.brokers()}, "redis": {"url": redis.url()}}));
    let pod = Pod::new(&rendered, &Secrets::new());
    let instance = pod.start();
    for probe in ["startupProbe", "livenessProbe", "readinessProbe"] {
        wait_for(probe, || instance.get(pod.container[probe]["httpGet"]["path"].as_str().unwrap()).status == 200);
    }
    let producer = client.producer();
    producer.send("responses", &Event::started("g", json!({"expected": 1})));
    producer.send("responses", &Event::terminal("g", "m", true));
    producer.flush();
    client.reader("ledger").find("the completion", |event| event.json()["reason"] == "all");
    assert!(instance.terminate().success());
    assert!(instance.log().contains("tidemark-0"), "the pod's name is the instance's");
}

#[test]
fn a_pod_with_every_secret_runs_the_job_on_secured_servers() {
    let mut app = BROKER.app();
    app.edit(|topology| topology["sinks"]["ledger"]["sign"] = true.into());
    BROKER.grant_described(USER, &app);
    let node = Node::data("redis-server", &app, &[]);
    let certificates = [("ca.crt", "ca.crt"), ("tls.crt", "client.crt"), ("tls.key", "client.key")];
    let tokens = "ops: {token: of-ops, lanes: [ops], can: [read]}";
    let secrets = Secrets::from([
        ("keys", [("keys.json", read(data("scenarios/keys.json")))].into()),
        ("tls", certificates.map(|(key, file)| (key, read(pem(file)))).into()),
        ("kafka", [("password", secured_broker::PASSWORD.into())].into()),
        ("redis", [("password", redis_forms::PASSWORD.into())].into()),
        ("http", [("token", "a-token-for-the-status-page".into()), ("tokens.yaml", tokens.into())].into()),
        ("signing", [("seed", hex::encode(Sha256::digest("runner-1")))].into()),
    ]);
    let from = |name| json!({"existingSecret": name});
    let values = json!({
        "topology": read(app.topology_file()), "keys": from("keys"), "maxTasks": 100,
        "http": {"token": from("http"), "tokens": from("http")}, "signing": {"kid": "runner-1", "key": from("signing")},
        "kafka": {
            "brokers": app.brokers, "settings": {"message.max.bytes": 2_000_000},
            "tls": {"enabled": true, "ca": from("tls"), "client": from("tls")},
            "sasl": {"mechanism": "SCRAM-SHA-512", "username": USER, "password": from("kafka")},
        },
        "redis": {
            "url": format!("rediss://tidemark@127.0.0.1:{}", node.tls_port), "password": from("redis"),
            "tls": {"ca": from("tls"), "client": from("tls")},
        },
    });
    let pod = Pod::new(&Rendered::with(&values), &secrets);
    let instance = pod.start();
    run_job(&app, &instance, "g");
    assert_eq!(instance.get("/metrics").status, 401);
    let bearer = format!("Authorization: Bearer {}", secrets["http"]["token"]);
    assert_eq!(get(instance.address(), "/metrics", &[&bearer]).unwrap().status, 200);
    assert_eq!(get(instance.address(), "/v1/lanes/dev", &["Authorization: Bearer of-ops"]).unwrap().status, 403);
    assert!(app.read("ledger").iter().all(|event| event.header("ce_signature").is_some()));
    wait_for("a command in the pod to find the group", || output(pod.exec(&["group", "g"]), "").code == 0);
}
