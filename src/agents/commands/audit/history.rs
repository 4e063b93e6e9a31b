//! What one lane's digests and watermarks say, and where they disagree.
//!
//! It shares no type and no logic with the processor, so that a mistake there is not repeated here.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

/// Revisions start at 1 more than a multiple of this.
const GENERATION: u64 = 1_000_000_000_000;

#[derive(Deserialize)]
pub(super) struct Row {
    seq: u64,
}

#[derive(Deserialize)]
pub(super) struct Digest {
    pub lane: String,
    revision: u64,
    observed_seq: u64,
    consumed_seq: u64,
    entries: Vec<Row>,
    #[serde(default)]
    more: u64,
    #[serde(default)]
    held: Vec<Row>,
    ack: Offer,
}

#[derive(Deserialize)]
struct Offer {
    upto: u64,
}

#[derive(Deserialize)]
pub(super) struct Watermark {
    pub lane: String,
    ack: String,
    requested: u64,
    consumed_seq: u64,
    consumed: Vec<Row>,
    #[serde(default)]
    skipped: Vec<u64>,
    #[serde(default)]
    forgotten: bool,
}

#[derive(Deserialize)]
pub(super) struct Alarm {
    pub lane: String,
    kind: String,
    seqs: Vec<u64>,
    detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Rule {
    /// A digest offers an ack of seqs that it does not list.
    AckUpto,
    /// A seq was consumed that no digest disclosed, or skipped that none listed as held.
    Undisclosed,
    /// A watermark passed a seq that it neither consumed nor skipped.
    SteppedOver,
    /// A watermark records a seq that it did not pass, or records one twice.
    FalseRecord,
    WentDown,
    RevisionGap,
    RevisionRepeat,
}

#[derive(Debug, Serialize)]
pub(super) struct Violation {
    pub rule: Rule,
    pub seq: Option<u64>,
    pub revision: Option<u64>,
    pub detail: String,
}

#[derive(Debug, Serialize)]
pub(super) struct Skip {
    pub seq: u64,
    pub ack: String,
    /// The `forced` alarm's words, if that alarm was read too.
    pub detail: Option<String>,
    /// Its lane was forgotten, so it need not have been held.
    pub forgotten: bool,
}

#[derive(Debug, Default)]
pub(super) struct Findings {
    pub violations: Vec<Violation>,
    pub skips: Vec<Skip>,
    /// Seqs that were passed on the strength of digests from before the input begins.
    pub unchecked: u64,
}

impl Findings {
    fn at_seq(&mut self, rule: Rule, seq: u64, detail: String) {
        self.violations.push(Violation { rule, seq: Some(seq), revision: None, detail });
    }
}

/// The earliest digest read.
struct Opening {
    revision: u64,
    consumed_seq: u64,
    observed_seq: u64,
    /// Its last entry, if it left some out: a release may have pushed those off the page after they were listed.
    cut_at: Option<u64>,
    held: BTreeSet<u64>,
}

/// Digests may come in any order, and before or after the watermarks. Watermarks come in their partition's order.
#[derive(Default)]
pub(super) struct History {
    /// Each digest's revision and `consumed_seq`.
    revisions: Vec<(u64, u64)>,
    opening: Option<Opening>,
    disclosed: BTreeSet<u64>,
    listed_as_held: BTreeSet<u64>,
    watermarks: Vec<Watermark>,
    /// The watermarks' partition was read from its very first record.
    from_the_start: bool,
    /// The `consumed_seq` of the last digest that was read before any watermark.
    lead_in: Option<u64>,
    reasons: BTreeMap<u64, String>,
    findings: Findings,
}

impl History {
    pub fn digest(&mut self, digest: &Digest) {
        let Digest { revision, consumed_seq, observed_seq, .. } = *digest;
        let listed: BTreeSet<u64> =
            digest.entries.iter().map(|row| row.seq).filter(|seq| *seq > consumed_seq).collect();
        let upto = digest.ack.upto;
        let count = digest.entries.iter().filter(|row| row.seq <= upto).count() as u64;
        if upto.checked_sub(consumed_seq) != Some(count) || listed.range(..=upto).count() as u64 != count {
            let seq = (consumed_seq.saturating_add(1)..=upto).find(|seq| !listed.contains(seq)).unwrap_or(upto);
            let detail = format!(
                "digest {revision} offers an ack from {consumed_seq} to {upto}, and lists {count} entries up to there"
            );
            self.findings.violations.push(Violation {
                rule: Rule::AckUpto,
                seq: Some(seq),
                revision: Some(revision),
                detail,
            });
        }

        let held = digest.held.iter().map(|row| row.seq);
        if self.opening.as_ref().is_none_or(|opening| revision < opening.revision) {
            let cut_at = (digest.more > 0).then(|| listed.last().copied().unwrap_or(consumed_seq));
            self.opening = Some(Opening { revision, consumed_seq, observed_seq, cut_at, held: held.clone().collect() });
        }
        if self.watermarks.is_empty() {
            self.lead_in = Some(consumed_seq);
        }
        self.revisions.push((revision, consumed_seq));
        self.listed_as_held.extend(held);
        self.disclosed.extend(listed);
    }

    pub fn watermark(&mut self, watermark: Watermark, from_the_start: bool) {
        self.from_the_start = from_the_start;
        self.watermarks.push(watermark);
    }

    pub fn alarm(&mut self, alarm: &Alarm) {
        if alarm.kind == "forced" {
            self.reasons.extend(alarm.seqs.iter().map(|seq| (*seq, alarm.detail.clone())));
        }
    }

    pub fn finish(mut self) -> Findings {
        let mut findings = std::mem::take(&mut self.findings);
        self.revisions.sort_unstable();
        self.check_revisions(&mut findings);
        let mut before = self.watermarks.first().map_or(0, |first| self.mark_before(first));
        for watermark in &self.watermarks {
            check_move(before, watermark, &mut findings);
            self.check_sight(watermark, &mut findings);
            before = watermark.consumed_seq;
        }
        findings.violations.sort_by_key(|violation| (violation.seq, violation.revision));
        findings
    }

    fn is_whole(&self) -> bool {
        self.opening.as_ref().is_some_and(|opening| opening.revision % GENERATION == 1)
    }

    fn check_revisions(&self, findings: &mut Findings) {
        for (&(earlier, was), &(revision, is)) in self.revisions.iter().zip(self.revisions.iter().skip(1)) {
            let (rule, seq, revision, detail) = match revision - earlier {
                0 => (Rule::RevisionRepeat, None, revision, format!("there is more than one digest {revision}")),
                1 if is >= was => continue,
                1 => (
                    Rule::WentDown,
                    Some(is),
                    revision,
                    format!("digest {revision} takes consumed_seq from {was} down to {is}"),
                ),
                _ => (
                    Rule::RevisionGap,
                    None,
                    earlier + 1,
                    format!("{} missing", span("digest", earlier + 1, revision - 1)),
                ),
            };
            findings.violations.push(Violation { rule, seq, revision: Some(revision), detail });
        }
    }

    /// Where the watermark stood before the first one read. Each place that it has stood is in some digest.
    fn mark_before(&self, first: &Watermark) -> u64 {
        let stood = |limit: u64| self.revisions.iter().map(|(_, mark)| *mark).filter(|mark| *mark <= limit).max();
        let rows = first.consumed.iter().map(|row| row.seq).chain(first.skipped.iter().copied());
        // An ack without rows may follow one that was not read. But not if it is the first of all, and either got
        // just what it asked for, or came when the digests had the watermark lower.
        let seems_to_move =
            first.requested == first.consumed_seq || self.lead_in.is_some_and(|mark| mark < first.consumed_seq);
        let below = match rows.min() {
            Some(lowest) => lowest.saturating_sub(1).min(first.consumed_seq),
            None if self.from_the_start && self.is_whole() && seems_to_move => {
                return stood(first.consumed_seq.saturating_sub(1)).unwrap_or(first.consumed_seq);
            }
            None => return first.consumed_seq,
        };
        let is_covered = self.revisions.last().is_some_and(|(_, mark)| *mark >= below);
        stood(below).filter(|_| is_covered).unwrap_or(below)
    }

    fn check_sight(&self, watermark: &Watermark, findings: &mut Findings) {
        let predates = |seq: u64, may_be_cut: bool| match &self.opening {
            _ if self.is_whole() => false,
            None => true,
            Some(Opening { consumed_seq, observed_seq, cut_at, held, .. }) => {
                let is_cut = may_be_cut && cut_at.is_some_and(|last| last < seq && seq <= *observed_seq);
                seq <= *consumed_seq || (is_cut && !held.contains(&seq))
            }
        };
        let ack = &watermark.ack;
        let is_late = self.revisions.last().is_some_and(|(_, mark)| *mark < watermark.consumed_seq);
        let hint = if is_late { " (the digests end before this ack; on a live lane, dump them last)" } else { "" };
        for Row { seq } in watermark.consumed.iter().filter(|row| !self.disclosed.contains(&row.seq)) {
            match predates(*seq, true) {
                true => findings.unchecked += 1,
                false => findings.at_seq(
                    Rule::Undisclosed,
                    *seq,
                    format!("ack {ack} consumed it, and no digest disclosed it{hint}"),
                ),
            }
        }
        for seq in &watermark.skipped {
            let (detail, forgotten) = (self.reasons.get(seq).cloned(), watermark.forgotten);
            findings.skips.push(Skip { seq: *seq, ack: ack.clone(), detail, forgotten });
            match predates(*seq, false) {
                _ if forgotten || self.listed_as_held.contains(seq) => {}
                true => findings.unchecked += 1,
                false => findings.at_seq(
                    Rule::Undisclosed,
                    *seq,
                    format!("ack {ack} skipped it, and no digest listed it as held{hint}"),
                ),
            }
        }
    }
}

/// Checks that a watermark's rows are exactly the seqs between the one before and its own.
fn check_move(before: u64, watermark: &Watermark, findings: &mut Findings) {
    let Watermark { ack, consumed_seq: after, .. } = watermark;
    if *after < before {
        return findings.at_seq(
            Rule::WentDown,
            *after,
            format!("ack {ack} took the watermark from {before} down to {after}"),
        );
    }
    let mut rows: Vec<u64> =
        watermark.consumed.iter().map(|row| row.seq).chain(watermark.skipped.iter().copied()).collect();
    rows.sort_unstable();
    let stepped_over = |findings: &mut Findings, first: u64, last: u64| {
        let detail = format!(
            "ack {ack} moved the watermark to {after}, and {} neither consumed nor skipped",
            span("seq", first, last)
        );
        findings.at_seq(Rule::SteppedOver, first, detail);
    };
    let mut accounted = before;
    for seq in rows {
        if seq <= accounted || seq > *after {
            let detail =
                format!("ack {ack} moved from {before} to {after}, and records it twice or without passing it");
            findings.at_seq(Rule::FalseRecord, seq, detail);
            continue;
        }
        if seq - accounted > 1 {
            stepped_over(findings, accounted + 1, seq - 1);
        }
        accounted = seq;
    }
    if accounted < *after {
        stepped_over(findings, accounted + 1, *after);
    }
}

fn span(noun: &str, first: u64, last: u64) -> String {
    if first == last { format!("{noun} {first} is") } else { format!("{noun}s {first} to {last} are") }
}
