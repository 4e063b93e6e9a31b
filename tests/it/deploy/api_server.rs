//! The chart on a real kube-apiserver. With no controllers and no kubelet, it judges resources and runs nothing.

use std::fs;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::helm::{Rendered, everything, helm};
use super::pki::pem;
use crate::support::{Process, free_port, output, scratch, tool};

struct ApiServer {
    url: String,
    process: Process,
    _etcd: Process,
    dir: TempDir,
}

impl ApiServer {
    fn start() -> Self {
        let (dir, port) = (scratch(), free_port());
        let [store, peer] = [(); 2].map(|()| format!("http://127.0.0.1:{}", free_port()));
        let spawn = |program: &str, args: String| {
            let mut command = tool(program);
            command.current_dir(&dir).args(args.split_whitespace());
            Process::spawn(program, command)
        };
        let etcd = spawn(
            "etcd",
            format!(
                "--listen-client-urls={store} --advertise-client-urls={store} --listen-peer-urls={peer}
                --initial-advertise-peer-urls={peer} --initial-cluster=default={peer}"
            ),
        );
        for name in ["ca.crt", "server.crt", "server.key", "tokens.key"] {
            fs::copy(pem(name), dir.path().join(name)).unwrap();
        }
        fs::write(dir.path().join("users.csv"), "test-token,test,1,system:masters\n").unwrap();
        let process = spawn(
            "kube-apiserver",
            format!(
                "--etcd-servers={store} --bind-address=127.0.0.1 --advertise-address=127.0.0.1 --secure-port={port}
                --endpoint-reconciler-type=none --service-cluster-ip-range=10.0.0.0/24 --authorization-mode=RBAC
                --tls-cert-file=server.crt --tls-private-key-file=server.key --token-auth-file=users.csv
                --service-account-key-file=tokens.key --service-account-signing-key-file=tokens.key
                --service-account-issuer=https://127.0.0.1"
            ),
        );
        let server = Self { url: format!("https://127.0.0.1:{port}"), process, _etcd: etcd, dir };
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "test",
            "clusters": [{"name": "test", "cluster": {"server": server.url, "certificate-authority": "ca.crt"}}],
            "users": [{"name": "test", "user": {"token": "test-token"}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        });
        fs::write(server.dir.path().join("kubeconfig"), config.to_string()).unwrap();
        server.process.wait_until("it is ready", || (server.call("/readyz", None).0 == 200).then_some(()));
        server
    }

    /// GETs, or POSTs a body. Returns the status, which is 0 without an answer, and the body.
    fn call(&self, path: &str, body: Option<&Value>) -> (u16, String) {
        let mut curl = tool("curl");
        curl.args(["-q", "-s", "--noproxy", "*", "-w", "\n%{http_code}", "--cacert", &pem("ca.crt")]);
        curl.args(["-H", "Authorization: Bearer test-token", "-H", "Content-Type: application/json"]);
        curl.args(body.iter().flat_map(|_| ["--data-binary", "@-"])).arg(format!("{}{path}", self.url));
        let answer = output(curl, body.map(Value::to_string).unwrap_or_default()).stdout;
        let (body, status) = answer.rsplit_once('\n').unwrap();
        (status.parse().unwrap(), body.into())
    }

    #[track_caller]
    fn create(&self, path: &str, resource: &Value) {
        let (status, body) = self.call(path, Some(resource));
        assert_eq!(status, 201, "{body}");
    }

    /// Stands in for an operator's definition. It checks a resource's metadata, and not its `spec`.
    fn define(&self, group: &str, version: &str, kind: &str) {
        let plural = format!("{}s", kind.to_lowercase());
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let definition = json!({
            "metadata": {"name": format!("{plural}.{group}")},
            "spec": {
                "group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural},
                "versions": [{"name": version, "served": true, "storage": true, "schema": schema}],
            },
        });
        self.create("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", &definition);
        let listed = || self.call(&format!("/apis/{group}/{version}"), None).1.contains(&plural).then_some(());
        self.process.wait_until(&plural, listed);
    }

    fn config(&self) -> String {
        format!("--kubeconfig={}", self.dir.path().join("kubeconfig").display())
    }

    /// Installs the chart in a new namespace that enforces the restricted profile. Returns its first pod, as the
    /// StatefulSet's controller would ask for it: the profile is enforced on pods alone.
    fn install(&self, namespace: &str, values: &Value) -> Value {
        let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
        self.create("/api/v1/namespaces", &json!({"metadata": {"name": namespace, "labels": labels}}));
        helm(&["install", &self.config(), "--namespace", namespace, "--no-hooks", "tidemark"], values).ok();
        let (_, set) = self.call(&format!("/apis/apps/v1/namespaces/{namespace}/statefulsets/tidemark"), None);
        let mut pod = serde_json::from_str::<Value>(&set).unwrap()["spec"]["template"].take();
        pod["metadata"]["name"] = "tidemark-0".into();
        pod
    }
}

#[test]
fn kubernetes_accepts_the_chart_under_the_restricted_profile() {
    let server = ApiServer::start();
    server.create("/api/v1/namespaces/defaults/pods", &server.install("defaults", &json!({})));

    // The control: the profile does bite here.
    let lax = server.install("lax", &json!({"securityContext": {"allowPrivilegeEscalation": true}}));
    let (status, body) = server.call("/api/v1/namespaces/lax/pods", Some(&lax));
    assert!(status == 403 && body.contains("violates PodSecurity"), "{status}: {body}");

    server.define("monitoring.coreos.com", "v1", "ServiceMonitor");
    server.define("monitoring.coreos.com", "v1", "PrometheusRule");
    server.define("keda.sh", "v1alpha1", "ScaledObject");
    server.define("keda.sh", "v1alpha1", "TriggerAuthentication");
    server.define("kafka.strimzi.io", "v1", "KafkaTopic");
    server.define("kafka.strimzi.io", "v1", "KafkaUser");
    server.create("/api/v1/namespaces/everything/pods", &server.install("everything", &everything()));
    server.create("/api/v1/namespaces/everything/serviceaccounts", &json!({"metadata": {"name": "default"}}));
    let rendered = Rendered::with(&everything());
    let backup = &rendered.one("CronJob")["spec"]["jobTemplate"];
    for (number, owner) in rendered.all("Job").into_iter().chain([backup, rendered.one("Deployment")]).enumerate() {
        let mut pod = owner["spec"]["template"].clone();
        pod["metadata"]["name"] = format!("command-{number}").into();
        server.create("/api/v1/namespaces/everything/pods", &pod);
    }

    // Nothing runs Jobs here, so the hook never ends well, and Helm must not touch the pods.
    let (changed, path) =
        (json!({"topology": "application: other"}), "/apis/apps/v1/namespaces/defaults/statefulsets/tidemark");
    let before = server.call(path, None);
    let upgrade = helm(&["upgrade", &server.config(), "--namespace=defaults", "--timeout=2s", "tidemark"], &changed);
    assert!(upgrade.code == 1 && upgrade.stderr.contains("pre-upgrade hooks failed"), "{upgrade:#?}");
    assert_eq!(server.call("/apis/batch/v1/namespaces/defaults/jobs/tidemark-plan", None).0, 200);
    assert_eq!(server.call(path, None), before);
}
