//! Writes single records outside any transaction, without blocking.

use std::time::Duration;

use futures_util::future::join_all;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{FutureProducer, FutureRecord};
use rdkafka::util::Timeout;

use super::client::Hooks;
use super::{Cluster, Error, Settings};
use crate::engine::DEFAULT_MESSAGE_LIMIT;
use crate::record::Record;
use crate::runtime::TaskId;

pub(crate) struct Poster(FutureProducer<Hooks>);

impl Poster {
    /// One for records that must get out while a broker is dead and has not been replaced yet.
    pub(super) fn new(settings: &Settings) -> Result<Self, Error> {
        Ok(Self(settings.poster().create_with_context(Hooks::new(settings))?))
    }

    /// One that waits for the replicas.
    pub fn durable(Cluster { settings, .. }: &Cluster) -> Result<Self, Error> {
        Ok(Self(settings.brief_writer(DEFAULT_MESSAGE_LIMIT).create_with_context(Hooks::new(settings))?))
    }

    /// Writes a record to the partition of its key.
    pub async fn send(&self, topic: &str, record: &Record<'_>) -> Result<(), Error> {
        let headers = record.headers.iter().fold(OwnedHeaders::new(), |headers, (name, value)| {
            headers.insert(Header { key: &String::from_utf8_lossy(name), value: value.as_deref() })
        });
        let (key, payload) = (record.key.as_deref(), record.value.as_deref());
        let record = FutureRecord { key, payload, ..FutureRecord::to(topic).headers(headers) };
        let sent = self.0.send(record, Duration::ZERO).await;
        sent.map(drop).map_err(|(error, _)| Error::from(error).during(format_args!("writing to {topic}")))
    }

    /// Writes the key and the value of each record to each partition.
    pub async fn post(&self, partitions: &[TaskId], records: &[Record<'_>]) -> Result<(), Error> {
        let send = async |TaskId { topic, partition }: &TaskId, record: &Record<'_>| {
            let (key, payload) = (record.key.as_deref(), record.value.as_deref());
            let record = FutureRecord { key, payload, ..FutureRecord::to(topic).partition(*partition) };
            let sent = self.0.send(record, Timeout::Never).await;
            sent.map(drop).map_err(|(error, _)| Error::from(error).during(format_args!("writing to {topic}")))
        };
        let all = partitions.iter().flat_map(|partition| records.iter().map(move |record| (partition, record)));
        join_all(all.map(|(partition, record)| send(partition, record))).await.into_iter().collect()
    }
}
