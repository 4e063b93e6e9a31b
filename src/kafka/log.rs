//! The runtime's `Log`, on a real cluster.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use rdkafka::types::RDKafkaErrorCode;

use super::reader::PartitionReader;
use super::transactions::Transactions;
use super::{Client, Error, Tools};
use crate::event::Record;
use crate::runtime::{Committed, Edge, Fault, Log, Producer, Reader, TaskId, lock};

/// Offsets further apart than this are recalled by separate readings.
const RECALL_STRIDE: i64 = 5_000;

pub(crate) struct KafkaLog {
    tools: Tools,
    group: String,
    /// The application and the instance.
    base_id: String,
    transactional_id: Mutex<String>,
    smallest_limit: usize,
    /// A client for the group's offsets alone, so that it can be replaced without stopping any reader.
    coordinator: Arc<Mutex<Option<Client>>>,
    /// A client, made when first needed, for partitions that the first is reading.
    recaller: Arc<Mutex<Option<Tools>>>,
}

impl KafkaLog {
    /// `smallest_limit` is the least `max.message.bytes` of the topics that are written.
    pub fn new(tools: Tools, application: &str, instance: &str, smallest_limit: usize) -> Self {
        let base_id = format!("{application}-{instance}");
        let transactional_id = Mutex::new(base_id.clone());
        Self {
            tools,
            group: application.to_owned(),
            base_id,
            transactional_id,
            smallest_limit,
            coordinator: Arc::default(),
            recaller: Arc::default(),
        }
    }

    async fn ask<T: Send + 'static>(
        &self,
        ask: impl FnOnce(&Tools) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Fault> {
        let tools = self.tools.clone();
        let answer = tokio::task::spawn_blocking(move || ask(&tools)).await;
        Ok(answer.map_err(|why| Fault::Away(format!("a call to Kafka did not finish: {why}")))??)
    }
}

#[async_trait(?Send)]
impl Log for KafkaLog {
    async fn partitions(&self, topics: &[String]) -> Result<Vec<TaskId>, Fault> {
        let topics = topics.to_vec();
        let found = self.ask(move |tools| tools.client.topics(&topics)).await?;
        Ok(found.iter().flat_map(|(name, topic)| TaskId::all(name, topic.partitions)).collect())
    }

    async fn offsets(&self, partitions: &[TaskId], edge: Edge) -> Result<Vec<i64>, Fault> {
        let partitions = partitions.to_vec();
        self.ask(move |tools| tools.client.offsets(&partitions, edge)).await
    }

    async fn committed(&self, partitions: &[TaskId], stable: bool) -> Result<Vec<Committed>, Fault> {
        let (group, partitions, coordinator) = (self.group.clone(), partitions.to_vec(), self.coordinator.clone());
        self.ask(move |tools| {
            let client = match &mut *lock(&coordinator) {
                Some(client) if !client.lost_all().load(Ordering::Relaxed) => client.clone(),
                slot => slot.insert(Client::of_group(&tools.settings, &group)?).clone(),
            };
            // A broker's leaving, or the coordinator's moving, can spoil the cache too.
            client.committed(&group, &partitions, stable).inspect_err(|error| {
                let spoilt =
                    matches!(error.code, RDKafkaErrorCode::OperationTimedOut | RDKafkaErrorCode::NotCoordinator);
                client.lost_all().fetch_or(spoilt, Ordering::Relaxed);
            })
        })
        .await
    }

    async fn open(&self, partition: &TaskId, from: i64) -> Result<Box<dyn Reader>, Fault> {
        let turn = self.tools.client.turn(partition).lock_owned().await;
        Ok(Box::new(PartitionReader::start(&self.tools.client, partition, from, turn)?))
    }

    async fn recall(&self, partition: &TaskId, offsets: &[i64]) -> Result<Vec<Option<Record<'static>>>, Fault> {
        let (recaller, id, offsets) = (self.recaller.clone(), partition.clone(), offsets.to_vec());
        self.ask(move |tools| {
            let mut recaller = lock(&recaller);
            let tools = match &mut *recaller {
                Some(own) => own,
                none => none.insert(Tools::new(tools.settings.clone())?),
            };
            // A topic that is gone has no record at any offset.
            let start = tools.offsets(&id.topic, Edge::Start)?.get(id.partition as usize).copied().unwrap_or(i64::MAX);
            let mut found = BTreeMap::new();
            for run in
                offsets[offsets.partition_point(|offset| *offset < start)..].chunk_by(|a, b| b - a < RECALL_STRIDE)
            {
                let _ =
                    tools.read(&id.topic, id.partition, run[0]..run[run.len() - 1] + 1, &mut |origin, record| {
                        if run.binary_search(&origin.offset).is_ok() {
                            found.insert(origin.offset, record.to_static());
                        }
                        ControlFlow::Continue(())
                    })?;
            }
            Ok(offsets.iter().map(|offset| found.remove(offset)).collect())
        })
        .await
    }

    async fn producer(&self, new_id: bool) -> Result<Box<dyn Producer>, Fault> {
        if new_id {
            let suffix = getrandom::u32().unwrap_or_else(|_| std::process::id());
            *lock(&self.transactional_id) = format!("{}-{suffix:08x}", self.base_id);
        }
        let (id, limit) = (lock(&self.transactional_id).clone(), self.smallest_limit);
        let start = move |tools: &Tools| {
            Transactions::start(&tools.settings, &id, limit).map_err(|error| tools.client.explain(error))
        };
        let started = tokio::time::timeout(self.tools.transaction_timeout() * 2, self.ask(start)).await;
        Ok(Box::new(started.map_err(|_| Fault::Away("Kafka did not give a producer in time".into()))??))
    }
}
