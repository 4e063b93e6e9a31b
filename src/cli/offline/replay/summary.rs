//! Keeps what the text form will say: the latest of each group and lane, and the first few of everything else.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;

use super::intake::Item;
use crate::agents::groups::{self, Ledger};
use crate::agents::lanes::events::{self, Alarm, Watermark};
use crate::engine::Written;
use crate::record::Record;
use crate::text;

/// The most of a value that is kept to be shown.
const MAX_VALUE: usize = 200;

/// The first items of a stream, and how many it had.
pub(super) struct Firsts<T> {
    pub items: Vec<T>,
    pub total: u64,
}

impl<T> Default for Firsts<T> {
    fn default() -> Self {
        Self { items: Vec::new(), total: 0 }
    }
}

impl<T> Firsts<T> {
    fn add(&mut self, limit: usize, item: impl FnOnce() -> T) {
        self.total += 1;
        if self.items.len() < limit {
            self.items.push(item());
        }
    }
}

pub(super) struct DeadLetter {
    /// `FILE:LINE` where that is known, else the topic, partition and offset.
    pub place: String,
    pub key: String,
    pub reason: String,
    pub detail: String,
}

/// For each processor and key, what was written last.
pub(super) type Latest<T> = BTreeMap<String, HashMap<String, T>>;

#[derive(Default)]
pub(super) struct Summary {
    /// The most items in a section.
    pub limit: usize,
    pub groups: Latest<Ledger<'static>>,
    /// For each terminal that disagreed with its member's standing one, which of them stands.
    pub conflicts: Firsts<String>,
    /// Digests, unparsed, since most are soon replaced.
    pub lanes: Latest<Cow<'static, [u8]>>,
    pub acks: u64,
    pub clamps: Firsts<Watermark>,
    pub alarms: Firsts<Alarm>,
    pub dead_letters: Firsts<DeadLetter>,
    /// For each topic, the keys and values of the records that no section above covers.
    pub others: BTreeMap<Arc<str>, Firsts<[String; 2]>>,
}

fn header<'a>(record: &'a Record, name: &str) -> Cow<'a, str> {
    String::from_utf8_lossy(record.header(name).unwrap_or_default())
}

fn excerpt(bytes: Option<&[u8]>) -> String {
    text::clip(&String::from_utf8_lossy(bytes.unwrap_or_default()), MAX_VALUE).into_owned()
}

impl Summary {
    pub fn new(limit: usize) -> Self {
        Self { limit, ..Self::default() }
    }

    /// `own` says that a processor wrote the record.
    pub fn add(&mut self, Written { topic, record }: Written, own: bool) {
        if !own || self.add_known(&record).is_none() {
            let row = || [excerpt(record.key.as_deref()), excerpt(record.value.as_deref())];
            self.others.entry(topic).or_default().add(self.limit, row);
        }
    }

    /// `None` if the record is not one of the built-in processors' events.
    fn add_known(&mut self, record: &Record<'static>) -> Option<()> {
        let value = record.value.as_ref()?;
        let source = header(record, "ce_source");
        let processor = || source.rsplit('/').next().unwrap_or_default().to_owned();
        match &*header(record, "ce_type") {
            groups::UPDATED | groups::COMPLETED => self.add_ledger(processor(), serde_json::from_slice(value).ok()?),
            events::DIGEST => {
                let lane = String::from_utf8_lossy(record.key.as_deref()?).into_owned();
                self.lanes.entry(processor()).or_default().insert(lane, value.clone());
            }
            events::WATERMARK => {
                let watermark: Watermark = serde_json::from_slice(value).ok()?;
                self.acks += 1;
                if watermark.clamped {
                    self.clamps.add(self.limit, || watermark);
                }
            }
            events::ALARM => {
                let alarm = serde_json::from_slice(value).ok()?;
                self.alarms.add(self.limit, || alarm);
            }
            _ => return None,
        }
        Some(())
    }

    fn add_ledger(&mut self, processor: String, mut ledger: Ledger<'static>) {
        let groups = self.groups.entry(processor).or_default();
        let is_conflict = ledger.conflicts > groups.get(&*ledger.group).map_or(0, |before| before.conflicts);
        if let Some(member) = ledger.member.take().filter(|_| is_conflict) {
            self.conflicts.add(self.limit, || {
                let trust = member.kid.map_or("unverified".into(), |kid| format!("verified by {kid}"));
                format!("{} in {}: {} stands, {trust}", member.id, ledger.group, member.status.as_str())
            });
        }
        groups.insert(ledger.group.to_string(), ledger);
    }

    /// `chunk` has the lines that are being run, one of which is the letter's.
    pub fn add_dead_letter(&mut self, letter: &Record, chunk: &[Item]) {
        self.dead_letters.add(self.limit, || {
            let [topic, partition, offset, reason, detail] = ["topic", "partition", "offset", "reason", "detail"]
                .map(|name| header(letter, &format!("tidemark.{name}")).into_owned());
            let line = chunk.iter().flatten().find(|(line, _)| {
                *line.topic == topic
                    && partition.parse() == Ok(line.partition)
                    && offset.parse() == Ok(line.offset)
                    && letter.headers.starts_with(&line.record.headers)
            });
            let place = match line {
                Some((_, place)) => format!("{}:{}", place.file, place.line),
                None if offset.starts_with('-') => topic,
                None => format!("{topic}[{partition}]@{offset}"),
            };
            DeadLetter { place, key: excerpt(letter.key.as_deref()), reason, detail }
        });
    }
}
