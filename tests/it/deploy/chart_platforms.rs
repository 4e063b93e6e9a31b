//! What the chart renders for network policies, KEDA, Strimzi and OpenShift.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::helm::{Rendered, everything, helm};
use crate::support::{data, output, tool};

fn ports(policy: &Value) -> Vec<u64> {
    let rules = policy["spec"]["egress"].as_array().unwrap().iter();
    rules.flat_map(|rule| rule["ports"].as_array().unwrap()).map(|port| port["port"].as_u64().unwrap()).collect()
}

#[test]
fn every_pod_may_reach_the_configured_ports_unless_the_rules_are_given() {
    let mut values = json!({
        "topology": "{application: a, registry: {url: 'http://registry:8081'}}", "networkPolicy": {"enabled": true},
        "kafka": {"brokers": "a:19092, b:19093"}, "redis": {"url": "rediss+sentinel://me@a:26380,b:26381/main"},
        "tracing": {"endpoint": "https://collector/otlp"}, "backup": {"enabled": true, "existingClaim": "c"},
    });
    let rendered = Rendered::with(&values);
    assert_eq!(rendered.all("NetworkPolicy").len(), 3);
    for policy in rendered.all("NetworkPolicy") {
        let missing =
            [53, 5353, 19092, 19093, 26380, 26381, 6379, 443, 8081].map(|port| !ports(policy).contains(&port));
        assert_eq!(missing, [false; 9], "{policy}");
    }
    values["networkPolicy"]["egress"] = json!([{"ports": [{"port": 1}]}]);
    assert_eq!(ports(Rendered::with(&values).named("NetworkPolicy", "tidemark")), [53, 53, 5353, 5353, 1]);
}

/// Each of KEDA's parameters, as its value if the chart has that, and otherwise as `secret/key`.
fn parameters(rendered: &Rendered) -> BTreeMap<&str, String> {
    let all = rendered.one("TriggerAuthentication")["spec"]["secretTargetRef"].as_array().unwrap().iter();
    let all = all.map(|it| ["parameter", "name", "key"].map(|field| it[field].as_str().unwrap()));
    let value = |name, key: &str| match name {
        "tidemark-keda" => rendered.one("Secret")["stringData"][key].as_str().unwrap().to_owned(),
        _ => format!("{name}/{key}"),
    };
    all.map(|[parameter, name, key]| (parameter, value(name, key))).collect()
}

#[test]
fn keda_gets_full_names_and_what_the_pods_take_from_strimzis_secrets() {
    let mut values = json!({
        "keda": {"enabled": true}, "strimzi": {"cluster": "main", "user": {"enabled": true}},
        "kafka": {"brokers": "main-kafka-bootstrap:9093", "tls": {"enabled": true}, "sasl": {"mechanism": "SCRAM-SHA-512"}},
    });
    let rendered = Rendered::with(&values);
    let trigger = &rendered.one("ScaledObject")["spec"]["triggers"][0];
    assert_eq!(trigger["metadata"]["bootstrapServers"], "main-kafka-bootstrap.default.svc.cluster.local:9093");
    assert_eq!(trigger["authenticationRef"]["name"], rendered.one("TriggerAuthentication")["metadata"]["name"]);
    let ca = "main-cluster-ca-cert/ca.crt";
    let scram = json!({"ca": ca, "tls": "enable", "sasl": "scram_sha512", "username": "tidemark", "password": "tidemark/password"});
    assert_eq!(json!(parameters(&rendered)), scram);

    (values["strimzi"]["user"]["authentication"], values["kafka"]["sasl"]) = ("tls".into(), json!({}));
    let rendered = Rendered::with(&values);
    let certificates = json!({"ca": ca, "tls": "enable", "cert": "tidemark/user.crt", "key": "tidemark/user.key"});
    assert_eq!(json!(parameters(&rendered)), certificates);
    assert!(rendered.pod()["spec"]["volumes"].to_string().contains("user.key"));

    let plain = Rendered::with(&json!({"keda": {"enabled": true}, "kafka": {"brokers": "a,b.kafka:1,10.0.0.1:2"}}));
    let trigger = &plain.one("ScaledObject")["spec"]["triggers"][0];
    assert_eq!(trigger["metadata"]["bootstrapServers"], "a.default.svc.cluster.local:9092,b.kafka:1,10.0.0.1:2");
    assert_eq!(trigger.get("authenticationRef"), None);
}

#[test]
fn on_openshift_no_pod_asks_for_a_user_id() {
    let render = |args: &[&str]| helm(&[&["template", "tidemark"], args].concat(), &everything()).ok();
    assert!(render(&[]).contains("65532"));
    let openshift = render(&["--api-versions=security.openshift.io/v1"]);
    assert!(!openshift.contains("65532") && openshift.contains("runAsNonRoot: true"));
}

/// `helm upgrade --reuse-values` puts the old chart's defaults in the place of this one's.
#[test]
fn the_first_charts_defaults_still_render() {
    let (chart, mut copy) = (crate::support::scratch(), tool("cp"));
    copy.arg("-r").arg(crate::support::repository().join("charts/tidemark/.")).arg(chart.path());
    output(copy, "").ok();
    std::fs::copy(data("release/values.yaml"), chart.path().join("values.yaml")).unwrap();
    let mut command = tool("helm");
    command.env_clear().env("HOME", chart.path()).args(["template", "tidemark"]).arg(chart.path());
    command.args(["--set=networkPolicy.enabled=true,keda.enabled=true,redis.url=redis://redis:6380"]);
    command.args(["--set=strimzi.cluster=main,strimzi.user.enabled=true,tracing.endpoint=http://jaeger:4318"]);
    let rendered = Rendered(serde_saphyr::from_multiple(&output(command, "").ok()).unwrap());
    assert!(ports(rendered.named("NetworkPolicy", "tidemark")).contains(&6380));
    assert_eq!(rendered.all("Job").len(), 2);
}
