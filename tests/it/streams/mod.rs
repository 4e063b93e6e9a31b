//! Streams and tables on any topic, through the binary.

mod cases;
mod confluent;
mod examples;
mod offline;
mod registry;
mod running;
mod time;

use std::collections::BTreeMap;
use std::fs;

use serde_json::Value;

use crate::support::{App, Kafka, data, output};

/// An application with these keys beside its name, and the files of tests/data/schemas. Its sources exist.
fn app(topology: &str) -> App {
    let app = App::from_yaml(Kafka::shared(), &format!("application: a\npartitions: 2\ndead_letter: dead\n{topology}"));
    for file in fs::read_dir(data("schemas")).unwrap().flatten() {
        fs::copy(file.path(), app.dir.path().join(file.file_name())).unwrap();
    }
    app.create_sources(2);
    app
}

/// Sends record lines with `tidemark send`.
#[track_caller]
fn send(app: &App, lines: impl IntoIterator<Item = Value>) {
    let renamed = |mut line: Value| {
        line["topic"] = app.topic(line["topic"].as_str().unwrap()).into();
        format!("{line}\n")
    };
    output(app.command(&["send"]), lines.into_iter().map(renamed).collect::<String>()).ok();
}

/// The last value of each key, without those that are deleted.
fn table(changes: impl IntoIterator<Item = (String, Value)>) -> BTreeMap<String, Value> {
    let mut rows = BTreeMap::from_iter(changes);
    rows.retain(|_, value| !value.is_null());
    rows
}

/// A topic of JSON as a table.
fn rows(app: &App, topic: &str) -> BTreeMap<String, Value> {
    table(app.read(topic).iter().map(|change| (String::from_utf8_lossy(&change.key).into(), change.json())))
}

/// The reason and the detail of each dead letter.
fn dead_letters(app: &App) -> Vec<String> {
    let part = |letter: &crate::support::Message, name| letter.header(&format!("tidemark.{name}")).unwrap().to_owned();
    app.read("dead").iter().map(|letter| format!("{}: {}", part(letter, "reason"), part(letter, "detail"))).collect()
}
