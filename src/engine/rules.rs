//! What each output topic takes, so that a record that the broker would refuse becomes a dead letter beforehand.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::{Arc, PoisonError};

use super::forward::Passing;
use super::{BatchOutput, Caution, DEFAULT_MESSAGE_LIMIT, Engine};
use crate::record::{Contents, Event, Reason, Record, Time, Unfit, with_window_key};

/// What a Kafka batch of one record takes beyond the record, with room for compression that gains nothing.
const BATCH_FRAME: usize = 128;

/// The most that is allowed for the broker's clock, and for the time until the commit, in milliseconds.
const CLOCK_MARGIN: i64 = 60_000;

/// The settings of a topic that decide a record's fate. Times are in milliseconds, and `None` is no limit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct TopicRules {
    pub max_bytes: usize,
    pub compacted: bool,
    /// How far a timestamp may be ahead of the broker's clock, and how far behind.
    pub max_ahead: Option<i64>,
    pub max_behind: Option<i64>,
    /// How long after its own timestamp a record is deleted.
    pub retention: Option<i64>,
}

impl Default for TopicRules {
    fn default() -> Self {
        Self { max_bytes: DEFAULT_MESSAGE_LIMIT, compacted: false, max_ahead: None, max_behind: None, retention: None }
    }
}

impl TopicRules {
    /// The largest record that the topic takes.
    pub(super) fn max_record(&self) -> usize {
        self.max_bytes.saturating_sub(BATCH_FRAME + self.max_bytes / 200)
    }

    pub(super) fn check_size(&self, topic: &str, size: usize) -> Result<(), Unfit> {
        let limit = self.max_record();
        if size <= limit {
            return Ok(());
        }
        let detail =
            format!("it would write {size} bytes to {topic}, which takes {limit}; raise its max.message.bytes");
        Err(Unfit::new(Reason::TooLarge, detail))
    }

    /// Says why the topic would refuse a record that is written about now.
    pub fn check(&self, topic: &str, record: &Record, now: Time) -> Result<(), Unfit> {
        self.check_size(topic, record.size())?;
        if self.compacted && record.key.is_none() {
            return Err(Unfit::new(Reason::Unwritable, format!("it has no key, and {topic} is compacted")));
        }
        let Some(timestamp) = record.timestamp else { return Ok(()) };
        let ahead = timestamp.saturating_sub(now.millis());
        for (distance, limit, side) in [(ahead, self.max_ahead, "after"), (-ahead, self.max_behind, "before")] {
            if let Some(limit) = limit.filter(|_| is_beyond(distance, limit)) {
                let detail = format!(
                    "its timestamp is {distance} ms {side} the clock, and {topic} has message.timestamp.{side}.max.ms=\
                     {limit}; raise that, or add timestamp: now to the sink"
                );
                return Err(Unfit::new(Reason::Unwritable, detail));
            }
        }
        Ok(())
    }
}

fn is_beyond(distance: i64, limit: Option<i64>) -> bool {
    limit.is_some_and(|limit| distance > limit - CLOCK_MARGIN.min(limit / 10))
}

impl Engine {
    pub fn rules(&self, topic: &str) -> TopicRules {
        self.rules.read().unwrap_or_else(PoisonError::into_inner).get(topic).copied().unwrap_or_default()
    }

    pub fn set_rules(&self, rules: BTreeMap<String, TopicRules>) {
        *self.rules.write().unwrap_or_else(PoisonError::into_inner) = rules;
    }

    /// A record as a sink writes it: in its formats, and with no timestamp if it says so or Kafka has none like it.
    pub(super) fn as_written<'r>(
        &self,
        topic: &Arc<str>,
        record: &'r Record<'r>,
        contents: &Contents,
        event: Option<&Event>,
        now: Time,
    ) -> Result<Cow<'r, Record<'r>>, Unfit> {
        if let Some(why) = self.uncompactable.get(topic).filter(|_| self.rules(topic).compacted) {
            return Err(Unfit::new(Reason::Unwritable, why));
        }
        let sink = || self.plan.sinks.iter().find(|(_, own)| own == topic).map_or("", |(name, _)| name);
        let written = match (self.plan.sink_formats.get(topic), self.plan.window_keyed.contains(topic)) {
            (formats, true) => with_window_key(formats, record, contents, event).map(Cow::Owned),
            (Some(formats), false) => formats.write(record, contents, event),
            (None, false) => Ok(Cow::Borrowed(record)),
        };
        let mut record = written.map_err(|why| why.of(&format!("sink {}", sink())))?;
        // An open window's result is timed at its end, which may be further ahead than the topic allows.
        let is_ahead = |millis: i64| {
            self.timing.may_be_ahead(topic)
                && is_beyond(millis.saturating_sub(now.millis()), self.rules(topic).max_ahead)
        };
        if record
            .timestamp
            .is_some_and(|millis| millis < 0 || self.plan.stamped_now.contains(topic) || is_ahead(millis))
        {
            record.to_mut().timestamp = None;
        }
        Ok(record)
    }

    pub(super) fn write_to_sink(
        &self,
        topic: &Arc<str>,
        passing: &Passing,
        out: &mut BatchOutput,
    ) -> Result<(), Unfit> {
        let Passing { record, contents, event, now, .. } = *passing;
        let mut record = self.as_written(topic, record, contents, event, now)?;
        self.sign(topic, &mut record, passing.is_own)?;
        let (record, rules) = (&*record, self.rules(topic));
        rules.check(topic, record, now)?;
        if record.timestamp.zip(rules.retention).is_some_and(|(timestamp, kept)| now.millis() - timestamp >= kept) {
            *out.counts.cautions.entry(Caution::PastRetention(topic.clone())).or_default() += 1;
        }
        out.counts.outputs += 1;
        out.write(topic, record);
        Ok(())
    }
}
