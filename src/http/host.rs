//! What routes can do: look a key up, wait for it to change, and write and read Kafka.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use foldhash::HashMap;
use serde_json::Value;
use tokio::sync::{Mutex, OnceCell, Semaphore, broadcast};

use super::waits::Waits;
use super::{Backend, Problem};
use crate::api::Query;
use crate::kafka::{Follower, Heard, Poster};
use crate::record::{Event, Origin, Record};
use crate::redis::LookupError;
use crate::topology::Topology;

/// A look-up may load all of a large key, so only this many run at once.
const MAX_LOOKUPS: usize = 4;

/// How long a look-up may take, its wait for a turn included.
const LOOKUP_WITHIN: Duration = Duration::from_secs(20);

/// How many of a key's records a [`Following`] may have unread.
const UNREAD: usize = 256;

/// The instance that routes run in. Clones share it.
#[derive(Clone)]
pub struct Host(pub(super) Rc<Shared>);

pub(super) struct Shared {
    backend: Backend,
    turns: Semaphore,
    pub waits: Waits,
    poster: OnceCell<Poster>,
    /// By topic.
    followers: RefCell<HashMap<String, Slot>>,
}

/// A topic's follower, once anyone has wanted one.
pub(super) type Slot = Rc<Mutex<Option<Follower>>>;

/// The records of one key that are committed to a topic.
pub struct Following(broadcast::Receiver<Heard>);

impl Following {
    /// Waits for the next. Of more than 256 that are unread, the oldest are left out.
    pub async fn next(&mut self) -> Record<'static> {
        next(&mut self.0).await.1.clone()
    }
}

/// The oldest record that there was room for.
pub(super) async fn next(heard: &mut broadcast::Receiver<Heard>) -> Heard {
    loop {
        match heard.recv().await {
            Ok(heard) => return heard,
            Err(broadcast::error::RecvError::Lagged(_)) => {}
            Err(broadcast::error::RecvError::Closed) => std::future::pending().await,
        }
    }
}

impl Host {
    pub(super) fn new(backend: Backend) -> Self {
        let (turns, waits) = (Semaphore::new(MAX_LOOKUPS), Waits::new());
        Self(Shared { backend, turns, waits, poster: OnceCell::new(), followers: RefCell::default() }.into())
    }

    pub(super) fn backend(&self) -> &Backend {
        &self.0.backend
    }

    /// The topology that it runs.
    pub fn topology(&self) -> &Topology {
        &self.backend().topology
    }

    pub(super) fn processor(&self, name: &str) -> Result<usize, Problem> {
        self.topology().processor(name).map_err(|why| Problem::not_found(why.to_string()))
    }

    /// What a processor's [`view`](crate::Processor::view) says of a key.
    pub async fn view(&self, processor: &str, key: &str, query: &Query) -> Result<Option<Value>, Problem> {
        self.in_turn(self.backend().lookup.view(&self.topology().plan, self.processor(processor)?, key, query)).await
    }

    /// The id of the instance's signing key, if it has one.
    pub fn kid(&self) -> Option<&str> {
        self.backend().signer.as_deref().map(crate::trust::Signer::kid)
    }

    /// Signs an event with the instance's key if it has one, and waits until the topic has it. It fails if the topic is
    /// a source that would reject it.
    pub async fn send(&self, topic: &str, mut record: Record<'static>) -> Result<(), Problem> {
        let Backend { signer, kafka, .. } = self.backend();
        let signed = signer.as_ref().map_or(Ok(()), |signer| signer.sign(&mut record));
        signed.map_err(|why| Problem::new(500, format!("the event cannot be signed: {why}")))?;
        let judge = |event| self.topology().judge(&event, Some(Origin::new(topic, 0, i64::MAX)));
        if self.topology().reads(topic)
            && let Err(why) = Event::decode(&record).and_then(judge)
        {
            return Err(Problem::new(501, format!("{topic} would reject it ({why}); check --key and --kid of `run`")));
        }
        let sent =
            async { self.0.poster.get_or_try_init(async || Poster::durable(kafka)).await?.send(topic, &record).await };
        sent.await.map_err(|why| Problem::unavailable(format!("Kafka: {why}")))
    }

    /// The records of a key that are committed to a topic from now on. All callers share one reader of the topic.
    pub async fn follow(&self, topic: &str, key: &[u8]) -> Result<Following, Problem> {
        let slot = self.slot(topic);
        let mut follower = slot.lock().await;
        loop {
            if let Some(heard) = follower.as_ref().and_then(|follower| follower.listen(key, UNREAD)) {
                return Ok(Following(heard));
            }
            *follower = Some(self.start(topic, Vec::new(), |record| record.key()).await?);
        }
    }

    pub(super) fn slot(&self, topic: &str) -> Slot {
        self.0.followers.borrow_mut().entry(topic.to_owned()).or_default().clone()
    }

    pub(super) async fn start(
        &self,
        topic: &str,
        from: Vec<Option<i64>>,
        key_of: for<'a> fn(&'a Record<'a>) -> Option<&'a [u8]>,
    ) -> Result<Follower, Problem> {
        let Backend { kafka, board, .. } = self.backend();
        // Otherwise each caller in turn would wait to find that out.
        if let Some(why) = board.why(&crate::runtime::Dependency::Kafka) {
            return Err(Problem::unavailable(why));
        }
        let (kafka, topic) = (kafka.clone(), topic.to_owned());
        let started = tokio::task::spawn_blocking(move || Follower::start(&kafka, &topic, &from, key_of)).await;
        started.map_err(Into::into).flatten().map_err(|why| Problem::unavailable(format!("Kafka: {why}")))
    }

    pub(super) async fn in_turn<T>(&self, look_up: impl Future<Output = Result<T, LookupError>>) -> Result<T, Problem> {
        let answer = async {
            let _turn = self.0.turns.acquire().await;
            look_up.await
        };
        let late = |_| Problem::unavailable(format!("no answer from Redis in {} s", LOOKUP_WITHIN.as_secs()));
        Ok(tokio::time::timeout(LOOKUP_WITHIN, answer).await.map_err(late)??)
    }
}
