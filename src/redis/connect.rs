//! Makes a connection to one node, to the master that sentinels name, or to a cluster.

use std::time::Duration;

use redis::aio::{ConnectionLike, MultiplexedConnection};
use redis::cluster::ClusterClient;
use redis::cluster_async::ClusterConnection;
use redis::{
    AsyncConnectionConfig, Client, ClientTlsConfig, Cmd, ConnectionAddr, ConnectionInfo, ErrorKind, FromRedisValue,
    IntoConnectionInfo, Pipeline, RedisConnectionInfo, RedisError, RedisFuture, RedisResult, TlsCertificates, Value,
};

use super::address::{Address, Shape};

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

/// `nodes` are those that a cluster had when it was last reached. They serve when the address's own hosts are down.
pub(super) async fn connect(address: &Address, nodes: &mut Vec<(String, u16)>) -> RedisResult<Link> {
    match &address.shape {
        Shape::Node => Ok(Link::Node(node(address, &address.hosts[0], Some(address.db)).await?)),
        Shape::Sentinel(name) => Ok(Link::Node(node(address, &master(address, name).await?, Some(address.db)).await?)),
        Shape::Cluster => {
            let mut link = match cluster(address, &address.hosts).await {
                Err(error) if !nodes.is_empty() => cluster(address, nodes).await.map_err(|_| error)?,
                link => link?,
            };
            *nodes = nodes_of(&mut link).await?;
            Ok(Link::Cluster(link))
        }
    }
}

async fn cluster(address: &Address, hosts: &[(String, u16)]) -> RedisResult<ClusterConnection> {
    let hosts = hosts.iter().map(|host| info(address, host, Some(0))).collect::<RedisResult<Vec<_>>>()?;
    // Its retries last about a second in all, which is longer than a small slot takes to move.
    let mut builder = ClusterClient::builder(hosts)
        .connection_timeout(CONNECT_TIMEOUT)
        .response_timeout(ANSWER_TIMEOUT)
        .retries(10)
        .min_retry_wait(10)
        .max_retry_wait(250);
    if address.tls {
        builder = builder.certs(certificates(address));
    }
    builder.build()?.get_async_connection().await
}

/// The masters and replicas of a cluster.
async fn nodes_of(link: &mut ClusterConnection) -> RedisResult<Vec<(String, u16)>> {
    let ranges: Vec<Vec<Value>> = redis::cmd("CLUSTER").arg("SLOTS").query_async(link).await?;
    let place = |node: &Value| match node.as_sequence()? {
        [host, port, ..] => String::from_redis_value_ref(host).ok().zip(u16::from_redis_value_ref(port).ok()),
        _ => None,
    };
    let mut nodes: Vec<_> = ranges.iter().flatten().filter_map(place).filter(|(host, _)| !host.is_empty()).collect();
    nodes.sort();
    nodes.dedup();
    Ok(nodes)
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
