//! The command line, which must also bear whatever `cargo test` passes to every test program.

use std::path::PathBuf;
use std::time::Duration;
use std::{env, fmt, fs, process};

use crate::plan::{self, Kind};

const USAGE: &str = "usage: chaos [--full] [--job groups|backfill] [--instances 1|3] [--brokers 1|3] \
    [--redis node|sentinel|cluster] [--seed N] [--faults N] [--records N] \
    [--timeout-ms N] [--kinds KIND,...] [--kafka KEY=VALUE] [--upgrade-from PROGRAM [--lose-redis]] \
    [--keep-logs]";

const HELP: &str = "A short run of each job on one broker by default. --full is 200 faults on three brokers, for each \
    job once with a Redis Cluster and once with Sentinel, unless --job or --redis names one. With Sentinel, the \
    backfill has one instance by default.";

/// Enough for a group with a deadline, a forgery and a held wake.
const FEWEST_RECORDS: usize = 5_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RedisForm {
    Node,
    Sentinel,
    Cluster,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Job {
    /// Groups, lanes and an aggregate over a table.
    Groups,
    /// A join and two windows.
    Backfill,
}

/// One run.
#[derive(Clone)]
pub struct Options {
    pub job: Job,
    pub instances: usize,
    pub brokers: usize,
    pub redis: RedisForm,
    pub seed: u64,
    pub faults: usize,
    pub records: usize,
    /// Of the consumer group's sessions and of transactions.
    pub timeout: Duration,
    /// The kinds of fault to choose from, or none for the usual mix.
    pub kinds: Vec<Kind>,
    /// More Kafka settings for the instances, such as `debug=eos`.
    pub kafka: Vec<String>,
    /// In place of random faults, the instances start as this program and are upgraded.
    pub upgrade_from: Option<PathBuf>,
    pub lose_redis: bool,
    pub keep_logs: bool,
}

impl Options {
    /// The release that is upgraded from has no aggregate.
    pub fn has_totals(&self) -> bool {
        self.upgrade_from.is_none()
    }

    pub fn processors(&self) -> &'static [&'static str] {
        match self.job {
            Job::Groups => &["groups", "lanes", "totals-rows", "totals"][..if self.has_totals() { 4 } else { 2 }],
            Job::Backfill => &["owned", "rates", "spells", "owned-wait"],
        }
    }

    /// The runs that are asked for; none if libtest's arguments leave this test out.
    pub fn read() -> Vec<Self> {
        let full = env::args().any(|arg| arg == "--full");
        let (brokers, faults, records) = if full { (3, 200, 1_000_000) } else { (1, 12, 15_000) };
        let mut forms = if full { vec![RedisForm::Cluster, RedisForm::Sentinel] } else { vec![RedisForm::Node] };
        let (mut jobs, mut instances, mut own_records) = (vec![Job::Groups, Job::Backfill], None, None);
        let mut options = Self {
            job: Job::Groups,
            instances: plan::INSTANCES,
            brokers,
            redis: RedisForm::Node,
            seed: if full { fastrand::u32(..).into() } else { 1 },
            faults,
            records,
            timeout: Duration::from_secs(3),
            kinds: Vec::new(),
            kafka: Vec::new(),
            upgrade_from: None,
            lose_redis: false,
            keep_logs: false,
        };
        let (mut words, mut filters, mut kinds) = (env::args().skip(1), Vec::new(), String::new());
        while let Some(word) = words.next() {
            let (flag, attached) = word.split_once('=').map_or((&*word, None), |(flag, value)| (flag, Some(value)));
            let mut value = || attached.map(str::to_owned).or_else(|| words.next()).unwrap_or_default();
            let mut number = || value().parse::<u64>().unwrap_or_else(|_| refuse(&format!("{flag} takes a number")));
            match flag {
                "--job" => jobs = vec![one_of(&[Job::Groups, Job::Backfill], &value())],
                "--instances" => instances = Some(one_of(&[1, plan::INSTANCES], &value())),
                "--brokers" => options.brokers = one_of(&[1, 3], &value()),
                "--redis" => {
                    forms = vec![one_of(&[RedisForm::Node, RedisForm::Sentinel, RedisForm::Cluster], &value())]
                }
                "--seed" => options.seed = number(),
                "--faults" => options.faults = number() as usize,
                "--records" => own_records = Some(number() as usize),
                "--timeout-ms" => options.timeout = Duration::from_millis(number()),
                "--kinds" => kinds = value(),
                "--kafka" => options.kafka.push(value()),
                "--upgrade-from" => {
                    let program = fs::canonicalize(value()).unwrap_or_else(|why| refuse(&format!("{flag}: {why}")));
                    (options.upgrade_from, jobs) = (Some(program), vec![Job::Groups]);
                }
                "--lose-redis" => options.lose_redis = true,
                "--keep-logs" => options.keep_logs = true,
                "--help" | "-h" => refuse(HELP),
                "--list" | "--ignored" | "--bench" => return Vec::new(),
                "--skip" if value() == "chaos" => return Vec::new(),
                "--test-threads" | "--format" | "--color" | "--logfile" | "--shuffle-seed" | "-Z" => drop(value()),
                _ if flag.starts_with('-') => {}
                _ => filters.push(word),
            }
        }
        if own_records.is_some_and(|records| records < FEWEST_RECORDS) {
            refuse(&format!("--records must be at least {FEWEST_RECORDS}"));
        }
        let run = |job, redis| {
            let kinds = kinds.split_terminator(',').map(|name| one_of(&plan::kinds(options.brokers, redis), name));
            let is_alone = job == Job::Backfill && redis == RedisForm::Sentinel;
            let instances = instances.unwrap_or(if is_alone { 1 } else { options.instances });
            // Each of its records makes far more changes of state.
            let records = own_records.unwrap_or(if job == Job::Backfill && full { records / 2 } else { records });
            Self { job, redis, instances, records, kinds: kinds.collect(), ..options.clone() }
        };
        let is_asked = filters.is_empty() || filters.iter().any(|filter| filter == "chaos");
        jobs.into_iter()
            .filter(|_| is_asked)
            .flat_map(|job| forms.iter().map(move |form| (job, *form)))
            .map(|(job, form)| run(job, form))
            .collect()
    }
}

fn one_of<T: Copy + fmt::Debug>(choices: &[T], name: &str) -> T {
    let found = choices.iter().find(|choice| format!("{choice:?}").eq_ignore_ascii_case(name));
    *found.unwrap_or_else(|| refuse(&format!("{name:?} is none of {choices:?}")))
}

fn refuse(why: &str) -> ! {
    eprintln!("{why}\n{USAGE}");
    process::exit(2)
}

impl fmt::Display for RedisForm {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&format!("{self:?}").to_lowercase())
    }
}

impl fmt::Display for Job {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(if *self == Self::Groups { "groups" } else { "backfill" })
    }
}

impl fmt::Display for Options {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { job, instances, brokers, redis, seed, faults, records, timeout, .. } = self;
        write!(out, "--job {job} --instances {instances} ")?;
        write!(out, "--brokers {brokers} --redis {redis} --seed {seed} --records {records}")?;
        write!(out, " --timeout-ms {}", timeout.as_millis())?;
        match &self.upgrade_from {
            Some(program) if self.lose_redis => write!(out, " --upgrade-from {} --lose-redis", program.display())?,
            Some(program) => write!(out, " --upgrade-from {}", program.display())?,
            None => write!(out, " --faults {faults}")?,
        }
        if !self.kinds.is_empty() {
            let kinds: Vec<_> = self.kinds.iter().map(|kind| format!("{kind:?}")).collect();
            write!(out, " --kinds {}", kinds.join(","))?;
        }
        self.kafka.iter().try_for_each(|setting| write!(out, " --kafka {setting}"))
    }
}
