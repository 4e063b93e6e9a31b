//! Lists a processor's keys, rows and flags, a page at a time, from all its shards.

use std::collections::BTreeMap;

use futures_util::{StreamExt, stream};
use serde_json::Value;

use super::lookup::SETTLE_TRIES;
use super::{Lookup, LookupError};
use crate::api::{Flag, MAX_PAGE, Query};
use crate::engine::{self, Flags, Halt, Look, Plan, StepRunner};
use crate::record::Time;
use crate::runtime::{Shard, Store};
use crate::state::{CLEARED, Cleared, EVENT_TIMERS, FLAGS, KeyState, Range, ReadRequest, is_reserved};

/// The most keys beyond a page's limit that are tried, with no filter and with one.
const MAX_SKIPPED: usize = 200;
const MAX_FILTERED: usize = 2_000;

const VIEWS_AT_ONCE: usize = 16;
const MAX_PAGE_BYTES: usize = 8 << 20;

const DEFAULT_LIMIT: usize = 100;

/// The most rows or items in a page.
pub(crate) const MAX_ITEMS: usize = 1_000;

/// Descriptions of keys, and the key to go on after if there may be more.
pub(crate) type Page = (Vec<Value>, Option<String>);

/// Takes `prefix`, `after` and `limit` out of a list's parameters, and gives the range and the number that they ask for.
pub(crate) fn take_paging(query: &mut Query, most: usize) -> Result<(Range, usize), LookupError> {
    let limit = query.remove("limit").map_or(Some(DEFAULT_LIMIT), |limit| limit.parse().ok());
    let limit = limit.filter(|limit| (1..=most).contains(limit));
    let limit = limit.ok_or_else(|| LookupError::Query(format!("limit must be a whole number from 1 to {most}")))?;
    let range = Range::prefix(&query.remove("prefix").unwrap_or_default());
    Ok((query.remove("after").map_or(range.clone(), |after| range.after(&after)), limit))
}

impl Lookup {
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
        for partition in 0..self.partitions(plan) {
            keys.extend(self.keys_of(&self.0.shard(plan, processor, partition), &range, limit).await?);
            keys = range.first(keys, limit);
            range = range.covered_by(&keys, limit);
        }
        Ok(keys)
    }

    /// The views of a table's first rows in a range.
    pub async fn rows(&self, plan: &Plan, processor: usize, range: Range, limit: usize) -> Result<Page, LookupError> {
        self.page(plan, processor, Look::View(&Query::new()), &range, (limit, MAX_SKIPPED)).await
    }

    /// A page of a processor's list. The parameters beside those of paging are its filter.
    pub async fn list(&self, plan: &Plan, processor: usize, mut query: Query) -> Result<Page, LookupError> {
        let (range, limit) = take_paging(&mut query, MAX_ITEMS)?;
        let look = Look::ListItem(&query);
        // A bad filter is refused though there may be no key to try it on.
        if let Err(Halt::Failed(why)) = engine::view(plan, processor, "-", look, Time::now(), 0, &KeyState::empty()) {
            return Err(LookupError::Query(why));
        }
        self.page(plan, processor, look, &range, (limit, if query.is_empty() { MAX_SKIPPED } else { MAX_FILTERED }))
            .await
    }

    /// A key may have state and no description, and a page is cut at 8 MiB, so one can be short and not be the last.
    async fn page(
        &self,
        plan: &Plan,
        processor: usize,
        look: Look<'_>,
        range: &Range,
        (limit, skipped): (usize, usize),
    ) -> Result<Page, LookupError> {
        let keys = self.keys(plan, processor, range, limit + skipped).await?;
        let mut views = stream::iter(&keys).map(|key| self.look(plan, processor, key, look)).buffered(VIEWS_AT_ONCE);
        let (mut rows, mut bytes, mut read) = (Vec::new(), 0, 0);
        while rows.len() < limit
            && bytes < MAX_PAGE_BYTES
            && let Some((view, _)) = views.next().await.transpose()?
        {
            bytes += view.as_ref().map_or(0, |row| row.to_string().len());
            rows.extend(view);
            read += 1;
        }
        Ok((rows, (read < keys.len() || read == limit + skipped).then(|| keys[read - 1].clone())))
    }

    /// Every flagged key of a processor.
    pub async fn flags(&self, plan: &Plan, processor: usize) -> Result<Vec<(String, Flag)>, LookupError> {
        let (mut flags, all) = (Vec::new(), ReadRequest::all());
        for shard in (0..self.partitions(plan)).map(|partition| self.0.shard(plan, processor, partition)) {
            let (_, mut found) = self.settled(&shard, async || self.0.read(&shard, &[(FLAGS, &all)]).await).await?;
            flags.extend(Flags::read(found.remove(0)).map_err(LookupError::Failed)?);
        }
        Ok(flags)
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
}
