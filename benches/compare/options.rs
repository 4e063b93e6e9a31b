//! The command line.

use std::path::PathBuf;

use clap::{Parser, ValueEnum};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Part {
    /// Signed terminals in groups of 100, 1% forged
    Signed,
    /// Unsigned events, ten frames a terminal
    Unsigned,
    /// From input to committed ledger event, at half the peer's top rate
    Latency,
    /// Peak memory with 1,000,000 members, and a new instance taking them over
    State,
    /// Nexmark's queries 2, 3, 5, 8 and 11
    Nexmark,
    /// The unsigned backlog and a lone event, with 10 ms round trips to Kafka and 1 ms to Redis
    Distant,
    /// The unsigned backlog on three brokers, with their CPU counted
    #[value(name = "total_cpu")]
    TotalCpu,
    /// The same count at a steady 500 events a second
    #[value(name = "light_cpu")]
    LightCpu,
    /// The requests of an idle instance, and its first event after a quiet minute
    Idle,
    /// Bare batch verification, and a bare transactional copy
    Limits,
    /// The pause in a graceful hand-off, and a rebuild into an empty Redis
    Handoff,
    /// Wakes and acks, in 10,000 lanes and in one deep lane
    Lanes,
    /// The digests of a burst of wakes, and the time to a lone wake's, with the shipped options and with none
    Burst,
    /// Working off wakes with 5,000 requests waiting, and with none
    Waiting,
    /// Paging and clearing one group of 1,000,000 members
    Large,
    /// An aggregate over 100,000 keys, and over 1,000,000
    Aggregate,
    /// Windows over a backfill with one slow partition, and over one ten times as long
    Backfill,
    /// How long a million windows that close together hold up other keys
    Closing,
    /// The latency that a join of a stream and a table adds
    Join,
    /// The signed workload through `tidemark replay`
    Replay,
    /// How CPU time spreads over threads and instances
    #[value(alias = "threads")]
    Scaling,
    /// Tracing off against 1% sampling
    Tracing,
    /// Ten times the signed workload
    Tenfold,
    /// Kafka or Redis away for a minute under load
    Outage,
    /// The pause after losing each of three brokers, beside a plain transactional client
    Failover,
}

impl Part {
    pub fn name(self) -> String {
        self.to_possible_value().unwrap().get_name().into()
    }
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Side {
    Tidemark,
    Peer,
}

/// Measures tidemark against Kafka Streams, and prints the figures as Markdown.
#[derive(Clone, Parser)]
#[command(name = "compare")]
pub struct Options {
    /// Run these parts only. The figures of other parts stay in the JSON file
    #[arg(long, value_name = "PART", value_delimiter = ',')]
    pub only: Vec<Part>,
    /// Of Nexmark, run these only, such as q5
    #[arg(long, value_name = "QUERY", value_delimiter = ',')]
    pub queries: Vec<String>,
    /// Run one side only. The other side's figures stay
    #[arg(long)]
    pub side: Option<Side>,
    /// Measured runs of each side
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    pub rounds: u32,
    /// Unmeasured runs of each side before those
    #[arg(long, default_value_t = 2)]
    pub warm_ups: u32,
    /// Multiplies the size of every workload, and the length of the outage
    #[arg(long, default_value_t = 1.0)]
    pub scale: f64,
    /// Events a second in the latency part [default: half the peer's top rate]
    #[arg(long)]
    pub rate: Option<f64>,
    /// The binary to measure [default: this checkout's]
    #[arg(long, value_name = "PATH")]
    pub tidemark: Option<PathBuf>,
    /// More arguments for `tidemark run`, such as "--threads 1"
    #[arg(long, value_name = "ARGS", allow_hyphen_values = true, default_value = "", hide_default_value = true)]
    pub tidemark_args: String,
    /// Attach `perf ARGS` to each tidemark that works off a backlog, such as "record -g -o /tmp/perf.data"
    #[arg(long, value_name = "ARGS", allow_hyphen_values = true)]
    pub perf: Option<String>,
    /// Print the instances' logs after the failover part
    #[arg(long)]
    pub logs: bool,
    /// A Kafka Streams setting for the peer
    #[arg(long, value_name = "KEY=VALUE")]
    pub peer: Vec<String>,
    /// Replaces the flags that choose the peer's heap and collector
    #[arg(long, value_name = "FLAGS", allow_hyphen_values = true)]
    pub peer_jvm: Option<String>,
    /// The peer's `java` [default: the newest installed]
    #[arg(long, value_name = "PATH")]
    pub java: Option<PathBuf>,
    /// Where the figures are kept
    #[arg(long, value_name = "FILE", default_value = concat!(env!("CARGO_MANIFEST_DIR"), "/target/bench.json"))]
    pub out: PathBuf,
    /// Measure nothing: print the figures that are kept
    #[arg(long)]
    pub report: bool,
    /// Draw docs/images/bench.svg
    #[arg(long)]
    pub chart: bool,
    /// `cargo bench` passes this.
    #[arg(long = "bench", hide = true)]
    _bench: bool,
}
