//! Copies the internal topics up to a moment at which no transaction is open in any of them.
//!
//! The copy follows the topics, so the cut is always at their ends. No later record exists then that compaction could have
//! kept in place of one that was still to be read.

use std::collections::BTreeMap;
use std::io::Write;
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};

use super::Deployment;
use super::archive::{Frame, Writer};
use crate::engine::RepartitionRecord;
use crate::kafka::{Entry, Manifest, Tail};
use crate::record::{Origin, Period, Record, Time};
use crate::runtime::changelog::{self, Checkpoint, Logged};
use crate::runtime::{Edge, TaskId};
use crate::topology::layout::Layout;

/// How many partitions are read at once, until the copy is near their ends.
const TOGETHER: usize = 8;

/// How long a reading may make no progress, and how often it may fail.
const PATIENCE: Duration = Duration::from_secs(60);
const FAILURES: u32 = 20;

/// How long it looks for a gap between transactions before it asks for one.
const UNASKED: Duration = Duration::from_secs(1);

/// Instances read the manifest every 2 s.
const NOTICE: Period = Period::milliseconds(2_500);

/// The pauses that it asks for in turn, in seconds.
const PAUSES: [u32; 7] = [1, 2, 4, 8, 8, 8, 8];

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Changelog(usize),
    Input(usize),
    Claims,
}

/// Each task's last checkpoint, with the offset of its record.
pub(super) type Checkpoints = BTreeMap<String, (Checkpoint, i64)>;

pub(super) struct Copier<'a, W: Write> {
    deployment: Deployment<'a>,
    out: &'a mut Writer<W>,
    roles: BTreeMap<String, Role>,
    positions: BTreeMap<TaskId, i64>,
    checkpoints: Checkpoints,
    failures: u32,
}

impl<'a, W: Write> Copier<'a, W> {
    pub fn new(deployment: Deployment<'a>, layout: &Layout, out: &'a mut Writer<W>) -> Self {
        let mut topics = vec![(deployment.plan.claims_topic(), 1, Role::Claims)];
        for (index, store) in layout.stores.iter().enumerate() {
            let own = deployment.plan.store_topics(store.id());
            topics.extend(
                [(own.changelog, Role::Changelog(index)), (own.input, Role::Input(index))]
                    .map(|(name, role)| (name, store.partitions, role)),
            );
        }
        let positions =
            topics.iter().flat_map(|(name, count, _)| TaskId::all(name, *count)).map(|id| (id, 0)).collect();
        let roles = topics.into_iter().map(|(name, _, role)| (name, role)).collect();
        Self { deployment, out, roles, positions, checkpoints: Checkpoints::new(), failures: 0 }
    }

    /// Copies up to a cut. With a manifest it may ask the instances to pause for that.
    pub fn run(mut self, manifest: Option<&mut Manifest>) -> Result<Checkpoints> {
        let (inputs, logs): (Vec<_>, Vec<_>) = self.positions.keys().cloned().partition(|id| self.is_input(id));
        // The checkpoints come first, and say from where the input is of use.
        for (what, partitions) in [("copying state", logs), ("copying unread input", inputs)] {
            self.pass_what_is_done(&partitions)?;
            let ends = self.offsets(&partitions, Edge::Stable)?;
            let total =
                partitions.iter().zip(&ends).map(|(id, end)| (end - self.positions[id]).max(0).unsigned_abs()).sum();
            self.deployment.progress.begin(what, Some(total));
            for (some, ends) in partitions.chunks(TOGETHER).zip(ends.chunks(TOGETHER)) {
                self.read_to(&mut None, some, ends)?;
            }
        }
        self.deployment.progress.begin("waiting for a gap between transactions", None);
        self.reach_a_gap(manifest)?;
        Ok(self.checkpoints)
    }

    /// Whether the instances do pause decides only how soon this ends. A gap counts if the topics themselves show it.
    fn reach_a_gap(&mut self, mut manifest: Option<&mut Manifest>) -> Result<()> {
        let (all, mut tail) = (Vec::from_iter(self.positions.keys().cloned()), None);
        let (mut ask_at, mut pauses) = (Instant::now() + UNASKED, PAUSES.into_iter());
        loop {
            let (ends, stable) = (self.offsets(&all, Edge::End)?, self.offsets(&all, Edge::Stable)?);
            self.read_to(&mut tail, &all, &stable)?;
            if ends == stable && ends == self.offsets(&all, Edge::End)? {
                return Ok(());
            }
            if Instant::now() >= ask_at {
                let Some(seconds) = pauses.next() else {
                    bail!(
                        "transactions never stopped for long enough: an instance of the first release is busy, which cannot \
                         pause; or a transaction hangs; or the clocks differ by seconds"
                    );
                };
                let start = Time::now() + NOTICE;
                if let Some(manifest) = &mut manifest {
                    let Deployment { kafka, plan, .. } = self.deployment;
                    manifest.append(kafka, plan, &[Entry::Pause(start..start + Period::seconds(seconds))])?;
                }
                ask_at = Instant::now()
                    + Duration::from_millis(NOTICE.millis().unsigned_abs())
                    + Duration::from_secs(seconds.into());
            }
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    /// Reads each partition at least up to its end here.
    fn read_to(&mut self, tail: &mut Option<Tail>, partitions: &[TaskId], ends: &[i64]) -> Result<()> {
        let mut moved_at = Instant::now();
        while let Some(behind) =
            partitions.iter().zip(ends).find(|(id, end)| self.positions[*id] < **end).map(|(id, _)| id)
        {
            anyhow::ensure!(moved_at.elapsed() < PATIENCE, "reading {behind} makes no progress");
            let open = match tail {
                Some(open) => open,
                None => tail.insert(
                    self.deployment.kafka.tail_of(partitions.iter().map(|id| (id.clone(), self.positions[id])))?,
                ),
            };
            let mut copied = Ok(());
            let polled = open.poll(Duration::from_millis(100), &mut |origin, record| {
                copied = self.copy(origin, record);
                if copied.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
            });
            copied?;
            for (id, position) in partitions.iter().zip(open.positions()) {
                let before = self.positions.insert(id.clone(), position).unwrap_or_default();
                if position > before {
                    self.deployment.progress.advance((position - before).unsigned_abs());
                    moved_at = Instant::now();
                }
            }
            if let Err(why) = polled {
                // Input that is done may be purged any number of times meanwhile, and that is no failure.
                (*tail, self.failures) = (None, self.failures + u32::from(!self.pass_what_is_done(partitions)?));
                anyhow::ensure!(self.failures < FAILURES, why);
            }
        }
        Ok(())
    }

    fn copy(&mut self, Origin { topic, partition, offset }: Origin, record: &Record) -> Result<()> {
        let (key, value) = (record.key().unwrap_or_default(), record.value());
        let frame = match (self.roles[topic], value) {
            (Role::Input(store), Some(value)) if RepartitionRecord::is_one(value) => {
                Frame::Input { store, partition, offset, value }
            }
            (Role::Input(_), _) => return Ok(()),
            (role, _) => match (
                role,
                changelog::read(record).map_err(|why| anyhow!("offset {offset} of {topic}/{partition}: {why}"))?,
            ) {
                (_, Logged::Checkpoint(task, checkpoint)) => {
                    self.checkpoints.insert(task, (checkpoint, offset));
                    return Ok(());
                }
                (Role::Changelog(store), _) => Frame::Change { store, key, value },
                _ => return Ok(()),
            },
        };
        self.out.write(&frame).context("cannot write the copy")
    }

    /// True if that moves any partition on.
    fn pass_what_is_done(&mut self, partitions: &[TaskId]) -> Result<bool> {
        let mut has_moved = false;
        for (id, start) in partitions.iter().zip(self.offsets(partitions, Edge::Start)?) {
            let done = self.checkpoints.get(&id.to_string()).map_or(0, |(checkpoint, _)| checkpoint.offset);
            let position = self.positions.entry(id.clone()).or_default();
            has_moved |= start.max(done) > *position;
            *position = start.max(done).max(*position);
        }
        Ok(has_moved)
    }

    fn is_input(&self, id: &TaskId) -> bool {
        matches!(self.roles[&*id.topic], Role::Input(_))
    }

    /// It outlasts a change of leaders.
    fn offsets(&mut self, partitions: &[TaskId], edge: Edge) -> Result<Vec<i64>> {
        loop {
            match self.deployment.kafka.client.offsets(partitions, edge) {
                Err(_) if self.failures < FAILURES => self.failures += 1,
                answer => return Ok(answer?),
            }
            std::thread::sleep(Duration::from_millis(500));
        }
    }
}
