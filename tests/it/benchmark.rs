//! The ratios that `make bench` reports, worked out from given rounds.

#[allow(dead_code, unused_imports, reason = "the benchmark, which owns this module, uses the rest")]
#[path = "../../benches/compare/report/mod.rs"]
mod report;

use report::{Figure, Figures, Report, tables};

fn figure(rounds: &[f64]) -> Figure {
    let mut figure = Figure::default();
    rounds.iter().for_each(|round| figure.add(*round, 1.0));
    figure
}

fn side_by_side(report: &Report) -> Option<String> {
    tables(report, &[]).lines().find(|line| line.contains('×')).map(str::to_owned)
}

/// The side-by-side row for a part whose subjects had these rounds.
fn row(part: &str, measure: &str, subjects: &[(&str, impl AsRef<[f64]>)]) -> String {
    let mut figures = Figures::new();
    for (subject, rounds) in subjects {
        figures.insert((*subject).into(), [(measure.into(), figure(rounds.as_ref()))].into());
    }
    let mut report = Report::default();
    report.merge(part, figures);
    side_by_side(&report).unwrap()
}

#[test]
fn a_latency_is_compared_with_the_peers_best_tuning() {
    let rounds = [("tidemark", [100.0; 3]), ("peer", [400.0, 300.0, 500.0]), ("peer at 10 ms", [900.0, 75.0, 200.0])];
    let row = row("latency", "p99_ms", &rounds);
    assert!(row.contains("| 100 | 200 (75.0–900) | 0.75× |"), "{row}");
}

#[test]
fn a_rates_ratio_holds_in_every_round_of_every_tuning() {
    let rounds = [
        ("tidemark", [300.0; 3]),
        ("tidemark, near", [900.0; 3]),
        ("peer", [200.0; 3]),
        ("peer with short polls", [100.0, 600.0, 150.0]),
    ];
    let row = row("distant", "events_per_second", &rounds);
    assert!(row.contains("| 300 | 200 | 0.50× |"), "{row}");
}

#[test]
fn a_round_that_only_one_side_ran_counts() {
    let rounds = [("tidemark", vec![400.0, 400.0, 100.0]), ("peer", vec![200.0])];
    let row = row("distant", "events_per_second", &rounds);
    assert!(row.contains("| 200 | 0.50× |"), "{row}");
}

#[test]
fn latencies_under_different_loads_are_not_compared() {
    let mut report = Report::default();
    let mut measure = |subject: &str, rate: f64| {
        let measures = [("p99_ms".into(), figure(&[100.0])), ("offered_per_second".into(), figure(&[rate]))];
        report.merge("latency", [(subject.into(), measures.into())].into());
        side_by_side(&report).is_some()
    };
    let compared = [measure("peer", 9_000.0), measure("tidemark", 9_000.0), measure("tidemark", 4_000.0)];
    assert_eq!(compared, [false, true, false]);
}
