//! The figures as Markdown, for a terminal and for docs/performance.md.

use std::collections::BTreeSet;

use super::{Figure, Figures, HEADLINES, Report, number};

/// The side-by-side table, and one for each of `parts`, or for every part if none is named.
pub fn tables(report: &Report, parts: &[String]) -> String {
    let mut text = format!("\n{}. Medians, with the least and the most in brackets.\n", report.machine);
    let rows = HEADLINES.iter().filter_map(|headline| {
        let (ours, peer, ratio) = report.compare(headline)?;
        Some(vec![format!("{} ({})", headline.title, headline.unit), cell(ours), cell(peer), format!("{ratio:.2}×")])
    });
    text += &table(["workload", "tidemark", "Kafka Streams", "ratio"].map(String::from).into(), rows.collect());

    for (part, figures) in report.parts.iter().filter(|(part, _)| parts.is_empty() || parts.contains(part)) {
        let scale = figures.values().flat_map(|measures| measures.values()).next().map_or(1.0, |figure| figure.scale);
        text += &if scale == 1.0 { format!("\n### {part}\n") } else { format!("\n### {part}, at scale {scale}\n") };
        text += &part_tables(figures);
    }

    if let Some(ours) = report.median("signed", "tidemark", "events_per_cpu_second") {
        let limit = |subject| report.median("limits", subject, "events_per_cpu_second");
        for verifier in ["verify: ed25519-zebra", "verify: tidemark"] {
            if let (Some(verify), Some(copy)) = (limit(verifier), limit("copy: signed")) {
                let both = (verify.recip() + copy.recip()).recip();
                let (limit, share) = (number(both), 100.0 * ours / both);
                text += &format!(
                    "\nCopy and {verifier} together allow {limit} a CPU-second. Signed is {share:.0}% of that.\n"
                );
            }
        }
    }
    text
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
