//! Writes records that must get out while a broker is dead and has not been replaced yet.

use futures_util::future::join_all;
use rdkafka::producer::{FutureProducer, FutureRecord};
use rdkafka::util::Timeout;

use super::client::Hooks;
use super::{Error, Settings};
use crate::record::Record;
use crate::runtime::TaskId;

pub(super) struct Poster(FutureProducer<Hooks>);

impl Poster {
    pub fn new(settings: &Settings) -> Result<Self, Error> {
        Ok(Self(settings.poster().create_with_context(Hooks::new(settings))?))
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
