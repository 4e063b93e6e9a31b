//! Counts what a shard holds, for a command that is to say what would be lost.

use serde::Serialize;

use super::Redis;
use super::layout::{KEYS, META, TIMERS, parse};
use crate::engine::Flags;
use crate::runtime::{Fault, Shard, Store};
use crate::state::{CLEARED, EVENT_TIMERS, FLAGS, PENDING, ReadRequest, SETTINGS};

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub(crate) struct Holdings {
    /// How many shards are counted whole. The first release keeps no count of keys, or of what is pending.
    pub counted: i32,
    pub keys: u64,
    pub timers: u64,
    pub pending: u64,
    pub held: u64,
}

impl Redis {
    /// Adds a shard's counts, if Redis has it.
    pub async fn count(&self, shard: &Shard, sum: &mut Holdings) -> Result<(), Fault> {
        let all = ReadRequest::all();
        let (Some(_), found) = self.read(shard, &[(PENDING, &all), (FLAGS, &all)]).await? else { return Ok(()) };
        for (found, total) in found.into_iter().zip([&mut sum.pending, &mut sum.held]) {
            *total += Flags::read(found).map_err(Fault::Failed)?.values().map(|flag| flag.count).sum::<u64>();
        }
        let own = [FLAGS, PENDING, SETTINGS, CLEARED, EVENT_TIMERS];
        let mut answers = self
            .ask(shard, |reads, prefix| {
                reads.cmd("HEXISTS").arg(prefix.key(META)).arg("indexed");
                reads.cmd("ZCARD").arg(prefix.key(KEYS)).cmd("ZCARD").arg(prefix.key(TIMERS));
                own.iter().for_each(|key| _ = reads.cmd("HLEN").arg(prefix.fields(key)));
            })
            .await?;
        let (is_indexed, keys, timers): (i32, u64, u64) =
            (parse(answers.next())?, parse(answers.next())?, parse(answers.next())?);
        let lengths = own.iter().map(|_| parse(answers.next())).collect::<Result<Vec<u64>, _>>()?;
        sum.keys += keys.saturating_sub(lengths.iter().filter(|length| **length > 0).count() as u64);
        sum.timers += timers + lengths[own.len() - 1];
        sum.counted += is_indexed;
        Ok(())
    }
}
