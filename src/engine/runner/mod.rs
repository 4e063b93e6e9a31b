//! Runs one processor on one task's state, and applies what each call did. Every driver does that through this.
//!
//! It does no I/O: where it lacks state it says so, and the driver fetches that and [fills](StepRunner::fill) it in.

mod event_time;
mod flags;
mod purge;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::collections::{BTreeMap, VecDeque};

use self::event_time::EventTime;
pub(crate) use self::flags::Flags;
use self::purge::{Purge, Renamed};
use super::{BatchOutput, Call, Engine, Halt, migrate};
use crate::record::Time;
use crate::state::{
    self, CLEARED, Cache, Cleared, EVENT_TIMERS, FLAGS, KeyState, PENDING, ReadRequest, ReadResult, SETTINGS,
};

/// The one field of `SETTINGS`, and its version.
const SETTINGS_FIELD: &str = "s";
const SETTINGS_FORMAT: u8 = 1;

/// Calls of one key build on each other, so rehearsing them on its old state soon shows nothing new. From the second
/// round on, a key's further calls are left alone after this many in a row have shown nothing.
const FRUITLESS: u8 = 8;

/// Migrated fields are stored while the open batch has fewer bytes of changes than this. The rest are only cached, so
/// that reading a large key makes no large transaction.
const MIGRATED_BYTES: usize = 1 << 20;

pub(crate) struct StepRunner {
    processor: usize,
    pub cache: Cache,
    pub flags: Flags,
    pub pending: Flags,
    /// The processor's settings when every key was last revisited.
    settings: Option<String>,
    renamed: BTreeMap<String, Renamed>,
    /// In the order of their batches.
    purges: VecDeque<Purge>,
    event_time: EventTime,
}

impl StepRunner {
    /// The stored keys that a task reads whole before it runs.
    pub const LOADED: [&str; 4] = [FLAGS, PENDING, SETTINGS, CLEARED];

    /// A runner with no state yet.
    pub fn new(processor: usize, cache: Cache) -> Self {
        let (flags, pending) = (Flags::new(FLAGS), Flags::new(PENDING));
        let (settings, renamed, purges, event_time) = Default::default();
        Self { processor, cache, flags, pending, settings, renamed, purges, event_time }
    }

    /// Takes in one of the `LOADED` keys.
    pub fn load(&mut self, stored_key: &str, found: ReadResult) -> Result<(), String> {
        match stored_key {
            FLAGS => return self.flags.load(found),
            PENDING => return self.pending.load(found),
            _ => {}
        }
        for (key, value) in found.fields.into_iter().filter(|(key, _)| !key.is_empty()) {
            let value = value.unwrap_or_default();
            if stored_key == CLEARED {
                Cleared::read(&key, &value)?.into_iter().for_each(|stored| self.resume_purge(&key, stored));
            } else {
                self.settings = state::decode(SETTINGS_FORMAT, &value).map_err(|why| format!("its settings {why}"))?;
            }
        }
        Ok(())
    }

    /// True if the processor's settings are not those that its keys were last revisited with.
    pub fn has_new_settings(&self, engine: &Engine) -> bool {
        engine.plan.processors[self.processor].logic.settings().is_some_and(|new| Some(new) != self.settings)
    }

    /// Notes that every key has been revisited.
    pub fn keep_settings(&mut self, engine: &Engine) -> Result<(), String> {
        self.settings = engine.plan.processors[self.processor].logic.settings();
        let value = state::encode(SETTINGS_FORMAT, &self.settings)?;
        self.cache.write(SETTINGS, [(SETTINGS_FIELD.into(), Some(value.into()))]);
        Ok(())
    }

    /// The keys that are stored under another name.
    pub fn renamed_keys(&self) -> impl Iterator<Item = &String> {
        self.renamed.keys()
    }

    /// Where the store has a key's fields.
    pub fn stored_key<'k>(&self, key: &'k str) -> Cow<'k, str> {
        Cleared::stored_key(key, self.renamed.get(key).map_or(0, |renamed| renamed.stored.current))
    }

    pub fn state(&self, key: &str) -> &KeyState {
        self.cache.state(&self.stored_key(key))
    }

    /// Takes in what the store has of a key. Fields of an earlier format are migrated, and stored if there is room.
    pub fn fill(&mut self, engine: &Engine, key: &str, mut found: ReadResult) -> Result<(), String> {
        let stored_key = self.stored_key(key);
        let cached = self.cache.state(&stored_key);
        found.fields.retain(|(name, _)| cached.get(name).is_none());
        let own = if key == EVENT_TIMERS { &mut [][..] } else { &mut found.fields };
        let migrated = migrate(&engine.plan.processors[self.processor], key, own)?;
        for index in migrated {
            if self.cache.changed_bytes() < MIGRATED_BYTES {
                let (name, value) = found.fields[index].clone();
                self.cache.write(&stored_key, [(name.into(), value)]);
            }
        }
        self.cache.fill(&stored_key, found);
        Ok(())
    }

    /// Rehearses calls to learn what they lack, and keeps only those that may lack anything.
    ///
    /// A rehearsal sees the state as it is before the calls ahead of it, so any error or panic in it means nothing.
    pub fn rehearse<'c>(
        &self,
        engine: &Engine,
        calls: &mut Vec<&'c Call<'c>>,
        is_first_round: bool,
        now: Time,
    ) -> BTreeMap<&'c str, ReadRequest> {
        let (mut requests, mut fruitless) = (BTreeMap::<_, ReadRequest>::new(), BTreeMap::<_, u8>::new());
        if engine.plan.processors[self.processor].gate.is_some() {
            calls.clear();
        }
        calls.retain(|&call| {
            let (key, state) = (call.key(), self.state(call.key()));
            // A key that is not cached at all is often new, and then one read settles all its calls.
            if state.is_complete() || (is_first_round && state.is_empty() && requests.contains_key(key)) {
                return !state.is_complete();
            }
            let fruitless = fruitless.entry(key).or_default();
            if *fruitless == FRUITLESS {
                return false;
            }
            *fruitless += u8::from(!is_first_round);
            let Err(Halt::Missing(request)) = engine.attempt(self.processor, call, (now, self.time()), state, true)
            else {
                return false;
            };
            if requests.entry(key).or_default().add(request) {
                *fruitless = 0;
            }
            true
        });
        requests
    }

    /// Makes a call for good, unless it lacks state. Gives the timers that it has set or cancelled, in order.
    pub fn run(
        &mut self,
        engine: &Engine,
        call: &Call,
        now: Time,
        out: &mut BatchOutput,
    ) -> Result<Vec<(String, Option<Time>)>, Halt> {
        if let (Some(gate), Call::Fact(envelope, _)) = (engine.plan.processors[self.processor].gate, call) {
            out.counts.events += 1;
            engine.send(gate.processor, envelope, out);
            return Ok(Vec::new());
        }
        let key = call.key();
        let mut effects = engine.attempt(self.processor, call, (now, self.time()), self.state(key), false)?;
        engine.write_effects(self.processor, call, now, &mut effects, out).map_err(Halt::Failed)?;
        if effects.cleared {
            self.clear(key, now);
        }
        self.count_removals(key, &effects.writes);
        self.cache.write(&self.stored_key(key), effects.writes);
        if let Call::Timer { name, .. } = call {
            self.cache.set_timer(key, name, None);
        }
        effects.timers.iter().for_each(|(name, at)| self.cache.set_timer(key, name, *at));
        self.change_event_timers(call, &effects.event_timers);
        for (flags, change) in [(&mut self.flags, effects.flag), (&mut self.pending, effects.pending)] {
            change.map_or(Ok(()), |flag| flags.set(key, flag, &mut self.cache)).map_err(Halt::Failed)?;
        }
        Ok(effects.timers)
    }
}
