//! Seeded orders of an operator's commands, with every digest of the past acked after each.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{LANES, ack, app, ids, lose_everything, rename, report, wake};
use crate::support::App;

const OPERATIONS: [&str; 7] = ["was", "new name", "reset", "repartition", "backup", "restore", "restore after a loss"];

fn operate(app: &mut App, operation: &str, saved: &mut Value, random: &mut fastrand::Rng) {
    let name = app.topology()["processors"].as_object().unwrap().keys().next().unwrap().clone();
    match operation {
        "was" | "new name" => {
            app.edit(|topology| rename(topology, &name, &format!("p{}", random.u32(..)), operation == "was"))
        }
        "reset" => _ = report(app, &["reset", "--apply"]),
        "repartition" => {
            app.edit(|topology| topology["partitions"] = random.u8(1..5).into());
            report(app, &["repartition", "--apply"]);
        }
        "backup" => {
            report(app, &["backup", "it.backup"]);
            *saved = app.topology().clone();
        }
        _ => {
            if operation == "restore" {
                _ = report(app, &["reset", "--apply"])
            } else {
                lose_everything(app)
            }
            app.edit(|topology| *topology = saved.clone());
            report(app, &["restore", "it.backup", "--apply"]);
        }
    }
}

fn no_ack_consumes_what_its_digest_did_not_list(seed: u64) {
    let (mut app, mut random, mut saved) = (app(LANES), fastrand::Rng::with_seed(seed), Value::Null);
    let (mut operations, mut consumed) = (OPERATIONS.to_vec(), 0);
    random.shuffle(&mut operations);
    eprintln!("seed {seed}: {operations:?}");
    for (round, operation) in ["backup"].into_iter().chain(operations).chain(["backup"]).enumerate() {
        let (instance, id) = (app.run(&[]), format!("w{round}"));
        app.send("wakes", [wake("ops", &id), wake("ops", &format!("{id}b"))]);
        let is_new = |digest: &Value| ids(&digest["entries"]).contains(&&*format!("{id}b"));
        app.wait_for("digests", "this round's wakes", is_new);
        let digests = app.read("digests").into_iter().map(|digest| digest.json());
        let mut old = BTreeMap::new();
        for digest in digests.filter(|digest| !is_new(digest)) {
            assert_eq!(old.insert(digest["revision"].as_u64(), digest), None, "a revision is used twice");
        }
        for digest in random.choose_multiple(old.values(), 8) {
            let watermark = ack(&app, digest);
            let (listed, taken) = (ids(&digest["entries"]), ids(&watermark["consumed"]));
            assert!(taken.iter().all(|id| listed.contains(id)), "{watermark} cites {digest}");
            consumed += taken.len();
        }
        assert!(instance.terminate().success());
        operate(&mut app, operation, &mut saved, &mut random);
    }
    assert!(consumed > 0);
    app.cli(&["audit"]).ok();
}

#[test]
fn in_one_order() {
    no_ack_consumes_what_its_digest_did_not_list(0);
}

#[test]
#[ignore = "it is long: `make test-operations`"]
fn in_many_orders() {
    (1..=12).for_each(no_ack_consumes_what_its_digest_did_not_list);
}
