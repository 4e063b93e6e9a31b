//! The figures of all parts, kept as JSON so that separate runs add up.

mod chart;
mod tables;

use std::collections::BTreeMap;
use std::path::Path;
use std::{fs, thread};

use serde::{Deserialize, Serialize};

pub use self::chart::chart;
pub use self::tables::tables;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Figure {
    median: f64,
    min: f64,
    max: f64,
    pub rounds: Vec<f64>,
    scale: f64,
}

impl Figure {
    pub fn add(&mut self, value: f64, scale: f64) {
        self.rounds.push(value);
        let mut sorted = self.rounds.clone();
        sorted.sort_by(f64::total_cmp);
        let last = sorted.len() - 1;
        (self.min, self.max, self.scale) = (sorted[0], sorted[last], scale);
        self.median = (sorted[last / 2] + sorted[last.div_ceil(2)]) / 2.0;
    }
}

/// One part's figures, by subject and measure.
pub type Figures = BTreeMap<String, BTreeMap<String, Figure>>;

/// A figure that both sides have.
struct Headline {
    key: &'static str,
    title: &'static str,
    unit: &'static str,
    part: &'static str,
    measure: &'static str,
    more_is_better: bool,
    /// The ratio that tidemark aims for.
    target: f64,
}

#[rustfmt::skip]
const HEADLINES: [Headline; 9] = [
    Headline { key: "signed", title: "Signed terminals, 1% forged", unit: "events a CPU-second",
        part: "signed", measure: "events_per_cpu_second", more_is_better: true, target: 3.0 },
    Headline { key: "unsigned", title: "Unsigned, ten frames a terminal", unit: "events a CPU-second",
        part: "unsigned", measure: "events_per_cpu_second", more_is_better: true, target: 2.5 },
    Headline { key: "p99", title: "Input to committed ledger event", unit: "p99, ms",
        part: "latency", measure: "p99_ms", more_is_better: false, target: 5.0 },
    Headline { key: "memory", title: "Peak memory, 1,000,000 members", unit: "MB",
        part: "state", measure: "peak_mb", more_is_better: false, target: 2.0 },
    Headline { key: "takeover", title: "Taking them over after a clean stop", unit: "seconds",
        part: "state", measure: "takeover_seconds", more_is_better: false, target: 20.0 },
    Headline { key: "nexmark", title: "Nexmark, geometric mean of five queries", unit: "events a CPU-second",
        part: "nexmark", measure: "mean_events_per_cpu_second", more_is_better: true, target: 2.0 },
    Headline { key: "distant", title: "Unsigned, 10 ms from Kafka", unit: "events a second",
        part: "distant", measure: "events_per_second", more_is_better: true, target: 1.5 },
    Headline { key: "total_cpu", title: "Unsigned, with three brokers' CPU", unit: "events a CPU-second",
        part: "total_cpu", measure: "events_per_total_cpu_second", more_is_better: true, target: 1.2 },
    Headline { key: "light_cpu", title: "The same at 500 events a second", unit: "events a CPU-second",
        part: "light_cpu", measure: "events_per_total_cpu_second", more_is_better: true, target: 1.0 },
];

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Report {
    /// Above 1 where tidemark is better. Each held in every round.
    ratios: BTreeMap<String, f64>,
    machine: String,
    parts: BTreeMap<String, Figures>,
}

impl Report {
    /// Figures from another machine are not kept.
    pub fn load(file: &Path) -> Self {
        let kept = fs::read(file).ok().and_then(|bytes| serde_json::from_slice::<Self>(&bytes).ok());
        kept.filter(|kept| kept.machine == machine()).unwrap_or_else(|| Self { machine: machine(), ..Self::default() })
    }

    pub fn save(&mut self, file: &Path) {
        let ratios = HEADLINES.iter().filter_map(|headline| Some((headline.key.into(), self.compare(headline)?.2)));
        self.ratios = ratios.collect();
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, serde_json::to_string_pretty(self).unwrap() + "\n").unwrap();
    }

    /// Replaces the subjects that were measured again, and drops those of another scale or steady load.
    pub fn merge(&mut self, part: &str, figures: Figures) {
        let load = |measures: &BTreeMap<String, Figure>| {
            let scale = measures.values().next().map(|figure| figure.scale);
            (scale, measures.get("offered_per_second").map(|rate| rate.median.round()))
        };
        if let Some(new) = figures.values().next().map(load) {
            let kept = self.parts.entry(part.into()).or_default();
            kept.retain(|_, measures| load(measures) == new);
            kept.extend(figures);
        }
    }

    pub fn forget(&mut self, part: &str) {
        self.parts.remove(part);
    }

    pub fn median(&self, part: &str, subject: &str, measure: &str) -> Option<f64> {
        Some(self.figure(part, subject, measure)?.median)
    }

    fn figure(&self, part: &str, subject: &str, measure: &str) -> Option<&Figure> {
        self.parts.get(part)?.get(subject)?.get(measure)
    }

    /// tidemark's figure, that of the peer's best tuning, and the least ratio to any tuning in any round.
    fn compare(&self, headline: &Headline) -> Option<(&Figure, &Figure, f64)> {
        let ours = self.figure(headline.part, "tidemark", headline.measure)?;
        let tunings = self.parts[headline.part].iter().filter(|(subject, _)| subject.starts_with("peer"));
        let peers = tunings.filter_map(|(_, measures)| measures.get(headline.measure));
        let ratio = |(ours, peer): (&f64, &f64)| if headline.more_is_better { ours / peer } else { peer / ours };
        let lead = |peer: &Figure| ratio((&ours.median, &peer.median));
        let best = peers.clone().min_by(|left, right| lead(left).total_cmp(&lead(right)))?;
        let rounds = peers.flat_map(|peer| {
            // The side with fewer rounds repeats them, so that none is left out.
            let longer = ours.rounds.len().max(peer.rounds.len());
            ours.rounds.iter().cycle().zip(peer.rounds.iter().cycle()).take(longer)
        });
        Some((ours, best, rounds.map(ratio).fold(f64::MAX, f64::min)))
    }
}

fn machine() -> String {
    let field = |file: &str, name: &str| {
        let text = fs::read_to_string(file).unwrap_or_default();
        Some(text.lines().find(|line| line.starts_with(name))?.split_once(':')?.1.trim().to_owned())
    };
    let model = field("/proc/cpuinfo", "model name").unwrap_or_else(|| std::env::consts::ARCH.into());
    let kib = field("/proc/meminfo", "MemTotal").and_then(|total| total.trim_end_matches(" kB").parse::<f64>().ok());
    let cores = thread::available_parallelism().unwrap();
    format!("{model}, {cores} cores, {:.0} GiB", kib.unwrap_or_default() / f64::from(1 << 20))
}

/// Rounded down, so that it claims no more than was measured.
fn times(ratio: f64) -> String {
    format!("{:.2}×", (ratio * 100.0).floor() / 100.0)
}

/// Three significant digits, with commas.
fn number(value: f64) -> String {
    let digits = if value > 0.0 { value.log10().floor() as i32 + 1 } else { 3 };
    if digits < 4 {
        return format!("{value:.*}", (3 - digits).min(3) as usize);
    }
    let step = 10f64.powi(digits - 3);
    let mut text = format!("{:.0}", (value / step).round() * step);
    (1..text.len()).rev().skip(2).step_by(3).for_each(|place| text.insert(place, ','));
    text
}
