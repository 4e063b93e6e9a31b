//! An application's shards in Redis, as the runtime's `Store`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use redis::RedisError;

use super::address::Address;
use super::connection::Connection;
use super::layout::Prefix;
use super::writes;
use crate::runtime::{Advance, Applied, Epoch, Fault, Fence, Lineage, Meta, Shard, Store, Timer, WhenFull, Wiped};
use crate::state::{Change, Names, Range, ReadRequest, ReadResult};

/// One application's keys in one Redis. Clones share a connection.
#[derive(Clone)]
pub(crate) struct Redis {
    pub(super) connection: Arc<Connection>,
    pub(super) application: Arc<str>,
    /// A read that finds that a shard has lost keys has it rebuilt.
    pub(super) mends: bool,
    /// How many shards each processor has, where that is known. An instance writes it into each that it claims.
    pub(super) partitions: Option<i32>,
    /// For look-ups, the store of each name that a processor has or has had.
    pub(super) stores: Arc<Mutex<BTreeMap<String, String>>>,
    /// The stores whose large keys get no order.
    pub(super) unordered: Arc<BTreeSet<String>>,
    /// The shard whose node was last found full, until it is found to have room.
    pub(super) full: Arc<Mutex<Option<Shard>>>,
}

impl Redis {
    /// It connects when it is first used.
    pub fn new(address: Address, application: &str) -> Self {
        // rustls panics if it has to choose, and AWS's SDK brings it a second provider. A program's own choice stands.
        #[expect(deprecated, reason = "ring has no post-quantum key exchange, but is far lighter to build")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let connection = Arc::new(Connection::new(address));
        Self {
            connection,
            application: application.into(),
            mends: false,
            partitions: None,
            stores: Arc::default(),
            unordered: Arc::default(),
            full: Arc::default(),
        }
    }

    /// The same Redis for an instance, whose reads have a shard rebuilt if it has lost keys. A command's change nothing.
    pub fn mending(self) -> Self {
        Self { mends: true, ..self }
    }

    /// The same Redis, which keeps no order of fields in the shards that it claims for these stores.
    pub fn without_order(self, stores: BTreeSet<String>) -> Self {
        Self { unordered: stores.into(), ..self }
    }

    pub fn with_partitions(self, partitions: i32) -> Self {
        Self { partitions: Some(partitions), ..self }
    }

    /// Fails if Redis cannot be reached.
    pub async fn ping(&self) -> Result<(), Fault> {
        let answer = self.connection.read(async |link| redis::cmd("ECHO").arg("").exec_async(link).await).await;
        answer.map_err(|error| self.connection.fault(&error))
    }

    pub(super) fn prefix(&self, shard: &Shard) -> Prefix {
        Prefix::new(&self.application, shard)
    }

    /// What an error of a request for a shard means.
    pub(super) fn fault(&self, shard: &Shard, error: &RedisError) -> Fault {
        let moving = |or: &str| {
            Fault::Away(format!(
                "slot {} is being moved between nodes of Redis{or}, and shard {shard} in it cannot be used until that \
                 ends; if a move was cut short, end it with `redis-cli --cluster fix`",
                self.prefix(shard).slot()
            ))
        };
        match error.code() {
            Some("ASK" | "TRYAGAIN") if self.connection.is_cluster() => moving(""),
            // Redirections go in circles when a request's `ASKING` is used up by another on the same connection, too.
            Some("MOVED") if self.connection.is_cluster() => moving(" or its node has failed"),
            Some("PARTIAL") => self.partial(shard),
            _ => self.connection.fault(error),
        }
    }

    pub(super) fn partial(&self, shard: &Shard) -> Fault {
        Fault::State(format!(
            "shard {shard} in Redis has lost keys, as when a node fails while slot {} is moved; its owner rebuilds it. \
             Once the cluster is mended, run `tidemark verify --apply`",
            self.prefix(shard).slot()
        ))
    }
}

#[async_trait(?Send)]
impl Store for Redis {
    async fn read(
        &self,
        shard: &Shard,
        wants: &[(&str, &ReadRequest)],
    ) -> Result<(Option<Meta>, Vec<ReadResult>), Fault> {
        self.read_fields(shard, wants).await
    }

    async fn names(&self, shard: &Shard, key: &str, limit: usize) -> Result<(Option<Meta>, Names), Fault> {
        self.read_names(shard, key, limit).await
    }

    async fn keys(
        &self,
        shard: &Shard,
        range: &Range,
        limit: usize,
    ) -> Result<(Option<Meta>, Option<Vec<String>>), Fault> {
        self.read_keys(shard, range, limit).await
    }

    async fn timers(&self, shard: &Shard, limit: usize) -> Result<(Option<Meta>, Vec<Timer>), Fault> {
        self.read_timers(shard, limit).await
    }

    async fn lengths(&self, shard: &Shard, changes: &[&Change]) -> Result<Vec<Option<usize>>, Fault> {
        self.read_lengths(shard, changes).await
    }

    async fn claim(&self, shard: &Shard, seen: Option<Epoch>, epoch: Epoch, lineage: &Lineage) -> Result<Meta, Fault> {
        self.write_claim(shard, seen, epoch, lineage).await
    }

    fn fitting(&self, changes: &[&Change]) -> usize {
        writes::fitting(changes)
    }

    async fn apply(
        &self,
        shard: &Shard,
        fence: Fence,
        changes: &[&Change],
        to: Advance,
        when_full: WhenFull,
    ) -> Result<Applied, Fault> {
        self.write_changes(shard, fence, changes, to, when_full).await
    }

    async fn wipe(&self, shard: &Shard, fence: Fence, cursor: u64) -> Result<Wiped, Fault> {
        self.wipe_some(shard, fence, cursor).await
    }
}
