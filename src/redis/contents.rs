//! Walks through all that a shard holds, a little at a time.

use redis::{Pipeline, Value};

use super::Redis;
use super::layout::{self, FIELDS, Pair, Prefix, TIMERS, UNINDEXED, parse};
use super::reads::Snapshot;
use crate::runtime::{Fault, Shard};
use crate::state::{Change, Slot};

/// How many keys are read in one request, and about how many fields of each.
const KEYS: usize = 64;
const FIELDS_EACH: usize = 256;

impl Redis {
    /// Visits each field and timer, as the change that would write it. What changes meanwhile may be visited in either
    /// state or not at all, and anything may be visited twice. A key of the wrong type, or one that the indexes
    /// do not match, has a field without a name.
    pub async fn visit(&self, shard: &Shard, visit: &mut dyn FnMut(Change)) -> Result<(), Fault> {
        let mut cursor = 0;
        loop {
            let (next, keys) = self.scan(shard, cursor).await?;
            for keys in keys.chunks(KEYS) {
                self.visit_keys(shard, keys, visit).await?;
                self.check_indexes(shard, keys, visit).await?;
            }
            if next == 0 {
                return Ok(());
            }
            cursor = next;
        }
    }

    async fn check_indexes(&self, shard: &Shard, keys: &[Vec<u8>], visit: &mut dyn FnMut(Change)) -> Result<(), Fault> {
        let prefix = self.prefix(shard);
        let keys = keys.iter().filter_map(|key| str::from_utf8(prefix.suffix(key)).ok()?.strip_prefix(FIELDS));
        let add = |reads: &mut Pipeline, prefix: &Prefix| {
            for key in keys.clone() {
                reads.cmd("HLEN").arg(prefix.fields(key)).cmd("ZCARD").arg(prefix.order(key));
                reads.cmd("ZSCORE").arg(prefix.key(layout::KEYS)).arg(key);
            }
        };
        let (has_orders, mut answers) = match self.snapshot(shard, std::iter::empty(), add).await {
            Ok(Snapshot { indexed: Some(ordered), answers, .. }) => (ordered, answers),
            // A shard that has lost its sizes is still compared, field by field.
            Ok(_) | Err(Fault::State(_)) => return Ok(()),
            Err(fault) => return Err(fault),
        };
        for key in keys {
            let [count, order] = [(); 2].map(|()| parse::<usize>(answers.next()).unwrap_or(0));
            let is_listed = matches!(parse::<Option<f64>>(answers.next()), Ok(Some(_)));
            if is_listed != (count > 0) || has_orders && count > UNINDEXED && order != count {
                visit(change(Slot::Field, key.as_bytes(), Pair::default()));
            }
        }
        Ok(())
    }

    async fn visit_keys(&self, shard: &Shard, keys: &[Vec<u8>], visit: &mut dyn FnMut(Change)) -> Result<(), Fault> {
        let prefix = self.prefix(shard);
        let of_state = |key| match prefix.suffix(key) {
            suffix if suffix == TIMERS.as_bytes() => Some((key, Slot::Timer, &[][..], 0)),
            suffix => Some((key, Slot::Field, suffix.strip_prefix(FIELDS.as_bytes())?, 0)),
        };
        let mut open: Vec<(&[u8], Slot, &[u8], u64)> = keys.iter().map(Vec::as_slice).filter_map(of_state).collect();
        while !open.is_empty() {
            let answers = self.ask(shard, |reads, _| {
                for (key, slot, _, cursor) in &open {
                    let scan = if *slot == Slot::Timer { "ZSCAN" } else { "HSCAN" };
                    reads.cmd(scan).arg(key).arg(cursor).arg("COUNT").arg(FIELDS_EACH);
                }
            });
            let answers = answers.await?;
            for ((_, slot, key, cursor), answer) in open.iter_mut().zip(answers) {
                let (next, pairs): (u64, Vec<Pair>) = match answer {
                    Value::ServerError(_) => (0, vec![Pair::default()]),
                    answer => parse(Some(answer))?,
                };
                *cursor = next;
                pairs.into_iter().for_each(|pair| visit(change(*slot, key, pair)));
            }
            open.retain(|(.., cursor)| *cursor != 0);
        }
        Ok(())
    }
}

fn change(slot: Slot, key: &[u8], (name, value): Pair) -> Change {
    let (key, name) = (String::from_utf8_lossy(key), String::from_utf8_lossy(&name));
    let (key, name) = layout::split_timer(&name).filter(|_| slot == Slot::Timer).unwrap_or((&key, &name));
    Change { slot, key: key.into(), name: name.into(), value: Some(value.into()) }
}
