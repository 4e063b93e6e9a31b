//! The groups and lanes in the text form of a replay.

use std::collections::BTreeMap;

use foldhash::HashMap;
use indicatif::HumanCount;
use tidemark::Record;
use tidemark::command::{Firsts, Summary};
use tidemark::text::{Page, Tone, clip, plain};

use super::groups::{self, Ledger};
use super::lanes::events::{self, Alarm, Digest, Stop, Watermark};
use super::render::digest_text;

/// For each processor and key, what was written last.
type Latest<T> = BTreeMap<String, HashMap<String, T>>;

#[derive(Default)]
pub(super) struct Sections {
    /// The most items in a section.
    limit: usize,
    groups: Latest<Ledger<'static>>,
    /// For each terminal that disagreed with its member's standing one, which of them stands.
    conflicts: Firsts<String>,
    /// Digests, unparsed, since most are soon replaced.
    lanes: Latest<Vec<u8>>,
    acks: u64,
    clamps: Firsts<Watermark>,
    alarms: Firsts<Alarm>,
}

impl Summary for Sections {
    fn take(&mut self, record: &Record<'static>) -> bool {
        self.add_known(record).is_some()
    }

    fn write(&self, page: &mut Page) {
        [groups, conflicts, lanes, clamps, alarms].iter().for_each(|section| section(page, self));
    }

    fn tells_of(&self, note: &str) -> bool {
        match note {
            "conflict" => self.conflicts.total > 0,
            "clamped" => self.clamps.total > 0,
            "held" | "forced" | "refused" | "overdue" => self.alarms.total > 0,
            _ => false,
        }
    }

    fn is_open(&self) -> bool {
        flat(&self.groups).any(|(_, _, ledger)| ledger.reason.is_none())
    }
}

impl Sections {
    pub fn new(limit: usize) -> Self {
        Self { limit, ..Self::default() }
    }

    /// `None` if the record is not one of the events of groups and lanes.
    fn add_known(&mut self, record: &Record<'static>) -> Option<()> {
        let value = record.value()?;
        let header = |name| String::from_utf8_lossy(record.header(name).unwrap_or_default());
        let source = header("ce_source");
        let processor = || source.rsplit('/').next().unwrap_or_default().to_owned();
        match &*header("ce_type") {
            groups::UPDATED | groups::COMPLETED => self.add_ledger(processor(), serde_json::from_slice(value).ok()?),
            events::DIGEST => {
                let lane = String::from_utf8_lossy(record.key()?).into_owned();
                self.lanes.entry(processor()).or_default().insert(lane, value.to_vec());
            }
            events::WATERMARK => {
                let watermark: Watermark = serde_json::from_slice(value).ok()?;
                self.acks += u64::from(!watermark.forgotten);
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
}

/// Someone's word, fit for a table.
fn cell(word: &str) -> String {
    clip(&plain(word), 64).into_owned()
}

fn rest(page: &mut Page, shown: usize, total: u64) {
    Firsts { items: vec![(); shown], total }.write_rest(page);
}

/// Each item with its key, and its processor's name where there are several.
fn flat<T>(latest: &Latest<T>) -> impl Iterator<Item = (&str, &str, &T)> {
    latest.iter().flat_map(move |(processor, items)| {
        let processor = if latest.len() > 1 { processor.as_str() } else { "" };
        items.iter().map(move |(key, item)| (processor, key.as_str(), item))
    })
}

fn went_well(ledger: &Ledger) -> bool {
    ledger.failed == 0 && ledger.reason.is_some_and(|reason| matches!(reason.as_str(), "all" | "quorum"))
}

fn groups(page: &mut Page, summary: &Sections) {
    let mut groups: Vec<_> = flat(&summary.groups).collect();
    if groups.is_empty() {
        return;
    }
    // What needs a look comes first, as the list may be cut.
    groups.sort_unstable_by_key(|&(processor, id, it)| (went_well(it), it.rejected + it.conflicts == 0, id, processor));
    let completed = groups.iter().filter(|(_, _, ledger)| ledger.reason.is_some()).count() as u64;
    let total = groups.len() as u64;
    page.heading(&format!("Groups: {} completed, {} open", HumanCount(completed), HumanCount(total - completed)));
    let row = |&(processor, id, it): &(&str, &str, &Ledger)| {
        let (style, outcome) = match it.reason {
            Some(reason) => {
                (if went_well(it) { Tone::Good } else { Tone::Bad }, format!("completed ({})", reason.as_str()))
            }
            None => (Tone::Notable, "open".into()),
        };
        let succeeded = format!("{}{}", it.succeeded, it.expected.map(|all| format!(" of {all}")).unwrap_or_default());
        let running = if it.running == 0 { String::new() } else { it.running.to_string() };
        let [failed, verified, rejected] = [it.failed, it.verified, it.rejected].map(|number| number.to_string());
        let label = cell(it.label.as_deref().unwrap_or_default());
        (style, [cell(id), processor.into(), outcome, succeeded, failed, running, verified, rejected, label])
    };
    let names = ["GROUP", "PROCESSOR", "OUTCOME", "SUCCEEDED", "FAILED", "RUNNING", "VERIFIED", "REJECTED", "LABEL"];
    page.table(names, groups.iter().take(summary.limit).map(row).collect());
    rest(page, summary.limit, total);
}

fn conflicts(page: &mut Page, summary: &Sections) {
    let conflicts = &summary.conflicts;
    if conflicts.total > 0 {
        page.heading(&format!("Results that disagreed: {}", HumanCount(conflicts.total)));
        conflicts.items.iter().for_each(|conflict| page.line(Tone::Plain, &format!("  {}", plain(conflict))));
        conflicts.write_rest(page);
    }
}

fn lanes(page: &mut Page, summary: &Sections) {
    let read = |bytes: &[u8]| serde_json::from_slice::<Digest>(bytes).ok();
    let mut lanes: Vec<_> = flat(&summary.lanes)
        .filter_map(|(processor, lane, bytes)| Some((read(bytes)?.held_total == 0, lane, processor, bytes)))
        .collect();
    lanes.sort_unstable();
    for (_, _, processor, bytes) in lanes.iter().take(summary.limit) {
        let text = read(bytes).map(|digest| digest_text(&digest)).unwrap_or_default();
        let mut lines = text.lines();
        let of = if processor.is_empty() { String::new() } else { format!(" (processor {processor})") };
        page.heading(&format!("{}{of}", lines.next().unwrap_or_default()));
        lines.filter(|line| !line.is_empty()).for_each(|line| page.line(Tone::Plain, &format!("  {line}")));
    }
    if lanes.len() > summary.limit {
        page.heading(&format!("Lanes: {}", HumanCount(lanes.len() as u64)));
        rest(page, summary.limit, lanes.len() as u64);
    }
}

fn clamp(watermark: &Watermark) -> String {
    let Watermark { lane, requested, consumed_seq, blocked_by, .. } = watermark;
    let why = blocked_by.map(|block| match block.reason {
        Stop::Held => format!(": {} is held", block.seq),
        Stop::Undisclosed => format!(": {} is undisclosed, so its sender cannot have seen it", block.seq),
        Stop::Limit => ": it reached the limit for one ack".into(),
        Stop::Refused => ": it was refused, as no owner or operator signed it".into(),
    });
    format!("  lane {}: an ack up to {requested} stopped at {consumed_seq}{}", cell(lane), why.unwrap_or_default())
}

fn clamps(page: &mut Page, summary: &Sections) {
    let clamps = &summary.clamps;
    if clamps.total > 0 {
        page.heading(&format!("Clamped acks: {} of {}", HumanCount(clamps.total), HumanCount(summary.acks)));
        clamps.items.iter().for_each(|watermark| page.line(Tone::Notable, &clamp(watermark)));
        clamps.write_rest(page);
    }
}

fn alarms(page: &mut Page, summary: &Sections) {
    let alarms = &summary.alarms;
    if alarms.total > 0 {
        page.heading(&format!("Alarms: {}", HumanCount(alarms.total)));
        let rows = alarms.items.iter().map(|alarm| {
            (
                Tone::Plain,
                [cell(&alarm.lane), format!("{:?}", alarm.kind).to_lowercase(), plain(&alarm.detail).into_owned()],
            )
        });
        page.table(["LANE", "KIND", "DETAIL"], rows.collect());
        alarms.write_rest(page);
    }
}
