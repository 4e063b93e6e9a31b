//! The runtime's `Log`, on a real cluster.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use rdkafka::types::RDKafkaErrorCode;

use super::paced::Readers;
use super::pool::Pool;
use super::poster::Poster;
use super::reader::{Aside, PartitionReader};
use super::transactions::{Overruns, Transactions};
use super::{Client, Cluster, Error, Settings, rules};
use crate::engine::{Plan, TopicRules};
use crate::record::Record;
use crate::runtime::{Committed, Edge, Fault, Isolation, Log, Producer, Reader, TaskId, TaskKind, lock};

/// Offsets further apart than this are read again by separate readings.
const REREAD_STRIDE: i64 = 5_000;

pub(crate) struct KafkaLog {
    cluster: Cluster,
    plan: Arc<Plan>,
    readers: Arc<Readers>,
    overruns: [Arc<Overruns>; 2],
    starts: Arc<Pool<i64>>,
    ends: Arc<Pool<i64>>,
    stable_ends: Arc<Pool<i64>>,
    committed: Arc<Pool<Committed>>,
    stable_committed: Arc<Pool<Committed>>,
    /// Clients, made when first needed, for partitions that another is reading.
    rereader: Arc<Mutex<Option<Cluster>>>,
    asides: [Mutex<Option<Client>>; 2],
    /// Made at the start, so that it knows every broker before one is lost.
    poster: Poster,
}

impl KafkaLog {
    pub fn new(cluster: Cluster, plan: Arc<Plan>) -> Result<Self, Error> {
        let offsets = |edge| {
            let client = cluster.client.clone();
            Pool::new(|_| true, move |partitions| client.offsets(partitions, edge))
        };
        let group = Arc::new(Group {
            name: plan.application.clone(),
            settings: cluster.settings.clone(),
            client: Mutex::default(),
        });
        let committed = |stable| {
            let group = group.clone();
            Pool::new(|found| *found != Committed::Pending, move |partitions| group.committed(partitions, stable))
        };
        cluster.settings.distance.expect(plan.partitions as usize * (plan.sources.len() + plan.processors.len()));
        Ok(Self {
            readers: Readers::new(&cluster.settings, &plan)?,
            poster: Poster::new(&cluster.settings)?,
            plan,
            starts: offsets(Edge::Start),
            ends: offsets(Edge::End),
            stable_ends: offsets(Edge::Stable),
            committed: committed(false),
            stable_committed: committed(true),
            cluster,
            overruns: <_>::default(),
            rereader: Arc::default(),
            asides: <_>::default(),
        })
    }

    async fn ask<T: Send + 'static>(
        &self,
        ask: impl FnOnce(&Cluster) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Fault> {
        let cluster = self.cluster.clone();
        Ok(tokio::task::spawn_blocking(move || ask(&cluster)).await.map_err(Error::from)??)
    }
}

fn is_sound(client: &Client) -> bool {
    !client.lost_all().load(Ordering::Relaxed)
}

/// The client in a slot, after replacing one that is missing or spoilt.
fn sound_client(slot: &Mutex<Option<Client>>, make: impl FnOnce() -> Result<Client, Error>) -> Result<Client, Error> {
    Ok(match &mut *lock(slot) {
        Some(client) if is_sound(client) => client.clone(),
        slot => slot.insert(make()?).clone(),
    })
}

/// The consumer group, as a store of offsets.
struct Group {
    name: String,
    settings: Settings,
    /// A client for this alone, so that it can be replaced without stopping any reader.
    client: Mutex<Option<Client>>,
}

impl Group {
    fn committed(&self, partitions: &[TaskId], stable: bool) -> Result<Vec<Committed>, Error> {
        let client = sound_client(&self.client, || Client::of_group(&self.settings, &self.name))?;
        // A broker's leaving, or the coordinator's moving, can spoil the cache too.
        client.committed(&self.name, partitions, stable).inspect_err(|error| {
            let spoilt = matches!(error.code, RDKafkaErrorCode::OperationTimedOut | RDKafkaErrorCode::NotCoordinator);
            client.lost_all().fetch_or(spoilt, Ordering::Relaxed);
        })
    }
}

#[async_trait(?Send)]
impl Log for KafkaLog {
    async fn partitions(&self, topics: &[String]) -> Result<Vec<TaskId>, Fault> {
        let topics = topics.to_vec();
        let found = self.ask(move |cluster| cluster.client.topics(&topics)).await?;
        Ok(found.iter().flat_map(|(name, topic)| TaskId::all(name, topic.partitions)).collect())
    }

    async fn source_topics(&self) -> Result<Vec<String>, Fault> {
        let plan = self.plan.clone();
        self.ask(move |cluster| cluster.source_topics(&plan)).await
    }

    async fn offsets(&self, partitions: &[TaskId], edge: Edge) -> Result<Vec<i64>, Fault> {
        let pool = match edge {
            Edge::At(_) => {
                let partitions = partitions.to_vec();
                return self.ask(move |cluster| cluster.client.offsets(&partitions, edge)).await;
            }
            Edge::Start => &self.starts,
            Edge::End => &self.ends,
            Edge::Stable => &self.stable_ends,
        };
        Ok(pool.ask(partitions).await?)
    }

    async fn committed(&self, partitions: &[TaskId], stable: bool) -> Result<Vec<Committed>, Fault> {
        Ok(if stable { &self.stable_committed } else { &self.committed }.ask(partitions).await?)
    }

    async fn open(&self, partition: &TaskId, from: i64) -> Result<Box<dyn Reader>, Fault> {
        Ok(Box::new(self.readers.open(partition, from, self.plan.source_of(&partition.topic).is_some()).await?))
    }

    async fn open_aside(&self, partition: &TaskId, from: i64, isolation: Isolation) -> Result<Box<dyn Reader>, Fault> {
        let make = if isolation == Isolation::Committed { Client::new } else { Client::of_uncommitted };
        loop {
            let client = sound_client(&self.asides[isolation as usize], || make(&self.cluster.settings))?;
            let turn = client.turn(partition).lock_owned().await;
            if is_sound(&client) {
                return Ok(Box::new(Aside(PartitionReader::start(&client, partition, from, turn)?)));
            }
        }
    }

    async fn post(&self, partitions: &[TaskId], records: &[Record<'static>]) -> Result<(), Fault> {
        Ok(self.poster.post(partitions, records).await?)
    }

    async fn reread(&self, partition: &TaskId, offsets: &[i64]) -> Result<Vec<Option<Record<'static>>>, Fault> {
        let (rereader, id, offsets) = (self.rereader.clone(), partition.clone(), offsets.to_vec());
        self.ask(move |cluster| {
            let mut rereader = lock(&rereader);
            let cluster = match &mut *rereader {
                Some(own) => own,
                none => none.insert(Cluster::new(cluster.settings.clone())?),
            };
            // A topic that is gone has no record at any offset.
            let start =
                cluster.offsets(&id.topic, Edge::Start)?.get(id.partition as usize).copied().unwrap_or(i64::MAX);
            let mut found = BTreeMap::new();
            for run in
                offsets[offsets.partition_point(|offset| *offset < start)..].chunk_by(|a, b| b - a < REREAD_STRIDE)
            {
                let _ =
                    cluster.read(&id.topic, id.partition, run[0]..run[run.len() - 1] + 1, &mut |origin, record| {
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

    async fn rules(&self, topics: &[String]) -> Result<BTreeMap<String, TopicRules>, Fault> {
        let topics = topics.to_vec();
        let configs = self.ask(move |cluster| cluster.client.configs(&topics)).await?;
        Ok(configs.into_iter().map(|(topic, config)| (topic, rules::of(&config))).collect())
    }

    async fn producer(&self, kind: TaskKind, id: &str, smallest_limit: usize) -> Result<Box<dyn Producer>, Fault> {
        let (id, limit, topic) = (id.to_owned(), smallest_limit, self.plan.claims_topic());
        let overruns = self.overruns[kind as usize].clone();
        let start = move |cluster: &Cluster| {
            Transactions::start(&cluster.settings, &id, limit, &topic, overruns)
                .map_err(|error| cluster.client.explain(error))
        };
        Ok(Box::new(self.ask(start).await?))
    }
}
