//! Writes to a shard, which all go through the script in shard.lua.

use std::sync::LazyLock;

use redis::{Cmd, FromRedisValue, RedisResult, Script, ToRedisArgs};

use super::layout::{self, ABSENT, FORMAT, KEYS, META, MetaFields, SIZES, TIMERS};
use super::{MAX_ARGS, Redis};
use crate::runtime::{Advance, Applied, Epoch, Fault, Fence, Lineage, Meta, Shard, WhenFull, Wiped};
use crate::state::{Change, Slot};

/// The most keys and arguments that a call has beside the 14 that any may have.
pub(super) const ROOM: usize = MAX_ARGS - 14;

/// The script's text and its hash.
struct Source(String, String);

impl Source {
    /// A script that declares its flags is refused by a full Redis before it begins, or else not at all.
    fn of(when_full: WhenFull) -> &'static Self {
        fn with(flags: &str) -> Source {
            let text = format!("#!lua{flags}\n{}", include_str!("shard.lua"));
            let hash = Script::new(&text).get_hash().to_owned();
            Source(text, hash)
        }
        static REFUSED: LazyLock<Source> = LazyLock::new(|| with(""));
        static WRITTEN: LazyLock<Source> = LazyLock::new(|| with(" flags=allow-oom"));
        match when_full {
            WhenFull::Refuse => &REFUSED,
            WhenFull::Write => &WRITTEN,
        }
    }
}

impl Redis {
    /// Runs the script. `keys` are those that it touches beside the shard's own, and `args` writes its arguments.
    pub(super) async fn call<T: FromRedisValue>(
        &self,
        shard: &Shard,
        when_full: WhenFull,
        keys: &[impl ToRedisArgs],
        args: impl Fn(&mut Cmd),
    ) -> RedisResult<Option<T>> {
        let (prefix, Source(text, hash)) = (self.prefix(shard), Source::of(when_full));
        let own = [META, SIZES, KEYS, ABSENT[0]].map(|suffix| prefix.key(suffix));
        let command = |name, script: &str| {
            let mut command = redis::cmd(name);
            args(command.arg(script).arg(own.len() + keys.len()).arg(&own).arg(keys));
            command
        };
        let answer = self.connection.run(async |link| match command("EVALSHA", hash).query_async(link).await {
            Err(error) if error.code() == Some("NOSCRIPT") => command("EVAL", text).query_async(link).await,
            answer => answer,
        });
        answer.await
    }

    /// Runs an operation that a full Redis must take, since it frees memory or takes next to none.
    pub(super) async fn force<T: FromRedisValue>(
        &self,
        shard: &Shard,
        keys: &[Vec<u8>],
        args: impl Fn(&mut Cmd),
    ) -> Result<T, Fault> {
        self.let_in(shard, self.call(shard, WhenFull::Write, keys, args).await)
    }

    pub(super) fn let_in<T>(&self, shard: &Shard, answer: RedisResult<Option<T>>) -> Result<T, Fault> {
        let answer = answer.map_err(|error| self.fault(shard, &error))?;
        answer.ok_or_else(|| Fault::State(format!("Redis does not hold shard {shard} as this owner left it")))
    }

    pub(super) async fn write_claim(
        &self,
        shard: &Shard,
        seen: Option<Epoch>,
        epoch: Epoch,
        lineage: &Lineage,
    ) -> Result<Meta, Fault> {
        let seen = seen.map(|epoch| epoch.0.to_string()).unwrap_or_default();
        let lineage = format!("{}/{}", lineage.generation, lineage.topic_id);
        let ordered = !self.unordered.contains(&shard.processor);
        let args = |args: &mut Cmd| {
            args.arg("claim").arg(&seen).arg(epoch.0).arg(&lineage).arg(FORMAT).arg(ordered).arg(self.partitions);
        };
        let fields: MetaFields = self.force(shard, &[], args).await?;
        let meta = layout::meta(&self.prefix(shard), &fields)?;
        let mut meta = meta.ok_or_else(|| Fault::State(format!("Redis lost the claim on shard {shard}")))?;
        self.upgrade(shard, &mut meta.fence, &fields, ordered).await?;
        Ok(meta)
    }

    pub(super) async fn write_changes(
        &self,
        shard: &Shard,
        fence: Fence,
        changes: &[&Change],
        to: Advance,
        when_full: WhenFull,
    ) -> Result<Applied, Fault> {
        let (prefix, runs) = (self.prefix(shard), || changes.chunk_by(|a, b| is_one_run(a, b)));
        let key = |run: &[&Change]| match run[0].slot {
            Slot::Field => [prefix.fields(&run[0].key), prefix.order(&run[0].key)],
            Slot::Timer => [prefix.key(TIMERS), prefix.key(TIMERS)],
        };
        let args = |args: &mut Cmd| {
            fenced(args, "apply", fence).arg(to.position).arg(to.fresh.millis()).arg(to.dirty);
            runs().for_each(|run| write_run(args, run));
        };
        match self.call::<u8>(shard, when_full, &runs().flat_map(key).collect::<Vec<_>>(), args).await {
            Err(error) if error.code() == Some("OOM") => Ok(Applied::Full(self.found_full(shard))),
            answer => self.let_in(shard, answer).map(|_| Applied::Done),
        }
    }

    pub(super) async fn wipe_some(&self, shard: &Shard, fence: Fence, cursor: u64) -> Result<Wiped, Fault> {
        let (cursor, mut keys) = self.scan(shard, cursor).await?;
        // The next pass finds the rest.
        keys.truncate(ROOM);
        self.force::<()>(shard, &keys, |args| _ = fenced(args, "wipe", fence).arg(self.connection.is_cluster()))
            .await?;
        Ok(Wiped { cursor, found: !keys.is_empty() })
    }

    /// Has a shard rebuilt by its owner, or by the next, if its epoch is still this one. Look-ups wait for that.
    pub async fn discard(&self, shard: &Shard, epoch: Epoch) -> Result<(), Fault> {
        self.force(shard, &[], |args| _ = args.arg("discard").arg(epoch.0)).await
    }

    /// Removes a shard whole, whoever owns it. It scans until a whole pass has found nothing.
    pub async fn remove(&self, shard: &Shard) -> Result<(), Fault> {
        let (mut cursor, mut found) = (0, false);
        loop {
            let (next, mut keys) = self.scan(shard, cursor).await?;
            keys.truncate(ROOM);
            self.force::<()>(shard, &keys, |args| _ = args.arg("remove")).await?;
            (cursor, found) = (next, found || !keys.is_empty());
            if cursor == 0 && !std::mem::take(&mut found) {
                return Ok(());
            }
        }
    }
}

pub(super) fn fenced<'a>(args: &'a mut Cmd, operation: &str, fence: Fence) -> &'a mut Cmd {
    args.arg(operation).arg(fence.epoch.0).arg(fence.position).arg(fence.writes)
}

/// True if one command of the script makes both changes.
fn is_one_run(a: &Change, b: &Change) -> bool {
    a.slot == b.slot && a.value.is_some() == b.value.is_some() && (a.slot == Slot::Timer || a.key == b.key)
}

/// How many of the changes one call of the script takes.
pub(super) fn fitting(changes: &[&Change]) -> usize {
    let mut words = 0;
    let fits = |(index, change): &(usize, &&Change)| {
        let begins_run = *index == 0 || !is_one_run(changes[index - 1], change);
        words += 1 + usize::from(change.value.is_some()) + 3 * usize::from(begins_run);
        words <= ROOM
    };
    changes.iter().enumerate().take_while(fits).count()
}

/// Writes the arguments of one command for the script to run, after their count.
fn write_run(args: &mut Cmd, run: &[&Change]) {
    args.arg(run.len() as i64 * if run[0].value.is_some() { 2 } else { -1 });
    for Change { slot, key, name, value } in run {
        match slot {
            Slot::Field => args.arg(&**name).arg(value.as_deref()),
            Slot::Timer => args.arg(value.as_deref()).arg(layout::timer_member(key, name)),
        };
    }
}
