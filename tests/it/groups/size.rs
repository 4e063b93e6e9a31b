//! The sizes that users bring.

use super::*;
use crate::support::output;

#[test]
fn a_result_of_a_megabyte_is_verified_and_its_forgery_is_a_dead_letter() {
    let app = App::new("require");
    let large = |member, succeeded| Event {
        data: json!({"text": "x".repeat(1_000_000)}).to_string(),
        ..Event::terminal("g", member, succeeded)
    };
    let events = [started("g", 1), large("m", false), large("m", true).signed("runner-1")];
    let lines = events.map(|event| format!("{}\n", event.line(&app.topic("responses"))));
    output(app.command(&["send"]), lines.concat()).ok();
    let _instance = app.run(&[]);
    reaches(&app, &json!({"reason": "all", "verified": 1, "rejected": 1}));
    assert!(app.read("dead-letters")[0].payload.as_ref().unwrap().len() > 1_000_000);
}

#[test]
fn a_group_of_a_hundred_thousand_completes_and_is_read_in_pages() {
    const MEMBERS: usize = 100_000;
    let app = App::new("prefer");
    let member = |n: usize| format!("m{n:06}");
    app.send("responses", [started("g", MEMBERS)]);
    app.send("responses", (0..MEMBERS).map(|n| Event::terminal("g", &member(n), n != 77_777)));
    let instance = app.run(&[]);
    for done in (1..=10).map(|tenth| tenth * MEMBERS as u64 / 10) {
        wait_for(&format!("{done} terminals"), || {
            let view = instance.get("/v1/groups/g?limit=0");
            view.status == 200 && view.json()["revision"].as_u64() > Some(done)
        });
    }
    let page = instance.get("/v1/groups/g?limit=2&after=m099996").json();
    assert_shows(&page, &json!({"reason": "all", "revision": MEMBERS + 1, "failed": 1, "next": "m099998"}));
    let failed = app.cli(&["group", "g", "--status", "failed", "--format", "json"]).json();
    assert_eq!((&failed["members"][0]["id"], &failed["next"]), (&json!("m077777"), &Value::Null));
}
