//! `run`: one instance of the application.

use std::net::TcpListener;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use tokio::signal::unix::{SignalKind, signal};

use super::common::{TopologyArg, Usage, report};
use super::servers::{Servers, block_on, read_secret, secret_variable};
use super::signing::SigningArgs;
use crate::http::Guard;
use crate::kafka::Cluster;
use crate::record::Period;
use crate::runtime::{Config, StatusBoard};
use crate::service::{Service, default_threads, instance_name};
use crate::telemetry::{LogFormat, Telemetry};
use crate::topology::Registry;

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    topology: TopologyArg,
    /// Where to serve the probes, the metrics, the API and the status page
    #[arg(long, env = "TIDEMARK_LISTEN", default_value = "127.0.0.1:8080", value_name = "HOST:PORT", value_parser = address)]
    listen: String,
    /// This instance's name, which should outlast a restart and which no other may have [default: the host and port]
    #[arg(long, env = "TIDEMARK_INSTANCE", value_name = "NAME", value_parser = instance_name)]
    instance: Option<String>,
    /// The most tasks that this instance admits [default: no limit]
    #[arg(long, env = "TIDEMARK_MAX_TASKS", value_name = "N")]
    max_tasks: Option<u64>,
    /// The threads that tasks run on [default: one a core, up to 8]
    #[arg(long, env = "TIDEMARK_THREADS", value_name = "N", value_parser = clap::value_parser!(u16).range(1..=256))]
    threads: Option<u16>,
    /// The least pause between transactions [default: 5ms, and about 130ms under a light load]
    #[arg(long, env = "TIDEMARK_COMMIT_INTERVAL", value_name = "PERIOD")]
    commit_interval: Option<Period>,
    /// The longest that stopping takes
    #[arg(long, env = "TIDEMARK_GRACE", default_value = "10s", value_name = "PERIOD")]
    grace: Period,
    /// How long a task may have input and commit none before it is shown as stalled
    #[arg(long, env = "TIDEMARK_STALL_AFTER", default_value = "30s", value_name = "PERIOD")]
    stall_after: Period,
    /// The state that each stateful task caches, in MiB [default: from 1, growing by up to an equal share of 48]
    #[arg(long, env = "TIDEMARK_CACHE_MB", value_name = "N")]
    cache_mb: Option<u16>,
    /// A file that holds the bearer token for all routes but the probes; or set TIDEMARK_TOKEN
    #[arg(long, env = "TIDEMARK_TOKEN_FILE", value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// A file of bearer tokens, each with the keys that it reaches and what it may do; it is read again when it changes
    #[arg(long, env = "TIDEMARK_TOKENS", value_name = "FILE")]
    tokens: Option<PathBuf>,
    #[command(flatten)]
    signing: SigningArgs,
    /// How to write the log
    #[arg(long, env = "TIDEMARK_LOG_FORMAT", value_enum, default_value_t = LogFormat::Text)]
    log_format: LogFormat,
    #[command(flatten)]
    servers: Servers,
}

fn address(text: &str) -> Result<String, String> {
    let has_port = text.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
    if has_port { Ok(text.to_owned()) } else { Err("write HOST:PORT, such as 0.0.0.0:8080".into()) }
}

pub(super) fn run(args: Args, registry: &Registry) -> anyhow::Result<ExitCode> {
    let (topology, signer) = (args.topology.load(registry)?, args.signing.signer()?.map(Arc::new));
    let of_key =
        topology.check_signer(signer.as_deref()).map_err(|why| Usage(format!("{why}; give --key and --kid")))?;
    let (kafka, redis) = (args.servers.cluster()?, args.servers.redis(&topology.plan)?);
    let token = match &args.token_file {
        Some(file) => Some(read_secret(file)?),
        None => secret_variable("TIDEMARK_TOKEN"),
    };
    let guard = Guard::new(token.as_deref(), args.tokens, &topology).map_err(Usage)?;
    // Each waiting request takes a file, and the usual soft limit is 1,024.
    let _ = rlimit::increase_nofile_limit(u64::MAX);
    let listener = TcpListener::bind(&args.listen)
        .with_context(|| format!("cannot listen on {}; choose another --listen", args.listen))?;
    let instance = match args.instance {
        Some(instance) => instance,
        None => format!("{}-{}", host_name(), listener.local_addr()?.port()),
    };
    let board = Arc::new(StatusBoard::new(topology.plan.fingerprint()));
    let telemetry = Telemetry::start(args.log_format, &topology.plan, &instance, board.clone())?;
    for warning in topology.warnings().iter().chain(&of_key) {
        tracing::warn!("{warning}");
    }

    let duration =
        |period: Period| Duration::from_millis(period.millis().unsigned_abs()).min(Duration::from_secs(3_600));
    let config = Config {
        max_tasks: args.max_tasks.unwrap_or(u64::MAX),
        stall_after: duration(args.stall_after).max(Duration::from_secs(1)),
        ..Config::new(kafka.transaction_timeout())
            .with_commit_interval(args.commit_interval.map(duration))
            .with_cache(args.cache_mb.map(|mb| usize::from(mb) << 20))
    };
    let (threads, grace) = (args.threads.map_or_else(default_threads, usize::from), duration(args.grace));
    exit_after_a_deadlock(kafka.clone(), grace)?;
    let service = Service { topology, kafka, redis, instance, config, threads, grace, guard, signer, board };

    let system = actix::System::new();
    let ended = system.block_on(async {
        let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let signalled = async {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
        };
        service.run(Some(listener), &telemetry, signalled).await
    });
    telemetry.shutdown(grace / 10);
    let failed = ended.map_err(report).is_err();
    // Threads may still be waiting for a server, and exit handlers would free OpenSSL's state under them.
    crate::kafka::exit_now(i32::from(failed))
}

/// The instance ends by itself after a deadlock, unless its main thread is caught in that too.
fn exit_after_a_deadlock(kafka: Cluster, grace: Duration) -> std::io::Result<()> {
    let wait = move || {
        let Ok(why) = block_on(kafka.deadlock()) else { return };
        std::thread::sleep(grace + Duration::from_secs(1));
        report(anyhow::anyhow!(why));
        crate::kafka::exit_now(1)
    };
    std::thread::Builder::new().name("deadlocks".into()).spawn(wait).map(drop)
}

fn host_name() -> String {
    let host = std::env::var("HOSTNAME").or_else(|_| std::fs::read_to_string("/etc/hostname"));
    host.ok().and_then(|host| instance_name(host.trim()).ok()).unwrap_or_else(|| "localhost".into())
}
