//! The ratios that `make bench` reports, worked out from given rounds.

#[allow(dead_code, unused_imports, reason = "the benchmark, which owns this module, uses the rest")]
#[path = "../../benches/compare/report/mod.rs"]
mod report;

use report::{Figure, Figures, Report, tables};

/// The side-by-side row for a part whose subjects had these rounds.
fn row(part: &str, measure: &str, subjects: &[(&str, [f64; 3])]) -> String {
    let mut figures = Figures::new();
    for (subject, rounds) in subjects {
        let mut figure = Figure::default();
        rounds.iter().for_each(|round| figure.add(*round, 1.0));
        figures.insert((*subject).into(), [(measure.into(), figure)].into());
    }
    let mut report = Report::default();
    report.merge(part, figures);
    tables(&report, &[]).lines().find(|line| line.contains('×')).unwrap().into()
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
