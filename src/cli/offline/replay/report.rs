//! The text form of a replay.

use indicatif::HumanCount;

use super::summary::{Latest, Summary};
use crate::agents::groups::Ledger;
use crate::agents::lanes::events::{Digest, Stop, Watermark};
use crate::cli::lanes::digest_text;
use crate::cli::offline::layout::{BAD, FAINT, GOOD, NOTABLE, PLAIN, Page, count};
use crate::engine::MemoryDriver;
use crate::record::Time;
use crate::text::{clip, plain};

pub(super) fn text(summary: &Summary, driver: &MemoryDriver, clock: Option<Time>, bad_lines: u64) -> String {
    let mut page = Page::new();
    groups(&mut page, summary);
    conflicts(&mut page, summary);
    lanes(&mut page, summary);
    clamps(&mut page, summary);
    alarms(&mut page, summary);
    dead_letters(&mut page, summary);
    others(&mut page, summary);
    totals(&mut page, summary, driver, clock, bad_lines);
    page.text
}

/// Someone's word, fit for a table.
fn cell(word: &str) -> String {
    clip(&plain(word), 64).into_owned()
}

fn rest(page: &mut Page, shown: usize, total: u64) {
    if let left @ 1.. = total.saturating_sub(shown as u64) {
        page.line(FAINT, &format!("  and {} more; --show N lists more, and --format json all", HumanCount(left)));
    }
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

fn groups(page: &mut Page, summary: &Summary) {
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
            Some(reason) => (if went_well(it) { GOOD } else { BAD }, format!("completed ({})", reason.as_str())),
            None => (NOTABLE, "open".into()),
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

fn conflicts(page: &mut Page, summary: &Summary) {
    let conflicts = &summary.conflicts;
    if conflicts.total > 0 {
        page.heading(&format!("Results that disagreed: {}", HumanCount(conflicts.total)));
        conflicts.items.iter().for_each(|conflict| page.line(PLAIN, &format!("  {}", plain(conflict))));
        rest(page, conflicts.items.len(), conflicts.total);
    }
}

fn lanes(page: &mut Page, summary: &Summary) {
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
        lines.filter(|line| !line.is_empty()).for_each(|line| page.line(PLAIN, &format!("  {line}")));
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

fn clamps(page: &mut Page, summary: &Summary) {
    let clamps = &summary.clamps;
    if clamps.total > 0 {
        page.heading(&format!("Clamped acks: {} of {}", HumanCount(clamps.total), HumanCount(summary.acks)));
        clamps.items.iter().for_each(|watermark| page.line(NOTABLE, &clamp(watermark)));
        rest(page, clamps.items.len(), clamps.total);
    }
}

fn alarms(page: &mut Page, summary: &Summary) {
    let alarms = &summary.alarms;
    if alarms.total > 0 {
        page.heading(&format!("Alarms: {}", HumanCount(alarms.total)));
        let rows = alarms.items.iter().map(|alarm| {
            (PLAIN, [cell(&alarm.lane), format!("{:?}", alarm.kind).to_lowercase(), plain(&alarm.detail).into_owned()])
        });
        page.table(["LANE", "KIND", "DETAIL"], rows.collect());
        rest(page, alarms.items.len(), alarms.total);
    }
}

fn dead_letters(page: &mut Page, summary: &Summary) {
    let letters = &summary.dead_letters;
    if letters.total > 0 {
        page.heading(&format!("Dead letters: {}", HumanCount(letters.total)));
        let rows = letters.items.iter().map(|it| {
            (PLAIN, [plain(&it.place).into_owned(), cell(&it.key), it.reason.clone(), plain(&it.detail).into_owned()])
        });
        page.table(["FROM", "KEY", "REASON", "DETAIL"], rows.collect());
        rest(page, letters.items.len(), letters.total);
    }
}

fn others(page: &mut Page, summary: &Summary) {
    for (topic, records) in &summary.others {
        page.heading(&format!("Topic {topic}: {}", count(records.total, "record")));
        let rows = records.items.iter().map(|[key, value]| (PLAIN, [cell(key), plain(value).into_owned()]));
        page.table(["KEY", "VALUE"], rows.collect());
        rest(page, records.items.len(), records.total);
    }
}

fn totals(page: &mut Page, summary: &Summary, driver: &MemoryDriver, clock: Option<Time>, bad_lines: u64) {
    let counts = driver.counts();
    page.heading(&format!("Replayed {}", count(counts.events, "record")));
    let mut row = |name: &str, counts: Vec<(&str, u64)>| {
        let counts = counts.iter().filter(|(_, number)| *number > 0);
        let counts: Vec<_> = counts.map(|(what, number)| format!("{} {what}", HumanCount(*number))).collect();
        if !counts.is_empty() {
            page.line(PLAIN, &format!("  {name:14}{}", counts.join(", ")));
        }
    };
    let of_no_use = ("of them dropped as no processor had a use for it", counts.dropped);
    row("accepted", vec![("verified", counts.verified), ("unverified", counts.unverified), of_no_use]);
    row("dead letters", counts.dead_letters.iter().map(|(reason, number)| (reason.as_str(), *number)).collect());
    // The sections above have told of these.
    let told = |kind: &str| match kind {
        "conflict" => summary.conflicts.total > 0,
        "clamped" => summary.clamps.total > 0,
        "held" | "forced" | "refused" => summary.alarms.total > 0,
        _ => false,
    };
    row("noted", counts.notes.iter().filter(|(kind, _)| !told(kind)).map(|(kind, number)| (*kind, *number)).collect());
    row("written", vec![("to sinks", counts.outputs)]);
    let any_open = flat(&summary.groups).any(|(_, _, ledger)| ledger.reason.is_none());
    if let Some(clock) = clock.filter(|_| counts.timers > 0 || any_open || counts.outputs == 0) {
        page.line(
            PLAIN,
            &format!("  {:14}{clock}, at which {} fired; --now moves it", "clock", count(counts.timers, "timer")),
        );
    }
    if bad_lines > 0 {
        page.line(BAD, &format!("  {:14}{}, each named on stderr", "skipped", count(bad_lines, "bad line")));
    }
}
