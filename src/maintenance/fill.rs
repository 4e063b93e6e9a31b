//! Writes a backup's records into new internal topics, each where its key belongs at their number of partitions.

use std::collections::BTreeSet;

use anyhow::{Context, Result, anyhow};

use super::archive::{Cut, Frame};
use crate::engine::{Plan, RepartitionRecord, StoreTopics, partition_of};
use crate::record::{Record, Time};
use crate::runtime::TaskId;
use crate::runtime::changelog::{self, Checkpoint, Logged, Times};
use crate::state::{self, CLEARED, Change, Cleared, FLAGS, Slot};

/// Takes a record for a partition of a topic.
pub(super) type Send<'a> = dyn FnMut(&str, i32, &Record) -> Result<()> + 'a;

pub(super) struct Filler<'a> {
    plan: &'a Plan,
    cut: &'a Cut,
    send: &'a mut Send<'a>,
    stores: Vec<Filling>,
}

struct Filling {
    topics: StoreTopics,
    /// For each old partition, the time that its task would have had after the records so far.
    times: Vec<Option<Time>>,
    /// The keys that are stored under another name.
    cleared: BTreeSet<Box<str>>,
}

impl<'a> Filler<'a> {
    pub fn new(plan: &'a Plan, cut: &'a Cut, send: &'a mut Send<'a>) -> Self {
        let stores = cut.layout.stores.iter().zip(&cut.checkpoints).map(|(store, checkpoints)| Filling {
            topics: plan.store_topics(store.id()),
            times: checkpoints.iter().map(|checkpoint| checkpoint.times.time).collect(),
            cleared: BTreeSet::new(),
        });
        Self { plan, cut, send, stores: stores.collect() }
    }

    pub fn add(&mut self, frame: &Frame) -> Result<()> {
        match *frame {
            Frame::Change { store, key, value } => {
                self.change(store, Record { key: Some(key.into()), value: value.map(Into::into), ..Record::default() })
            }
            Frame::Input { store, partition, offset, value } => self.input(store, partition as usize, offset, value),
            Frame::Cut(_) => Ok(()),
        }
    }

    fn change(&mut self, store: usize, record: Record) -> Result<()> {
        let own = self.stores.get_mut(store).context("a change is of no store")?;
        let Logged::Change(change) = changelog::read(&record).map_err(anyhow::Error::msg)? else { return Ok(()) };
        let Some(key) = state::owner(&change) else { return Ok(()) };
        match (&*change.key, &change.value) {
            (CLEARED, Some(_)) => _ = own.cleared.insert(key.into()),
            (CLEARED, None) => _ = own.cleared.remove(key),
            _ => {}
        }
        (self.send)(&own.topics.changelog, partition_of(key, self.plan.partitions), &record)
    }

    fn input(&mut self, store: usize, partition: usize, offset: i64, value: &[u8]) -> Result<()> {
        let checkpoint =
            self.cut.checkpoints.get(store).and_then(|all| all.get(partition)).context("input is of no task")?;
        if offset < checkpoint.offset {
            return Ok(());
        }
        let (own, mut envelopes) = (&mut self.stores[store], Vec::new());
        let mark = RepartitionRecord::open(value, |envelope| envelopes.push(envelope));
        let mark = mark.map_err(|why| anyhow!("offset {offset} of {}/{partition}: {why}", own.topics.input))?;
        let done = checkpoint.times.within.filter(|(at, _)| *at == offset).map_or(0, |(_, done)| done);
        let mut records: Vec<RepartitionRecord> = Vec::new();
        for mut envelope in envelopes.into_iter().skip(done) {
            // The new task begins at the least of the old ones' times, and must not open a window that this one had closed.
            envelope.stream_time = envelope.stream_time.and(envelope.stream_time.max(own.times[partition]));
            let to = partition_of(envelope.key, self.plan.partitions);
            let at = records.iter().position(|record| record.partition == to).unwrap_or_else(|| {
                records.push(RepartitionRecord::new(store, to, RepartitionRecord::has_times(value)));
                records.len() - 1
            });
            records[at].push(&envelope);
        }
        own.times[partition] = own.times[partition].max(mark);
        records.into_iter().try_for_each(|record| {
            (self.send)(&own.topics.input, record.partition, &Record::default().with_value(record.bytes))
        })
    }

    /// Writes every task's checkpoint.
    pub fn finish(self) -> Result<()> {
        for (own, old) in self.stores.iter().zip(&self.cut.checkpoints) {
            let cleared = BTreeSet::from_iter(own.cleared.iter().map(|key| partition_of(key, self.plan.partitions)));
            let marker =
                Change { slot: Slot::Field, key: FLAGS.into(), name: "".into(), value: Some(Cleared::MARKER.into()) };
            for task in TaskId::all(&own.topics.input, self.plan.partitions) {
                if cleared.contains(&task.partition) {
                    (self.send)(&own.topics.changelog, task.partition, &changelog::record(&marker, &mut Vec::new()))?;
                }
                (self.send)(&own.topics.changelog, task.partition, &merged(old).record(&task))?;
                // All that is earlier than any old task's time now lies before this. And a barrier takes a partition that
                // has never had a record for one that has no timers.
                let time = own.times.iter().max().copied().flatten();
                let mut last = RepartitionRecord::new(0, task.partition, time.is_some());
                time.into_iter().for_each(|time| last.mark(time));
                (self.send)(&task.topic, task.partition, &Record::default().with_value(last.bytes))?;
            }
        }
        for (topic, source) in &self.cut.sources {
            for (partition, checkpoint) in &source.checkpoints {
                let checkpoint = Checkpoint { epoch: None, claim: false, ..*checkpoint };
                (self.send)(
                    &self.plan.claims_topic(),
                    0,
                    &checkpoint.record(&TaskId { topic: topic.as_str().into(), partition: *partition }),
                )?;
            }
        }
        Ok(())
    }
}

/// The checkpoint of a task that has some keys of each of these. It promises no more than any of them.
fn merged(old: &[Checkpoint]) -> Checkpoint {
    let least = |of: fn(&Checkpoint) -> Option<Time>| old.iter().map(of).min().flatten();
    let earliest = |of: fn(&Checkpoint) -> Option<Time>| old.iter().filter_map(of).min();
    let (time, passes, event_timer) =
        (least(|it| it.times.time), least(|it| it.times.passes), earliest(|it| it.times.event_timer));
    Checkpoint {
        timers: earliest(|it| it.timers),
        times: Times { time, passes, event_timer, ..Times::default() },
        ..Checkpoint::default()
    }
}
