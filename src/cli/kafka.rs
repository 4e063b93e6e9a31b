//! Kafka for a command that reads or writes a little and ends. Every call blocks.

use std::ops::ControlFlow;
use std::time::Duration;

use anyhow::{Result, ensure};

use crate::kafka::{self, Cluster};
use crate::record::{Origin, Record};
use crate::runtime::Edge;

/// A client of Kafka, which reads only committed records.
pub struct Kafka(pub(super) Cluster);

impl Kafka {
    /// True if the topic exists.
    pub fn has_topic(&self, topic: &str) -> Result<bool> {
        Ok(self.0.topic(topic)?.is_some())
    }

    /// Visits every record that a topic has now, one partition after the other, until `visit` breaks off.
    pub fn read_all(&self, topic: &str, mut visit: impl FnMut(Origin, &Record) -> ControlFlow<()>) -> Result<()> {
        ensure!(self.has_topic(topic)?, missing(topic));
        Ok(self.0.read_all(topic, &mut visit)?)
    }

    /// The committed record at an offset. `None` if the topic has none there, or no longer.
    pub fn read(&self, Origin { topic, partition, offset }: Origin) -> Result<Option<Record<'static>>> {
        let edge = |edge| self.0.offsets(topic, edge).map(|all| all.get(partition as usize).copied().unwrap_or(0));
        let mut found = None;
        if (edge(Edge::Start)?..edge(Edge::Stable)?).contains(&offset) {
            let _ = self.0.read(topic, partition, offset..offset + 1, &mut |_, record| {
                found = Some(record.to_static());
                ControlFlow::Break(())
            })?;
        }
        Ok(found)
    }

    /// What is committed to a topic from now on.
    pub fn follow(&self, topic: &str) -> Result<Tail> {
        let offsets = self.0.offsets(topic, Edge::Stable)?;
        ensure!(!offsets.is_empty(), missing(topic));
        Ok(Tail(self.0.tail(topic, &offsets)?))
    }

    /// A producer without transactions.
    pub fn sender(&self) -> Result<Sender> {
        Ok(Sender(self.0.sender()?))
    }
}

fn missing(topic: &str) -> String {
    format!("the topic {topic} does not exist; has `tidemark run` been started?")
}

/// The end of a topic, which is being followed.
pub struct Tail(kafka::Tail);

impl Tail {
    /// Visits what has arrived, waiting up to `timeout` for anything. It may return having visited nothing.
    pub fn poll(&mut self, timeout: Duration, mut visit: impl FnMut(&Record)) -> Result<()> {
        let _ = self.0.poll(timeout, &mut |_, record| {
            visit(record);
            ControlFlow::Continue(())
        })?;
        Ok(())
    }
}

/// A producer without transactions.
pub struct Sender(kafka::Sender);

impl Sender {
    /// Sends a record to the partition of its key, and waits up to `timeout` until the broker has it.
    pub fn send(&mut self, topic: &str, record: &Record, timeout: Duration) -> Result<()> {
        self.0.send(topic, None, record)?;
        self.0.flush(timeout)?;
        Ok(())
    }
}
