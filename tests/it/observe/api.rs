//! The HTTP routes of a running instance.

use serde_json::{Value, json};

use super::{BEARER, app, call, encoded, list, run_guarded, wait_for_json, wake};
use crate::support::{Event, Proxy, get, wait_for};

/// The numbers of running tasks, for each instance that is listed.
fn running(cluster: &Value) -> Vec<usize> {
    let count = |instance: &Value| list(&instance["tasks"]).iter().filter(|task| task["state"] == "running").count();
    list(&cluster["instances"]).iter().map(count).collect()
}

#[test]
fn any_instance_answers_for_any_key_also_while_tasks_move() {
    let app = app();
    let first = app.run(&["--instance", "a"]);
    let keys = ["plain", "a/b", "100%", "%2F", "a b+c?d=e&f#g", "..", "{tag}", "größe 🌊"];
    app.send("wakes", keys.map(|lane| wake(lane, "1", "no locator", None)));
    app.send("responses", keys.map(|group| Event::frame(group, "m-1")));
    let routes =
        || keys.iter().flat_map(|key| ["lane", "group"].map(|of| (format!("/v1/{of}s/{}", encoded(key)), of, key)));
    for (path, of, key) in routes() {
        wait_for_json(&first, &path, |view| view[of] == *key);
    }

    let second = app.spawn(&["--instance", "b"]);
    wait_for_json(&second, "/v1/lanes/plain", |_| true);
    wait_for("the tasks to be shared", || {
        for instance in [&first, &second] {
            for (path, of, key) in routes() {
                assert_eq!(instance.get(&path).json()[of], *key);
            }
        }
        let running = running(&second.get("/v1/instances").json());
        running.len() == 2 && !running.contains(&0) && running.iter().sum::<usize>() == 16
    });

    let held = wait_for_json(&second, "/v1/held", |held| held["held_total"] == keys.len());
    assert!(keys.iter().all(|key| list(&held["keys"]).iter().any(|row| row["key"] == *key && row["held"] == 1)));
    let task = &second.tasks()[0];
    let fields = ["topic", "partition", "state", "epoch", "offset", "lag", "refusal"];
    assert!(fields.iter().all(|field| task.get(field).is_some()), "{task}");

    // The owner of half the keys is dead, and nobody has taken them over yet.
    first.kill();
    for (path, of, key) in routes() {
        assert_eq!(second.get(&path).json()[of], *key);
    }
    assert_eq!(second.get("/v1/processors/lanes?key=..").json()["held_wakes"][0]["reason"], "no_locator");
    for (path, status) in [("/v1/lanes/nobody", 404), ("/v1/lanes/plain?limit=many", 400), ("/v1/lanes/100%", 400)] {
        let response = second.get(path);
        assert_eq!((response.status, response.json()["error"].is_string()), (status, true), "{path}");
    }
    let refusal = call("POST", &format!("http://{}/v1/lanes/plain", second.address()), Some(&json!({"upto": 1})));
    assert!(refusal.unwrap_err().starts_with("405"));
}

#[test]
fn the_token_guards_all_but_the_probes() {
    let app = app();
    let instance = run_guarded(&app, &[]);
    let status = |path, headers: &[&str]| get(instance.address(), path, headers).unwrap().status;
    assert_eq!((status("/healthz", &[]), status("/readyz", &[])), (200, 200));
    let open = ["/", "/metrics", "/v1/tasks", "/v1/instances", "/v1/held", "/v1/topology"].map(|path| (path, 200));
    let absent =
        ["/v1/groups/g", "/v1/lanes/l", "/v1/processors/lanes/l", "/healthz/../metrics"].map(|path| (path, 404));
    for (path, admitted) in open.into_iter().chain(absent) {
        let refused = instance.get(path);
        assert_eq!((refused.status, status(path, &["Authorization: Bearer open"])), (401, 401), "{path}");
        assert!(refused.head.contains("www-authenticate: Bearer") && !refused.body.contains(&app.name), "{path}");
        assert_eq!(status(path, &[BEARER]), admitted, "{path}");
    }
    assert!(!instance.log().contains(super::TOKEN));
}

#[test]
fn with_redis_away_a_look_up_is_unavailable_and_the_instance_still_describes_itself() {
    let (mut app, proxy) = (app(), Proxy::start());
    proxy.forward_to(app.redis.port);
    app.redis_url = format!("redis://127.0.0.1:{}", proxy.port);
    let instance = app.run(&[]);
    app.send("wakes", [wake("ops", "1", "no locator", None)]);
    wait_for_json(&instance, "/v1/lanes/ops", |lane| lane["held_total"] == 1);

    proxy.cut();
    assert_eq!(instance.get("/v1/lanes/ops").status, 503);
    let cluster = instance.get("/v1/instances").json();
    assert!(cluster["incomplete"].is_string() && list(&cluster["instances"][0]["tasks"]).len() == 16, "{cluster}");
    assert_eq!(instance.get("/healthz").status, 200);

    proxy.mend();
    wait_for_json(&instance, "/v1/lanes/ops", |lane| lane["held_total"] == 1);
}
