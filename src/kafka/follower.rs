//! Follows a topic on a thread of its own, and hands each committed record to those who listen for its key.

use std::ops::ControlFlow;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use tokio::sync::broadcast;

use super::{Client, Cluster, Error};
use crate::record::Record;
use crate::runtime::{Edge, lock};

const PAUSE: Duration = Duration::from_secs(1);

/// It ends after this long with no listener.
const UNUSED: Duration = Duration::from_secs(60);

/// The key that a record is heard under, if any.
type KeyOf = for<'a> fn(&'a Record<'a>) -> Option<&'a [u8]>;

/// A record, with its offset.
pub(crate) type Heard = Arc<(i64, Record<'static>)>;

pub(crate) struct Follower(Arc<Mutex<Listeners>>);

struct Listeners {
    by_key: HashMap<Box<[u8]>, broadcast::Sender<Heard>>,
    /// For each partition, the offset of the last record that had a key to be heard under.
    last: HashMap<i32, i64>,
    /// When there last was any. `None` once it has ended.
    used: Option<Instant>,
}

impl Follower {
    /// Starts at an offset in each partition, or where there is none at its end. It blocks until it knows those.
    pub fn start(cluster: &Cluster, topic: &str, known: &[Option<i64>], key_of: KeyOf) -> Result<Self, Error> {
        let from = |(partition, end): (usize, i64)| known.get(partition).copied().flatten().unwrap_or(end);
        let mut positions = Vec::from_iter(cluster.offsets(topic, Edge::Stable)?.into_iter().enumerate().map(from));
        let last = (0..).zip(known).filter_map(|(partition, from)| Some((partition, (*from)? - 1))).collect();
        let listeners = Listeners { by_key: HashMap::default(), last, used: Some(Instant::now()) };
        let listeners = Arc::new(Mutex::new(listeners));
        let (cluster, topic, shared) = (cluster.clone(), topic.to_owned(), Arc::downgrade(&listeners));
        super::spawn("kafka-follower", move || {
            while let Err(why) = follow(&cluster, &topic, &mut positions, key_of, &shared) {
                tracing::debug!("following {topic} starts over: {why}");
                std::thread::sleep(PAUSE);
            }
        })?;
        Ok(Self(listeners))
    }

    /// The key's records from now on, of which `room` may be unread. `None` if it has ended.
    pub fn listen(&self, key: &[u8], room: usize) -> Option<broadcast::Receiver<Heard>> {
        let mut listeners = lock(&self.0);
        *listeners.used.as_mut()? = Instant::now();
        Some(listeners.by_key.entry(key.into()).or_insert_with(|| broadcast::Sender::new(room)).subscribe())
    }

    /// An offset after which a partition has no record that a new listener would have liked to hear, or -1.
    pub fn last_offset(&self, partition: i32) -> i64 {
        lock(&self.0).last.get(&partition).copied().unwrap_or(-1)
    }
}

/// Reads with a client of its own, which the instance's readers never wait for, until it is no longer wanted.
fn follow(
    cluster: &Cluster,
    topic: &str,
    positions: &mut [i64],
    key_of: KeyOf,
    listeners: &Weak<Mutex<Listeners>>,
) -> Result<(), Error> {
    let wanted = || listeners.upgrade().filter(|listeners| lock(listeners).sweep());
    let Some(mut shared) = wanted() else { return Ok(()) };
    let own = Cluster { client: Client::of_follower(&cluster.settings)?, ..cluster.clone() };
    positions.iter_mut().zip(own.offsets(topic, Edge::Start)?).for_each(|(at, start)| *at = start.max(*at));
    let (mut tail, mut swept) = (own.tail(topic, positions)?, Instant::now());
    loop {
        let _ = tail.poll(PAUSE, &mut |origin, record| {
            positions[origin.partition as usize] = origin.offset + 1;
            if let Some(key) = key_of(record) {
                let mut listeners = lock(&shared);
                listeners.last.insert(origin.partition, origin.offset);
                let _ = listeners.by_key.get(key).map(|all| all.send((origin.offset, record.to_static()).into()));
            }
            ControlFlow::Continue(())
        })?;
        if swept.elapsed() >= PAUSE {
            drop(shared);
            let Some(again) = wanted() else { return Ok(()) };
            (shared, swept) = (again, Instant::now());
        }
    }
}

impl Listeners {
    /// Forgets the keys that nobody listens for. False if it is time to end.
    fn sweep(&mut self) -> bool {
        self.by_key.retain(|_, all| all.receiver_count() > 0);
        let used = if self.by_key.is_empty() { self.used } else { Some(Instant::now()) };
        self.used = used.filter(|used| used.elapsed() < UNUSED);
        self.used.is_some()
    }
}
