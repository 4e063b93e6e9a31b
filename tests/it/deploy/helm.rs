//! Runs Helm on the chart.

use std::fs;

use serde_json::{Value, json};

use crate::support::{Output, output, repository, scratch, tool};

/// `helm ARGS CHART` with these values. It sees no cluster, plugin or setting of the developer's.
pub fn helm(args: &[&str], values: &Value) -> Output {
    let (home, mut command) = (scratch(), tool("helm"));
    fs::write(home.path().join("values.json"), values.to_string()).unwrap();
    command.env_clear().env("HOME", home.path()).current_dir(&home);
    command.args(args).arg(repository().join("charts/tidemark")).arg("--values=values.json");
    output(command, "")
}

/// The resources of a release named `tidemark`.
pub struct Rendered(pub Vec<Value>);

impl Rendered {
    #[track_caller]
    pub fn with(values: &Value) -> Self {
        Self(serde_saphyr::from_multiple(&helm(&["template", "tidemark"], values).ok()).unwrap())
    }

    pub fn all(&self, kind: &str) -> Vec<&Value> {
        self.0.iter().filter(|resource| resource["kind"] == kind).collect()
    }

    #[track_caller]
    pub fn one(&self, kind: &str) -> &Value {
        assert_eq!(self.all(kind).len(), 1, "resources of kind {kind}");
        self.all(kind)[0]
    }

    #[track_caller]
    pub fn named(&self, kind: &str, name: &str) -> &Value {
        let found = self.all(kind).into_iter().find(|resource| resource["metadata"]["name"] == name);
        found.unwrap_or_else(|| panic!("no {kind} is named {name}"))
    }

    pub fn pod(&self) -> &Value {
        &self.one("StatefulSet")["spec"]["template"]
    }
}

/// Values that turn on every optional resource and fill every optional part of the pod.
pub fn everything() -> Value {
    let (on, secret) = (json!({"enabled": true}), json!({"existingSecret": "credentials"}));
    let restricted = json!({"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}});
    let container = |name| json!({"name": name, "image": "other", "securityContext": restricted});
    json!({
        "image": {"digest": format!("sha256:{}", "0".repeat(64))}, "imagePullSecrets": [{"name": "registry"}],
        "keys": secret, "http": {"token": secret}, "maxTasks": 1_000_000, "tracing": {"endpoint": "http://jaeger:4318"},
        "kafka": {
            "tls": {"enabled": true, "ca": secret, "client": secret},
            "sasl": {"mechanism": "SCRAM-SHA-512", "username": "tidemark", "password": secret},
        },
        "redis": {"password": secret, "tls": {"ca": secret, "client": secret}},
        "extraEnv": [{"name": "A", "value": "b"}], "extraEnvFrom": [{"configMapRef": {"name": "more"}}],
        "extraVolumes": [{"name": "more", "emptyDir": {}}], "extraVolumeMounts": [{"name": "more", "mountPath": "/more"}],
        "podLabels": {"team": "a"}, "podAnnotations": {"note": "b"}, "nodeSelector": {"pool": "c"},
        "tolerations": [{"operator": "Exists"}],
        "topologySpreadConstraints": [{"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "ScheduleAnyway"}],
        "serviceMonitor": {"enabled": true, "labels": {"release": "prometheus"}},
        "networkPolicy": on, "prometheusRule": on, "grafanaDashboard": on, "keda": on,
        "strimzi": {"cluster": "main", "topics": on, "user": on},
        "ingress": {"enabled": true, "host": "agents.example.com", "className": "c", "tlsSecret": "t"},
        "backup": {"enabled": true, "existingClaim": "backups", "timeZone": "Etc/UTC"}, "toolbox": on,
        "initContainers": [container("first")], "sidecars": [container("beside")],
    })
}
