//! Keeps what the text form will say: what applications make of their own records, and the first few of all others.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use super::intake::Item;
use crate::engine::Written;
use crate::record::{Record, Span};
use crate::text::{self, Page, Tone};
use crate::topology::{Extension, Registry};

/// The most of a value that is kept to be shown.
const MAX_VALUE: usize = 200;

/// An application's sections in the text form of `replay`.
pub trait Summary {
    /// Is offered each record that a processor has written to a sink. One that it does not take is listed as it is.
    fn take(&mut self, record: &Record<'static>) -> bool;

    /// Writes the sections.
    fn write(&self, page: &mut Page);

    /// True if they tell of the notes of this kind, which the totals then leave out.
    fn tells_of(&self, _note: &str) -> bool {
        false
    }

    /// True if a timer may yet change what they say. The totals then give the clock.
    fn is_open(&self) -> bool {
        false
    }
}

struct Registered(fn(usize) -> Box<dyn Summary>);

impl Extension for Registered {}

impl Registry {
    /// Adds sections to the text form of `replay`. `new` is given the most items that a section should list.
    #[must_use]
    pub fn summary(self, new: fn(usize) -> Box<dyn Summary>) -> Self {
        self.extend(Registered(new))
    }
}

/// The first items of a section, and how many there were.
#[derive(Debug)]
pub struct Firsts<T> {
    /// Those that are listed.
    pub items: Vec<T>,
    /// How many there were.
    pub total: u64,
}

impl<T> Default for Firsts<T> {
    fn default() -> Self {
        Self { items: Vec::new(), total: 0 }
    }
}

impl<T> Firsts<T> {
    /// Says how many are not listed, if any.
    pub fn write_rest(&self, page: &mut Page) {
        if let left @ 1.. = self.total.saturating_sub(self.items.len() as u64) {
            let left = indicatif::HumanCount(left);
            page.line(Tone::Faint, &format!("  and {left} more; --show N lists more, and --format json all"));
        }
    }

    /// Counts an item, and keeps it if there are fewer than `limit`.
    pub fn add(&mut self, limit: usize, item: impl FnOnce() -> T) {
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

#[derive(Default)]
pub(super) struct Collected {
    /// The most items in a section.
    pub limit: usize,
    pub summaries: Vec<Box<dyn Summary>>,
    pub dead_letters: Firsts<DeadLetter>,
    /// For each topic, the keys and values of the records that no summary took.
    pub others: BTreeMap<Arc<str>, Firsts<[String; 2]>>,
    /// For each topic of a table, how many changes it got, and the value that each key is left with.
    pub tables: BTreeMap<Arc<str>, (u64, Rows)>,
}

/// An excerpt of the value of each key and window.
type Rows = BTreeMap<(Vec<u8>, Option<Span>), String>;

fn header<'a>(record: &'a Record, name: &str) -> Cow<'a, str> {
    String::from_utf8_lossy(record.header(name).unwrap_or_default())
}

pub(super) fn excerpt(bytes: Option<&[u8]>) -> String {
    text::clip(&String::from_utf8_lossy(bytes.unwrap_or_default()), MAX_VALUE).into_owned()
}

impl Collected {
    pub fn new(registry: &Registry, limit: usize) -> Self {
        Self { limit, summaries: registry.extensions().map(|Registered(new)| new(limit)).collect(), ..Self::default() }
    }

    /// `own` says that a processor wrote the record.
    pub fn add(&mut self, Written { topic, record }: Written, own: bool) {
        if !own || !self.summaries.iter_mut().any(|summary| summary.take(&record)) {
            let row = || [excerpt(record.key.as_deref()), excerpt(record.value.as_deref())];
            self.others.entry(topic).or_default().add(self.limit, row);
        }
    }

    pub fn add_change(&mut self, topic: &Arc<str>, is_windowed: bool, record: &Record) {
        let ((changes, rows), key) = (self.tables.entry(topic.clone()).or_default(), record.key().unwrap_or_default());
        let key = (key.into(), Span::of(record).filter(|_| is_windowed));
        *changes += 1;
        match record.value() {
            Some(value) => rows.insert(key, excerpt(Some(value))),
            None => rows.remove(&key),
        };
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
