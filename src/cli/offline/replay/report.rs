//! The text form of a replay.

use indicatif::HumanCount;

use super::summary::{Collected, Firsts, excerpt};
use crate::engine::MemoryDriver;
use crate::record::Time;
use crate::text::{Page, Tone, count};
use crate::text::{clip, plain};

pub(super) fn text(summary: &Collected, driver: &MemoryDriver, clock: Option<Time>, bad_lines: u64) -> String {
    let mut page = Page::default();
    summary.summaries.iter().for_each(|sections| sections.write(&mut page));
    dead_letters(&mut page, summary);
    others(&mut page, summary);
    totals(&mut page, summary, driver, clock, bad_lines);
    page.text
}

/// Someone's word, fit for a table.
fn cell(word: &str) -> String {
    clip(&plain(word), 64).into_owned()
}

fn dead_letters(page: &mut Page, summary: &Collected) {
    let letters = &summary.dead_letters;
    if letters.total > 0 {
        page.heading(&format!("Dead letters: {}", HumanCount(letters.total)));
        let rows = letters.items.iter().map(|it| {
            (
                Tone::Plain,
                [plain(&it.place).into_owned(), cell(&it.key), it.reason.clone(), plain(&it.detail).into_owned()],
            )
        });
        page.table(["FROM", "KEY", "REASON", "DETAIL"], rows.collect());
        letters.write_rest(page);
    }
}

fn others(page: &mut Page, summary: &Collected) {
    let mut list = |heading: String, records: &Firsts<[String; 2]>| {
        page.heading(&heading);
        let rows = records.items.iter().map(|[key, value]| (Tone::Plain, [cell(key), plain(value).into_owned()]));
        page.table(["KEY", "VALUE"], rows.collect());
        records.write_rest(page);
    };
    for (topic, records) in &summary.others {
        list(format!("Topic {topic}: {}", count(records.total, "record")), records);
    }
    for (topic, (changes, rows)) in &summary.tables {
        let items =
            rows.iter().take(summary.limit).map(|((key, _), value)| [excerpt(Some(key)), value.clone()]).collect();
        let heading =
            format!("Topic {topic}: a table of {}, after {}", count(rows.len(), "row"), count(*changes, "change"));
        list(heading, &Firsts { items, total: rows.len() as u64 });
    }
}

fn totals(page: &mut Page, summary: &Collected, driver: &MemoryDriver, clock: Option<Time>, bad_lines: u64) {
    let counts = driver.counts();
    page.heading(&format!("Replayed {}", count(counts.events, "record")));
    let mut row = |name: &str, counts: Vec<(&str, u64)>| {
        let counts = counts.iter().filter(|(_, number)| *number > 0);
        let counts: Vec<_> = counts.map(|(what, number)| format!("{} {what}", HumanCount(*number))).collect();
        if !counts.is_empty() {
            page.line(Tone::Plain, &format!("  {name:14}{}", counts.join(", ")));
        }
    };
    let of_no_use = ("of them dropped as no processor had a use for it", counts.dropped);
    row("accepted", vec![("verified", counts.verified), ("unverified", counts.unverified), of_no_use]);
    row("dead letters", counts.dead_letters.iter().map(|(reason, number)| (reason.as_str(), *number)).collect());
    let told = |kind: &str| summary.summaries.iter().any(|sections| sections.tells_of(kind));
    row("noted", counts.notes.iter().filter(|(kind, _)| !told(kind)).map(|(kind, number)| (*kind, *number)).collect());
    row("written", vec![("to sinks", counts.outputs)]);
    let any_open = summary.summaries.iter().any(|sections| sections.is_open());
    if let Some(clock) = clock.filter(|_| counts.timers > 0 || any_open || counts.outputs == 0) {
        page.line(
            Tone::Plain,
            &format!("  {:14}{clock}, at which {} fired; --now moves it", "clock", count(counts.timers, "timer")),
        );
    }
    for (step, at) in driver.next_closings() {
        page.line(Tone::Notable, &format!("  {:14}{step}, which next closes something at {at}", "still open"));
    }
    if bad_lines > 0 {
        page.line(Tone::Bad, &format!("  {:14}{}, each named on stderr", "skipped", count(bad_lines, "bad line")));
    }
}
