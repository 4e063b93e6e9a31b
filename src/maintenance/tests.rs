//! The second promise through any order of an operator's changes.
//!
//! The manifest, the layouts, the backup's format, the refill and the processors are the real ones. Topics are lists here.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_json::{Value, json};

use super::archive::{self, Cut, Frame, SourceCut, Writer};
use super::fill::Filler;
use crate::engine::{BatchOutput, Call, Ends, Engine, Halt, Plan, RepartitionRecord, StepRunner, StreamTime};
use crate::kafka::{Entry, Manifest, Rebuild, Rebuilt, Work};
use crate::record::{Origin, Record, Time};
use crate::runtime::TaskId;
use crate::runtime::changelog::{self, Checkpoint, Logged};
use crate::state::{Cache, ReadResult, Slot};
use crate::topology::layout::{Layout, Standing};
use crate::topology::{self, Registry};

const SOURCES: [&str; 2] = ["wakes", "acks"];
const LANES: [&str; 2] = ["ops", "dev"];

/// What the operator's file says.
#[derive(Clone)]
struct File {
    name: &'static str,
    was: Option<&'static str>,
    partitions: i32,
}

impl File {
    fn plan(&self) -> Plan {
        let (Self { name, partitions, .. }, was) =
            (self, self.was.map(|was| format!(", was: {was}")).unwrap_or_default());
        let sink = |port: &str| format!("{port}: {{topic: {port}, inputs: [{name}.{port}]}}");
        let yaml = format!(
            "{{application: a, partitions: {partitions}, dead_letter: dead, sources: {{wakes: {{topic: wakes}}, acks: {{topic: acks}}}},
              processors: {{{name}: {{type: lanes, inputs: [wakes, acks]{was}}}}}, sinks: {{{}}}}}",
            ["digests", "watermarks", "alarms"].map(sink).join(", ")
        );
        topology::from_text(&yaml, &Registry::default()).unwrap()
    }
}

struct World {
    random: fastrand::Rng,
    file: File,
    engine: Engine,
    manifest: Manifest,
    topics: BTreeMap<TaskId, Vec<Record<'static>>>,
    /// Where each task goes on.
    offsets: BTreeMap<TaskId, i64>,
    backups: Vec<(File, Vec<u8>)>,
    /// By lane and revision.
    digests: BTreeMap<(String, u64), Value>,
    /// The digest that each ack cites.
    acks: BTreeMap<String, Value>,
    /// The content of each `source` and `id`.
    events: BTreeMap<[Vec<u8>; 2], Value>,
    seen: BTreeSet<&'static str>,
}

fn task(topic: &str, partition: i32) -> TaskId {
    TaskId { topic: topic.into(), partition }
}

fn ids(entries: &Value) -> Vec<(&Value, &Value)> {
    entries.as_array().unwrap().iter().map(|entry| (&entry["seq"], &entry["id"])).collect()
}

impl World {
    fn new(seed: u64) -> Self {
        let (file, random) = (File { name: "p", was: None, partitions: 2 }, fastrand::Rng::with_seed(seed));
        let engine = Engine::new(file.plan().into(), Default::default(), None);
        let (manifest, topics, offsets, backups, digests, acks, events, seen) = Default::default();
        let mut world = Self { random, file, engine, manifest, topics, offsets, backups, digests, acks, events, seen };
        assert!(world.start(world.file.clone()));
        world
    }

    fn record(&mut self, entry: Entry) {
        self.manifest.add(&self.engine.plan, entry);
    }

    fn layout(&self) -> Layout {
        self.manifest.rollouts.current.clone().unwrap()
    }

    fn ends(&self) -> Ends {
        let end = |topic| self.topics.get(&task(topic, 0)).map_or(0, |records| records.len() as i64);
        Ends(SOURCES.map(|topic| (topic.to_owned(), vec![end(topic)])).into())
    }

    /// False if the file is refused.
    fn start(&mut self, file: File) -> bool {
        let (plan, generation) = (file.plan(), self.manifest.resets.generation);
        let mut change = self.manifest.rollouts.change(&plan, generation);
        if !change.refusals.is_empty() {
            return false;
        }
        if !self.manifest.rollouts.allow(&change.layout) {
            change.begin_at(&self.ends());
            self.record(Entry::Layout { generation, layout: change.layout });
        }
        self.engine = Engine::new(Arc::new(self.layout().bind(&plan)), self.manifest.resets.clone(), None);
        self.file = file;
        true
    }

    /// Gives the event's id.
    fn send(&mut self, kind: &str, data: impl FnOnce(&str) -> Value) -> String {
        let records = self.topics.entry(task(&format!("{kind}s"), 0)).or_default();
        let id = format!("{kind}-{}", records.len());
        let mut record = Record { value: Some(data(&id).to_string().into_bytes().into()), ..Record::default() };
        for (name, value) in [
            ("ce_specversion", "1.0"),
            ("ce_source", "test"),
            ("ce_id", &id),
            ("ce_type", &format!("dev.tidemark.{kind}.v1")),
        ] {
            record.push_header(name, value.to_owned());
        }
        records.push(record);
        id
    }

    /// Takes a task's next record, if it has one.
    fn next(&mut self, task: &TaskId) -> Option<(i64, Record<'static>)> {
        let offset = self.offsets.entry(task.clone()).or_default();
        let record = self.topics.get(task)?.get(*offset as usize)?.clone();
        *offset += 1;
        Some((*offset - 1, record))
    }

    fn read_source(&mut self, source: usize) {
        let Some((offset, record)) = self.next(&task(SOURCES[source], 0)) else { return };
        let (origin, mut out) = (Origin { topic: SOURCES[source], partition: 0, offset }, BatchOutput::default());
        let source = self.engine.plan.source_of(origin.topic).unwrap();
        for decoded in self.engine.decode(source, [(origin, &record)].into_iter()) {
            self.engine.ingest(&decoded, None, Time::default(), &mut StreamTime::default(), &mut out);
        }
        for RepartitionRecord { partition, bytes, .. } in out.repartitions {
            let input = task(&self.engine.plan.input_topic(0), partition);
            self.topics.entry(input).or_default().push(Record::default().with_value(bytes));
        }
    }

    fn read_input(&mut self, partition: i32) {
        let input = task(&self.engine.plan.input_topic(0), partition);
        let (Some((offset, record)), mut envelopes) = (self.next(&input), Vec::new()) else { return };
        RepartitionRecord::open(record.value().unwrap(), |envelope| envelopes.push(envelope)).unwrap();
        for envelope in envelopes {
            self.call(partition, &Call::Fact(envelope, Origin { topic: &input.topic, partition, offset }));
        }
    }

    /// Makes a call on what the changelog has, as a new owner would.
    fn call(&mut self, partition: i32, call: &Call) {
        let changelog = self.topics.entry(task(&self.engine.plan.changelog_topic(0), partition)).or_default();
        let fields = changelog.iter().filter_map(|record| match changelog::read(record).unwrap() {
            Logged::Change(it) if it.slot == Slot::Field && *it.key == *call.key() => Some((it.name, it.value)),
            _ => None,
        });
        let fields = BTreeMap::from_iter(fields).into_iter().filter(|(_, value)| value.is_some()).collect();
        let (mut runner, mut out) = (StepRunner::new(0, Cache::new(usize::MAX)), BatchOutput::default());
        runner.fill(&self.engine, call.key(), ReadResult { fields, complete: true, ..ReadResult::default() }).unwrap();
        if let Err(Halt::Failed(why)) = runner.run(&self.engine, call, Time::default(), &mut out) {
            panic!("{why}");
        }
        changelog
            .extend(runner.cache.seal().iter().map(|change| changelog::record(change, &mut Vec::new()).to_static()));
        out.written.iter().for_each(|written| self.check(written.topic, &written.record));
    }

    fn check(&mut self, topic: &str, record: &Record) {
        let data: Value = serde_json::from_slice(record.value().unwrap()).unwrap();
        if topic == "digests" {
            let place = (data["lane"].as_str().unwrap().to_owned(), data["revision"].as_u64().unwrap());
            assert_eq!(self.digests.insert(place, data.clone()), None, "a revision is used again: {data}");
        }
        if topic == "watermarks" {
            let (cited, consumed) = (&self.acks[data["ack"].as_str().unwrap()], ids(&data["consumed"]));
            assert!(consumed.iter().all(|entry| ids(&cited["entries"]).contains(entry)), "{data} cites {cited}");
            let is_old =
                cited["revision"].as_u64().unwrap() / 1_000_000_000_000 < self.manifest.resets.generation.into();
            self.seen.extend((!consumed.is_empty()).then_some(if is_old { "an old ack consumed" } else { "consumed" }));
        }
        if topic != "dead" {
            let name = ["ce_source", "ce_id"].map(|header| record.header(header).unwrap().to_vec());
            assert_eq!(*self.events.entry(name).or_insert(data.clone()), data, "a source and an id are used again");
        }
    }

    fn back_up(&self) -> Vec<u8> {
        let (layout, mut file, mut checkpoints) = (self.layout(), Vec::new(), Vec::new());
        let mut writer = Writer::new(&mut file).unwrap();
        let records = |task: &TaskId| (0..).zip(self.topics.get(task).into_iter().flatten());
        let checkpoint = |task: &TaskId| Checkpoint {
            offset: self.offsets.get(task).copied().unwrap_or(0),
            ..Checkpoint::default()
        };
        for (store, own) in layout.stores.iter().enumerate() {
            let topics = self.engine.plan.store_topics(own.id());
            for partition in 0..own.partitions {
                let changes =
                    records(&task(&topics.changelog, partition)).filter(|(_, it)| changelog::changed_key(it).is_some());
                let changes = changes.map(|(_, it)| Frame::Change { store, key: it.key().unwrap(), value: it.value() });
                let inputs = records(&task(&topics.input, partition));
                let inputs =
                    inputs.map(|(offset, it)| Frame::Input { store, partition, offset, value: it.value().unwrap() });
                changes.chain(inputs).for_each(|frame| writer.write(&frame).unwrap());
            }
            checkpoints.push(TaskId::all(&topics.input, own.partitions).iter().map(checkpoint).collect());
        }
        let source =
            |topic| SourceCut { checkpoints: [(0, checkpoint(&task(topic, 0)))].into(), ..SourceCut::default() };
        let sources = SOURCES.map(|topic| (topic.to_owned(), source(topic))).into();
        let ((application, taken, manifest, outputs), generation) =
            (Default::default(), self.manifest.highest_generation());
        writer
            .finish(&Cut { application, taken, manifest, generation, layout, checkpoints, sources, outputs })
            .unwrap();
        file
    }

    fn clear(&mut self) {
        self.topics.retain(|task, _| SOURCES.contains(&&*task.topic));
        self.offsets.clear();
    }

    /// A restore if it has a generation, and otherwise a repartition.
    fn refill(&mut self, backup: &[u8], file: File, generation: Option<u32>) {
        let (plan, (mut cut, _)) = (file.plan(), archive::read(backup, &mut |_| Ok(())).unwrap());
        let (work, resets) =
            (generation.map_or(Work::Stage, |generation| Work::Restore { generation }), self.manifest.resets.clone());
        generation.into_iter().for_each(|generation| _ = cut.renumber(generation));
        self.record(Entry::Rebuilding(Rebuild { run: "r".into(), work, stores: BTreeSet::new() }));
        self.clear();
        let mut send = |topic: &str, partition, record: &Record| {
            self.topics.entry(task(topic, partition)).or_default().push(record.to_static());
            Ok(())
        };
        let mut filler = Filler::new(&plan, &cut, &mut send);
        archive::read(backup, &mut |frame| filler.add(&frame)).and_then(|_| filler.finish()).unwrap();
        self.offsets.extend(cut.sources.iter().map(|(topic, source)| (task(topic, 0), source.checkpoints[&0].offset)));
        let (generation, reset_at) = generation.map_or((resets.generation, resets.reset_at), |it| (it, self.ends()));
        let (layout, topics) = (cut.layout_at(file.partitions), BTreeMap::new());
        self.record(Entry::Rebuilt(Rebuilt { run: "r".into(), generation, reset_at, layout, topics, backup: None }));
        assert!(self.start(file));
    }

    fn work(&mut self) {
        let lane = *self.random.choice(&LANES).unwrap();
        match self.random.u8(..12) {
            0..2 => {
                let class = if self.random.u8(..12) == 0 { "actionable" } else { "digest" };
                self.send("wake", |id| json!({"lane": lane, "kind": "pr", "id": id, "class": class, "summary": id}));
            }
            2 => {
                let Some(digest) = self.random.choice(self.digests.values()).cloned() else { return };
                let upto = digest["ack"]["upto"].as_u64().unwrap() + self.random.u64(..3);
                let id =
                    self.send("ack", |_| json!({"lane": digest["lane"], "upto": upto, "digest": digest["revision"]}));
                self.acks.insert(id, digest);
            }
            source @ 3..7 => self.read_source(usize::from(source % 2)),
            7 => self.call(crate::engine::partition_of(lane, self.file.partitions), &Call::Start { key: lane }),
            _ => {
                let partition = self.random.i32(0..self.file.partitions);
                self.read_input(partition);
            }
        }
    }

    fn operate(&mut self) {
        let (name, partitions) = (self.random.choice(["p", "q", "r"]).unwrap(), self.random.i32(1..4));
        match self.random.u8(..9) {
            0 | 1 => _ = self.start(File { name, was: None, ..self.file }),
            2 if name != self.file.name && self.start(File { name, was: Some(self.file.name), ..self.file }) => {
                self.seen.insert("renamed");
            }
            3 => {
                let mut layout = Layout { serial: self.manifest.rollouts.next_serial(), ..self.layout() };
                for store in layout.stores.extract_if(.., |store| store.standing == Standing::Unused) {
                    let topics = self.engine.plan.store_topics(store.id());
                    self.topics.retain(|task, _| *task.topic != topics.input && *task.topic != topics.changelog);
                    self.offsets.retain(|task, _| *task.topic != topics.input);
                    self.seen.insert("dropped");
                }
                self.record(Entry::Layout { generation: self.manifest.resets.generation, layout });
            }
            4 => {
                self.clear();
                self.record(self.manifest.reset(self.ends()));
                assert!(self.start(self.file.clone()));
            }
            5 => self.refill(&self.back_up(), File { partitions, ..self.file }, None),
            6 => self.backups.push((self.file.clone(), self.back_up())),
            7 | 8 => {
                let Some((file, backup)) = self.random.choice(&self.backups).cloned() else { return };
                let mut highest = self.manifest.highest_generation();
                if self.random.bool() {
                    // Only the backup and the outputs tell of generations then.
                    let written = self.digests.keys().map(|(_, revision)| (revision / 1_000_000_000_000) as u32);
                    highest = written.fold(archive::read(&*backup, &mut |_| Ok(())).unwrap().0.generation, u32::max);
                    self.manifest = Manifest::default();
                }
                self.refill(&backup, File { partitions, ..file }, Some(highest + 1));
            }
            _ => {}
        }
    }
}

#[test]
fn no_order_of_changes_resets_and_old_acks_consumes_what_the_cited_digest_did_not_list() {
    let mut seen = BTreeSet::new();
    for seed in 0..150 {
        let mut world = World::new(seed);
        println!("seed {seed}");
        for _ in 0..12 {
            (0..world.random.u8(..70)).for_each(|_| world.work());
            world.operate();
        }
        seen.append(&mut world.seen);
    }
    assert_eq!(seen, ["an old ack consumed", "consumed", "dropped", "renamed"].into());
}
