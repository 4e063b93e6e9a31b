//! The status page, as someone on call uses it.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use serde_json::json;

use super::browser::Browser;
use super::{app, wake};
use crate::support::{App, Event, Instance, Kafka, KafkaOptions, get, repository};

fn open(instance: &Instance, fragment: &str) -> Browser {
    let browser = Browser::start();
    browser.open(&format!("http://{}/{fragment}", instance.address()));
    browser
}

fn held(lanes: std::ops::Range<u32>) -> impl Iterator<Item = Event> {
    lanes.map(|n| wake(&format!("lane-{n:02}"), "1", "Disk is nearly full", None).with("time", "2026-12-01T09:00:00Z"))
}

#[test]
fn a_look_up_says_what_to_do_and_follows_what_is_done_without_taking_focus_or_selection() {
    let app = app();
    let instance = app.run(&[]);
    app.send("wakes", held(1..3));
    let browser = open(&instance, "#processor=lanes&key=lane-01");
    let found = browser.wait_for_text("#found", "tidemark release --lane lane-01 --seq 1 --locator JSON");
    assert!(found.contains("no ack passes these") && found.contains("--upto 1 --force --reason TEXT"), "{found}");
    browser.wait_until("document.querySelector('#found dl').getBoundingClientRect().top < innerHeight && scrollY > 0");

    browser.wait_for_text("#held", "lane-02");
    browser.run(
        "document.querySelector('#held a[href$=\"02\"]').focus(); document.querySelector('#found details').open = true",
    );
    let release = json!({"lane": "lane-01", "seq": 1, "locator": {"path": "disk.md"}});
    app.send("acks", [Event::new("dev.tidemark.release.v1", "lane-01", release).signed("operator-1")]);
    assert!(!browser.wait_for_text("#found", "Entries in the latest digest").contains("no ack passes"));
    browser.wait_until("!document.querySelector('#held').textContent.includes('lane-01')");
    let kept =
        browser.run("return [document.activeElement.textContent, document.querySelector('#found details').open]");
    assert_eq!(kept, json!(["lane-02", true]));

    browser.run("getSelection().selectAllChildren(document.querySelector('#held tbody'))");
    browser.wait_for_text("#frozen", "is not updated");
    app.send("wakes", held(3..4));
    browser.wait_for_text("#tiles", "in 2 lanes");
    assert!(!browser.wait_for_text("#held", "lane-02").contains("lane-03"));
    browser.run("getSelection().removeAllRanges()");
    browser.wait_for_text("#held", "lane-03");
    browser.wait_until("document.querySelector('#frozen').hidden");

    browser.enter("#key", "lane-03 ");
    browser.wait_for_text("#found", "--lane lane-03");
    for (fragment, words) in [
        ("processor=lnes&key=x", "which this application does not have"),
        ("lane=ops", "names no processor"),
        ("processor=lanes&key=lane-03&lmit=1", "did you mean limit?"),
        ("processor=groups&status=opne", "status must be open or completed"),
    ] {
        browser.run(&format!("location.hash = '{fragment}'"));
        browser.wait_for_text("#found", words);
    }
}

#[test]
fn lists_are_filtered_and_paged_both_ways_and_fit_a_phone() {
    let app = app();
    let instance = app.run(&[]);
    app.send("wakes", held(0..45));
    let members = (0..250).map(|n| Event::terminal("nightly", &format!("m-{n:03}"), n != 222).signed("runner-1"));
    let quick = Event::started("quick", json!({"expected": 1})).signed("bridge-1");
    app.send("responses", members.chain([quick, Event::terminal("quick", "m", true).signed("runner-1")]));
    let browser = open(&instance, "");

    browser.wait_for_text("#held", "25 more lanes");
    let mut seen = std::collections::BTreeSet::new();
    for (button, words) in
        [("", "25 more"), ("#held-next", "5 more lanes"), ("#held-next", ""), ("#held-previous", "5 more lanes")]
    {
        let before = browser.run("return document.querySelector('#held a').hash");
        if !button.is_empty() {
            browser.click(button);
            browser.wait_until(&format!("document.querySelector('#held a').hash !== {before}"));
        }
        let page = browser.wait_for_text("#held", words);
        seen.extend(page.split_whitespace().filter(|word| word.starts_with("lane-")).map(str::to_owned));
    }
    assert_eq!(seen.len(), 45);

    browser.click("#lists a[href$=lanes]");
    browser.wait_for_text("#found", "lane-44");
    browser.click("#lists a[href$=groups]");
    browser.wait_for_text("#found", "quick completed");
    browser.click("#filters option[value=open]");
    browser.wait_until("!document.querySelector('#found').textContent.includes('quick')");
    browser.click("#found a[href$=nightly]");
    for (link, member) in [("next", "m-199"), ("next", "m-249"), ("prev", "m-100"), ("prev", "m-000")] {
        browser
            .wait_until("document.querySelector('#found dl') && document.querySelector('#found').ariaBusy === 'false'");
        browser.click(&format!("#found a[rel={link}]"));
        browser.wait_for_text("#found", member);
    }
    browser.click("#filters option[value=failed]");
    assert!(!browser.wait_for_text("#found", "m-222").contains("m-000"));

    browser.as_phone(360);
    browser.run("location.hash = 'processor=lanes&key=lane-01'");
    browser.wait_for_text("#found", "tidemark release");
    let beyond = "return [...document.querySelectorAll('td, td *, .tile, dd, input, select, button')]
        .filter((it) => it.getBoundingClientRect().right > 360).map((it) => it.outerHTML.slice(0, 80))";
    assert_eq!(browser.run(beyond), json!([]));
}

#[test]
fn there_is_no_all_clear_while_a_task_is_missing_or_kafka_is_away() {
    let kafka = Kafka::start(KafkaOptions::default());
    let mut app = App::on(&kafka, "require");
    app.edit(|topology| topology["partitions"] = 2.into());
    let (first, second) = (app.run(&[]), app.run(&[]));
    let browser = open(&first, "");
    browser.wait_until("document.querySelectorAll('#instances .good').length === 2");
    browser.wait_until(
        "[...document.querySelectorAll('#instances [data-head=Tasks]')].every((it) => it.textContent !== '0')",
    );
    browser.wait_for_text("#health", "running");

    // With Kafka there, the other would take the tasks over too soon for a slow machine to see.
    second.kill();
    kafka.kill();
    browser.wait_for_text("#problems", "of the 16 tasks");
    assert!(browser.wait_for_text("#tiles", " / 16").contains("in the tasks that report"));
    browser.wait_for_text("#held", "more may be held");
    browser.wait_for_text("#health", "Kafka is away");
}

#[test]
fn the_page_works_behind_a_prefix_that_lacks_its_last_slash() {
    let app = app();
    let (instance, proxy) = (app.run(&[]), TcpListener::bind("127.0.0.1:0").unwrap());
    let (target, port) = (instance.address().to_owned(), proxy.local_addr().unwrap().port());
    std::thread::spawn(move || {
        for mut stream in proxy.incoming().flatten() {
            let target = target.clone();
            std::thread::spawn(move || {
                let head = Vec::from_iter(
                    BufReader::new(&stream).lines().map_while(Result::ok).take_while(|it| !it.is_empty()),
                );
                let path = head.first().and_then(|line| line.split(' ').nth(1)?.strip_prefix("/ops/tidemark"));
                let answer = path.and_then(|path| get(&target, if path.is_empty() { "/" } else { path }, &[]).ok());
                let text =
                    answer.map_or("HTTP/1.0 404 No\r\n\r\n".into(), |it| format!("{}\r\n\r\n{}", it.head, it.body));
                let _ = stream.write_all(text.as_bytes());
            });
        }
    });
    let browser = Browser::start();
    for end in ["", "/"] {
        browser.open(&format!("http://127.0.0.1:{port}/ops/tidemark{end}"));
        browser.wait_for_text("#tiles", "16 / 16");
    }
}

#[test]
#[ignore = "it writes the picture in the docs"]
fn draw_the_picture() {
    let kafka = Kafka::start(KafkaOptions::default());
    let app = App::on(&kafka, "require");
    let topology = std::fs::read_to_string(crate::support::data("scenarios/require.yaml")).unwrap();
    std::fs::write(app.topology_file(), topology.replace("partitions: 4", "partitions: 2")).unwrap();
    app.kafka.create_topics(&["responses", "wakes", "acks"], 2);
    let instances = ["tidemark-0", "tidemark-1"].map(|name| app.run(&["--instance", name]));
    let (producer, pull) = (app.kafka.producer(), json!({"repo": "acme/site", "issue": 12}));
    for wake in
        [wake("ops", "12", "Review the release notes", Some(pull)), wake("ops", "disk", "Disk is nearly full", None)]
    {
        producer.send("wakes", &wake);
    }
    producer.flush();
    let browser = open(&instances[0], "#processor=lanes&key=ops");
    browser.wait_for_text("#health", "entries held");
    browser.wait_for_text("#found", "tidemark release");
    browser.run("document.querySelector('#tasks').closest('section').hidden = true");
    std::fs::write(repository().join("docs/images/status.png"), browser.picture()).unwrap();
}
