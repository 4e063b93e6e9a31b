//! One shared connection, made again from the address after any error.
//!
//! Starting over is what follows a failover: the sentinels or the cluster are asked anew, and a name is resolved anew.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use redis::aio::{ConnectionLike, MultiplexedConnection};
use redis::cluster::ClusterClient;
use redis::cluster_async::ClusterConnection;
use redis::{
    AsyncConnectionConfig, Client, ClientTlsConfig, Cmd, ConnectionAddr, ConnectionInfo, ErrorKind, IntoConnectionInfo,
    Pipeline, RedisConnectionInfo, RedisError, RedisFuture, RedisResult, TlsCertificates, Value,
};

use super::address::{Address, Shape};
use crate::runtime::{Fault, lock};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub(super) enum Link {
    Node(MultiplexedConnection),
    Cluster(ClusterConnection),
}

impl ConnectionLike for Link {
    fn req_packed_command<'a>(&'a mut self, command: &'a Cmd) -> RedisFuture<'a, Value> {
        match self {
            Self::Node(link) => link.req_packed_command(command),
            Self::Cluster(link) => link.req_packed_command(command),
        }
    }

    fn req_packed_commands<'a>(
        &'a mut self,
        commands: &'a Pipeline,
        offset: usize,
        count: usize,
    ) -> RedisFuture<'a, Vec<Value>> {
        match self {
            Self::Node(link) => link.req_packed_commands(commands, offset, count),
            Self::Cluster(link) => link.req_packed_commands(commands, offset, count),
        }
    }

    fn get_db(&self) -> i64 {
        match self {
            Self::Node(link) => link.get_db(),
            Self::Cluster(link) => link.get_db(),
        }
    }
}

pub(super) struct Connection {
    pub address: Address,
    link: Mutex<Option<Link>>,
    /// One caller connects; those that waited for it share its failure.
    connecting: tokio::sync::Mutex<Option<RedisError>>,
    attempts: AtomicU64,
}

impl Connection {
    pub fn new(address: Address) -> Self {
        Self { address, link: Mutex::default(), connecting: tokio::sync::Mutex::default(), attempts: AtomicU64::new(0) }
    }

    /// Runs a request once.
    pub async fn run<T>(&self, request: impl AsyncFnOnce(&mut Link) -> RedisResult<T>) -> Result<T, Fault> {
        let mut link = self.link().await.map_err(|error| self.fault(&error))?;
        request(&mut link).await.map_err(|error| {
            self.forget();
            self.fault(&error)
        })
    }

    /// Runs a request that changes nothing, and again on a new connection if an old one fails it.
    pub async fn read<T>(&self, request: impl AsyncFn(&mut Link) -> RedisResult<T>) -> Result<T, Fault> {
        let was_linked = lock(&self.link).is_some();
        match self.run(&request).await {
            Err(_) if was_linked => self.run(&request).await,
            result => result,
        }
    }

    pub fn forget(&self) {
        *lock(&self.link) = None;
    }

    fn fault(&self, error: &RedisError) -> Fault {
        let address = &self.address;
        Fault::Away(match (error.kind(), error.code()) {
            (ErrorKind::AuthenticationFailed, _) | (_, Some("NOAUTH" | "WRONGPASS")) => {
                format!("authentication to Redis at {address} failed; check the user and password: {error}")
            }
            (_, Some("MOVED")) => format!("Redis at {address} is a cluster; begin its URL with redis+cluster://"),
            (_, Some(_)) => format!("Redis at {address} refused a command: {error}"),
            _ => format!("cannot reach Redis at {address}: {error}"),
        })
    }

    async fn link(&self) -> RedisResult<Link> {
        if let Some(link) = &*lock(&self.link) {
            return Ok(link.clone());
        }
        let attempts = self.attempts.load(Ordering::SeqCst);
        let mut failure = self.connecting.lock().await;
        if let Some(link) = &*lock(&self.link) {
            return Ok(link.clone());
        }
        if let Some(error) = failure.as_ref().filter(|_| self.attempts.load(Ordering::SeqCst) != attempts) {
            return Err(error.clone());
        }
        let link = connect(&self.address).await;
        self.attempts.fetch_add(1, Ordering::SeqCst);
        *failure = link.as_ref().err().cloned();
        *lock(&self.link) = link.as_ref().ok().cloned();
        link
    }
}

async fn connect(address: &Address) -> RedisResult<Link> {
    match &address.shape {
        Shape::Node => Ok(Link::Node(node(address, &address.hosts[0], Some(address.db)).await?)),
        Shape::Sentinel(name) => Ok(Link::Node(node(address, &master(address, name).await?, Some(address.db)).await?)),
        Shape::Cluster => {
            let nodes =
                address.hosts.iter().map(|host| info(address, host, Some(0))).collect::<RedisResult<Vec<_>>>()?;
            let mut builder = ClusterClient::builder(nodes)
                .connection_timeout(CONNECT_TIMEOUT)
                .response_timeout(ANSWER_TIMEOUT)
                .retries(3);
            if address.tls {
                builder = builder.certs(certificates(address));
            }
            Ok(Link::Cluster(builder.build()?.get_async_connection().await?))
        }
    }
}

/// Asks the sentinels in turn. Each is tried without credentials, then with those of the data nodes.
async fn master(address: &Address, name: &str) -> RedisResult<(String, u16)> {
    let mut failure =
        RedisError::from((ErrorKind::MasterNameNotFoundBySentinel, "no sentinel knows the master", name.to_owned()));
    for host in &address.hosts {
        for db in [None, Some(0)] {
            let question = redis::cmd("SENTINEL").arg("get-master-addr-by-name").arg(name).clone();
            let answer =
                async { question.query_async::<Option<(String, u16)>>(&mut node(address, host, db).await?).await };
            match answer.await {
                Ok(Some(master)) => return Ok(master),
                Ok(None) => break,
                Err(error) => failure = error,
            }
            if !matches!(failure.code(), Some("NOAUTH" | "NOPERM")) {
                break;
            }
        }
    }
    Err(failure)
}

/// Connects to one server. Without a database it does not log in.
async fn node(address: &Address, host: &(String, u16), db: Option<i64>) -> RedisResult<MultiplexedConnection> {
    let info = info(address, host, db)?;
    let client = if address.tls { Client::build_with_tls(info, certificates(address))? } else { Client::open(info)? };
    let config = AsyncConnectionConfig::new()
        .set_connection_timeout(Some(CONNECT_TIMEOUT))
        .set_response_timeout(Some(ANSWER_TIMEOUT));
    client.get_multiplexed_async_connection_with_config(&config).await
}

fn info(address: &Address, (host, port): &(String, u16), db: Option<i64>) -> RedisResult<ConnectionInfo> {
    let (host, port) = (host.clone(), *port);
    let place = if address.tls {
        ConnectionAddr::TcpTls { host, port, insecure: false, tls_params: None }
    } else {
        ConnectionAddr::Tcp(host, port)
    };
    let mut login = RedisConnectionInfo::default().set_skip_set_lib_name();
    if let Some(db) = db {
        login = login.set_db(db);
        if let Some(user) = &address.user {
            login = login.set_username(user);
        }
        if let Some(password) = &address.secrets.password {
            login = login.set_password(password);
        }
    }
    let tcp = redis::io::tcp::TcpSettings::default().set_nodelay(true);
    Ok(place.into_connection_info()?.set_redis_settings(login).set_tcp_settings(tcp))
}

fn certificates(address: &Address) -> TlsCertificates {
    let identity = address.secrets.identity.clone();
    let client_tls = identity.map(|(client_cert, client_key)| ClientTlsConfig { client_cert, client_key });
    TlsCertificates { client_tls, root_cert: address.secrets.ca.clone() }
}
