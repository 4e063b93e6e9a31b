//! No restart or rebuild changes a ledger.

use super::*;
use crate::support::{Spread, scenario};

#[test]
fn a_forgery_loses_after_a_restart_and_after_redis_is_flushed() {
    let app = App::new("prefer");
    app.produce(&scenario("forged-terminal"), Spread::OnePartition);
    let mut instance = app.run(&["--instance", "only"]);
    let settled = json!({"group": "g", "revision": 5, "reason": "all", "succeeded": 2, "failed": 0});
    reaches(&app, &settled);
    app.wait_for("digests", "the group's wake", |digest| digest["observed_seq"] == 1);

    for (round, flush) in [(1, false), (2, true)] {
        assert!(instance.terminate().success());
        if flush {
            app.redis.flush();
        }
        instance = app.run(&["--instance", "only"]);
        wait_for_view(&app, "g", &json!({"revision": 4 + round, "succeeded": 2, "failed": 0}));
        // The forger tries again, and meets the verdict that was kept with the state.
        app.send("responses", [Event::terminal("g", "m-1", false)]);
        let next = reaches(&app, &json!({"revision": 5 + round}));
        assert_shows(&next, &json!({"failed": 0, "verified": 2, "conflicts": 1 + round}));
    }
    assert!(instance.terminate().success());
    assert_eq!(ledger(&app)["g"]["revision"], 7);
    assert_eq!((app.read("digests").len(), app.read("dead-letters").len()), (1, 0));
}
