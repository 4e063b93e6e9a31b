//! The staging topic as a file. A repartition keeps its copy there, so that any machine can finish it.

use std::collections::VecDeque;
use std::io::{self, BufReader, Read, Write};
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::Deployment;
use crate::kafka::{Loader, Tail};
use crate::record::{Origin, Record};
use crate::runtime::Edge;

/// The most bytes in a record.
pub(super) const CHUNK: usize = 256 << 10;

const PATIENCE: Duration = Duration::from_secs(90);

pub(super) struct StagingWriter<'a> {
    pub loader: &'a mut Loader,
    pub topic: String,
}

impl Write for StagingWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let chunk = &bytes[..bytes.len().min(CHUNK)];
        let record = Record { value: Some(chunk.into()), ..Record::default() };
        // The copy may then wait for longer than a transaction lasts.
        self.loader.send(&self.topic, 0, &record).and_then(|()| self.loader.commit()).map_err(io::Error::other)?;
        Ok(chunk.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(super) struct StagingReader {
    tail: Tail,
    end: i64,
    unread: VecDeque<u8>,
}

impl StagingReader {
    pub fn open(deployment: &Deployment) -> Result<BufReader<Self>> {
        let topic = deployment.plan.staging_topic();
        let gone = || {
            format!(
                "topic {topic} is gone, and it had the only copy of the state; `tidemark reset`, and restore a backup"
            )
        };
        let end = *deployment.kafka.offsets(&topic, Edge::End)?.first().with_context(gone)?;
        Ok(BufReader::with_capacity(
            CHUNK,
            Self { tail: deployment.kafka.tail(&topic, &[0])?, end, unread: VecDeque::new() },
        ))
    }
}

impl Read for StagingReader {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let began = Instant::now();
        while self.unread.is_empty() && self.tail.positions().any(|position| position < self.end) {
            if began.elapsed() >= PATIENCE {
                return Err(io::Error::other("reading the staging topic makes no progress"));
            }
            let mut keep = |_: Origin, record: &Record| {
                self.unread.extend(record.value().unwrap_or_default());
                ControlFlow::Continue(())
            };
            let _ = self.tail.poll(Duration::from_secs(1), &mut keep).map_err(io::Error::other)?;
        }
        self.unread.read(into)
    }
}
