//! YAML topology tests: records in, expected records out.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::compare::{Expected, even_null, outline};
use super::{Driver, Input, Output, stand_in_keys};
use crate::record::Time;
use crate::record::lines::{Line, LineReader};
use crate::topology::yaml::{self, Node};
use crate::topology::{self, Environment, Registry};
use crate::trust::Keys;

/// The most records that a failure lists for one topic.
const MAX_LISTED: usize = 10;

#[derive(Deserialize)]
struct File {
    topology: Option<PathBuf>,
    #[serde(default)]
    env: BTreeMap<String, String>,
    /// Key ids that get a stand-in key though no role names them.
    #[serde(default)]
    keys: Vec<String>,
    /// Reads the topology's own key file, for records that were really signed.
    #[serde(default)]
    real_keys: bool,
    tests: Vec<Test>,
}

#[derive(Deserialize)]
struct Test {
    name: String,
    #[serde(default)]
    env: BTreeMap<String, String>,
    input: Vec<Item>,
    now: Option<String>,
    /// For a topic, all its records in order.
    #[serde(default)]
    expect: BTreeMap<String, Vec<Expected>>,
    #[serde(default)]
    expect_last: BTreeMap<String, Expected>,
}

/// An event (`type`), a record as it stands (`payload` or `headers` alone), a `file` of record lines, or a time to go on to.
#[derive(Deserialize)]
struct Item {
    advance: Option<String>,
    file: Option<PathBuf>,
    topic: Option<String>,
    partition: Option<u32>,
    offset: Option<u64>,
    ts: Option<i64>,
    key: Option<String>,
    headers: Option<Value>,
    #[serde(default, deserialize_with = "even_null")]
    payload: Option<Value>,
    #[serde(rename = "type")]
    ty: Option<String>,
    time: Option<String>,
    #[serde(default)]
    attributes: BTreeMap<String, String>,
    data: Option<Value>,
    signed_by: Option<String>,
}

/// How one test went. It passed if it has no failures.
#[derive(Serialize)]
pub(crate) struct Outcome {
    pub name: String,
    pub failures: Vec<Failure>,
}

#[derive(Serialize)]
pub(crate) struct Failure {
    /// Of the expectation, in the test file.
    pub line: usize,
    pub message: String,
    /// The records that were written instead.
    pub written: Vec<String>,
}

/// A file of tests.
pub(crate) struct Suite<'a> {
    path: &'a Path,
    root: Node,
    file: File,
}

impl<'a> Suite<'a> {
    pub fn read(path: &'a Path) -> Result<Self, String> {
        let root = yaml::parse(&yaml::read_file(path)?).map_err(|problem| problem.in_file(path))?;
        if root.child("application").is_some() {
            return Err(format!("{}: this is a topology; name a file that has `tests`", path.display()));
        }
        let suite = Self { file: root.read().map_err(|problem| problem.in_file(path))?, path, root };
        if suite.file.tests.is_empty() {
            return Err(suite.mistake(&["tests"], "list at least one"));
        }
        Ok(suite)
    }

    /// The topology that the file names.
    pub fn topology(&self) -> Option<PathBuf> {
        self.file.topology.as_deref().map(|topology| self.beside(topology))
    }

    /// Runs each test on a fresh driver. An error is a mistake in the tests or the topology.
    pub fn run(&self, topology: &Path, registry: &Registry) -> Result<Vec<Outcome>, String> {
        let own = registry.own_topology(topology);
        let text = if own.is_none() { yaml::read_file(topology)? } else { String::new() };
        let run = |(index, test): (usize, &Test)| {
            let variable = |name: &str| {
                let set = test.env.get(name).or(self.file.env.get(name));
                set.cloned().or_else(|| std::env::var(name).ok())
            };
            let keys = |file: &Path, roles| match self.file.real_keys {
                true => Keys::load(file, roles),
                false => stand_in_keys(roles, &self.file.keys),
            };
            let environment = Environment { variables: &variable, keys: &keys };
            let checked = own.clone().map_or_else(|| topology::parse(&text, topology, registry, environment), Ok)?;
            let failures = self.run_one(&index.to_string(), test, Driver::of(&checked))?;
            Ok(Outcome { name: test.name.clone(), failures })
        };
        self.file.tests.iter().enumerate().map(run).collect()
    }

    fn beside(&self, path: &Path) -> PathBuf {
        self.path.parent().unwrap_or(Path::new("")).join(path)
    }

    fn mistake(&self, path: &[&str], why: impl Into<String>) -> String {
        self.root.problem(path, why).in_file(self.path)
    }

    fn run_one(&self, index: &str, test: &Test, mut driver: Driver) -> Result<Vec<Failure>, String> {
        let mistake = |path: &[&str], why: String| self.mistake(&[&["tests", index], path].concat(), why);
        if test.expect.is_empty() && test.expect_last.is_empty() {
            return Err(mistake(&[], "this test cannot fail; add expect or expect_last".into()));
        }
        let all = test.expect.keys().map(|topic| ["expect", topic.as_str()]);
        for path in all.chain(test.expect_last.keys().map(|topic| ["expect_last", topic.as_str()])) {
            driver.check_output(path[1]).map_err(|why| mistake(&path, why))?;
        }
        let now = test.now.as_deref().map(str::parse::<Time>).transpose().map_err(|why| mistake(&["now"], why))?;
        for (number, item) in test.input.iter().enumerate() {
            self.send(item, &mut driver).map_err(|why| mistake(&["input", &number.to_string()], why))?;
        }
        let ended = match now {
            Some(now) => driver.advance(now),
            None => driver.finish(),
        };
        ended.map_err(|why| mistake(&[], why.to_string()))?;
        let mut judge = Judge { root: &self.root, index, failures: Vec::new() };
        judge.all(test, &driver);
        Ok(judge.failures)
    }

    fn send(&self, item: &Item, driver: &mut Driver) -> Result<(), String> {
        let Item { topic, partition, offset, ts, key, headers, payload, .. } = item;
        let describes_event =
            item.time.is_some() || item.data.is_some() || item.signed_by.is_some() || !item.attributes.is_empty();
        let is_record = payload.is_some() || headers.is_some();
        let mut line =
            json!({"topic": topic, "partition": partition, "offset": offset, "ts": ts, "key": key, "headers": headers});
        match (&item.file, &item.ty) {
            (None, None) if let Some(time) = item.advance.as_ref().filter(|_| topic.is_none() && !is_record) => {
                let time = time.parse().map(Time::from_millis).or_else(|_| time.parse())?;
                driver.advance(time).map_err(|why| why.to_string())
            }
            _ if item.advance.is_some() => Err("advance is an item of its own".into()),
            (Some(file), None) if !describes_event && !is_record => {
                let mut reader = LineReader::open(&[self.beside(file)], topic.as_deref())?;
                while let Some(line) = reader.next() {
                    line.and_then(|line| driver.feed(&line).map_err(|why| reader.bad(why)))
                        .map_err(|bad| bad.to_string())?;
                }
                Ok(())
            }
            (None, _) if topic.is_none() => Err("the key topic is missing; add it".into()),
            (None, None) if is_record && !describes_event => {
                line["payload"] = payload.clone().into();
                let line = driver.parser.parse(line.to_string().as_bytes())?;
                driver.feed(&Line { is_natural: [true, line.is_natural[1]], ..line })
            }
            (None, Some(ty)) if payload.is_none() && headers.as_ref().is_none_or(Value::is_object) => {
                let attributes = item.attributes.iter().map(|(name, value)| (name.as_str(), value));
                let attributes = attributes.chain(item.time.iter().map(|time| ("time", time)));
                let mut input = attributes.fold(Input::new(ty), |input, (name, value)| input.attribute(name, value));
                if let Some(data) = &item.data {
                    input = input.data(data.clone());
                }
                input.kid.clone_from(&item.signed_by);
                driver.send_with(line, input)
            }
            _ => Err("write one of: an event (type, attributes, data), a record (headers, payload), or a file".into()),
        }
    }
}

/// Holds one test's output against its expectations.
struct Judge<'a> {
    root: &'a Node,
    index: &'a str,
    failures: Vec<Failure>,
}

impl Judge<'_> {
    fn all(&mut self, test: &Test, driver: &Driver) {
        let written = |topic: &str| driver.outputs.get(topic).map_or(&[][..], Vec::as_slice);
        for (topic, expected) in &test.expect {
            let outputs = written(topic);
            if outputs.len() != expected.len() {
                let message = format!("{topic}: expected {} of its records, got {}", expected.len(), outputs.len());
                self.fail(&["expect", topic], message, outputs);
                continue;
            }
            for (number, (expected, output)) in expected.iter().zip(outputs).enumerate() {
                let which = format!("{topic}, record {}", number + 1);
                self.one(&["expect", topic, &number.to_string()], &which, expected, output);
            }
        }
        for (topic, expected) in &test.expect_last {
            let path = ["expect_last", topic.as_str()];
            match written(topic).last() {
                Some(output) => self.one(&path, &format!("{topic}, last record"), expected, output),
                None => self.fail(&path, format!("{topic}: expected a record, got none"), &[]),
            }
        }
        // Input that was thrown out would otherwise satisfy every expectation of no output.
        let dead = &*driver.driver.plan().dead_letter;
        if !written(dead).is_empty() && !test.expect.contains_key(dead) && !test.expect_last.contains_key(dead) {
            self.fail(
                &[],
                format!("{dead}: the test expects no dead letter, got {}", written(dead).len()),
                written(dead),
            );
        }
    }

    fn one(&mut self, path: &[&str], which: &str, expected: &Expected, output: &Output) {
        let differences = expected.differences(output);
        for (number, difference) in differences.iter().enumerate() {
            let path: Vec<&str> = path.iter().copied().chain(difference.path.iter().map(String::as_str)).collect();
            let shown = if number + 1 == differences.len() { std::slice::from_ref(output) } else { &[] };
            self.fail(&path, format!("{which}: {}", difference.message), shown);
        }
    }

    fn fail(&mut self, path: &[&str], message: String, outputs: &[Output]) {
        let line = self.root.problem(&[&["tests", self.index], path].concat(), "").line();
        self.failures.push(Failure { line, message, written: outputs.iter().take(MAX_LISTED).map(outline).collect() });
    }
}
