//! Random chains of steps against a model that keeps every record, and works each table out afresh.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::Job;

#[derive(Clone, Debug, PartialEq)]
struct Record {
    key: i64,
    value: Option<i64>,
    time: i64,
    /// Its partition and its offset.
    place: (u8, usize),
}

#[derive(Clone, Copy, Debug)]
enum Step {
    Filter(i64),
    Map(i64),
    Rekey(i64),
    FlatMap,
    Route(i64),
    Dedupe(i64),
    Table,
    Stream,
    /// By the value modulo a number, with a function.
    Aggregate(i64, &'static str),
}

/// The records of a stream, or the changes of a table, in order.
struct Flow {
    records: Vec<Record>,
    is_table: bool,
    /// Its records are still the source's, in their order. The order of an aggregate's updates is not promised.
    is_ordered: bool,
}

impl Flow {
    fn rows(&self) -> BTreeMap<i64, Record> {
        let mut rows: BTreeMap<_, _> = self.records.iter().map(|record| (record.key, record.clone())).collect();
        rows.retain(|_, row| row.value.is_some());
        rows
    }
}

impl Step {
    fn pick(random: &mut fastrand::Rng, flow: &Flow) -> Self {
        let (number, function) =
            (random.i64(2..5), random.choice(["count", "sum", "avg", "min", "max", "first", "last"]).unwrap());
        match (random.u8(..9), flow.is_table) {
            (0, _) => Self::Filter(number),
            (1, _) => Self::Map(number),
            (2, _) => Self::Route(number),
            (3, _) => Self::Table,
            (4, false) => Self::Rekey(number),
            (5, false) => Self::FlatMap,
            (6, false) => Self::Dedupe(number),
            (4 | 5, true) if flow.is_ordered => Self::Stream,
            _ if !flow.is_ordered && ["first", "last"].contains(&function) => Self::Aggregate(number, "max"),
            _ => Self::Aggregate(number, function),
        }
    }

    /// A stream's null values are dropped by the next step, so that no expression fails.
    fn written(self) -> Vec<String> {
        let one = match self {
            Self::Filter(n) => format!("filter, where: value % {n} != 0"),
            Self::Map(n) => format!("map, value: value * {n} % 17"),
            Self::Rekey(n) => format!("map, key: value % {n}"),
            Self::FlatMap => "flat_map, each: 'lists.range(value % 3).map(n, value + n)'".into(),
            Self::Route(n) => format!("route, routes: [{{port: other, where: value % {n} == 1}}, {{port: out}}]"),
            Self::Dedupe(n) => format!("dedupe, by: value % {n}, for: 3s"),
            Self::Table => "table".into(),
            Self::Stream => return vec!["stream".into(), "filter, where: value != null".into()],
            Self::Aggregate(n, function) => {
                let argument = if function == "count" { "value > 4" } else { "'value == 3 ? null : value'" };
                let step = format!("aggregate, by: value % {n}, fields: {{it: {{{function}: {argument}}}}}");
                return vec![step, "map, value: 'value.it == null ? 0 : int(value.it)'".into()];
            }
        };
        vec![one]
    }

    fn model(self, flow: Flow) -> Flow {
        let (is_table, records) = (flow.is_table, flow.records.iter().cloned());
        let keep = |fits: &dyn Fn(i64) -> bool| {
            let deleted =
                records.clone().map(|record| Record { value: record.value.filter(|value| fits(*value)), ..record });
            deleted.filter(|record| is_table || record.value.is_some()).collect()
        };
        let number = |record: &Record| record.value.unwrap();
        let (records, is_table) = match self {
            Self::Filter(n) => (keep(&|value| value % n != 0), is_table),
            Self::Route(n) => (keep(&|value| value % n != 1), is_table),
            Self::Map(n) => {
                (records.map(|it| Record { value: it.value.map(|value| value * n % 17), ..it }).collect(), is_table)
            }
            Self::Rekey(n) => (records.map(|it| Record { key: number(&it) % n, ..it }).collect(), false),
            Self::FlatMap => {
                let items = |it: Record| {
                    (0..number(&it) % 3).map(move |n| Record { value: Some(number(&it) + n), ..it.clone() })
                };
                (records.flat_map(items).collect(), false)
            }
            Self::Stream => (records.filter(|record| record.value.is_some()).collect(), false),
            Self::Table if is_table => (records.collect(), true),
            Self::Table => {
                (kept(records, |new, old| old.key == new.key && (old.time, old.place) > (new.time, new.place)), true)
            }
            Self::Dedupe(n) => (
                kept(records, |new, old| number(old) % n == number(new) % n && (old.time - new.time).abs() <= 3),
                false,
            ),
            Self::Aggregate(n, function) => return aggregate(&flow, n, function),
        };
        Flow { records, is_table, ..flow }
    }
}

/// The records that no earlier one of them shuts out.
fn kept(records: impl Iterator<Item = Record>, is_shut_out: impl Fn(&Record, &Record) -> bool) -> Vec<Record> {
    records.fold(Vec::new(), |mut kept, new| {
        kept.extend(kept.iter().all(|old| !is_shut_out(&new, old)).then_some(new.clone()));
        kept
    })
}

fn aggregate(flow: &Flow, modulus: i64, function: &str) -> Flow {
    let mut members = if flow.is_table { flow.rows().into_values().collect() } else { flow.records.clone() };
    members.sort_by_key(|record| (record.time, record.place));
    let row = |key: i64| {
        let all: Vec<i64> =
            members.iter().filter_map(|record| record.value).filter(|value| value % modulus == key).collect();
        let values = || all.iter().copied().filter(|value| *value != 3);
        let value = match function {
            "count" => Some(all.iter().filter(|value| **value > 4).count() as i64),
            "sum" => Some(values().sum()),
            "avg" => values().sum::<i64>().checked_div(values().count() as i64),
            "min" => values().min(),
            "max" => values().max(),
            "first" => values().next(),
            _ => values().next_back(),
        };
        Record { key, value: (!all.is_empty()).then(|| value.unwrap_or(0)), time: 0, place: (0, 0) }
    };
    Flow { records: (0..modulus).map(row).collect(), is_table: true, is_ordered: false }
}

#[test]
fn a_random_chain_of_steps_gives_what_the_model_does() {
    let mut with_results = 0;
    for seed in 0..400 {
        let mut random = fastrand::Rng::with_seed(seed);
        let is_table = random.bool();
        let record = |offset| {
            let (key, value) = (random.i64(0..6), Some(random.i64(0..17)).filter(|_| !is_table || random.u8(..5) > 0));
            Record {
                key,
                value,
                time: random.i64(1..30),
                place: (if is_table { key as u8 % 3 } else { random.u8(..3) }, offset),
            }
        };
        let sent: Vec<Record> = (0..40).map(record).collect();
        let (mut flow, mut steps) = (Flow { records: sent.clone(), is_table, is_ordered: true }, Vec::new());
        for _ in 0..random.u8(1..6) {
            let step = Step::pick(&mut random, &flow);
            steps.extend(step.written());
            flow = step.model(flow);
        }

        let steps: Vec<&str> = steps.iter().map(String::as_str).collect();
        let mut job = if is_table { Job::of_table(&steps) } else { Job::of_stream(&steps) };
        for Record { key, value, time, place: (partition, _) } in &sent {
            let payload = value.map(|value| value.to_string());
            let line =
                json!({"topic": "in", "partition": partition, "ts": time * 1_000, "key": key, "payload": payload});
            job.0.send_line(&line.to_string()).unwrap();
        }
        let mut found: Vec<(i64, Value)> =
            job.outputs().iter().map(|it| (it.key().unwrap().parse().unwrap(), it.json())).collect();
        let mut wanted = flow.records.clone();
        if flow.is_table {
            found = BTreeMap::from_iter(found).into_iter().filter(|(_, value)| !value.is_null()).collect();
            wanted = flow.rows().into_values().collect();
        }
        let wanted: Vec<_> = wanted.iter().map(|record| (record.key, json!(record.value))).collect();
        assert_eq!((&found, job.dead_letters()), (&wanted, Vec::new()), "seed {seed}: {steps:#?}");
        with_results += usize::from(!found.is_empty());
    }
    assert!(with_results > 350, "{with_results}");
}
