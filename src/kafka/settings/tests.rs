//! The settings that clients get from what users write.

use std::collections::BTreeSet;
use std::io::{Read, Seek};
use std::os::fd::IntoRawFd;

use super::names::{ALIASES, RESERVED, meaning};
use super::*;

fn from(properties: &str) -> Result<Settings, String> {
    let mut settings = Settings::new("127.0.0.1:9092".into(), None);
    settings.read_properties(properties).map_err(|(line, why)| format!("{line}: {why}"))?;
    settings.finish()
}

#[track_caller]
fn own(properties: &str) -> Vec<String> {
    from(properties).unwrap().own.iter().map(|(key, value)| format!("{key}={value}")).collect()
}

#[track_caller]
fn refused(properties: &str, words: &str) -> String {
    let why = from(properties).err().unwrap_or_else(|| panic!("accepted: {properties}"));
    assert!(why.contains(words), "{properties}: {why}");
    why
}

fn clients(settings: &Settings) -> [ClientConfig; 5] {
    let producers = (settings.brief_writer(1 << 20), settings.transactional("id", 1 << 20));
    [settings.reader(), settings.paced_reader(Pace::Quick, true), settings.member("group"), producers.0, producers.1]
}

/// The rows of the linked librdkafka's table of global settings, and of topic settings: a name, and what it is an alias of.
fn librdkafkas_tables() -> [Vec<(String, Option<String>)>; 2] {
    let (mut file, mut text) = (tempfile::tempfile().unwrap(), String::new());
    // SAFETY: the stream owns its copy of the descriptor, and is closed once.
    unsafe {
        let stream = libc::fdopen(file.try_clone().unwrap().into_raw_fd(), c"w".as_ptr());
        rdkafka::bindings::rd_kafka_conf_properties_show(stream.cast());
        libc::fclose(stream);
    }
    file.rewind().and_then(|()| file.read_to_string(&mut text)).unwrap();
    let row = |line: &str| {
        let target = line.split_once("Alias for `").map(|(_, rest)| rest.split('`').next().unwrap().to_owned());
        Some((line.split_once(" | ")?.0.trim().to_owned(), target))
    };
    <[&str; 2]>::from(text.split_once("## Topic").unwrap()).map(|table| table.lines().filter_map(row).collect())
}

#[test]
fn every_spelling_that_librdkafka_takes_has_one_name() {
    let [global, topic] = librdkafkas_tables();
    let aliases = global.iter().chain(&topic).filter_map(|(alias, name)| Some((alias.as_str(), name.as_deref()?)));
    // Among the global settings this is no alias, and both of its names are reserved.
    let ours = ALIASES.into_iter().chain([("enable.auto.commit", "auto.commit.enable")]);
    assert_eq!(aliases.collect::<BTreeSet<_>>(), ours.collect());
    for (name, _) in global.iter().filter(|(_, target)| target.is_none()) {
        assert_eq!(canonical(name), name);
    }
    for (name, _) in &topic {
        assert_eq!(canonical(&format!("topic.{name}")), canonical(name));
    }
}

#[test]
fn the_later_of_two_spellings_wins_and_either_beats_a_default() {
    for (alias, name) in ALIASES.into_iter().chain([("topic.partitioner", "partitioner")]) {
        let [first, last] = match name {
            "request.required.acks" => continue,
            "compression.codec" => ["gzip", "lz4"],
            "partitioner" => ["random", "fnv1a"],
            _ => ["4", "3"],
        };
        for text in [format!("{alias}={first}\n{name}={last}"), format!("{name}={first}\n{alias}={last}")] {
            for config in clients(&from(&text).unwrap()) {
                assert_eq!((config.get(name), config.get(alias)), (Some(last), None), "{text}");
            }
        }
    }
    for config in clients(&Settings::default()) {
        assert_eq!(config.config_map().into_keys().find(|key| canonical(key) != *key), None);
    }
}

#[test]
fn a_setting_that_would_break_a_guarantee_is_refused_in_every_spelling() {
    for setting in ["auto.offset.reset=earliest", "acks=1", "request.required.acks=0", "enable.auto.commit=true"] {
        refused(setting, "guarantees");
        refused(&format!("topic.{setting}"), "guarantees");
    }
    refused("isolation.level=read_uncommitted", "it can only be read_committed");
    refused("enable.idempotence=maybe", "it can only be true");
    refused("group.id=mine", "`application`");
}

#[test]
fn a_reserved_setting_with_tidemarks_own_value_changes_nothing() {
    let samples = "acks=all\nacks=-1\ntopic.acks=ALL\nenable.idempotence=True\nenable.auto.commit=FALSE\n\
        isolation.level=READ_COMMITTED\ngroup.protocol=CLASSIC\nauto.offset.reset=none\n\
        partition.assignment.strategy=org.apache.kafka.clients.consumer.CooperativeStickyAssignor";
    assert_eq!(own(samples), [""; 0]);
}

#[test]
fn the_reserved_values_are_those_that_the_clients_have() {
    let [reader, _, member, _, producer] = clients(&Settings::default());
    for (key, value) in RESERVED {
        let client = match key {
            "group.protocol" | "partition.assignment.strategy" => &member,
            "delivery.report.only.error" | "enable.idempotence" | "request.required.acks" => &producer,
            _ => &reader,
        };
        assert_eq!(client.create_native_config().unwrap().get(key).unwrap(), meaning(key, value).unwrap(), "{key}");
    }
}

#[test]
fn the_users_message_limit_lifts_the_limit_on_a_fetch() {
    assert_eq!(
        from("message.max.bytes=20000000").unwrap().paced_reader(Pace::Quick, true).get("fetch.max.bytes"),
        None
    );
    assert!(Settings::default().paced_reader(Pace::Quick, true).get("fetch.max.bytes").is_some());
}

#[test]
fn a_short_poll_interval_shortens_the_session() {
    let member = from("max.poll.interval.ms=15000").unwrap().member("group");
    assert_eq!(member.get("session.timeout.ms"), Some("15000"));
}

#[test]
fn an_error_names_the_line_and_the_setting_and_no_secret() {
    for (text, words) in [
        ("# a comment\r\n\r\nsasl.pasword=hunter2", "3: librdkafka has no setting sasl.pasword"),
        ("session.timeout.ms='45000'", "without quotes"),
        ("sasl.password=\nhunter2", "2: a setting is written KEY=VALUE"),
        ("bootstrap.servers=SASL_SSL://me:hunter2@host:9093", "sasl.password"),
        ("sasl.jaas.config=a.PlainLoginModule required username='me' password='hunter2", "set sasl.username"),
        (r#"sasl.jaas.config=a.PlainLoginModule required username="me" password="hunter2\\";"#, "set sasl.username"),
        ("sasl.jaas.config=a.OAuthBearerLoginModule required clientSecret='hunter2';", "method=oidc"),
        ("sasl.jaas.config=hunter2 required;", "Java class"),
    ] {
        assert!(!refused(text, words).contains("hunter2"), "{text}");
    }
}

#[test]
fn a_properties_file_is_read_in_each_of_its_forms() {
    for text in [
        "sasl.username=me\nsasl.password=a=b: #c",
        "! note\\\r\n  sasl.username = me  \r\n\r\n\tsasl.password\t=\ta=b: #c\t\r\n",
        "sasl.username: me\rsasl.password:a=b: #c\r",
        "sasl.username me\n\u{feff}sasl.password  a=b: #c",
        "sasl.username=\\\n  me\nsasl.password=a=\\\nb: #\\ \n    c",
        "sasl.jaas.config=a.b.PlainLoginModule required \\\n  username=\"me\" \\\n  password='a=b: #c';",
        r#"sasl.jaas.config=a.b.ScramLoginModule required password\="a\=b\: #c" username = me ;"#,
    ] {
        assert_eq!(own(text), ["sasl.password=a=b: #c", "sasl.username=me"], "{text:?}");
    }
}

#[test]
fn a_password_keeps_its_backslashes() {
    for after in ["sasl.username=me", "\nsasl.username=me", "# note\nsasl.username=me"] {
        assert_eq!(own(&format!("sasl.password=a\\n\\\\b\\\n{after}")), [r"sasl.password=a\n\\b\", "sasl.username=me"]);
    }
}

#[test]
fn a_brokers_scheme_chooses_the_protocol() {
    let settings = from("bootstrap.servers=sasl_ssl://a:1/, SASL_SSL://[::1]:2,c\nsasl.mechanism=PLAIN").unwrap();
    assert_eq!((&*settings.brokers, &*settings.own[PROTOCOL]), ("a:1,[::1]:2,c", "SASL_SSL"));
    assert_eq!(own("bootstrap.servers=SSL://a:1\nsecurity.protocol=ssl"), ["security.protocol=ssl"]);
    for (brokers, words) in [
        ("SSL://a:1\nsecurity.protocol=PLAINTEXT", "security.protocol is PLAINTEXT"),
        ("SSL://a:1,PLAINTEXT://a:2", "both"),
        ("SASL_SSL://a:1", "needs sasl.mechanism"),
        ("https://a:1", "write HOST:PORT"),
        ("a:1;b:2", "commas"),
        ("\"a:1\"", "not HOST:PORT"),
        ("a:90920", "not HOST:PORT"),
        ("", "empty"),
    ] {
        refused(&format!("bootstrap.servers={brokers}"), words);
    }
}

#[test]
fn a_java_store_is_read_or_the_way_to_convert_it_is_named() {
    let dir = tempfile::tempdir().unwrap();
    let file = |name: &str, content: &[u8]| {
        std::fs::write(dir.path().join(name), content).unwrap();
        dir.path().join(name).display().to_string()
    };
    let (pem, jks) = (file("a.pem", b"-----BEGIN CERTIFICATE-----"), file("a.jks", b"\xfe\xed\xfe\xed\0"));
    let pkcs12 = file("pkcs12.jks", b"\x30\x82");
    assert_eq!(
        own(&format!("ssl.truststore.type=PEM\nssl.truststore.location={pem}")),
        [format!("ssl.ca.location={pem}")]
    );
    assert_eq!(own(&format!("ssl.keystore.location={pkcs12}")), [format!("ssl.keystore.location={pkcs12}")]);
    let both = [format!("ssl.certificate.location={pem}"), format!("ssl.key.location={pem}")];
    assert_eq!(own(&format!("ssl.keystore.location={pem}")), both);
    refused(&format!("ssl.keystore.location={jks}"), "keytool -importkeystore");
    for store in [jks.as_str(), "missing.jks"] {
        refused(&format!("ssl.truststore.password=x\nssl.truststore.location={store}"), "ssl.ca.location=ca.pem");
    }
}

#[test]
fn a_setting_of_java_alone_gets_its_remedy() {
    refused("max.request.size=1", "each topic's own limit");
    refused("buffer.memory=1", "set queue.buffering.max.kbytes");
    refused("sasl.jaas.config=a.IAMLoginModule required awsProfileName=\"p\";", "AWS_PROFILE");
    refused("sasl.mechanism=AWS_MSK_IAM\nsecurity.protocol=SASL_PLAINTEXT", "needs security.protocol=SASL_SSL");
    refused("key.serializer=a.StringSerializer", "remove it");
    refused("sasl.login.callback.handler.class=a.Handler", "sasl.oauthbearer.method=oidc");
    refused("sasl.jaas.config=com.sun.security.auth.module.Krb5LoginModule required;", "Kerberos");
}
