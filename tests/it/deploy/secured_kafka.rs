//! The job on a broker with SASL_SSL and the least ACLs.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::process::Command;
use std::{fs, thread};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::json;

use super::job::run_job;
use super::pki::pem;
use super::secured_broker::{BROKER, CONSUMER, LATECOMER, PASSWORD, USER, described_acls, token};
use crate::support::{App, Event, Instance, get, output, wait_for};

/// Adds SASL_SSL with `settings` on top.
fn secured(mut command: Command, settings: &[&str]) -> Command {
    let ca = format!("ssl.ca.location={}", pem("ca.crt"));
    for setting in ["security.protocol=SASL_SSL", &ca].iter().chain(settings) {
        command.args(["--kafka", setting]);
    }
    command
}

fn plain(command: Command, user: &str, password: &str) -> Command {
    let mut command = secured(command, &["sasl.mechanism=PLAIN", &format!("sasl.username={user}")]);
    command.env("TIDEMARK_KAFKA_SASL_PASSWORD", password);
    command
}

/// A token endpoint for OAuth's client-credentials flow. Returns its URL.
fn serve_tokens() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/token", listener.local_addr().unwrap());
    let credentials = STANDARD.encode(format!("{USER}:{PASSWORD}"));
    let granted = json!({"access_token": token(), "token_type": "Bearer"}).to_string();
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let mut reader = BufReader::new(&stream);
            let head: Vec<_> =
                (&mut reader).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
            let length = head.iter().find_map(|line| line.strip_prefix("Content-Length: ")?.parse().ok());
            let _ = reader.read_exact(&mut vec![0; length.unwrap_or(0)]);
            let known = head.iter().any(|line| line.ends_with(&credentials));
            let (status, body) = if known { ("200 OK", granted.as_str()) } else { ("401 Unauthorized", "{}") };
            let _ = write!(stream, "HTTP/1.0 {status}\r\nContent-Type: application/json\r\n\r\n{body}");
        }
    });
    url
}

#[test]
fn the_job_runs_with_each_mechanism_and_only_the_described_acls() {
    let app = BROKER.app();
    BROKER.grant_described(USER, &app);
    let file = |name: &str, text: String| fs::write(app.dir.path().join(name), text).unwrap();
    let token = token();
    file("password", format!("{PASSWORD}\n"));
    file("token", format!("{token}\n"));
    file(
        "client.properties",
        format!("sasl.mechanism=SCRAM-SHA-256\r\nsasl.username={USER}\r\nsasl.password={PASSWORD}\r\n"),
    );
    let (brokers, ca) = (&app.brokers, pem("ca.crt"));
    file(
        "java.properties",
        format!(
            "bootstrap.servers=127.0.0.1:1\nsasl.mechanism : PLAIN\nacks=all\nssl.truststore.type=PEM\n\
            ssl.truststore.location={ca}\nsasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule \
            required \\\n  username='{USER}' \\\n  password='{PASSWORD}';\n"
        ),
    );
    let (user, client) = (format!("sasl.username={USER}"), format!("sasl.oauthbearer.client.id={USER}"));
    let endpoint = format!("sasl.oauthbearer.token.endpoint.url={}", serve_tokens());
    let oauth = "sasl.mechanism=OAUTHBEARER";
    let oidc = [oauth, "sasl.oauthbearer.method=oidc", &endpoint, &client, "sasl.oauthbearer.client.secret=@password"];

    let run = |args: &[&str]| app.run_command(args);
    for (name, command) in [
        ("plain-from-the-environment", plain(run(&[]), USER, PASSWORD)),
        ("scram-from-properties", secured(run(&["--kafka-config", "client.properties"]), &[])),
        ("scram-from-a-file", secured(run(&[]), &["sasl.mechanism=SCRAM-SHA-512", &user, "sasl.password=@password"])),
        ("java", run(&["--kafka-config", "java.properties", "--brokers", &format!("SASL_SSL://{brokers}")])),
        ("oauth-from-a-file", secured(run(&["--kafka-token-file", "token"]), &[oauth])),
        ("oauth-from-an-endpoint", secured(run(&[]), &oidc)),
    ] {
        let instance = Instance::spawn(name, command);
        run_job(&app, &instance, name);
        assert!(instance.terminate().success());
        assert!(!instance.log().contains(PASSWORD) && !instance.log().contains(&token), "{name} logged a secret");
    }

    // Purging is the one use of Delete, and a short run never gets to it.
    let _instance = Instance::spawn("the purger", plain(run(&[]), USER, PASSWORD));
    wait_for("the input topic to be purged", || app.kafka.read(&format!("{}-groups-input", app.name)).is_empty());
    assert_eq!(BROKER.denials(USER), Vec::<String>::new());
}

/// `run` must say `cause` and not be ready, and `send` must fail with it. Neither may show `password`.
/// Returns the instance, which keeps trying.
fn assert_refused(app: &App, secure: impl Fn(Command) -> Command, cause: &str, password: &str) -> Instance {
    let instance = Instance::spawn("a refused instance", secure(app.run_command(&[])));
    instance.wait_until(cause, || instance.log().to_lowercase().contains(cause).then_some(()));
    assert!(!get(instance.address(), "/readyz", &[]).is_ok_and(|answer| answer.status == 200));

    let line = json!({"topic": app.topic("wakes"), "key": "k", "headers": {}, "payload": "{}"});
    let sent = output(secure(app.command(&["send"])), line.to_string());
    assert!(sent.code == 1 && sent.stderr.to_lowercase().contains(cause), "{sent:#?}");
    assert!(!instance.log().contains(password) && !sent.stderr.contains(password));
    instance
}

#[test]
fn a_wrong_password_is_named_and_not_shown() {
    let wrong = "wr0ng-passw0rd";
    assert_refused(&BROKER.app(), |command| plain(command, USER, wrong), "invalid username or password", wrong);
}

#[test]
fn a_broker_of_an_unknown_authority_is_refused() {
    let stranger = format!("ssl.ca.location={}", pem("stranger.crt"));
    let secure = |command| {
        let mut command = plain(command, USER, PASSWORD);
        command.args(["--kafka", &stranger]);
        command
    };
    assert_refused(&BROKER.app(), secure, "certificate", PASSWORD);
}

#[test]
fn a_missing_acl_is_named_and_the_manuals_acls_are_enough() {
    let app = BROKER.app();
    let instance = assert_refused(&app, |command| plain(command, LATECOMER, PASSWORD), "authoriz", PASSWORD);
    assert!(!BROKER.denials(LATECOMER).is_empty());
    BROKER.grant_described(LATECOMER, &app);
    run_job(&app, &instance, "ops");

    let [acks, digests, watermarks] = ["acks", "digests", "watermarks"].map(|topic| app.topic(topic));
    BROKER.grant(CONSUMER, &format!("--operation=Write --topic={acks}"));
    BROKER.grant(CONSUMER, &format!("--operation=Read --topic={digests} --topic={watermarks}"));
    output(plain(app.command(&["ack", "--lane=ops", "--upto=1"]), CONSUMER, PASSWORD), "").ok();

    assert!(instance.terminate().success());
    let internal = format!("--resource-pattern-type=prefixed --topic={0}- --group={0}", app.name);
    BROKER.grant(LATECOMER, &format!("--operation=Delete {internal}"));
    output(plain(app.command(&["reset", "--apply"]), LATECOMER, PASSWORD), "").ok();
}

#[test]
fn a_sink_that_may_not_be_written_is_named_and_tried_ever_more_slowly() {
    let app = BROKER.app();
    let (letters, mut acls) = (app.topic("dead-letters"), described_acls(&app));
    for acl in acls.iter_mut().filter(|acl| acl.name == letters) {
        acl.operations.retain(|one| one != "Write");
    }
    BROKER.grant_all(CONSUMER, acls);
    let command = plain(app.run_command(&["--instance", "pod"]), CONSUMER, PASSWORD);
    let instance = Instance::spawn("an instance that may write no dead letter", command);
    instance.wait_ready();
    app.send("responses", [Event::terminal("early", "m-1", false)]);
    let unready = || get(instance.address(), "/readyz", &[]).ok().filter(|answer| answer.status != 200);
    let why = instance.wait_until("the cause", unready).body;
    assert!(why.contains("authorization failed") && why.contains(&letters), "{why}");
    // That is said after 15 s, in which tries with no pause would use over 100 ids.
    assert!(app.kafka.noted_serial(&app.name, "pod/ingest").unwrap() < 40);

    BROKER.grant(CONSUMER, &format!("--operation=Write --topic={letters}"));
    run_job(&app, &instance, "ops");
}

#[test]
fn without_the_acls_that_a_repair_needs_it_warns_and_runs() {
    let app = BROKER.app();
    let (in_doubt, digests) = (format!("{}-in-doubt", app.name), app.topic("digests"));
    let (later, mut acls): (Vec<_>, Vec<_>) = described_acls(&app).into_iter().partition(|acl| acl.name == in_doubt);
    acls.iter_mut().filter(|acl| acl.name == digests).for_each(|acl| acl.operations.retain(|one| one != "Read"));
    BROKER.grant_all(CONSUMER, acls);
    let run = || Instance::spawn("an instance with few rights", plain(app.run_command(&[]), CONSUMER, PASSWORD));
    let instance = run();
    run_job(&app, &instance, "first");
    instance.wait_for_log(&format!("without topic {in_doubt}"));
    assert!(instance.terminate().success());

    // Doubts of which only the sink can tell, in a topic that it may not read at first.
    app.kafka.create_topics(&[&in_doubt], 3);
    BROKER.grant(CONSUMER, &format!("--operation=Write --topic={in_doubt}"));
    let (digest, ledger) = (&app.read("digests")[0], &app.read("ledger")[0]);
    (0..4).for_each(|partition| app.doubt(&app.topic("wakes"), partition, &[digest]));
    let instance = run();
    run_job(&app, &instance, "second");
    instance.wait_for_log("cannot learn of other instances' transactions in doubt");
    assert!(instance.terminate().success());

    BROKER.grant_all(CONSUMER, later);
    let instance = run();
    run_job(&app, &instance, "third");
    let is_warning = |line: &&str| line.contains(&format!("cannot check {digests}")) && line.contains("authoriz");
    wait_for("each task to warn", || instance.log().lines().filter(is_warning).count() >= 4);
    assert!(instance.terminate().success());

    // Where the ledger shows a tear, going on would lose or repeat records.
    app.doubt(&app.topic("wakes"), 0, &[digest, ledger]);
    let instance = run();
    instance.wait_for_log(&format!("grant Read on {digests}"));
    BROKER.grant(CONSUMER, &format!("--operation=Read --topic={digests}"));
    instance.wait_for_log("Kafka committed only a part of a transaction; 0 records");
}
