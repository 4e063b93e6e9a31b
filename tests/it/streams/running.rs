//! What an operator does with a running job: look rows up, watch it, and redrive its dead letters.

use serde_json::{Value, json};

use super::{app, dead_letters, rows, send};
use crate::observe::browser::Browser;
use crate::observe::collector::Collector;
use crate::offline::assert_says;
use crate::support::{App, Instance, wait_for};

const HOSTILE: &str = "<img src=x onerror=alert(1)>/\u{1b}[2J";

fn sales() -> App {
    app("
sources: {sales: {topic: sales, format: json}}
processors:
  paid: {type: filter, inputs: [sales], where: value.amount > 0}
  named: {type: map, inputs: [paid], key: value.shop}
  totals: {type: aggregate, inputs: [named], fields: {sales: count, total: {sum: value.amount}}}
sinks: {totals: {topic: totals, inputs: [totals], format: json}}")
}

fn sale(shop: &str, amount: impl Into<Value>) -> Value {
    json!({"topic": "sales", "payload": {"shop": shop, "amount": amount.into()}})
}

fn keys(page: &Value) -> Vec<&str> {
    page["rows"].as_array().unwrap().iter().map(|row| row["key"].as_str().unwrap()).collect()
}

#[test]
fn any_instance_the_command_and_the_page_look_up_and_list_a_table() {
    let app = sales();
    let instances = [app.run(&[]), app.run(&[])];
    let shops = (0..150).map(|shop| sale(&format!("shop-{shop:03}"), shop + 1));
    send(&app, shops.chain([sale("shop-007", 0.5), sale(HOSTILE, 1), sale("", 1)]));
    wait_for("every row", || instances[0].get("/v1/tables/totals?limit=1000").body.matches("\"key\"").count() == 152);
    wait_for("the last sale", || instances[0].get("/v1/tables/totals/shop-007").body.contains("8.5"));

    for instance in &instances {
        let get = |path: &str| {
            instance
                .wait_until(path, || Some(instance.get(&format!("/v1/tables/{path}"))).filter(|it| it.status != 503))
        };
        assert_eq!(get("totals/shop-007").json()["value"], json!({"sales": 2, "total": 8.5}));
        let page = get("totals?prefix=shop-14&limit=6").json();
        assert_eq!(keys(&page), ["shop-140", "shop-141", "shop-142", "shop-143", "shop-144", "shop-145"]);
        let page = get(&format!("totals?prefix=shop-14&after={}", page["next"].as_str().unwrap())).json();
        assert_eq!((keys(&page).len(), &page["next"]), (4, &Value::Null));
        assert_eq!(get("totals?key=").json()["key"], "");
        assert_eq!(["totals/nobody", "paid", "totals?limit=0"].map(|path| get(path).status), [404, 404, 400]);
    }

    assert_eq!(app.cli(&["table", "totals", "shop-007", "--format", "json"]).json()["value"]["total"], 8.5);
    let listed = app.cli(&["table", "totals", "--limit", "2"]).ok();
    assert_says(&listed, &["KEY TIME VALUE", "<img src=x", "shop-000", "--after the key \"shop-000\""]);
    assert!(!listed.contains('\u{1b}'), "{listed:?}");
    assert_eq!([["totals", "nobody"], ["paid", "a"]].map(|[step, key]| app.cli(&["table", step, key]).code), [1, 2]);

    let browser = Browser::start();
    browser.open(&format!("http://{}/#processor=totals", instances[1].address()));
    assert!(!browser.wait_for_text("#found", "<img src=x").contains("shop-149"));
    assert_eq!(browser.run("return document.querySelectorAll('main img').length"), 0);
    browser.click("#found a[rel=next]");
    browser.wait_for_text("#found", "shop-149");
    browser.enter("#key", "shop-007");
    browser.wait_for_text("#found", "8.5");
}

#[test]
fn a_trace_goes_on_through_each_step_and_each_has_its_counts() {
    const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";
    let (app, collector) = (sales(), Collector::start());
    let mut command = app.run_command(&[]);
    command.env("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.url).env("OTEL_BSP_SCHEDULE_DELAY", "100");
    command.env("NO_PROXY", "127.0.0.1");
    let (instance, mut traced) = (Instance::spawn("tidemark run, traced", command), sale("north", 5));
    traced["headers"] = json!({"traceparent": format!("00-{TRACE}-00f067aa0ba902b7-01")});
    send(&app, [sale("north", 0), sale("north", "five"), traced]);

    let total = app.kafka.reader(&app.topic("totals")).find("the total", |_| true);
    let (mut at, mut chain) = (total.header("traceparent").unwrap()[36..52].to_owned(), Vec::new());
    while at != "00f067aa0ba902b7" {
        let span = collector.wait_for(&format!("the span after {chain:?}"), |span| hex::encode(&span.span_id) == at);
        assert_eq!(hex::encode(&span.trace_id), TRACE);
        at = hex::encode(&span.parent_span_id);
        chain.push(span.name.replace(&app.name, "app"));
    }
    assert_eq!(chain, ["process app-totals-input", "step named", "step paid", "process app.sales"]);

    for count in [
        r#"step="paid",result="received"} 3"#,
        r#"step="paid",result="sent"} 1"#,
        r#"step="paid",result="failed"} 1"#,
        r#"step="named",result="sent"} 1"#,
        r#"stage="sales",reason="expression"} 1"#,
        r#"stage="totals"} 1"#,
    ] {
        instance.wait_until(count, || instance.get("/metrics").body.contains(count).then_some(()));
    }
}

#[test]
fn a_record_on_which_an_expression_failed_is_redriven_once_that_is_mended() {
    let mut app = sales();
    let first = app.run(&[]);
    send(&app, [sale("north", "5"), sale("north", 2)]);
    app.wait_for("totals", "the sound sale", |row| row["total"] == 2);
    assert_says(&dead_letters(&app).concat(), &["expression", "paid", "where", "a string"]);
    assert!(first.terminate().success());
    assert!(!first.log().contains("Failed to close"), "{}", first.log());

    app.edit(|topology| {
        topology["processors"]["paid"]["where"] = "int(value.amount) > 0".into();
        topology["processors"]["totals"]["fields"]["total"]["sum"] = "int(value.amount)".into();
    });
    app.cli(&["plan", "--apply", "--accept", "totals"]).ok();
    let _second = app.run(&[]);
    let report = app.cli(&["redrive", "--reason", "expression", "--apply"]).ok();
    app.wait_for("totals", "both sales", |row| row["total"] == 7);
    let since = report.split_whitespace().skip_while(|word| *word != "--since").nth(1).unwrap();
    assert_says(&app.cli(&["redrive", "--reason", "expression", "--apply", "--since", since]).ok(), &["Sent 0 back"]);
    assert_eq!(rows(&app, "totals")["north"], json!({"sales": 2, "total": 7}));
}

#[test]
fn redrive_leaves_what_another_branch_has_had_and_sends_what_none_has() {
    let mut app = app("
sources: {shared: {topic: shared, format: json}, alone: {topic: alone, format: json}}
processors:
  large: {type: filter, inputs: [shared], where: value.size > 1}
  items: {type: flat_map, inputs: [alone], each: value.items}
sinks: {out: {topic: out, inputs: [shared, large, items], format: json}}");
    let first = app.run(&[]);
    send(&app, ["shared", "alone"].map(|topic| json!({"topic": topic, "payload": {"parts": [1, 2]}})));
    wait_for("both dead letters", || app.read("dead").len() == 2);
    assert!(first.terminate().success());
    app.edit(|topology| {
        topology["processors"]["large"]["where"] = "has(value.size)".into();
        topology["processors"]["items"]["each"] = "value.parts".into();
    });
    let report = app.cli(&["redrive", "--reason", "expression", "--apply"]);
    assert_says(&report.stdout, &["would get it twice"]);
    assert_eq!(["shared", "alone"].map(|topic| app.read(topic).len()), [1, 2]);
}

#[test]
fn a_record_from_the_future_does_not_hold_its_rows_time_and_a_key_is_found_in_any_spelling() {
    let app = app("
sources: {sales: {topic: sales, format: json, time: value.at}}
processors:
  totals: {type: aggregate, inputs: [sales], by: {shop: value.shop, kind: 1}, fields: {sales: count}}
  counts: {type: map, inputs: [totals], value: value.sales}
sinks: {counts: {topic: counts, inputs: [counts], format: json}}");
    let _instance = app.run(&[]);
    let at = |at: &str| json!({"topic": "sales", "payload": {"shop": "north", "at": at}});
    send(&app, [at("2999-01-01T00:00:00Z"), at(&jiff::Timestamp::now().to_string())]);
    app.wait_for("counts", "the second count", |count| *count == 2);
    let row = || app.cli(&["table", "totals", r#"{"shop": "north", "kind": 1}"#, "--format", "json"]);
    wait_for("the row", || row().stdout.contains(r#""sales":2"#));
}

#[test]
fn a_row_is_forgotten_after_its_retention() {
    let mut app = sales();
    app.edit(|topology| topology["processors"]["totals"]["retention"] = "1s".into());
    let instance = app.run(&[]);
    send(&app, [sale("north", 5)]);
    app.wait_for("totals", "the row", |row| row["total"] == 5);
    let has_state = || !app.redis.command::<Vec<String>>(&["KEYS", "*:k:north"]).is_empty();
    let has_fired =
        || instance.get("/metrics").body.lines().any(|it| it.contains("timers_total") && it.ends_with(" 1"));
    wait_for("the row to go", || has_fired() && !has_state());
    assert_eq!(instance.get("/v1/tables/totals/north").status, 404);
    send(&app, [sale("north", 2)]);
    app.wait_for("totals", "a new row", |row| *row == json!({"sales": 1, "total": 2}));
}
