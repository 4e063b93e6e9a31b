//! One lane's state for the length of a step, and how a wake becomes an entry of it.

use std::borrow::Cow;

use compact_str::CompactString;
use serde::{Deserialize, Serialize};

use super::digest::{Figures, Latest};
use super::events::{self, Alarm, AlarmKind, Class, Revision, Seq, Trust, Wake};
use super::forget::Forgetting;
use super::gate::Gate;
use super::import::Progress;
use super::seen::{self, Fingerprint};
use super::seqs::SeqSet;
use super::urgent::{Index, URGENT};
use super::wake::{Arrival, Draft, Hold};
use super::watermark::Mark;
use super::{ALARMS, Lanes, hashes};
use crate::agents::{added, roles};
use tidemark::{Context, Error, Flag, Reason, Result, Time, Unfit};

pub(crate) const HEAD: &str = "head";
/// The pending entries that are not held.
pub(super) const READY: SeqSet = SeqSet("ready");
pub(super) const HELD: SeqSet = SeqSet("held");

/// All of a lane that does not grow.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Head {
    pub observed: Seq,
    pub mark: Mark,
    /// The sizes of [`READY`] and [`HELD`].
    pub ready: u64,
    pub held: u64,
    pub latest: Option<Latest>,
    /// The gate that the held entries have failed, but for those above `regate_after`.
    pub gate: Gate,
    pub regate_after: Option<Seq>,
    pub import: Option<Progress>,
    #[serde(deserialize_with = "added::or_default")]
    pub delivery: Delivery,
    /// If it was restored from a backup, the last revision that it had there.
    #[serde(deserialize_with = "added::or_default")]
    pub restored_at: Option<Revision>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Delivery {
    /// More of the latest digest.
    pub figures: Option<Figures>,
    /// Until then wakes write no digest.
    pub quiet_until: Option<Time>,
    /// They have changed what one would say.
    pub is_owed: bool,
    /// The lowest pending seq when it was last looked for, and when that came.
    pub oldest: Option<(Seq, Time)>,
    /// An entry that does not say when it came is counted from here.
    pub first_opened: Option<Time>,
    pub urgent: Index,
    /// When the reminder's timer is set for, and when the last reminder was.
    pub remind_at: Option<Time>,
    pub reminded: Option<Time>,
    pub forgetting: Option<Forgetting>,
    /// It has had no entry since it was forgotten.
    pub is_forgotten: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum Status {
    Passed,
    Held,
    /// It was held once.
    Released,
}

/// A pending entry.
#[derive(Serialize, Deserialize)]
pub(super) struct Stored<'a> {
    pub status: Status,
    /// The first digest that listed it with this status.
    pub shown: Option<Revision>,
    pub pair: Fingerprint,
    /// Its JSON in a digest, ready to splice.
    #[serde(borrow)]
    pub row: Cow<'a, str>,
    /// When its wake came.
    #[serde(deserialize_with = "added::or_default")]
    pub since: Option<Time>,
}

/// An entry's status and pair, and when its wake came.
type About = (Status, Fingerprint, Time);

/// What a held entry keeps besides, for a person and for its next try at the gate.
#[derive(Serialize, Deserialize)]
pub(super) struct HeldWake {
    pub draft: Draft,
    pub trust: Trust,
    pub since: Time,
}

pub(super) fn entry_field(seq: Seq) -> CompactString {
    CompactString::const_new("e:") + itoa::Buffer::new().format(seq.0)
}

pub(super) fn wake_field(seq: Seq) -> CompactString {
    CompactString::const_new("w:") + itoa::Buffer::new().format(seq.0)
}

pub(super) struct Lane<'a, 'c> {
    pub rules: &'a Lanes,
    pub ctx: &'a mut Context<'c>,
    pub head: Head,
    /// The id of the ack, release or import that is being handled.
    pub request: Option<String>,
    /// Tells this step's outputs from those of a like event.
    pub serial: u64,
    /// The event changed nothing and may be sent again, so it is not remembered as had.
    pub turned_away: bool,
}

impl<'a, 'c> Lane<'a, 'c> {
    pub fn open(rules: &'a Lanes, ctx: &'a mut Context<'c>) -> Result<Self> {
        let head = ctx.get(HEAD)?.unwrap_or_default();
        let mut lane = Self { rules, ctx, head, request: None, serial: 0, turned_away: false };
        lane.begin_index();
        Ok(lane)
    }

    /// Handles an event, unless the lane has had it.
    pub fn once(
        rules: &'a Lanes,
        ctx: &'a mut Context<'c>,
        event: Fingerprint,
        handle: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        if seen::contains(ctx, event)? {
            ctx.note("duplicate", "the lane has had this source and id from this input");
            return Ok(());
        }
        let mut lane = Self { serial: event.serial(), ..Self::open(rules, ctx)? };
        handle(&mut lane)?;
        if lane.turned_away { Ok(()) } else { seen::remember(lane.ctx, event, rules.options.duplicate_retention) }
    }

    pub fn save(&mut self) -> Result<()> {
        self.count_pending()?;
        self.ctx.put(HEAD, &self.head)
    }

    pub fn pending(&self) -> u64 {
        self.head.ready + self.head.held
    }

    fn count_pending(&mut self) -> Result<()> {
        let (first, count) = (self.head.mark.seq().next(), self.pending());
        self.head.delivery.first_opened.get_or_insert(self.ctx.now());
        self.head.delivery.oldest = match self.head.delivery.oldest {
            _ if count == 0 => None,
            Some((seq, since)) if seq == first => Some((seq, since)),
            _ => Some((first, self.since(first)?)),
        };
        self.ctx.set_pending(self.head.delivery.oldest.map(|(_, since)| Flag { count, since }));
        Ok(())
    }

    /// Since when a seq has been pending.
    pub fn since(&self, seq: Seq) -> Result<Time> {
        let since = match self.ctx.get::<Stored>(&entry_field(seq))? {
            Some(Stored { since: None, status: Status::Held, .. }) => Some(self.held_wake(seq)?.since),
            Some(entry) => entry.since.or(self.head.delivery.first_opened),
            // An import has reserved it.
            None => None,
        };
        Ok(since.unwrap_or(self.ctx.now()))
    }

    /// Brings the lane in line with options that may be new.
    pub fn revisit(&mut self) -> Result<()> {
        if self.head.latest.is_none() {
            return Ok(());
        }
        let before = self.head.delivery.clone();
        self.regate()?;
        self.set_reminder()?;
        if self.is_outdated() {
            return self.publish();
        }
        self.count_pending()?;
        if self.head.delivery == before { Ok(()) } else { self.save() }
    }

    pub fn wake(&mut self, arrival: &Arrival) -> Result<()> {
        let trust = if self.ctx.verdict().is_verified() { Trust::Verified } else { Trust::Unverified };
        if let Some(why) = self.suppression(arrival, trust)? {
            self.ctx.note("suppressed", why);
            return Ok(());
        }
        let limit = self.rules.options.max_pending;
        if self.head.observed.0 - self.head.mark.seq().0 >= limit {
            let detail =
                format!("the lane is at its limit of {limit} pending entries; ack some, then redrive the wake");
            self.ctx.dead_letter(Unfit::new(Reason::Limit, &detail));
            self.turned_away = true;
            return self.refuse(Vec::new(), detail);
        }

        let seq = self.head.observed.next();
        (self.head.observed, self.head.delivery.is_forgotten) = (seq, false);
        match self.add(seq, arrival, trust)? {
            Some(Hold { reason, detail }) => {
                let detail = format!("seq {seq} is held ({}): {detail}", reason.as_str());
                self.ctx.dead_letter(Unfit::new(Reason::Held, &detail));
                self.ctx.note("held", &detail);
                self.alarm(AlarmKind::Held, vec![seq], detail)?;
                self.flag_held()?;
                self.publish_for_wakes()
            }
            None if self.only_more_changed(arrival.class()) => self.save(),
            None => self.publish_for_wakes(),
        }
    }

    /// Why a wake says nothing new, if it does not.
    fn suppression(&self, arrival: &Arrival, trust: Trust) -> Result<Option<&'static str>> {
        // What a forget is about to remove stands for no later wake.
        let may_suppress = |hash: &&str| !hash.is_empty() && self.head.delivery.forgetting.is_none();
        let Some(hash) = arrival.hash().filter(may_suppress) else { return Ok(None) };
        if hashes::suppresses(self.ctx, arrival.pair(), hash)? {
            return Ok(Some("its hash is the one last consumed"));
        }
        let latest = hashes::latest_pending(self.ctx, arrival.pair())?.filter(|_| self.rules.options.coalesce);
        let Some(entry) = latest.map(|seq| self.ready_entry(seq)).transpose()?.flatten() else { return Ok(None) };
        let is_more_urgent = arrival.class() == Class::Actionable && entry.class == Class::Digest;
        let is_better_trusted = trust == Trust::Verified && entry.trust == Trust::Unverified;
        let is_same = entry.hash.as_deref() == Some(hash) && !is_more_urgent && !is_better_trusted;
        Ok(is_same.then_some("its hash is that of a pending entry"))
    }

    /// The entry of a seq, if that is pending and not held.
    pub fn ready_entry(&self, seq: Seq) -> Result<Option<events::Entry>> {
        let entry = self.ctx.get::<Stored>(&entry_field(seq))?.filter(|entry| entry.status != Status::Held);
        entry.map(|entry| serde_json::from_str(&entry.row).map_err(|why| self.broken(seq, why))).transpose()
    }

    /// Flags the lane while it holds entries.
    pub fn flag_held(&mut self) -> Result<()> {
        let oldest = HELD.lowest(self.ctx, self.head.mark.seq(), self.head.held.min(1) as usize)?.pop();
        let since = oldest.map(|seq| self.held_wake(seq)).transpose()?.map(|held| held.since);
        self.ctx.set_flag(since.map(|since| Flag { count: self.head.held, since }));
        Ok(())
    }

    /// Makes a wake the entry `seq`, and says why if it is held.
    pub fn add(&mut self, seq: Seq, arrival: &Arrival, trust: Trust) -> Result<Option<Hold>> {
        let (pair, since) = (arrival.pair(), self.ctx.now());
        hashes::enter(self.ctx, pair, seq, seq == self.head.observed)?;
        let hold = match arrival.meet(self.rules.gate) {
            Ok(wake) => return self.make_ready(seq, wake, trust, (Status::Passed, pair, since)).map(|()| None),
            Err(hold) => hold,
        };
        if self.head.held == 0 {
            (self.head.gate, self.head.regate_after) = (self.rules.gate, None);
        }
        let (kind, id) = arrival.names();
        let row = events::Held { seq, kind: kind.into(), id: id.into(), reason: hold.reason };
        self.store(seq, (Status::Held, pair, since), &row)?;
        self.ctx.put(&wake_field(seq), &HeldWake { draft: arrival.draft.clone(), trust, since })?;
        self.head.held += 1;
        self.remind_of(since);
        HELD.insert(self.ctx, &[seq])?;
        Ok(Some(hold))
    }

    /// Stores a wake that has passed the gate, as yet undisclosed.
    pub fn make_ready(&mut self, seq: Seq, wake: &Wake, trust: Trust, about @ (.., since): About) -> Result<()> {
        let entry = events::Entry {
            seq,
            kind: wake.kind.clone(),
            id: wake.id.clone(),
            class: wake.class.unwrap_or_default(),
            summary: wake.summary.clone(),
            locator: wake.locator.clone(),
            hash: wake.hash.clone(),
            trust,
        };
        self.store(seq, about, &entry)?;
        self.head.ready += 1;
        if entry.class == Class::Actionable && self.head.delivery.urgent != Index::Absent {
            URGENT.insert(self.ctx, &[seq])?;
            self.remind_of(since);
        }
        READY.insert(self.ctx, &[seq])
    }

    fn store(&mut self, seq: Seq, (status, pair, since): About, row: &impl Serialize) -> Result<()> {
        let row = serde_json::to_string(row).map_err(|why| self.broken(seq, why))?;
        self.ctx.put(&entry_field(seq), &Stored { status, shown: None, pair, row: row.into(), since: Some(since) })
    }

    /// An entry that an index says is there.
    pub fn entry(&self, seq: Seq) -> Result<Stored<'_>> {
        self.ctx.get(&entry_field(seq))?.ok_or_else(|| self.broken(seq, "its entry is missing"))
    }

    pub fn held_wake(&self, seq: Seq) -> Result<HeldWake> {
        self.ctx.get(&wake_field(seq))?.ok_or_else(|| self.broken(seq, "its held wake is missing"))
    }

    pub fn broken(&self, seq: Seq, why: impl std::fmt::Display) -> Error {
        Error::new(format!("lane {:?} is damaged at seq {seq}: {why}", self.ctx.key()))
    }

    /// True if an operator sent the request. Otherwise it raises the alarm.
    pub fn authorize(&mut self, what: &str, seqs: &[Seq]) -> Result<bool> {
        let allowed = self.rules.operators.admit(self.ctx.verdict());
        if !allowed {
            self.refuse(
                seqs.to_vec(),
                format!("{what} needs a verified operator key, and {}", roles::signer(self.ctx.verdict())),
            )?;
        }
        Ok(allowed)
    }

    pub fn refuse(&mut self, seqs: Vec<Seq>, detail: String) -> Result<()> {
        self.ctx.note("refused", &detail);
        self.alarm(AlarmKind::Refused, seqs, detail)
    }

    pub fn alarm(&mut self, kind: AlarmKind, seqs: Vec<Seq>, detail: String) -> Result<()> {
        let kid = self.ctx.verdict().kid().map(str::to_owned);
        let alarm = Alarm { lane: self.ctx.key().into(), kind, seqs, detail, cause: self.request.clone(), kid };
        self.ctx.emit(ALARMS, events::ALARM, self.serial, &alarm)
    }
}
