//! Lets requests wait for a key to change, without asking Redis meanwhile.
//!
//! One reader follows the processor's changelog. When that has a change of a key that is waited for, the key is read once
//! for all who wait. What they get is always from Redis, so nobody who can write a sink's topic has a say in it.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use foldhash::HashMap;
use futures_util::FutureExt;
use futures_util::future::{LocalBoxFuture, WeakShared};
use serde_json::Value;
use tokio::sync::{Semaphore, broadcast};
use tokio::time::{Instant, sleep};

use super::host::next;
use super::{Host, Problem};
use crate::api::Query;
use crate::engine::{Look, partition_of};
use crate::kafka::Heard;
use crate::runtime::changelog::changed_key;

/// The most requests that wait at once, if the process may open as many files and these beside.
const MAX_WAITING: u64 = 20_000;
const OTHER_FILES: u64 = 512;

/// Redis gets a change a moment after Kafka. These are the pauses between looks until it has.
const FIRST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// How long a wait puts up with a server or a shard that is away at first, as when the instance has just started.
const STARTING: Duration = Duration::from_secs(10);

type Found = Result<Rc<Value>, Problem>;

/// A processor, a key and a query.
type Wanted = (usize, String, Query);

pub(super) struct Waits {
    most: usize,
    places: Semaphore,
    under_way: RefCell<HashMap<Wanted, WeakShared<LocalBoxFuture<'static, Found>>>>,
}

impl Waits {
    pub fn new() -> Self {
        let files = rlimit::Resource::NOFILE.get_soft().unwrap_or(u64::MAX);
        let most = files.saturating_sub(OTHER_FILES).clamp(1, MAX_WAITING) as usize;
        Self { most, places: Semaphore::new(most), under_way: RefCell::default() }
    }
}

impl Host {
    /// Waits until a processor's [`view`](crate::Processor::view) of a key is not `None`, and gives that. The view is read
    /// at first, and then only when the key has changed.
    ///
    /// It fails if too many wait already, or a server is away for the first 10 s. One that goes away later is waited for.
    pub async fn wait_for(&self, processor: &str, key: &str, query: &Query) -> Result<Rc<Value>, Problem> {
        let Waits { most, places, under_way } = &self.0.waits;
        let full = |_| Problem::unavailable(format!("{most} requests wait at this instance, which is its limit"));
        let (_place, wanted) =
            (places.try_acquire().map_err(full)?, (self.processor(processor)?, key.into(), query.clone()));
        let joined = under_way.borrow().get(&wanted).and_then(WeakShared::upgrade).filter(|it| it.peek().is_none());
        let wait = joined.unwrap_or_else(|| {
            let wait = self.clone().wait(wanted.clone()).boxed_local().shared();
            let mut under_way = under_way.borrow_mut();
            if under_way.len() > 2 * (most - places.available_permits()) {
                under_way.retain(|_, wait| wait.upgrade().is_some());
            }
            under_way.extend(wait.downgrade().map(|wait| (wanted, wait)));
            wait
        });
        wait.await
    }

    async fn wait(self, (processor, key, query): Wanted) -> Found {
        let (plan, lookup) = (&self.topology().plan, &self.backend().lookup);
        let look = async || self.in_turn(lookup.look(plan, processor, &key, Look::View(&query))).await;
        // What is there already needs no Kafka.
        let (view, mut position) = once_started(&look).await?;
        if let Some(view) = view {
            return Ok(view.into());
        }
        let (mut changes, mut changed) = once_started(&async || self.listen(processor, &key).await).await?;
        let mut pause = FIRST_PAUSE;
        loop {
            if position > changed {
                (changed, pause) = (next(&mut changes).await.0, FIRST_PAUSE);
            }
            sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 2);
            match look().await {
                Ok((Some(view), _)) => return Ok(view.into()),
                Ok((None, reached)) => position = reached,
                Err(problem) if problem.is_passing() => (position, pause) = (-1, LONGEST_PAUSE),
                Err(problem) => return Err(problem),
            }
        }
    }

    /// A key's changes from now on, and an offset after which the changelog has no earlier one.
    async fn listen(&self, processor: usize, key: &str) -> Result<(broadcast::Receiver<Heard>, i64), Problem> {
        let (plan, lookup) = (&self.topology().plan, &self.backend().lookup);
        let topic = plan.store_topics(&lookup.0.store(plan, processor)).changelog;
        let slot = self.slot(&topic);
        let mut slot = slot.lock().await;
        loop {
            if let Some((follower, changes)) = slot.as_ref().and_then(|it| Some((it, it.listen(key.as_bytes(), 1)?))) {
                return Ok((changes, follower.last_offset(partition_of(key, plan.partitions))));
            }
            // From where Redis is, so that no change is missed that it has yet to get.
            let from = self.in_turn(lookup.positions(plan, processor)).await?;
            *slot = Some(self.start(&topic, from, changed_key).await?);
        }
    }
}

async fn once_started<T>(attempt: &impl AsyncFn() -> Result<T, Problem>) -> Result<T, Problem> {
    let began = Instant::now();
    loop {
        match attempt().await {
            Err(problem) if problem.is_passing() && began.elapsed() < STARTING => sleep(LONGEST_PAUSE).await,
            outcome => return outcome,
        }
    }
}
