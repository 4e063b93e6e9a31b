//! The command line, which must also bear whatever `cargo test` passes to every test program.

use std::time::Duration;
use std::{env, fmt, process};

use crate::plan::{KINDS, Kind};

const USAGE: &str = "usage: chaos [--full] [--seed N] [--faults N] [--records N] [--timeout-ms N] \
    [--kinds KIND,...] [--kafka KEY=VALUE] [--keep-logs]";

/// Enough for a group with a deadline, a forgery and a held wake.
const FEWEST_RECORDS: usize = 5_000;

pub struct Options {
    pub seed: u64,
    pub faults: usize,
    pub records: usize,
    /// Of the consumer group's sessions and of transactions.
    pub timeout: Duration,
    /// The kinds of fault to choose from, or none for the usual mix.
    pub kinds: Vec<Kind>,
    /// More Kafka settings for the instances, such as `debug=eos`.
    pub kafka: Vec<String>,
    pub keep_logs: bool,
}

impl Options {
    /// `None` if libtest's arguments leave this test out.
    pub fn read() -> Option<Self> {
        let full = env::args().any(|arg| arg == "--full");
        let (faults, records) = if full { (200, 1_000_000) } else { (12, 15_000) };
        let seed = if full { fastrand::u32(..).into() } else { 1 };
        let mut options = Self {
            seed,
            faults,
            records,
            timeout: Duration::from_secs(3),
            kinds: Vec::new(),
            kafka: Vec::new(),
            keep_logs: false,
        };
        let (mut words, mut filters) = (env::args().skip(1), Vec::new());
        while let Some(word) = words.next() {
            let (flag, attached) = word.split_once('=').map_or((&*word, None), |(flag, value)| (flag, Some(value)));
            let mut value = || attached.map(str::to_owned).or_else(|| words.next()).unwrap_or_default();
            let mut number = || value().parse::<u64>().unwrap_or_else(|_| refuse(&format!("{flag} takes a number")));
            match flag {
                "--seed" => options.seed = number(),
                "--faults" => options.faults = number() as usize,
                "--records" => options.records = number() as usize,
                "--timeout-ms" => options.timeout = Duration::from_millis(number()),
                "--kinds" => options.kinds = value().split(',').map(kind).collect(),
                "--kafka" => options.kafka.push(value()),
                "--keep-logs" => options.keep_logs = true,
                "--help" | "-h" => refuse("A short run by default; --full is 200 faults over 1,000,000 records."),
                "--list" | "--ignored" | "--bench" => return None,
                "--skip" if value() == "chaos" => return None,
                "--test-threads" | "--format" | "--color" | "--logfile" | "--shuffle-seed" | "-Z" => drop(value()),
                _ if flag.starts_with('-') => {}
                _ => filters.push(word),
            }
        }
        if options.records < FEWEST_RECORDS {
            refuse(&format!("--records must be at least {FEWEST_RECORDS}"));
        }
        (filters.is_empty() || filters.iter().any(|filter| filter == "chaos")).then_some(options)
    }
}

fn kind(name: &str) -> Kind {
    let found = KINDS.into_iter().find(|kind| format!("{kind:?}").eq_ignore_ascii_case(name));
    found.unwrap_or_else(|| refuse(&format!("{name:?} is none of {KINDS:?}")))
}

fn refuse(why: &str) -> ! {
    eprintln!("{why}\n{USAGE}");
    process::exit(2)
}

impl fmt::Display for Options {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { seed, faults, records, timeout, .. } = self;
        write!(out, "--seed {seed} --faults {faults} --records {records} --timeout-ms {}", timeout.as_millis())?;
        if !self.kinds.is_empty() {
            write!(
                out,
                " --kinds {}",
                self.kinds.iter().map(|kind| format!("{kind:?}")).collect::<Vec<_>>().join(",")
            )?;
        }
        self.kafka.iter().try_for_each(|setting| write!(out, " --kafka {setting}"))
    }
}
