//! Clearing and migration, with a store that answers no more than it is asked.

use std::sync::Arc;

use super::*;
use crate::engine::{Envelope, Resets};
use crate::record::Origin;
use crate::state::{Names, Slot};
use crate::{Context, Event, Keyed, Processor, Range, Registry, Result, Setup, Stored, Unfit, Verdict, topology};

#[derive(serde::Serialize, serde::Deserialize)]
enum Order {
    Put(u32, u32),
    Delete(u32, u32),
    Clear,
    /// Writes the names of the first two fields.
    Peek,
}

/// Its format 1 had fields of `u8`, and its facts were as they are.
struct Numbers;

impl Processor for Numbers {
    type Options = ();
    type Fact = Order;
    const PORTS: &'static [&'static str] = &["out"];
    const FORMAT: u8 = 2;

    fn new((): (), _: &Setup) -> Result<Self, String> {
        Ok(Self)
    }

    fn select(&self, _: &Event, _: &Verdict) -> Result<Option<Keyed<Order>>, Unfit> {
        Ok(None)
    }

    fn process(&self, order: Order, ctx: &mut Context) -> Result<()> {
        match order {
            Order::Put(from, to) => (from..to).try_for_each(|n| ctx.put(&format!("{n:06}"), &n.to_string())),
            Order::Delete(from, to) => {
                (from..to).for_each(|n| ctx.delete(&format!("{n:06}")));
                Ok(())
            }
            Order::Clear => ctx.clear(),
            Order::Peek => {
                let values: Vec<String> = ctx.range(&Range::all(), 2)?.into_iter().map(|(_, value)| value).collect();
                ctx.emit("out", "peeked", 0, &values)
            }
        }
    }

    fn migrate_fact(&self, fact: &mut Stored) -> Result<()> {
        fact.keep();
        Ok(())
    }

    fn migrate_field(&self, name: &str, value: &mut Stored) -> Result<()> {
        assert_ne!(name, "poison");
        value.set(&format!("was {}", value.get::<u8>()?))
    }
}

type Fields = BTreeMap<Box<str>, Box<[u8]>>;

struct Task {
    engine: Engine,
    runner: StepRunner,
    store: BTreeMap<String, Fields>,
    /// The most fields that one read gave, or one batch changed.
    most: usize,
}

impl Task {
    fn on(store: BTreeMap<String, Fields>) -> Self {
        let yaml = "{application: a, dead_letter: d, sources: {s: {topic: s}}, \
            processors: {p: {type: numbers, inputs: [s]}}, sinks: {o: {topic: o, inputs: [p.out]}}}";
        let plan = topology::from_text(yaml, &Registry::default().processor::<Numbers>("numbers")).unwrap();
        let engine = Engine::new(Arc::new(plan), Resets::default(), None);
        let mut task = Self { engine, runner: StepRunner::new(0, Cache::new(0)), store, most: 0 };
        for key in StepRunner::LOADED {
            let found = task.read(key, &ReadRequest::all());
            task.runner.load(key, found).unwrap();
        }
        task
    }

    fn read(&mut self, stored_key: &str, request: &ReadRequest) -> ReadResult {
        let found = ReadResult::from_model(self.store.get(stored_key).unwrap_or(&Fields::new()), request);
        self.most = self.most.max(found.fields.len());
        found
    }

    fn try_send(&mut self, key: &str, format: u8, order: &Order) -> Result<String, String> {
        let (fact, origin) = (state::encode(format, order).unwrap(), Origin { topic: "s", partition: 0, offset: 0 });
        let (verdict, time, trace, record) = Default::default();
        let envelope = Envelope {
            key,
            fact: &fact,
            input: "s",
            verdict,
            time,
            origin,
            before_reset: false,
            trace,
            record,
            stream_time: None,
        };
        let (call, mut out) = (Call::Fact(envelope, origin), BatchOutput::default());
        while let Err(halt) = self.runner.run(&self.engine, &call, Time::default(), &mut out) {
            let request = match halt {
                Halt::Missing(request) => request,
                Halt::Failed(why) => return Err(why),
            };
            let found = self.read(&self.runner.stored_key(key), &request);
            self.runner.fill(&self.engine, key, found)?;
        }
        let values = out.written.iter().map(|one| String::from_utf8_lossy(&one.record.value.unwrap()).into_owned());
        Ok(values.chain(out.deferred.iter().map(|letter| letter.cause.to_string())).collect())
    }

    fn send(&mut self, order: Order) -> String {
        self.try_send("k", 2, &order).unwrap()
    }

    fn commit(&mut self) {
        let changes = self.runner.cache.seal();
        self.most = self.most.max(changes.len());
        for change in changes.into_iter().filter(|change| change.slot == Slot::Field) {
            let fields = self.store.entry(change.key.to_string()).or_default();
            match change.value {
                Some(value) => fields.insert(change.name, value),
                None => fields.remove(&change.name),
            };
        }
        self.store.retain(|_, fields| !fields.is_empty());
        self.runner.cache.applied();
        self.runner.cache.trim(0..=0);
    }

    /// Commits, and purges for this many batches.
    fn purge(&mut self, pages: usize) {
        self.commit();
        for _ in 0..pages {
            self.purge_what_is_ready();
            self.commit();
        }
    }

    fn purge_what_is_ready(&mut self) {
        while let Some(purge) = self.runner.next_purge() {
            let names = self.store.get(&purge.stored_key).into_iter().flat_map(Fields::keys);
            let names = Names { total: names.clone().count(), some: names.take(purge.limit()).cloned().collect() };
            if self.runner.purge(&purge, names) {
                let found = self.read(&purge.stored_key, &ReadRequest::all());
                self.runner.fill(&self.engine, &purge.key, found).unwrap();
                self.runner.move_back(&purge.key);
            }
        }
    }

    fn sizes(&self) -> Vec<(&str, usize)> {
        self.store.iter().map(|(key, fields)| (key.as_str(), fields.len())).collect()
    }
}

fn large() -> Task {
    let mut task = Task::on(BTreeMap::new());
    task.send(Order::Put(0, 30));
    task.commit();
    Task::on(task.store)
}

#[test]
fn a_large_key_is_empty_at_once_and_takes_new_fields_while_its_old_ones_go_in_pages() {
    for pages_before_a_hand_off in 0..13 {
        let mut task = large();
        task.send(Order::Put(9_000, 9_001));
        task.send(Order::Clear);
        assert_eq!(task.send(Order::Peek), "[]");
        assert!(task.runner.next_purge().is_none(), "the store lacks a field of the old key");
        task.send(Order::Put(29, 30));
        task.purge(pages_before_a_hand_off);
        assert!(task.most < 20, "{} fields at once", task.most);

        let mut task = Task::on(task.store);
        task.send(Order::Put(3, 4));
        assert_eq!(task.send(Order::Peek), r#"["3","29"]"#);
        task.purge(20);
        assert_eq!((task.send(Order::Peek).as_str(), task.sizes()), (r#"["3","29"]"#, vec![("k", 2)]));
    }
}

#[test]
fn a_key_that_grows_large_again_stays_under_its_new_name_and_can_be_cleared_again() {
    let mut task = large();
    for order in [Order::Clear, Order::Put(0, 20), Order::Clear, Order::Put(7, 22)] {
        task.send(order);
    }
    task.purge(20);
    assert_eq!(task.sizes(), [(FLAGS, 1), ("\u{ffff}tidemark:2:k", 15), (CLEARED, 1)]);
    assert!(state::decode::<crate::Flag>(1, &task.store[FLAGS][""]).is_err(), "the first release would go on");
    assert_eq!(task.send(Order::Peek), r#"["7","8"]"#);
    let refusal = task.try_send("\u{ffff}tidemark:2:k", 2, &Order::Clear).unwrap();
    assert!(refusal.contains("reserved"), "{refusal}");
    task.send(Order::Clear);
    task.purge(20);
    assert_eq!(task.sizes(), []);
}

#[test]
fn a_renamed_key_moves_back_when_it_has_shrunk() {
    let mut task = large();
    task.send(Order::Clear);
    task.send(Order::Put(0, 30));
    for from in 0..29 {
        task.purge(5);
        task.send(Order::Delete(from, from + 1));
    }
    task.purge(5);
    assert_eq!(task.sizes(), [("k", 1)]);
}

#[test]
fn a_key_that_is_cleared_in_every_batch_leaves_no_more_and_more_behind() {
    let mut task = Task::on(BTreeMap::new());
    for _ in 0..40 {
        task.send(Order::Clear);
        task.send(Order::Put(0, 6));
        task.purge_what_is_ready();
        task.commit();
        assert!(task.store.values().map(Fields::len).sum::<usize>() < 20, "{:?}", task.sizes());
    }
}

#[test]
fn one_batch_stores_only_so_much_of_what_was_migrated() {
    let fields = (0..3_000).map(|n| (format!("{n:01000}").into(), Box::from([1, 7])));
    let mut task = Task::on([("k".into(), fields.collect())].into());
    let found = task.read("k", &ReadRequest::all());
    task.runner.fill(&task.engine, "k", found).unwrap();
    assert!(task.runner.state("k").fields().all(|(_, value)| value[0] == 2));
    task.commit();
    let stored = task.store["k"].values().filter(|value| value[0] == 2).count();
    assert!((1_000..1_100).contains(&stored), "{stored}");
}

#[test]
fn old_fields_and_facts_are_migrated_and_the_fields_stored_unless_a_call_has_replaced_them() {
    let old = |name: &str, number: u8| (Box::from(name), Box::from([1, number]));
    let mut task = Task::on([("k".into(), [old("000000", 4), old("000001", 5)].into())].into());
    task.send(Order::Put(0, 1));
    assert_eq!(task.try_send("k", 1, &Order::Peek).unwrap(), r#"["0","was 5"]"#);
    task.commit();
    assert!(task.store["k"].values().all(|value| value[0] == 2));

    assert!(task.try_send("k", 3, &Order::Peek).unwrap_err().contains("has format 3"));
    task.store.insert("bad".into(), [old("poison", 0)].into());
    assert!(task.try_send("bad", 2, &Order::Peek).unwrap_err().contains(r#""poison" of key "bad" cannot be migrated"#));
}
