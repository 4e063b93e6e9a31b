mod aggregates;
mod joins;
mod model;
mod records;
mod time;
mod timed_model;
mod verdicts;
mod windows;

use serde_json::{Value, json};

use crate::Registry;
use crate::testing::{Driver, Output};

/// A job that reads the topic `in`, and writes its last step to `out`.
struct Job(Driver);

impl Job {
    /// `source` and `sink` are more keys for those, and each of `steps` is a step's type and then its other keys.
    fn new(source: &str, steps: &[&str], sink: &str) -> Result<Self, String> {
        let (mut topology, mut last) = (String::from("application: app\ndead_letter: dead\n"), "in".to_owned());
        topology += &format!(
            "keys: {{file: keys.json, roles: {{bridge: [boss]}}}}\nsources:\n  in: {{topic: in, {source}}}\nprocessors:\n"
        );
        for (index, step) in steps.iter().enumerate() {
            topology += &format!("  s{index}: {{inputs: [{last}], type: {step}}}\n");
            last = format!("s{index}");
        }
        topology += &format!("sinks:\n  out: {{topic: out, inputs: [{last}], {sink}}}\n");
        Driver::new(&topology, &Registry::default()).map(Self).map_err(|why| why.to_string())
    }

    fn of_stream(steps: &[&str]) -> Self {
        Self::new("format: json", steps, "format: json").unwrap()
    }

    fn of_table(steps: &[&str]) -> Self {
        Self::new("format: json, table: true", steps, "format: json").unwrap()
    }

    /// Sends a record at this second, and gives each output as its key and its value.
    fn send(&mut self, second: i64, key: &str, value: Value) -> Value {
        let payload = (!value.is_null()).then(|| value.to_string());
        self.0
            .send_line(&json!({"topic": "in", "ts": second * 1_000, "key": key, "payload": payload}).to_string())
            .unwrap();
        self.outputs().iter().map(|output| json!([output.key(), output.json()])).collect()
    }

    fn outputs(&mut self) -> Vec<Output> {
        self.0.take("out").unwrap()
    }

    fn dead_letters(&mut self) -> Vec<String> {
        let describe = |letter: Output| {
            ["reason", "detail"].map(|it| letter.header(&format!("tidemark.{it}")).unwrap()).join(": ")
        };
        self.0.take("dead").unwrap().into_iter().map(describe).collect()
    }

    /// The value of a row of the first step.
    fn row(&self, key: &str) -> Option<Value> {
        self.0.view("s0", key, &Default::default()).unwrap().map(|row| row["value"].clone())
    }
}

/// A job of any steps on the streams `a` and `b` and the tables `s` and `t`. Its step `z` is written to `out`.
struct Timed(Driver);

impl Timed {
    fn topology(steps: &str, sink: &str) -> String {
        format!(
            "application: app\ndead_letter: dead\nsources: {{a: {{topic: a, format: json}}, b: {{topic: b, format: json}}, \
             s: {{topic: s, format: json, table: true}}, t: {{topic: t, format: json, table: true}}}}\n\
             processors: {{{steps}}}\nsinks: {{out: {{topic: out, inputs: [z], format: json, {sink}}}}}"
        )
    }

    fn new(steps: &str) -> Self {
        Self(Driver::new(&Self::topology(steps, ""), &Registry::default()).unwrap())
    }

    fn refusal(steps: &str) -> String {
        Driver::new(&Self::topology(steps, ""), &Registry::default()).err().expect("it is refused").to_string()
    }

    /// `place` is a topic, and perhaps a partition as in `a/1`.
    fn send(&mut self, place: &str, millis: i64, key: impl Into<Value>, value: impl Into<Value>) -> &mut Self {
        let ((topic, partition), value) = (place.split_once('/').unwrap_or((place, "0")), value.into());
        let (partition, payload) = (partition.parse::<u8>().unwrap(), (!value.is_null()).then(|| value.to_string()));
        let line = json!({"topic": topic, "partition": partition, "ts": millis, "key": key.into(), "payload": payload});
        self.0.send_line(&line.to_string()).unwrap();
        self
    }

    fn advance(&mut self, millis: i64) -> &mut Self {
        self.0.advance(crate::Time::from_millis(millis)).unwrap();
        self
    }

    fn finish(&mut self) -> &mut Self {
        self.0.finish().unwrap();
        self
    }

    /// Each output since the last time, as `KEY START/END VALUE`, with no bounds in the value.
    fn take(&mut self) -> Vec<String> {
        let outline = |output: Output| {
            let mut value = output.json();
            value.as_object_mut().into_iter().for_each(|fields| fields.retain(|name, _| !name.starts_with("window_")));
            let span = output.header("window.start").zip(output.header("window.end"));
            let span = span.map(|(start, end)| format!(" {start}/{end}")).unwrap_or_default();
            format!("{}{span} {value}", output.key().unwrap_or("-")).replace('"', "")
        };
        self.0.take("out").unwrap().into_iter().map(outline).collect()
    }

    fn reasons(&mut self) -> Vec<String> {
        self.0.take("dead").unwrap().iter().map(|letter| letter.header("tidemark.reason").unwrap().to_owned()).collect()
    }

    fn keys(&self, step: &str) -> Vec<String> {
        self.0.keys(step, &crate::Range::all(), 100).unwrap()
    }
}
