//! Reads a partition through the client whose fetches suit its pace.
//!
//! A client has one fetch under way at each broker, and a partition that is opened, or whose queue was full, waits for that
//! to end. So only a client with short fetches can work off a backlog, and only one with long fetches leaves a broker in peace.

use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use super::reader::{Fetched, PartitionReader};
use super::{Client, Error, Settings};
use crate::engine::Plan;
use crate::runtime::{Chunk, Fault, Reader, TaskId, lock};

/// How long a pace is kept, unless a backlog shows.
const PERIOD: Duration = Duration::from_secs(1);

/// The offsets a second from which a source's partition fills short fetches.
const QUICK_RATE: f64 = 150.0;

/// And from which all sources together come too often to be fetched one by one.
const STEADY_RATE: f64 = 200.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Pace {
    /// A fetch waits 10 ms at most.
    Quick,
    /// It gathers a source's records for 50 ms.
    Steady,
    /// It waits at the broker for the first record.
    Quiet,
}

/// Counts offsets, a period at a time.
struct Rate {
    since: Instant,
    count: i64,
    last: f64,
}

impl Rate {
    fn new() -> Self {
        Self { since: Instant::now(), count: 0, last: 0.0 }
    }

    /// True if a period has ended.
    fn add(&mut self, count: i64) -> bool {
        self.count += count;
        let lasted = self.since.elapsed();
        if lasted >= PERIOD {
            *self = Self { last: self.count as f64 / lasted.as_secs_f64(), ..Self::new() };
        }
        lasted >= PERIOD
    }
}

/// The clients that read an instance's partitions. A broker answers a connection's requests in turn, so none is asked questions.
pub(super) struct Readers {
    settings: Settings,
    /// One waiting record keeps a whole answer in memory, so quick internal topics do not share theirs with sources.
    quick: [Client; 2],
    /// The steady one and the quiet one, made when first needed.
    slow: [Mutex<Option<Client>>; 2],
    /// The records and the bytes at which their queues are full.
    slow_queue: [i64; 2],
    of_sources: Mutex<Rate>,
    /// The pace of a source's partition that has few records, among others that together have many.
    shared_pace: Pace,
}

impl Readers {
    pub fn new(settings: &Settings, plan: &Plan) -> Result<Arc<Self>, Error> {
        let quick = |is_source| Client::of_partitions(settings, Pace::Quick, is_source);
        Ok(Arc::new(Self {
            quick: [quick(false)?, quick(true)?],
            slow: <_>::default(),
            slow_queue: settings.slow_queue(),
            of_sources: Mutex::new(Rate::new()),
            // A record that waits for a table would wait for its own fetch, and then for the table's.
            shared_pace: if plan.has_gate() { Pace::Quick } else { Pace::Steady },
            settings: settings.clone(),
        }))
    }

    pub async fn open(self: &Arc<Self>, id: &TaskId, from: i64, is_source: bool) -> Result<PacedReader, Error> {
        let client = &self.quick[usize::from(is_source)];
        let current = PartitionReader::start(client, id, from, client.turn(id).lock_owned().await)?;
        let (readers, id, rate) = (self.clone(), id.clone(), Rate::new());
        let (current, position) = ((Pace::Quick, current), from);
        Ok(PacedReader { readers, id, is_source, current, next: None, position, rate, run: [0; 2], had_backlog: false })
    }

    fn client(&self, pace: Pace, is_source: bool) -> Option<Client> {
        if pace == Pace::Quick {
            return Some(self.quick[usize::from(is_source)].clone());
        }
        let mut slot = lock(&self.slow[usize::from(pace == Pace::Quiet)]);
        *slot = slot.take().or_else(|| Client::of_partitions(&self.settings, pace, is_source).ok());
        slot.clone()
    }
}

pub(super) struct PacedReader {
    readers: Arc<Readers>,
    id: TaskId,
    is_source: bool,
    current: (Pace, PartitionReader),
    /// It takes over once it has caught up, so no record waits for it.
    next: Option<(Pace, PartitionReader)>,
    position: i64,
    rate: Rate,
    /// The offsets and the bytes that were read since the queue was last empty.
    run: [i64; 2],
    /// In this period, a run would have filled half of a slow client's queue.
    had_backlog: bool,
}

impl PacedReader {
    fn poll_fetched(&mut self, cx: &mut Context, max: usize) -> Poll<Result<Fetched, Error>> {
        while let Some((_, next)) = &mut self.next {
            match next.poll_fetched(cx, max) {
                Poll::Ready(Ok(fetched)) if fetched.position() >= self.position => {
                    self.current = self.next.take().expect("it was just polled");
                    return Poll::Ready(Ok(fetched.from(self.position)));
                }
                Poll::Ready(Ok(_)) => {}
                // What it began at may have been purged since. Any lasting fault shows in the other too.
                Poll::Ready(Err(_)) => self.next = None,
                Poll::Pending => break,
            }
        }
        self.current.1.poll_fetched(cx, max)
    }

    /// Notes what has been read, and changes pace if that is due.
    fn note(&mut self, fetched: Option<&Fetched>) {
        let offsets = fetched.map_or(0, |fetched| fetched.position() - self.position);
        self.position += offsets;
        self.run = [self.run[0] + offsets, self.run[1] + fetched.map_or(0, Fetched::bytes) as i64];
        let has_backlog = self.run.iter().zip(self.readers.slow_queue).any(|(run, full)| 2 * run >= full);
        if fetched.is_none_or(|fetched| fetched.is_last) {
            self.run = [0; 2];
        }
        self.had_backlog |= has_backlog;
        let of_sources = if self.is_source {
            let mut all = lock(&self.readers.of_sources);
            all.add(offsets);
            all.last
        } else {
            0.0
        };
        if self.rate.add(offsets) {
            let had_backlog = std::mem::take(&mut self.had_backlog);
            let own = if self.is_source { self.rate.last } else { 0.0 };
            let pace = pace_of(self.current.0, own, of_sources, self.readers.shared_pace);
            self.change_to(if had_backlog { Pace::Quick } else { pace });
        } else if has_backlog {
            self.change_to(Pace::Quick);
        }
    }

    fn change_to(&mut self, pace: Pace) {
        if self.next.as_ref().is_some_and(|(next, _)| *next == pace) {
            return;
        }
        self.next = None;
        if pace != self.current.0 {
            let start = |client: Client| {
                let turn = client.turn(&self.id).try_lock_owned().ok()?;
                Some((pace, PartitionReader::start(&client, &self.id, self.position, turn).ok()?))
            };
            self.next = self.readers.client(pace, self.is_source).and_then(start);
        }
    }
}

/// A pace is left only at half the rate that it is taken at.
fn pace_of(current: Pace, own: f64, of_sources: f64, shared: Pace) -> Pace {
    let reaches = |pace, rate: f64, least: f64| rate >= if current == pace { least / 2.0 } else { least };
    match () {
        () if reaches(Pace::Quick, own, QUICK_RATE) => Pace::Quick,
        () if own > 0.0 && reaches(shared, of_sources, STEADY_RATE) => shared,
        () => Pace::Quiet,
    }
}

impl Reader for PacedReader {
    fn poll_chunk(&mut self, cx: &mut Context, max: usize) -> Poll<Result<Box<dyn Chunk>, Fault>> {
        let mut polled = self.poll_fetched(cx, max);
        if polled.is_pending() {
            self.note(None);
            // A reader that has just been started must know whom to wake.
            if self.next.is_some() {
                polled = self.poll_fetched(cx, max);
            }
        }
        let fetched = ready!(polled)?;
        self.note(Some(&fetched));
        Poll::Ready(Ok(Box::new(fetched)))
    }

    fn end(&self) -> Option<i64> {
        self.current.1.end()
    }
}

#[cfg(test)]
mod tests {
    use super::Pace::{Quick, Quiet, Steady};
    use super::pace_of;

    #[test]
    fn a_pace_follows_the_rates_and_does_not_flap() {
        let cases = [
            (Quiet, 30.0, 30.0),
            (Quiet, 40.0, 500.0),
            (Steady, 0.0, 500.0),
            (Steady, 10.0, 120.0),
            (Quick, 90.0, 90.0),
        ];
        let paces = |shared| cases.map(|(now, own, all)| pace_of(now, own, all, shared));
        assert_eq!(paces(Steady), [Quiet, Steady, Quiet, Steady, Quick]);
        assert_eq!(paces(Quick), [Quiet, Quick, Quiet, Quiet, Quick]);
    }
}
