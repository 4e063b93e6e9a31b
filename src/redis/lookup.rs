//! Answers questions from Redis alone, so any instance or command can answer for any key.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::{StreamExt, stream};

use super::Redis;
use crate::api::{MAX_PAGE, Query};
use crate::engine::{self, Halt, Plan, StepRunner};
use crate::record::{Time, Value};
use crate::runtime::{Fault, InstanceStatus, Meta, Shard, Store};
use crate::state::{CLEARED, Cleared, EVENT_TIMERS, KeyState, Range, ReadRequest, ReadResult, is_reserved};
use crate::steps::stored_key;

/// How often a view may ask for more of a key that keeps changing.
const MAX_ROUNDS: usize = 200;

/// Of a page of rows: the most keys beyond its limit that are tried, how many are read together, and its size.
const MAX_SKIPPED: usize = 200;
const VIEWS_AT_ONCE: usize = 16;
const MAX_PAGE_BYTES: usize = 8 << 20;

/// How long a look-up waits for a shard that is between two states.
const SETTLE_TRIES: usize = 40;
const SETTLE_PAUSE: Duration = Duration::from_millis(50);

/// Why a look-up has no answer.
#[derive(Debug, thiserror::Error)]
pub(crate) enum LookupError {
    /// Ask again later.
    #[error("{0}")]
    Unavailable(String),
    /// The processor does not take these parameters.
    #[error("{0}")]
    Query(String),
    #[error("{0}")]
    Failed(String),
}

impl LookupError {
    fn too_fast() -> Self {
        Self::Unavailable("it changes faster than it can be read; ask again".into())
    }
}

impl From<Fault> for LookupError {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Failed(why) => Self::Failed(why),
            other => Self::Unavailable(other.to_string()),
        }
    }
}

#[derive(Clone)]
pub(crate) struct Lookup(pub Redis);

impl Lookup {
    /// A processor's description of a key, from one committed state.
    pub async fn view(
        &self,
        plan: &Plan,
        processor: usize,
        key: &str,
        query: &Query,
    ) -> Result<Option<serde_json::Value>, LookupError> {
        if is_reserved(key) {
            return Ok(None);
        }
        let shard = Shard::of(plan, processor, engine::partition_of(key, plan.partitions));
        let (mut request, mut state, mut generation) = (ReadRequest::default(), KeyState::default(), None);
        for _ in 0..MAX_ROUNDS {
            match engine::view(plan, processor, key, query, Time::now(), generation.unwrap_or(0), &state) {
                Ok(view) if generation.is_some() => return Ok(view),
                // It read no state, and only the shard knows the generation.
                Ok(_) => {}
                Err(Halt::Missing(more)) => _ = request.add(more),
                // Nothing has been read yet, so only the question can be at fault.
                Err(Halt::Failed(why)) if request.is_empty() => return Err(LookupError::Query(why)),
                Err(Halt::Failed(why)) => return Err(LookupError::Failed(why)),
            }
            // Each round reads all of it again, so that the last is one snapshot.
            let (meta, mut found) = self.read(&shard, key, &request).await?;
            engine::migrate(&plan.processors[processor], key, &mut found.fields).map_err(LookupError::Failed)?;
            (state, generation) = (KeyState::default(), Some(meta.lineage.generation));
            state.fill(found);
        }
        Err(LookupError::too_fast())
    }

    /// The first `limit` keys in a range that have any field. One that comes or goes meanwhile may be left out.
    pub async fn keys(
        &self,
        plan: &Plan,
        processor: usize,
        range: &Range,
        limit: usize,
    ) -> Result<Vec<String>, LookupError> {
        if limit > MAX_PAGE {
            return Err(LookupError::Query(format!("at most {MAX_PAGE} keys are listed at once")));
        }
        let (mut keys, mut range) = (Vec::new(), range.clone());
        for partition in 0..plan.partitions {
            keys.extend(self.keys_of(&Shard::of(plan, processor, partition), &range, limit).await?);
            keys = range.first(keys, limit);
            range = range.covered_by(&keys, limit);
        }
        Ok(keys)
    }

    /// A table's row, or a key's open windows. Its key is text, or else JSON in any spelling.
    pub async fn row(
        &self,
        plan: &Plan,
        table: usize,
        key: &str,
        query: &Query,
    ) -> Result<Option<serde_json::Value>, LookupError> {
        let respelt = Value::of_json(key).ok().map(|json| json.key_text()).filter(|text| text != key);
        for key in [key.to_owned()].into_iter().chain(respelt) {
            if let Some(row) = self.view(plan, table, &stored_key(key), query).await? {
                return Ok(Some(row));
            }
        }
        Ok(None)
    }

    /// The views of a table's first rows in a range, and the key to go on after if there may be more.
    ///
    /// A deleted row may still have state, and a page is cut at 8 MiB, so one can be short and not be the last.
    pub async fn rows(
        &self,
        plan: &Plan,
        processor: usize,
        range: Range,
        limit: usize,
    ) -> Result<(Vec<serde_json::Value>, Option<String>), LookupError> {
        let (keys, query) = (self.keys(plan, processor, &range, limit + MAX_SKIPPED).await?, Query::new());
        let mut views = stream::iter(&keys).map(|key| self.view(plan, processor, key, &query)).buffered(VIEWS_AT_ONCE);
        let (mut rows, mut bytes, mut read) = (Vec::new(), 0, 0);
        while rows.len() < limit
            && bytes < MAX_PAGE_BYTES
            && let Some(view) = views.next().await.transpose()?
        {
            bytes += view.as_ref().map_or(0, |row| row.to_string().len());
            rows.extend(view);
            read += 1;
        }
        Ok((rows, (read < keys.len() || read == limit + MAX_SKIPPED).then(|| keys[read - 1].clone())))
    }

    /// At least the first `limit` of a shard's keys in a range, in no order.
    async fn keys_of(&self, shard: &Shard, range: &Range, limit: usize) -> Result<Vec<String>, LookupError> {
        let mut cleared = self.cleared(shard).await?;
        for _ in 0..SETTLE_TRIES {
            let hidden = [EVENT_TIMERS].len()
                + StepRunner::LOADED.len()
                + cleared.values().map(|one| one.stale.len() + 2).sum::<usize>();
            let (_, keys) = self.settled(shard, async || self.0.read_keys(shard, range, limit + hidden).await).await?;
            let older = || format!("shard {shard} has no index of keys until an instance of this version has taken it");
            let mut keys = keys.ok_or_else(|| LookupError::Unavailable(older()))?;
            keys.retain(|key| !is_reserved(key) && !cleared.contains_key(key));
            for key in cleared.keys().filter(|key| range.contains(key)) {
                let (_, found) = self.read(shard, key, &ReadRequest::range(Range::all(), 1)).await?;
                keys.extend(found.fields.first().map(|_| key.clone()));
            }
            if std::mem::replace(&mut cleared, self.cleared(shard).await?) == cleared {
                return Ok(keys);
            }
        }
        Err(LookupError::too_fast())
    }

    async fn cleared(&self, shard: &Shard) -> Result<BTreeMap<String, Cleared>, LookupError> {
        let (_, found) =
            self.settled(shard, async || self.0.read(shard, &[(CLEARED, &ReadRequest::all())]).await).await?;
        let entries = found.into_iter().flat_map(|found| found.fields).filter_map(|(key, value)| Some((key, value?)));
        let read = |(key, value): (Box<str>, Box<[u8]>)| Ok(Cleared::read(&key, &value)?.map(|one| (key.into(), one)));
        entries.map(read).filter_map(Result::transpose).collect::<Result<_, _>>().map_err(LookupError::Failed)
    }

    /// Reads a key where it is stored now.
    async fn read(&self, shard: &Shard, key: &str, request: &ReadRequest) -> Result<(Meta, ReadResult), LookupError> {
        let (mut version, entry) = (0, ReadRequest::field(key));
        for _ in 0..SETTLE_TRIES {
            let stored_key = Cleared::stored_key(key, version);
            let requests = [(CLEARED, &entry), (&*stored_key, request)];
            let (meta, mut found) = self.settled(shard, async || self.0.read(shard, &requests).await).await?;
            let cleared = found[0].fields.pop().and_then(|(_, value)| value).map(|value| Cleared::read(key, &value));
            let current = cleared.transpose().map_err(LookupError::Failed)?.flatten().unwrap_or_default().current;
            if std::mem::replace(&mut version, current) == current {
                return Ok((meta, found.swap_remove(1)));
            }
        }
        Err(LookupError::too_fast())
    }

    /// Reads until the shard is in a committed state.
    async fn settled<T>(
        &self,
        shard: &Shard,
        read: impl AsyncFn() -> Result<(Option<Meta>, T), Fault>,
    ) -> Result<(Meta, T), LookupError> {
        let mut claimed = false;
        for _ in 0..SETTLE_TRIES {
            let (meta, found) = read().await?;
            claimed = meta.is_some();
            if let Some(meta) = meta.filter(|meta| !meta.dirty) {
                return Ok((meta, found));
            }
            tokio::time::sleep(SETTLE_PAUSE).await;
        }
        let (application, address) = (&self.0.application, &self.0.connection.address);
        Err(LookupError::Unavailable(if claimed {
            format!("shard {shard} is being restored, or waits for an instance to do that; ask again")
        } else {
            format!(
                "Redis at {address} has no state of application {application} for shard {shard}; is an instance running, and ready?"
            )
        }))
    }

    /// The live instances, by name.
    pub async fn instances(&self) -> Result<Vec<InstanceStatus>, LookupError> {
        Ok(self.0.instances().await?)
    }
}
