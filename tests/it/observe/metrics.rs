//! The metrics, the alert rules and the dashboard, in a real Prometheus.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use serde_json::{Value, json};

use super::{BEARER, TOKEN, ack, app, call, encoded, forced_ack, list, run_guarded, settle, wake};
use crate::support::{Event, Instance, Process, free_port, get, output, repository, scratch, tool};

fn shipped(name: &str) -> PathBuf {
    repository().join("charts/tidemark/files").join(name)
}

struct Prometheus {
    process: Process,
    url: String,
    _dir: tempfile::TempDir,
}

impl Prometheus {
    fn scraping(instance: &Instance) -> Self {
        let (dir, address) = (scratch(), format!("127.0.0.1:{}", free_port()));
        let config = json!({
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [shipped("alerts.yaml")],
            "scrape_configs": [{
                "job_name": "tidemark",
                "authorization": {"credentials": TOKEN},
                "static_configs": [{"targets": [instance.address()]}],
            }],
        });
        fs::write(dir.path().join("prometheus.yml"), config.to_string()).unwrap();
        let mut command = tool("prometheus");
        command.current_dir(&dir).args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"]);
        command.arg(format!("--web.listen-address={address}"));
        Self { process: Process::spawn("prometheus", command), url: format!("http://{address}/api/v1"), _dir: dir }
    }

    /// Waits until an expression has a result.
    #[track_caller]
    fn wait_for(&self, expression: &str) {
        self.process.wait_until(expression, || {
            let answer = call("GET", &format!("{}/query?query={}", self.url, encoded(expression)), None).ok()?;
            list(&answer["data"]["result"]).first().cloned()
        });
    }
}

/// The names of tidemark's metrics in a text.
fn names_in(text: &str) -> BTreeSet<&str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    words.filter(|word| word.starts_with("tidemark_") || word.starts_with("process_")).collect()
}

#[test]
fn prometheus_takes_the_metrics_and_the_rules_and_the_first_force_is_an_alert() {
    let mut app = app();
    // Only a step with no state has metrics by step.
    app.edit(|it| it["processors"]["all"] = json!({"type": "filter", "inputs": ["wakes"], "where": "true"}));
    let instance = run_guarded(&app, &[]);
    let prometheus = Prometheus::scraping(&instance);
    prometheus.wait_for(r#"up == 1 and on () tidemark_notes_total{kind="forced"} == 0"#);

    let started = Event::started("secret-group", json!({"expected": 2})).signed("bridge-1");
    let terminal = |succeeded| Event::terminal("secret-group", "m-1", succeeded);
    app.send("responses", [started, terminal(false), terminal(true).signed("runner-1")]);
    app.send("wakes", [wake("secret-lane", "1", "first", None), wake("secret-lane", "2", "second", None)]);
    app.wait_for("digests", "both holds", |digest| digest["held_total"] == 2);
    settle(&app, ack("secret-lane", 1));
    settle(&app, forced_ack("secret-lane", 1));

    for expression in [
        r#"tidemark_events_total{stage="responses"} == 3"#,
        r#"tidemark_verdicts_total{stage="responses",verdict="verified"} == 2"#,
        r#"tidemark_verdicts_total{stage="responses",verdict="rejected"} == 1"#,
        r#"tidemark_step_records_total{step="all",result="received"} == 2"#,
        r#"tidemark_notes_total{kind="held"} == 2"#,
        r#"tidemark_notes_total{kind="clamped"} == 1"#,
        r#"tidemark_held_entries{stage="lanes"} == 1"#,
        r#"tidemark_held_oldest_age_seconds{stage="lanes"} > 0"#,
        r#"tidemark_tasks{state="running"} == 16"#,
        "count(tidemark_lag_records == 0) == 16",
        "tidemark_commit_duration_seconds_count > 0",
        "sum(tidemark_cache_lookups_total) > 0",
        r#"ALERTS{alertname="TidemarkAckForced",alertstate="firing"}"#,
        r#"ALERTS{alertname="TidemarkEventsRejected",alertstate="firing",reason="unsigned"}"#,
        r#"count(ALERTS{alertstate="firing"}) == 2"#,
    ] {
        prometheus.wait_for(expression);
    }
    let rules = call("GET", &format!("{}/rules", prometheus.url), None).unwrap();
    let rules = list(&rules["data"]["groups"][0]["rules"]);
    assert!(!rules.is_empty() && rules.iter().all(|rule| rule["health"] == "ok"), "{rules:#?}");

    let dashboard = fs::read_to_string(shipped("dashboard.json")).unwrap();
    let panels = serde_json::from_str::<Value>(&dashboard).unwrap()["panels"].take();
    for target in list(&panels).iter().flat_map(|panel| list(&panel["targets"])) {
        let expression = target["expr"].as_str().unwrap().replace("$application", &app.name);
        let expression = expression.replace("$__rate_interval", "5m").replace("$__range", "5m");
        // That one has series only during a restore.
        let or_none = if expression.contains("restore_progress") { " or vector(0)" } else { "" };
        prometheus.wait_for(&(expression + or_none));
    }

    let metrics = get(instance.address(), "/metrics", &[BEARER]).unwrap().body;
    assert!(!metrics.contains("secret-"), "no label is a group or a lane");
    let mut lint = tool("promtool");
    lint.args(["check", "metrics"]);
    output(lint, &metrics).ok();

    let served = names_in(&metrics);
    let manual = fs::read_to_string(repository().join("docs/observability.md")).unwrap();
    for text in [&dashboard, &fs::read_to_string(shipped("alerts.yaml")).unwrap(), &manual] {
        let unknown = &names_in(text) - &served;
        assert!(unknown.is_empty(), "/metrics has no {unknown:?}");
    }
    let described = metrics.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next());
    let undocumented = &described.collect() - &names_in(&manual);
    assert!(undocumented.is_empty(), "the manual lacks {undocumented:?}");
}

#[test]
fn each_slow_alert_fires_for_its_cause_and_not_before() {
    let mut command = tool("promtool");
    command.args(["test", "rules"]).arg(repository().join("tests/it/observe/alerts.yaml"));
    output(command, "").ok();
}
