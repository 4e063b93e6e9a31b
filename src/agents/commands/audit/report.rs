//! Sorts records into lanes' histories, and reports on them all.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;

use super::history::{Alarm, Digest, History, Skip, Violation, Watermark};
use crate::agents::commands::render::event_of;
use crate::agents::lanes::events::{ALARM, DIGEST, WATERMARK};
use tidemark::Record;
use tidemark::command::Origin;
use tidemark::text::plain;

/// One history. A reset changes the source, and so begins another.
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
    /// No violation, and no record that could not be read.
    pub ok: bool,
    pub unreadable: u64,
    pub lanes: usize,
    pub digests: u64,
    pub watermarks: u64,
    /// Seqs that were passed on the strength of digests from before the input begins.
    pub unchecked: u64,
    pub violations: Vec<InLane<Violation>>,
    pub skipped: Vec<InLane<Skip>>,
}

impl Auditor {
    /// Takes note of a digest, watermark or alarm, and passes over any other record.
    pub fn read(&mut self, origin: Origin, record: &Record) -> Result<(), String> {
        let Some(event) = event_of(record, &[DIGEST, WATERMARK, ALARM])? else { return Ok(()) };
        let unreadable = |why| format!("it is not a {}: {why}", event.ty());
        let name = |lane: &str| Name { lane: lane.into(), source: event.source().into() };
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
        report.ok = report.violations.is_empty() && unreadable == 0;
        report
    }
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        for InLane { name, found } in &self.violations {
            let seq = found.seq.map(|seq| format!(", seq {seq}")).unwrap_or_default();
            writeln!(out, "violation: lane {}{seq}: {}", plain(&name.lane), plain(&found.detail))?;
        }
        for InLane { name, found: Skip { seq, ack, detail } } in &self.skipped {
            let detail = detail.as_deref().map(|detail| format!(" ({})", plain(detail))).unwrap_or_default();
            writeln!(out, "forced: lane {}, seq {seq}: skipped by ack {}{detail}", plain(&name.lane), plain(ack))?;
        }
        if self.unchecked > 0 {
            writeln!(out, "not checked: {} seqs whose digests are from before the input begins", self.unchecked)?;
        }
        let Self { lanes, digests, watermarks, .. } = self;
        let verdict = match self.violations.len() {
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
