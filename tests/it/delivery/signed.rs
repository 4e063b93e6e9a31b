//! Someone who can write every output topic, and has no key.

use super::*;
use crate::support::{Message, Process, Spread};

fn with(digest: &Message, change: impl FnOnce(&mut Value)) -> Value {
    let mut line = digest.line();
    (line["topic"], line["payload"]) = ("digests".into(), digest.json());
    line["headers"] = digest.headers.iter().cloned().collect();
    change(&mut line);
    line
}

#[test]
fn no_reader_believes_a_forged_altered_or_replayed_digest() {
    let app = app();
    let _instance = run(&app);
    app.send("wakes", (1..=3).map(|id| wake("ops", id, true)));
    app.wait_for("digests", "the third", |digest| digest["revision"] == 3);
    let follower = Process::spawn("digest --follow", app.command(&["digest", "--lane", "ops", "--follow"]));
    follower.wait_for_log("digest 3:");
    assert!(cli(&app, "audit").ok().starts_with("Passed"));

    let genuine = app.read("digests");
    let forge = |line: &mut Value| {
        (line["payload"]["revision"], line["payload"]["entries"][0]["summary"]) = (999.into(), "Forged".into());
    };
    let resign = |source: &str, kid: &str| {
        let mut data = genuine[2].json();
        (data["revision"], data["entries"][0]["summary"]) = (998.into(), "Forged".into());
        Event::new("dev.tidemark.digest.v1", "ops", data).with("source", source).signed(kid).line("digests")
    };
    let mut unsigned = with(&genuine[2], forge);
    unsigned["headers"].as_object_mut().unwrap().remove("ce_signature");
    let source = format!("tidemark://{}/lanes", app.name);
    let of_another_step = resign(&source.replace("lanes", "groups"), PROCESSOR);
    let attacks =
        [unsigned, with(&genuine[2], forge), resign(&source, "runner-1"), of_another_step, with(&genuine[0], |_| {})];
    app.produce(&attacks, Spread::ByKey);
    app.send("wakes", [wake("ops", 4, true)]);

    follower.wait_for_log("digest 4:");
    let whys = ["it is not signed", "bad_signature", "not in the role processor", "its source is"];
    let (log, lines) = (follower.log(), Vec::from_iter(app.read("digests").iter().map(|it| it.line().to_string())));
    assert!(whys.iter().all(|why| log.contains(why)) && !log.contains("Forged") && !log.contains("digest 1:"), "{log}");
    let rendered = output(app.command(&["render"]), lines.join("\n"));
    assert!(whys.iter().chain(&["it is replayed"]).all(|why| rendered.stderr.contains(why)), "{rendered:?}");
    assert_eq!((rendered.stdout.matches("Lane ops").count(), rendered.stdout.contains("Forged")), (4, false));
    for command in ["render", "audit"] {
        let mut unchecked = app.command(&[command]);
        unchecked.env_remove("TIDEMARK_TOPOLOGY");
        assert_eq!(output(unchecked, lines.join("\n")).stderr.matches("signatures are not checked").count(), 1);
    }
    let last = output(app.command(&["render", "--last"]), lines[..lines.len() - 1].join("\n"));
    assert!(last.stdout.starts_with("Lane ops, digest 3:"), "{last:?}");
    let audit = cli(&app, "audit --format json");
    assert_eq!(json!([audit.code, audit.json()["unbelieved_total"], audit.json()["violations"]]), json!([1, 5, []]));

    let gap = output(app.command(&["audit", "--format", "json"]), [&*lines[0], &lines[2]].join("\n"));
    assert_eq!(json!([gap.code, gap.json()["violations"][0]["rule"]]), json!([1, "revision_gap"]));
}

#[test]
fn with_no_keys_a_made_up_revision_does_not_silence_a_follower() {
    let app = App::new("require");
    let _instance = app.run(&[]);
    app.send("wakes", [wake("ops", 1, true)]);
    app.wait_for("digests", "the first", |_| true);
    let follower = Process::spawn("digest --follow", app.command(&["digest", "--lane", "ops", "--follow"]));
    follower.wait_for_log("digest 1:");
    app.produce(&[with(&app.read("digests")[0], |line| line["payload"]["revision"] = 999.into())], Spread::ByKey);
    follower.wait_for_log("digest 999 is not believed");
    app.send("wakes", [wake("ops", 2, true)]);
    follower.wait_for_log("digest 2:");
}

#[test]
fn a_sink_signs_only_with_a_key_and_only_what_no_outsider_chose() {
    let mut app = app();
    let keyless = output(app.run_command(&[]), "");
    assert!(keyless.code == 2 && keyless.stderr.contains("give --key and --kid"), "{keyless:?}");

    let (acks, alarms) = (json!(["acks"]), app.topic("alarms"));
    app.edit(|topology| {
        topology["processors"]["once"] = json!({"type": "dedupe", "inputs": acks, "by": "event.id", "for": "1h"});
        topology["sinks"]["alarms"]["inputs"] = json!(["once"]);
    });
    let events = ["dev.tidemark.ack.v1", "dev.rossoctl.agent.response.v1", "com.example.order"]
        .map(|ty| Event::new(ty, "k", json!({"lane": "a", "upto": 0})));
    let lines = events.map(|event| event.line(&app.topic("acks")).to_string()).join("\n");
    let replayed =
        output(app.command(&["replay", "--format", "json", "--key", PROCESSOR, "--kid", PROCESSOR]), lines).ok();
    let written = crate::offline::json_lines(&replayed);
    let signed = Vec::from_iter(written.iter().filter(|line| line["topic"] == *alarms));
    assert!(matches!(&signed[..], [order] if order["headers"]["ce_signature"].is_string()), "{replayed}");
    assert!(replayed.contains("though no step made it"));

    app.edit(|topology| topology["processors"]["once"] = json!({"type": "filter", "inputs": acks, "where": "true"}));
    let refused = cli(&app, "validate");
    assert!(refused.code == 2 && refused.stderr.contains("could have anything signed"), "{refused:?}");
}
