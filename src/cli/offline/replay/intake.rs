//! Reads record lines on a thread of their own, and hands over whatever has arrived.
//!
//! A file comes in full chunks, whose signatures are checked together. A slow pipe's line comes alone and at once.

use std::path::PathBuf;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;

use crate::record::lines::{BadLine, Line, LineReader};

const CHUNK_LINES: usize = 512;
const CHUNK_BYTES: usize = 4 << 20;

/// A record, and the makings of a complaint about its line.
pub(in crate::cli::offline) type Item = Result<(Line, BadLine), BadLine>;

#[derive(Default)]
struct Pending {
    items: Vec<Item>,
    bytes: usize,
    /// How much of the input has been read.
    position: u64,
    ended: bool,
}

#[derive(Default)]
struct Shared {
    pending: Mutex<Pending>,
    changed: Condvar,
}

impl Shared {
    fn once(&self, ready: impl Fn(&Pending) -> bool) -> MutexGuard<'_, Pending> {
        let pending = self.pending.lock().unwrap_or_else(PoisonError::into_inner);
        self.changed.wait_while(pending, |pending| !ready(pending)).unwrap_or_else(PoisonError::into_inner)
    }
}

/// Marks the end of input when the reading thread ends, however it does.
struct Writer(Arc<Shared>);

impl Drop for Writer {
    fn drop(&mut self) {
        self.0.once(|_| true).ended = true;
        self.0.changed.notify_one();
    }
}

pub(super) struct Intake {
    shared: Arc<Shared>,
    thread: thread::JoinHandle<Result<(), String>>,
}

impl Intake {
    pub fn start(files: Vec<PathBuf>, topic: Option<String>) -> Self {
        let shared = Arc::<Shared>::default();
        let writer = Writer(shared.clone());
        let thread = thread::spawn(move || {
            let writer = writer;
            let mut reader = LineReader::open(&files, topic.as_deref())?;
            while let Some(line) = reader.next() {
                let item = line.map(|line| (line, reader.bad("")));
                let mut pending = writer.0.once(|it| it.items.len() < CHUNK_LINES && it.bytes < CHUNK_BYTES);
                pending.bytes += item.as_ref().map_or(0, |(line, _)| line.record.size());
                pending.position = reader.bytes_read();
                pending.items.push(item);
                if pending.items.len() == 1 {
                    writer.0.changed.notify_one();
                }
            }
            Ok(())
        });
        Self { shared, thread }
    }

    /// Waits for lines, and gives them with the number of bytes read so far. `None` at the end.
    pub fn next_chunk(&self) -> Option<(Vec<Item>, u64)> {
        let mut pending = self.shared.once(|pending| pending.ended || !pending.items.is_empty());
        pending.bytes = 0;
        let items = std::mem::take(&mut pending.items);
        self.shared.changed.notify_one();
        (!items.is_empty()).then_some((items, pending.position))
    }

    /// Says whether the input ended because it was all read.
    pub fn finish(self) -> Result<(), String> {
        self.thread.join().unwrap_or_else(|_| Err("reading the input failed midway".into()))
    }
}
