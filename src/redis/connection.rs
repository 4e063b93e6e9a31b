//! One shared connection, made again from the address when an error may be the connection's.
//!
//! Starting over is what follows a failover: the sentinels or the cluster are asked anew, and a name is resolved anew.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use redis::{ErrorKind, RedisError, RedisResult};

use super::address::{Address, Shape};
use super::connect::{Link, connect};
use crate::runtime::{Fault, lock};

/// What the last attempt to connect left for the next.
#[derive(Default)]
struct Attempt {
    failure: Option<RedisError>,
    nodes: Vec<(String, u16)>,
}

pub(super) struct Connection {
    pub address: Address,
    link: Mutex<Option<Link>>,
    /// One caller connects; those that waited for it share its failure.
    connecting: tokio::sync::Mutex<Attempt>,
    attempts: AtomicU64,
}

impl Connection {
    pub fn new(address: Address) -> Self {
        Self { address, link: Mutex::default(), connecting: tokio::sync::Mutex::default(), attempts: AtomicU64::new(0) }
    }

    pub fn is_cluster(&self) -> bool {
        self.address.shape == Shape::Cluster
    }

    /// Runs a request. A cluster's client may send it again, also after it has run.
    pub async fn run<T>(&self, request: impl AsyncFnOnce(&mut Link) -> RedisResult<T>) -> RedisResult<T> {
        let answer = request(&mut self.link().await?).await;
        if answer.as_ref().is_err_and(spoils_link) {
            *lock(&self.link) = None;
        }
        answer
    }

    /// Runs a request that changes nothing, and again on a new connection if an old one fails it.
    pub async fn read<T>(&self, request: impl AsyncFn(&mut Link) -> RedisResult<T>) -> RedisResult<T> {
        let was_linked = lock(&self.link).is_some();
        match self.run(&request).await {
            Err(error) if was_linked && spoils_link(&error) => self.run(&request).await,
            result => result,
        }
    }

    pub fn fault(&self, error: &RedisError) -> Fault {
        let address = &self.address;
        Fault::Away(match (error.kind(), error.code()) {
            (ErrorKind::AuthenticationFailed, _) | (_, Some("NOAUTH" | "WRONGPASS")) => {
                format!("authentication to Redis at {address} failed; check the user and password: {error}")
            }
            (_, Some("MOVED")) if !self.is_cluster() => {
                format!("Redis at {address} is a cluster; begin its URL with redis+cluster://")
            }
            (_, Some("MOVED" | "ASK" | "CLUSTERDOWN")) => {
                format!(
                    "Redis at {address} has a slot that no node serves; if that outlasts a failover, run `redis-cli --cluster check`"
                )
            }
            (_, Some(_)) => format!("Redis at {address} refused a command: {error}"),
            _ => format!("cannot reach Redis at {address}: {error}"),
        })
    }

    async fn link(&self) -> RedisResult<Link> {
        if let Some(link) = &*lock(&self.link) {
            return Ok(link.clone());
        }
        let attempts = self.attempts.load(Ordering::SeqCst);
        let mut last = self.connecting.lock().await;
        if let Some(link) = &*lock(&self.link) {
            return Ok(link.clone());
        }
        if let Some(error) = last.failure.as_ref().filter(|_| self.attempts.load(Ordering::SeqCst) != attempts) {
            return Err(error.clone());
        }
        let link = connect(&self.address, &mut last.nodes).await;
        self.attempts.fetch_add(1, Ordering::SeqCst);
        last.failure = link.as_ref().err().cloned();
        *lock(&self.link) = link.as_ref().ok().cloned();
        link
    }
}

/// False for a refusal by the right server, which a new connection would meet too.
fn spoils_link(error: &RedisError) -> bool {
    !matches!(error.code(), Some("ASK" | "TRYAGAIN" | "OOM" | "WRONGTYPE" | "PARTIAL"))
}
