//! Writes many records in short transactions, for a command that fills topics.

use std::time::{Duration, Instant};

use rdkafka::producer::Producer;

use super::sender::Sender;
use super::{Cluster, Error};
use crate::engine::{DEFAULT_MESSAGE_LIMIT, Plan};
use crate::record::Record;

/// The most that a transaction holds, and with that the most that is in memory.
const BYTES: usize = 4 << 20;
const RECORDS: usize = 50_000;

pub(crate) struct Loader {
    sender: Sender,
    timeout: Duration,
    /// When the open transaction began, and its bytes and records.
    open: Option<(Instant, usize, usize)>,
}

impl Loader {
    /// An application has one at a time: from here on, no earlier one can write.
    pub fn new(cluster: &Cluster, plan: &Plan) -> Result<Self, Error> {
        const TIMEOUT: Duration = Duration::from_secs(60);
        let mut config =
            cluster.settings.transactional(&format!("{}-/rebuild", plan.application), DEFAULT_MESSAGE_LIMIT);
        config.set("transaction.timeout.ms", TIMEOUT.as_millis().to_string());
        let sender = Sender::new(&config, &cluster.settings)?;
        sender.producer.init_transactions(TIMEOUT).map_err(|why| cluster.client.explain(why.into()))?;
        Ok(Self { sender, timeout: TIMEOUT, open: None })
    }

    pub fn send(&mut self, topic: &str, partition: i32, record: &Record) -> Result<(), Error> {
        if self.open.is_none() {
            self.sender.producer.begin_transaction()?;
        }
        let (began, bytes, records) = self.open.get_or_insert_with(|| (Instant::now(), 0, 0));
        (*bytes, *records) = (*bytes + record.size(), *records + 1);
        let is_full = *bytes >= BYTES || *records >= RECORDS || began.elapsed() >= self.timeout / 10;
        self.sender.send(topic, Some(partition), record)?;
        if is_full { self.commit() } else { Ok(()) }
    }

    /// Commits all that was sent.
    pub fn commit(&mut self) -> Result<(), Error> {
        if self.open.take().is_some() {
            self.sender.flush(self.timeout)?;
            self.sender.producer.commit_transaction(self.timeout)?;
        }
        Ok(())
    }
}
