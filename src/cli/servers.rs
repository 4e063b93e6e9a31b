//! The options that say where Kafka and Redis are, and how to be let in.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::common::Usage;
use super::kafka::Kafka;
use crate::api::Query;
use crate::engine::Plan;
use crate::kafka::{Cluster, Settings};
use crate::redis::{Address, Lookup, LookupError, Redis, Secrets};
use crate::topology::Topology;

const DEFAULT_BROKERS: &str = "127.0.0.1:9092";
const BROKERS_VARIABLE: &str = "TIDEMARK_BROKERS";
const SETTING_VARIABLES: &str = "TIDEMARK_KAFKA_";

/// The options that say where Kafka and Redis are.
#[derive(clap::Args)]
#[command(next_help_heading = "Servers", about = None, long_about = None)]
pub struct Servers {
    /// Kafka's bootstrap servers [default: bootstrap.servers of the settings, or 127.0.0.1:9092]
    #[arg(long, env = BROKERS_VARIABLE, value_name = "HOST:PORT,…")]
    brokers: Option<String>,
    /// A librdkafka setting, or KEY=@FILE to read its value; also as TIDEMARK_KAFKA_SASL_PASSWORD and the like
    #[arg(long, value_name = "KEY=VALUE")]
    kafka: Vec<String>,
    /// A properties file of librdkafka settings
    #[arg(long, env = "TIDEMARK_KAFKA_CONFIG", value_name = "FILE")]
    kafka_config: Option<PathBuf>,
    /// A file that holds the OAUTHBEARER token; it is read again before the token expires
    #[arg(long, env = "TIDEMARK_KAFKA_TOKEN_FILE", value_name = "FILE")]
    kafka_token_file: Option<PathBuf>,
    /// Sign in to Amazon MSK with IAM, as sasl.mechanism=AWS_MSK_IAM does
    #[arg(long)]
    msk_iam: bool,
    /// The MSK cluster's region [default: the one in a broker's name, or AWS_REGION]
    #[arg(long, env = "TIDEMARK_MSK_REGION", value_name = "REGION")]
    msk_region: Option<String>,
    /// Redis: redis://HOST:PORT, redis+sentinel://HOST:PORT,…/MASTER or redis+cluster://HOST:PORT,…; rediss for TLS
    #[arg(
        long,
        env = "TIDEMARK_REDIS",
        hide_env_values = true,
        default_value = "redis://127.0.0.1:6379",
        value_name = "URL"
    )]
    redis: String,
    /// A file that holds the Redis password; or set TIDEMARK_REDIS_PASSWORD
    #[arg(long, env = "TIDEMARK_REDIS_PASSWORD_FILE", value_name = "FILE")]
    redis_password_file: Option<PathBuf>,
    /// The PEM certificates that vouch for Redis, in place of the system's
    #[arg(long, env = "TIDEMARK_REDIS_CA_FILE", value_name = "FILE")]
    redis_ca_file: Option<PathBuf>,
    /// A PEM client certificate for Redis
    #[arg(long, env = "TIDEMARK_REDIS_CERT_FILE", value_name = "FILE", requires = "redis_key_file")]
    redis_cert_file: Option<PathBuf>,
    /// The PEM key of that certificate
    #[arg(long, env = "TIDEMARK_REDIS_KEY_FILE", value_name = "FILE", requires = "redis_cert_file")]
    redis_key_file: Option<PathBuf>,
}

impl Servers {
    /// A Kafka client. Settings come from the file, then the environment, then the command line.
    pub(super) fn cluster(&self) -> Result<Cluster, Usage> {
        let mut settings = Settings::new(DEFAULT_BROKERS.into(), self.kafka_token_file.clone());
        if let Some(file) = &self.kafka_config {
            let text = read_text(file)?;
            settings
                .read_properties(&text)
                .map_err(|(line, why)| Usage(format!("{}:{line}: {why}", file.display())))?;
        }
        // The option and its variable each rank with the settings from the same place.
        let variable = std::env::var(BROKERS_VARIABLE).ok();
        settings.brokers = variable.clone().unwrap_or(settings.brokers);
        for (name, value) in setting_variables() {
            let key = name[SETTING_VARIABLES.len()..].to_ascii_lowercase().replace('_', ".");
            settings.set(&key, without_line_end(&value)).map_err(|why| Usage(format!("{name}: {why}")))?;
        }
        if let Some(flag) = self.brokers.as_ref().filter(|_| self.brokers != variable) {
            flag.clone_into(&mut settings.brokers);
        }
        settings.msk_region.clone_from(&self.msk_region);
        if self.msk_iam {
            settings.set("sasl.mechanism", "AWS_MSK_IAM").map_err(Usage)?;
        }
        for pair in &self.kafka {
            let pair = match pair.split_once("=@").filter(|(key, _)| !key.contains('=')) {
                Some((key, file)) => format!("{key}={}", read_secret(Path::new(file))?),
                None => pair.clone(),
            };
            set(&mut settings, &pair).map_err(|why| Usage(format!("--kafka: {why}")))?;
        }
        let cluster = settings.finish().and_then(|settings| Cluster::new(settings).map_err(|why| why.message));
        cluster.map_err(|why| Usage(format!("the Kafka settings: {why}")))
    }

    /// The application's keys in Redis.
    pub(super) fn redis(&self, plan: &Plan) -> Result<Redis, Usage> {
        let pem =
            |file: &Option<PathBuf>| file.as_deref().map(|file| read_text(file).map(String::into_bytes)).transpose();
        let password = match &self.redis_password_file {
            Some(file) => Some(read_secret(file)?),
            None => secret_variable("TIDEMARK_REDIS_PASSWORD"),
        };
        let identity = pem(&self.redis_cert_file)?.zip(pem(&self.redis_key_file)?);
        let address = Address::parse(&self.redis, Secrets { password, ca: pem(&self.redis_ca_file)?, identity });
        Ok(Redis::new(address.map_err(|why| Usage(format!("--redis: {why}")))?, &plan.application))
    }

    /// A client of Kafka.
    pub fn kafka(&self) -> Result<Kafka, Usage> {
        self.cluster().map(Kafka)
    }

    /// What a processor's [`view`](crate::Processor::view) says of a key, from Redis.
    pub fn view(
        &self,
        topology: &Topology,
        processor: &str,
        key: &str,
        query: &Query,
    ) -> anyhow::Result<Option<serde_json::Value>> {
        let (plan, processor) = (&*topology.plan, topology.processor(processor)?);
        self.look_up(plan, processor, key, async |lookup| lookup.view(plan, processor, key, query).await)
    }

    /// A page of a processor's [list](crate::Processor::list_item), and the `after` of the next if there may be one. The
    /// query has `prefix`, `after` and `limit`, and the rest is the filter.
    pub fn list(
        &self,
        topology: &Topology,
        processor: &str,
        query: &Query,
    ) -> anyhow::Result<(Vec<serde_json::Value>, Option<String>)> {
        let (plan, processor) = (&*topology.plan, topology.processor(processor)?);
        self.look_up(plan, processor, "", async |lookup| lookup.list(plan, processor, query.clone()).await)
    }

    /// Asks Redis about a key, or about many, by the number of partitions that the application really has.
    pub(super) fn look_up<T>(
        &self,
        plan: &Plan,
        processor: usize,
        key: &str,
        ask: impl AsyncFnOnce(Lookup) -> Result<T, LookupError>,
    ) -> anyhow::Result<T> {
        let redis = self.redis(plan)?;
        match block_on(async { ask(Lookup::discover(redis, plan, processor, key).await?).await })? {
            Err(LookupError::Query(why)) => Err(Usage(why).into()),
            answer => Ok(answer?),
        }
    }
}

/// Runs a future on this thread.
pub(super) fn block_on<T>(future: impl Future<Output = T>) -> std::io::Result<T> {
    Ok(tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(future))
}

/// The variables that hold Kafka settings, in the order of their names.
fn setting_variables() -> BTreeMap<String, String> {
    // Kubernetes sets the last two kinds in every pod beside a service called tidemark-kafka.
    let is_setting = |key: &str| {
        !["CONFIG", "TOKEN_FILE"].contains(&key)
            && !key.contains("SERVICE_HOST")
            && !key.split('_').any(|word| word == "PORT")
    };
    std::env::vars_os()
        .map(|(name, value)| (name.to_string_lossy().into_owned(), value.to_string_lossy().into_owned()))
        .filter(|(name, _)| name.strip_prefix(SETTING_VARIABLES).is_some_and(is_setting))
        .collect()
}

fn set(settings: &mut Settings, pair: &str) -> Result<(), String> {
    let (key, value) = pair.split_once('=').ok_or("a setting is written KEY=VALUE")?;
    settings.set(key.trim(), value.trim_start())
}

fn read_text(file: &Path) -> Result<String, Usage> {
    crate::text::file::read(file).map_err(|why| Usage(format!("{}: {why}", file.display())))
}

/// Editors end a file with a line end, and so does a Kubernetes Secret made from one.
fn without_line_end(text: &str) -> &str {
    text.trim_end_matches(['\r', '\n'])
}

/// The secret in an environment variable, unless it is unset or empty.
pub(super) fn secret_variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|text| without_line_end(&text).to_owned()).filter(|secret| !secret.is_empty())
}

/// The secret in a file.
pub(super) fn read_secret(file: &Path) -> Result<String, Usage> {
    let secret = without_line_end(&read_text(file)?).to_owned();
    if secret.is_empty() { Err(Usage(format!("{}: it is empty", file.display()))) } else { Ok(secret) }
}
