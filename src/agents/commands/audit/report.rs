//! Sorts records into lanes' histories, and reports on them all.

use std::collections::{BTreeMap, HashSet};
use std::fmt;

use serde::Serialize;

use super::history::{Alarm, Digest, History, Skip, Violation, Watermark};
use crate::agents::commands::render::event_of;
use crate::agents::lanes::events::{ALARM, DIGEST, WATERMARK};
use crate::agents::roles::{Provenance, first_source};
use tidemark::command::Origin;
use tidemark::text::plain;
use tidemark::{Event, Record};

/// The most events that a report names as not believed.
const MAX_NAMED: usize = 100;

/// One history. A new generation changes the source, and so begins another. A new name does not.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(super) struct Name {
    pub lane: String,
    source: String,
}

#[derive(Default)]
pub(super) struct Auditor {
    histories: BTreeMap<Name, History>,
    /// For each topic and partition of watermarks, whether the first record read was at offset 0.
    starts: BTreeMap<(String, i32), bool>,
    report: Report,
    provenance: Option<Provenance>,
    /// The source and the id of each event that was believed, where there is a provenance.
    believed: HashSet<String>,
}

#[derive(Debug, Serialize)]
pub(super) struct Unbelieved {
    topic: String,
    partition: i32,
    offset: i64,
    pub detail: String,
}

#[derive(Debug, Serialize)]
pub(super) struct InLane<T> {
    #[serde(flatten)]
    pub name: Name,
    #[serde(flatten)]
    pub found: T,
}

#[derive(Debug, Default, Serialize)]
pub(super) struct Report {
    /// No violation, and no record that could not be read or is not believed.
    pub ok: bool,
    pub unreadable: u64,
    pub unbelieved_total: u64,
    /// The first of them.
    pub unbelieved: Vec<Unbelieved>,
    pub lanes: usize,
    pub digests: u64,
    pub watermarks: u64,
    /// Seqs that were passed on the strength of digests from before the input begins.
    pub unchecked: u64,
    pub violations: Vec<InLane<Violation>>,
    pub skipped: Vec<InLane<Skip>>,
}

impl Auditor {
    pub fn new(provenance: Option<Provenance>) -> Self {
        Self { provenance, ..Self::default() }
    }

    /// Why an event is not believed, if it is not.
    fn doubt(&mut self, event: &Event) -> Option<String> {
        if self.provenance.is_none() {
            crate::agents::commands::render::note_if_signed(event);
        }
        let checked = self.provenance.as_ref()?.check(event);
        // A wake that is turned away twice raises the same alarm twice.
        let mut is_replayed =
            || event.ty() != ALARM && !self.believed.insert(format!("{} {}", event.source(), event.id()));
        checked.err().or_else(|| is_replayed().then(|| "it is replayed: an earlier record has the same event".into()))
    }

    /// Takes note of a digest, watermark or alarm, and passes over any other record.
    pub fn read(&mut self, origin: Origin, record: &Record) -> Result<(), String> {
        let Some(event) = event_of(record, &[DIGEST, WATERMARK, ALARM])? else { return Ok(()) };
        if let Some(why) = self.doubt(&event) {
            let (Origin { topic, partition, offset, .. }, detail) = (origin, format!("a {}: {why}", event.ty()));
            if self.report.unbelieved.len() < MAX_NAMED {
                self.report.unbelieved.push(Unbelieved { topic: topic.into(), partition, offset, detail });
            }
            self.report.unbelieved_total += 1;
            return Ok(());
        }
        let unreadable = |why| format!("it is not a {}: {why}", event.ty());
        let name = |lane: &str| Name { lane: lane.into(), source: first_source(event.source()) };
        match event.ty() {
            DIGEST => {
                let digest: Digest = serde_json::from_slice(event.data()).map_err(unreadable)?;
                self.histories.entry(name(&digest.lane)).or_default().digest(&digest);
                self.report.digests += 1;
            }
            WATERMARK => {
                let watermark: Watermark = serde_json::from_slice(event.data()).map_err(unreadable)?;
                let start = *self.starts.entry((origin.topic.into(), origin.partition)).or_insert(origin.offset == 0);
                self.histories.entry(name(&watermark.lane)).or_default().watermark(watermark, start);
                self.report.watermarks += 1;
            }
            _ => {
                let alarm: Alarm = serde_json::from_slice(event.data()).map_err(unreadable)?;
                self.histories.entry(name(&alarm.lane)).or_default().alarm(&alarm);
            }
        }
        Ok(())
    }

    pub fn finish(self, unreadable: u64) -> Report {
        let mut report = Report { lanes: self.histories.len(), unreadable, ..self.report };
        for (name, history) in self.histories {
            let findings = history.finish();
            report.unchecked += findings.unchecked;
            report.violations.extend(findings.violations.into_iter().map(|found| InLane { name: name.clone(), found }));
            report.skipped.extend(findings.skips.into_iter().map(|found| InLane { name: name.clone(), found }));
        }
        report.ok = report.violations.is_empty() && unreadable + report.unbelieved_total == 0;
        report
    }
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        for Unbelieved { topic, partition, offset, detail } in &self.unbelieved {
            writeln!(out, "not believed: {}/{partition}@{offset}: {}", plain(topic), plain(detail))?;
        }
        for InLane { name, found } in &self.violations {
            let seq = found.seq.map(|seq| format!(", seq {seq}")).unwrap_or_default();
            writeln!(out, "violation: lane {}{seq}: {}", plain(&name.lane), plain(&found.detail))?;
        }
        for InLane { name, found: Skip { seq, ack, detail, forgotten } } in &self.skipped {
            let detail = detail.as_deref().map(|detail| format!(" ({})", plain(detail))).unwrap_or_default();
            let by = if *forgotten { "forget" } else { "ack" };
            writeln!(out, "forced: lane {}, seq {seq}: skipped by {by} {}{detail}", plain(&name.lane), plain(ack))?;
        }
        if self.unchecked > 0 {
            writeln!(out, "not checked: {} seqs whose digests are from before the input begins", self.unchecked)?;
        }
        let Self { lanes, digests, watermarks, .. } = self;
        let verdict = match self.violations.len() {
            0 if self.unbelieved_total > 0 => format!("Failed, events not believed: {}", self.unbelieved_total),
            0 if self.unreadable > 0 => format!("Failed, unreadable records: {}", self.unreadable),
            0 if digests + watermarks == 0 => "Nothing to audit".to_owned(),
            0 => "Passed".to_owned(),
            count => format!("Failed, violations: {count}"),
        };
        writeln!(
            out,
            "{verdict}. Lanes: {lanes}, digests: {digests}, watermarks: {watermarks}, forced skips: {}.",
            self.skipped.len()
        )
    }
}
