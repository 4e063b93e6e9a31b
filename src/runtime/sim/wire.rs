//! The runtime's `Log`, on the modelled broker.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use async_trait::async_trait;
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use tokio::sync::oneshot;

use super::broker::{Broker, Fate};
use super::group::Proof;
use super::link::{Link, Model, Server};
use crate::engine::{Outgoing, TopicRules};
use crate::record::Record;
use crate::runtime::doubts::Doubt;
use crate::runtime::{
    Chunk, Committed, Edge, Fault, Isolation, Log, Membership, OffsetRange, Producer, ProducerError, Reader, Records,
    TaskId, TaskKind, TaskOutput, Uncommitted,
};

pub const IN_DOUBT: &str = "sim-in-doubt";

pub struct Wire {
    pub link: Link,
}

#[async_trait(?Send)]
impl Log for Wire {
    async fn partitions(&self, topics: &[String]) -> Result<Vec<TaskId>, Fault> {
        let of = |task: &&TaskId| topics.iter().any(|topic| **topic == *task.topic);
        Ok(self.link.model().broker.group.tasks.iter().filter(of).cloned().collect())
    }

    async fn source_topics(&self) -> Result<Vec<String>, Fault> {
        unreachable!("no simulated source has a pattern")
    }

    async fn offsets(&self, partitions: &[TaskId], edge: Edge) -> Result<Vec<i64>, Fault> {
        self.link
            .call(Server::Kafka, |model| Ok(partitions.iter().map(|of| model.broker.offset(of, edge)).collect()))
            .await
    }

    async fn committed(&self, partitions: &[TaskId], stable: bool) -> Result<Vec<Committed>, Fault> {
        self.link
            .call(Server::Kafka, |model| Ok(partitions.iter().map(|of| model.broker.committed(of, stable)).collect()))
            .await
    }

    async fn open(&self, partition: &TaskId, from: i64) -> Result<Box<dyn Reader>, Fault> {
        self.open_aside(partition, from, Isolation::Committed).await
    }

    async fn open_aside(&self, partition: &TaskId, from: i64, isolation: Isolation) -> Result<Box<dyn Reader>, Fault> {
        Ok(Box::new(Fetcher { link: self.link.clone(), of: partition.clone(), isolation, position: from, fetch: None }))
    }

    async fn post(&self, partitions: &[TaskId], records: &[Record<'static>]) -> Result<(), Fault> {
        let append = |model: &mut Model| {
            for to in partitions {
                records.iter().for_each(|record| _ = model.broker.append(to, Some(record.clone()), None));
            }
            Ok(())
        };
        self.link.call(Server::Kafka, append).await
    }

    async fn reread(&self, partition: &TaskId, offsets: &[i64]) -> Result<Vec<Option<Record<'static>>>, Fault> {
        self.link
            .call(Server::Kafka, |model| {
                model.count("reread");
                Ok(offsets.iter().map(|at| model.broker.read(partition, *at).cloned()).collect())
            })
            .await
    }

    async fn rules(&self, _: &[String]) -> Result<BTreeMap<String, TopicRules>, Fault> {
        self.link.call(Server::Kafka, |_| Ok(BTreeMap::new())).await
    }

    async fn producer(&self, _: TaskKind, id: &str, _: usize) -> Result<Box<dyn Producer>, Fault> {
        let epoch = self.link.call(Server::Kafka, |model| Ok(model.broker.init(id))).await?;
        Ok(Box::new(Writer { link: self.link.clone(), id: id.to_owned(), epoch }))
    }
}

struct Fetched {
    records: Vec<(i64, Record<'static>)>,
    position: i64,
}

impl Chunk for Fetched {
    fn records(&self) -> Records<'_> {
        Box::new(self.records.iter().map(|(offset, record)| (*offset, record.to_static())))
    }

    fn position(&self) -> i64 {
        self.position
    }
}

struct Fetcher {
    link: Link,
    of: TaskId,
    isolation: Isolation,
    position: i64,
    fetch: Option<LocalBoxFuture<'static, Result<Fetched, Fault>>>,
}

async fn fetch(link: Link, of: TaskId, isolation: Isolation, from: i64, max: usize) -> Result<Fetched, Fault> {
    let arrived = |cx: &mut Context| {
        let broker = &mut link.model().broker;
        if broker.offset(&of, Edge::Stable) > from {
            return Poll::Ready(());
        }
        let waiting = broker.readers.entry(of.clone()).or_default();
        if !waiting.iter().any(|waker| waker.will_wake(cx.waker())) {
            waiting.push(cx.waker().clone());
        }
        Poll::Pending
    };
    std::future::poll_fn(arrived).await;
    link.call(Server::Kafka, |model| {
        let stable = model.broker.offset(&of, Edge::Stable);
        let position = stable.min(from + model.random.i64(1..=max.min(40) as i64));
        let read = if isolation == Isolation::Committed { Broker::read } else { Broker::read_uncommitted };
        let records = (from..position).filter_map(|offset| Some((offset, read(&model.broker, &of, offset)?.clone())));
        Ok(Fetched { records: records.collect(), position })
    })
    .await
}

impl Reader for Fetcher {
    fn poll_chunk(&mut self, cx: &mut Context, max: usize) -> Poll<Result<Box<dyn Chunk>, Fault>> {
        let fetch = self.fetch.get_or_insert_with(|| {
            fetch(self.link.clone(), self.of.clone(), self.isolation, self.position, max).boxed_local()
        });
        let fetched = std::task::ready!(fetch.poll_unpin(cx));
        self.fetch = None;
        if std::mem::take(&mut self.link.model().panic) {
            std::panic::resume_unwind(Box::new("a simulated panic"));
        }
        Poll::Ready(fetched.map(|fetched| {
            self.position = fetched.position;
            Box::new(fetched) as Box<dyn Chunk>
        }))
    }

    fn end(&self) -> Option<i64> {
        Some(self.link.model().broker.offset(&self.of, Edge::End))
    }
}

struct Writer {
    link: Link,
    id: String,
    epoch: u64,
}

impl Writer {
    /// One request of a transaction. A lost answer leaves its outcome unknown.
    async fn request<T>(&self, request: impl FnOnce(&mut Model) -> T) -> Result<T, ProducerError> {
        let unless_fenced =
            |model: &mut Model| Ok((model.broker.producers[&self.id] == self.epoch).then(|| request(model)));
        let answer =
            self.link.call(Server::Kafka, unless_fenced).await.map_err(|cut| ProducerError::new(cut.to_string()))?;
        answer.ok_or_else(|| ProducerError { why: "fenced".into(), fenced: true })
    }

    /// The coordinator dies on hearing of a commit, and comes back to tear it. That takes it longer than the producer
    /// takes to write its doubts, unless the producer fails at the same moment, which is not modelled.
    async fn lose_coordinator(&self, number: usize, last: (&TaskId, i64)) {
        tokio::time::sleep(Duration::from_millis(500)).await;
        {
            let model = &mut *self.link.model();
            let posted = TaskId { topic: IN_DOUBT.into(), partition: 0 };
            let records = (0..model.broker.offset(&posted, Edge::End)).filter_map(|at| model.broker.read(&posted, at));
            let is_known =
                records.filter_map(|record| Doubt::read(record).unwrap()).any(|doubt| (&doubt.task, doubt.at) == last);
            if is_known && model.broker.transactions[number].fate == Fate::Open {
                model.broker.tear(number, &mut model.random);
                model.count("torn");
                model.tell(format_args!("a transaction of {} is torn", self.id));
            }
        }
        let pause = self.link.model().random.u64(..1_500);
        tokio::time::sleep(Duration::from_millis(pause)).await;
        self.link.awake().await;
    }
}

#[async_trait(?Send)]
impl Producer for Writer {
    fn is_sound(&self) -> bool {
        !self.link.model().mishap(80)
    }

    async fn commit(
        &self,
        outputs: &[Arc<TaskOutput>],
        membership: &Membership,
        asking: oneshot::Sender<Vec<Vec<OffsetRange>>>,
    ) -> Result<Vec<i64>, Uncommitted> {
        let proof: &Proof = membership.proof.downcast_ref().unwrap();
        let produce = |model: &mut Model| {
            let number = model.broker.begin(&self.id);
            let mut append = |one: Outgoing| {
                let to = TaskId { topic: one.topic.clone(), partition: one.partition.unwrap_or(0) };
                let offset = model.broker.append(&to, Some(one.record.to_static()), Some(number));
                OffsetRange { partition: to, offsets: offset..offset + 1 }
            };
            let write = |output: &Arc<TaskOutput>| output.records.iter().map(&mut append).collect::<Vec<_>>();
            (number, outputs.iter().map(write).collect::<Vec<_>>())
        };
        let (number, runs) = self.request(produce).await.map_err(Uncommitted::Abandoned)?;
        let checkpoints: Vec<_> = runs.iter().map(|runs| runs[runs.len() - 1].offsets.start).collect();
        if self.link.model().slow {
            let timeout = self.link.model().transaction_timeout();
            tokio::time::sleep(if outputs.len() == 1 { timeout / 2 } else { timeout }).await;
            if outputs.len() > 1 {
                self.link.model().count("timed out");
                return Err(Uncommitted::Abandoned(ProducerError::new("timed out")));
            }
        }

        let send_offsets = |model: &mut Model| {
            if !model.broker.group.accepts(proof) {
                model.count("stale offsets refused");
                return false;
            }
            for output in outputs {
                if !model.broker.group.owns(proof.member, &output.task) {
                    model
                        .story
                        .broken
                        .push(format!("{} sent an offset for {}, which is not its own", self.link.name, output.task));
                }
                model.broker.transactions[number].offsets.push((
                    output.task.clone(),
                    output.checkpoint.offset,
                    output.metadata.clone(),
                ));
            }
            !model.mishap(40)
        };
        if !self.request(send_offsets).await.map_err(Uncommitted::Abandoned)? {
            self.request(|model| model.broker.finish(number)).await.map_err(Uncommitted::Abandoned)?;
            return Err(Uncommitted::Aborted("the offsets were refused".into()));
        }

        let _ = asking.send(runs);
        if self.link.model().mishap(30) {
            self.lose_coordinator(number, (&outputs[0].task, checkpoints[0])).await;
            return Err(Uncommitted::Unknown(ProducerError::new("the coordinator is gone")));
        }
        let (hidden, lost) = {
            let mut model = self.link.model();
            (model.mishap(40), model.random.bool())
        };
        if !(hidden && lost) {
            self.request(|model| {
                model.broker.transactions[number].fate = Fate::Committing;
                // The answer does not wait for the markers.
                let link = self.link.clone();
                actix::spawn(async move {
                    link.travel().await;
                    link.model().broker.finish(number);
                });
            })
            .await
            .map_err(Uncommitted::Unknown)?;
        }
        if self.link.model().mishap(30) {
            self.link.model().count("confirmed late");
            tokio::time::sleep(Duration::from_millis(400)).await;
        }
        if hidden { Err(Uncommitted::Unknown(ProducerError::new("no answer"))) } else { Ok(checkpoints) }
    }
}
