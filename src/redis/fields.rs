//! Reads keys' fields, by name and by range.
//!
//! A range takes two requests, since the first says which names to ask for. The second looks at the range again, so the
//! answer is still of one state.

use std::collections::BTreeSet;

use redis::Pipeline;

use super::Redis;
use super::layout::{Answers, FIELDS, Prefix, UNINDEXED, parse};
use super::reads::{MAX_FIELDS, MAX_TRIES, Snapshot, add_range};
use crate::runtime::{Fault, Meta, Shard};
use crate::state::{FEW_FIELDS, Names, ReadRequest, ReadResult};

/// How one key is read.
struct Read<'a> {
    key: &'a str,
    request: &'a ReadRequest,
    is_whole: bool,
    /// The names that its ranges had when they were last looked at, beside those of the request.
    ranged: BTreeSet<Box<str>>,
}

/// What came of one try.
enum Outcome {
    Found(ReadResult),
    Again,
    /// The order does not match its hash.
    Partial,
}

impl Read<'_> {
    fn names(&self) -> impl Iterator<Item = &Box<str>> {
        self.request.fields.union(&self.ranged)
    }

    fn ask(&self, reads: &mut Pipeline, prefix: &Prefix) {
        let hash = prefix.fields(self.key);
        reads.cmd(if self.is_whole { "HGETALL" } else { "HLEN" }).arg(&hash);
        if self.is_whole {
            return;
        }
        for (index, name) in self.names().enumerate() {
            if index % MAX_FIELDS == 0 {
                reads.cmd("HMGET").arg(&hash);
            }
            reads.arg(&**name);
        }
        if !self.request.ranges.is_empty() {
            let order = prefix.order(self.key);
            reads.cmd("ZCARD").arg(&order);
            self.request.ranges.iter().for_each(|(range, limit)| add_range(reads, &order, range, *limit));
        }
    }

    /// Takes the answers to `ask`. Gives how many fields the key has, too.
    fn take(&mut self, answers: &mut Answers, has_orders: bool) -> Result<(Outcome, usize), Fault> {
        if self.is_whole {
            let fields: Vec<(String, Vec<u8>)> = parse(answers.next())?;
            let count = fields.len();
            let fields = fields.into_iter().map(|(name, value)| (name.into(), Some(value.into()))).collect();
            return Ok((Outcome::Found(ReadResult { fields, complete: true, ..ReadResult::default() }), count));
        }
        let (count, mut values): (usize, Vec<Option<Vec<u8>>>) = (parse(answers.next())?, Vec::new());
        for _ in 0..self.names().count().div_ceil(MAX_FIELDS) {
            values.extend(parse::<Vec<_>>(answers.next())?);
        }
        let complete = count == values.iter().flatten().count();
        let fields = self.names().cloned().zip(values.into_iter().map(|value| value.map(Into::into))).collect();
        let mut found = ReadResult { fields, covered: Vec::new(), complete, is_small: count <= FEW_FIELDS };
        if self.request.ranges.is_empty() {
            return Ok((Outcome::Found(found), count));
        }

        let (ordered, mut ranged): (usize, BTreeSet<Box<str>>) = (parse(answers.next())?, BTreeSet::new());
        for (range, limit) in &self.request.ranges {
            let names: Vec<String> = parse(answers.next())?;
            found.covered.push(range.covered_by(&names, *limit));
            ranged.extend(names.into_iter().map(Box::from));
        }
        let outcome = if complete {
            Outcome::Found(found)
        } else if count <= UNINDEXED || !has_orders {
            self.is_whole = true;
            Outcome::Again
        } else if ordered != count {
            Outcome::Partial
        } else if ranged.is_subset(&self.ranged) {
            Outcome::Found(found)
        } else {
            self.ranged = ranged;
            Outcome::Again
        };
        Ok((outcome, count))
    }
}

impl Redis {
    pub(super) async fn read_names(
        &self,
        shard: &Shard,
        key: &str,
        limit: usize,
    ) -> Result<(Option<Meta>, Names), Fault> {
        let add = |reads: &mut Pipeline, prefix: &Prefix| {
            reads.cmd("HLEN").arg(prefix.fields(key)).cmd("HRANDFIELD").arg(prefix.fields(key)).arg(limit);
        };
        let Snapshot { meta, sizes, mut answers, .. } =
            self.snapshot(shard, [[FIELDS, key].concat()].into_iter(), add).await?;
        let (total, some): (usize, Vec<String>) = (parse(answers.next())?, parse(answers.next())?);
        if sizes.is_some_and(|sizes| sizes != [total]) {
            return Err(self.found_partial(shard, meta).await);
        }
        Ok((meta, Names { some: some.into_iter().map(Box::from).collect(), total }))
    }

    pub(super) async fn read_fields(
        &self,
        shard: &Shard,
        requests: &[(&str, &ReadRequest)],
    ) -> Result<(Option<Meta>, Vec<ReadResult>), Fault> {
        let reads =
            requests.iter().map(|&(key, request)| Read { key, request, is_whole: request.all, ranged: [].into() });
        let mut reads: Vec<_> = reads.collect();
        for _ in 0..MAX_TRIES {
            let suffixes = requests.iter().map(|(key, _)| [FIELDS, key].concat());
            let add =
                |commands: &mut Pipeline, prefix: &Prefix| reads.iter().for_each(|read| read.ask(commands, prefix));
            let Snapshot { meta, indexed, sizes, mut answers, .. } = self.snapshot(shard, suffixes, add).await?;
            let taken = reads.iter_mut().map(|read| read.take(&mut answers, indexed == Some(true)));
            let (outcomes, counts): (Vec<_>, Vec<_>) = taken.collect::<Result<_, _>>()?;
            if sizes.is_some_and(|sizes| sizes != counts) || outcomes.iter().any(|one| matches!(one, Outcome::Partial))
            {
                return Err(self.found_partial(shard, meta).await);
            }
            let found =
                outcomes.into_iter().map(|one| if let Outcome::Found(found) = one { Some(found) } else { None });
            if let Some(found) = found.collect() {
                return Ok((meta, found));
            }
        }
        Err(Fault::Away(format!("shard {shard} in Redis changes faster than it can be read")))
    }
}
