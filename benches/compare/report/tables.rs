//! The figures as Markdown, for a terminal and for docs/performance.md.

use std::collections::BTreeSet;

use super::{Figure, Figures, HEADLINES, Report, number, times};

/// The side-by-side table, and one for each of `parts`, or for every part if none is named.
pub fn tables(report: &Report, parts: &[String]) -> String {
    let mut text = format!("\n{}. Medians, with the least and the most in brackets.\n", report.machine);
    let rows = HEADLINES.iter().filter_map(|headline| {
        let (ours, peer, ratio) = report.compare(headline)?;
        let met = if ratio >= headline.target { "met" } else { "missed" };
        let (title, target) =
            (format!("{} ({})", headline.title, headline.unit), format!("{}×, {met}", headline.target));
        Some(vec![title, cell(ours), cell(peer), times(ratio), target])
    });
    text += &table(
        ["workload", "tidemark", "Kafka Streams", "ratio in the worst round", "target"].map(String::from).into(),
        rows.collect(),
    );

    for (part, figures) in report.parts.iter().filter(|(part, _)| parts.is_empty() || parts.contains(part)) {
        let scale = figures.values().flat_map(|measures| measures.values()).next().map_or(1.0, |figure| figure.scale);
        text += &if scale == 1.0 { format!("\n### {part}\n") } else { format!("\n### {part}, at scale {scale}\n") };
        text += &part_tables(figures);
        if part == "limits" {
            text += &shares_of_the_limits(report).unwrap_or_default();
        }
    }
    text
}

/// How near the signed workload comes to verifying alone, and to verifying and copying.
fn shares_of_the_limits(report: &Report) -> Option<String> {
    let rate = |part, subject| report.median(part, subject, "events_per_cpu_second");
    let (ours, copy) = (rate("signed", "tidemark")?, rate("limits", "copy: signed")?);
    let row = |verifier: &str, verify: f64| {
        let share = |limit: f64| format!("{:.0}% of {}", 100.0 * ours / limit, number(limit));
        vec![verifier.to_owned(), share(verify), share((verify.recip() + copy.recip()).recip())]
    };
    let rows = vec![
        row("ed25519-zebra's batches", rate("limits", "verify: ed25519-zebra")?),
        row("tidemark's verifier", rate("limits", "verify: tidemark")?),
    ];
    Some(table(
        ["the whole signed job, against", "verifying alone", "verifying and copying"].map(String::from).into(),
        rows,
    ))
}

/// Subjects that share no measure get separate tables.
fn part_tables(figures: &Figures) -> String {
    let (mut rest, mut text) = (Vec::from_iter(figures), String::new());
    while let Some(&(_, first)) = rest.first() {
        let subjects: Vec<_> =
            rest.extract_if(.., |(_, its)| its.keys().any(|name| first.contains_key(name))).collect();
        let measures: BTreeSet<_> = subjects.iter().flat_map(|(_, measures)| measures.keys()).collect();
        let rows = measures.into_iter().map(|measure| {
            let cells = subjects.iter().map(|(_, measures)| measures.get(measure).map(cell).unwrap_or_default());
            [label(measure)].into_iter().chain(cells).collect()
        });
        let head = [String::new()].into_iter().chain(subjects.iter().map(|(subject, _)| subject.to_string()));
        text += &table(head.collect(), rows.collect());
    }
    text
}

fn label(measure: &str) -> String {
    let word = |word| match word {
        "us" => "CPU µs",
        "cpu" => "CPU",
        "mb" => "MB",
        "kb" => "kB",
        "redis" => "Redis",
        "sigterm" => "SIGTERM",
        other => other,
    };
    measure.split('_').map(word).collect::<Vec<_>>().join(" ")
}

fn cell(figure: &Figure) -> String {
    let [median, min, max] = [figure.median, figure.min, figure.max].map(number);
    if min == max { median } else { format!("{median} ({min}–{max})") }
}

fn table(head: Vec<String>, rows: Vec<Vec<String>>) -> String {
    if rows.is_empty() {
        return String::new();
    }
    let line = |cells: &Vec<String>| format!("| {} |\n", cells.join(" | "));
    format!("\n{}|---|{}\n{}", line(&head), "---:|".repeat(head.len() - 1), rows.iter().map(line).collect::<String>())
}
