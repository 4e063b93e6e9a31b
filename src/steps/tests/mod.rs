mod aggregates;
mod model;
mod records;
mod verdicts;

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
