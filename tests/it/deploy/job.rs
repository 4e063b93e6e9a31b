//! The main job in small, as proof that a deployment works.

use serde_json::json;

use crate::support::{App, Event, Instance};

/// Takes a new group through every stage and topic of the scenario topology: a forgery, a deadline, a digest, an ack.
pub fn run_job(app: &App, instance: &Instance, group: &str) {
    instance.wait_ready();
    let deadline = jiff::Timestamp::now() + jiff::SignedDuration::from_secs(1);
    let started = Event::started(group, json!({"expected": 2, "deadline_utc": deadline.to_string()}));
    app.send(
        "responses",
        [Event::terminal(group, "m-1", false), Event::terminal(group, "m-1", true).signed("runner-1")],
    );
    app.send("responses", [started.with("userkey", group).signed("bridge-1")]);

    let ledger =
        app.wait_for("ledger", "the completion", |event| event["group"] == group && event["status"] == "completed");
    let outcome = ["reason", "succeeded", "failed", "rejected"].map(|field| ledger[field].clone());
    assert_eq!(outcome, [json!("deadline"), json!(1), json!(0), json!(1)]);
    app.kafka
        .reader(&app.topic("dead-letters"))
        .find("the forgery", |letter| letter.header("ce_groupid") == Some(group));

    let digest = app.wait_for("digests", "the wake", |digest| digest["lane"] == group);
    let ack = json!({"lane": group, "upto": 1, "digest": digest["revision"]});
    app.send("acks", [Event::new("dev.tidemark.ack.v1", group, ack)]);
    assert_eq!(app.wait_for("watermarks", "the ack", |watermark| watermark["lane"] == group)["consumed_seq"], 1);
}
