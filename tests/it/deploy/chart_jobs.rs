//! The chart's Jobs, with the real binary on real servers.

use std::fs;

use serde_json::{Value, json};

use super::helm::Rendered;
use super::kubelet::{Pod, Secrets};
use crate::offline::assert_says;
use crate::support::{App, data};

#[test]
fn the_hooks_refuse_a_bad_topology_and_make_a_rollback_current_and_the_cron_job_backs_up() {
    let mut app = App::new("prefer");
    let secrets =
        Secrets::from([("keys", [("keys.json", fs::read_to_string(data("scenarios/keys.json")).unwrap())].into())]);
    let render = |app: &App| {
        Rendered::with(&json!({
            "topology": app.topology().to_string(), "keys": {"existingSecret": "keys"}, "kafka": {"brokers": app.brokers},
            "extraArgs": ["--threads", "1", "--redis", app.redis_url], "backup": {"enabled": true, "existingClaim": "backups"},
        }))
    };
    let job = |job: &Value, rendered: &Rendered| Pod::of(&job["spec"]["template"], rendered, &secrets).finish();
    let hook = |name: &str, rendered: &Rendered| job(rendered.named("Job", name), rendered);

    let first = render(&app);
    hook("tidemark-validate", &first).ok();
    let old = app.run(&[]);
    assert_says(&job(&first.one("CronJob")["spec"]["jobTemplate"], &first).ok(), &["/backups/", ".backup"]);

    app.edit(|topology| topology["processors"]["lanes"]["page"] = 7.into());
    hook("tidemark-plan", &render(&app)).ok();
    let new = app.run(&[]);
    old.wait_for_log("stands by");
    let hooks = &first.named("Job", "tidemark-plan")["metadata"]["annotations"]["helm.sh/hook"];
    assert_eq!(hooks, "pre-upgrade,pre-rollback");
    hook("tidemark-plan", &first).ok();
    new.wait_for_log("stands by");

    app.edit(|topology| topology["partitions"] = 5.into());
    assert_eq!(hook("tidemark-plan", &render(&app)).code, 1);
    app.edit(|topology| topology["processors"]["lanes"]["type"] = "lane".into());
    assert_says(&hook("tidemark-validate", &render(&app)).stderr, &["lane"]);
}
