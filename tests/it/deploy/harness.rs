//! The test support itself: other tests prove nothing if these do not hold.

use serde_json::json;

use crate::support::{App, Event, Proxy, Redis, Sentinels, Spread, scenario};

#[test]
fn the_tests_signer_writes_the_platforms_signature() {
    let genuine = &scenario("forged-terminal")[3];
    let event = Event::terminal("g", "m-1", true).with("id", "e-4").with("sequence", "2");
    assert_eq!(&event.with("time", "2026-12-01T09:00:03.000Z").signed("runner-1").line("responses"), genuine);
}

#[test]
fn records_come_back_as_they_were_produced() {
    let (app, lines) = (App::new("require"), scenario("forged-terminal"));
    app.produce(&lines, Spread::OnePartition);
    let read = app.read("responses");
    assert_eq!(read.len(), lines.len());
    for (message, line) in read.iter().zip(&lines) {
        assert_eq!(message.line()["payload"], line["payload"]);
        assert_eq!(message.line()["key"], line["key"]);
        assert_eq!(message.header("ce_signature"), line["headers"]["ce_signature"].as_str());
    }
    app.send("wakes", (0..1000).map(|n| Event::new("example", &n.to_string(), json!({"n": n}))));
    app.wait_for("wakes", "the last event", |event| event["n"] == 999);
    assert_eq!(app.read("wakes").len(), 1000);
}

#[test]
fn a_cut_proxy_passes_nothing_until_it_is_mended() {
    let (redis, proxy) = (Redis::start(&[]), Proxy::start());
    proxy.forward_to(redis.port);
    let client = redis::Client::open(("127.0.0.1", proxy.port)).unwrap();
    let ping = || redis::cmd("PING").exec(&mut client.get_connection()?);
    let mut open = client.get_connection().unwrap();
    proxy.cut();
    assert!(redis::cmd("PING").exec(&mut open).is_err() && ping().is_err());
    proxy.mend();
    assert!(ping().is_ok());
}

#[test]
fn a_failover_moves_the_master_and_keeps_its_data() {
    let sentinels = Sentinels::start();
    let first = sentinels.master();
    redis::pipe().set("k", "v").cmd("WAIT").arg(1).arg(0).exec(&mut first.connection().unwrap()).unwrap();
    sentinels.fail_over();
    assert_ne!(sentinels.master().port, first.port);
    assert_eq!(sentinels.master().command::<String>(&["GET", "k"]), "v");
    sentinels.wait_settled();
    assert_eq!(first.try_command::<()>(&["SET", "k", "w"]).unwrap_err().code(), Some("READONLY"));
}
