//! One lane's state for the length of a step, and how a wake becomes an entry of it.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use super::digest::Latest;
use super::events::{self, Alarm, AlarmKind, Revision, Seq, Trust, Wake};
use super::gate::Gate;
use super::import::Progress;
use super::seen::{self, Fingerprint};
use super::seqs::SeqSet;
use super::wake::{Arrival, Draft, Hold};
use super::watermark::Mark;
use super::{ALARMS, Lanes, hashes};
use tidemark::{Context, Error, Reason, Result, Time, Unfit};

pub(super) const HEAD: &str = "head";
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
}

/// What a held entry keeps besides, for a person and for its next try at the gate.
#[derive(Serialize, Deserialize)]
pub(super) struct HeldWake {
    pub draft: Draft,
    pub trust: Trust,
    pub since: Time,
}

pub(super) fn entry_field(seq: Seq) -> String {
    ["e:", itoa::Buffer::new().format(seq.0)].concat()
}

pub(super) fn wake_field(seq: Seq) -> String {
    format!("w:{seq}")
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
        Ok(Self { rules, ctx, head, request: None, serial: 0, turned_away: false })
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
        self.ctx.put(HEAD, &self.head)
    }

    pub fn wake(&mut self, arrival: &Arrival) -> Result<()> {
        if let Some(hash) = arrival.hash()
            && hashes::suppresses(self.ctx, arrival.pair(), hash)?
        {
            self.ctx.note("suppressed", "its hash is the one last consumed");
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
        self.head.observed = seq;
        let trust = if self.ctx.verdict().is_verified() { Trust::Verified } else { Trust::Unverified };
        match self.add(seq, arrival, trust)? {
            Some(Hold { reason, detail }) => {
                let detail = format!("seq {seq} is held ({}): {detail}", reason.as_str());
                self.ctx.dead_letter(Unfit::new(Reason::Held, &detail));
                self.ctx.note("held", &detail);
                self.alarm(AlarmKind::Held, vec![seq], detail)?;
                self.publish()
            }
            None if self.only_more_changed() => self.save(),
            None => self.publish(),
        }
    }

    /// Makes a wake the entry `seq`, and says why if it is held.
    pub fn add(&mut self, seq: Seq, arrival: &Arrival, trust: Trust) -> Result<Option<Hold>> {
        let pair = arrival.pair();
        hashes::enter(self.ctx, pair)?;
        let hold = match arrival.meet(self.rules.gate) {
            Ok(wake) => return self.make_ready(seq, wake, pair, trust, Status::Passed).map(|()| None),
            Err(hold) => hold,
        };
        if self.head.held == 0 {
            (self.head.gate, self.head.regate_after) = (self.rules.gate, None);
        }
        let (kind, id) = arrival.names();
        self.store(
            seq,
            Status::Held,
            pair,
            &events::Held { seq, kind: kind.into(), id: id.into(), reason: hold.reason },
        )?;
        self.ctx.put(&wake_field(seq), &HeldWake { draft: arrival.draft.clone(), trust, since: self.ctx.now() })?;
        self.head.held += 1;
        HELD.insert(self.ctx, &[seq])?;
        Ok(Some(hold))
    }

    /// Stores a wake that has passed the gate, as yet undisclosed.
    pub fn make_ready(&mut self, seq: Seq, wake: &Wake, pair: Fingerprint, trust: Trust, status: Status) -> Result<()> {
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
        self.store(seq, status, pair, &entry)?;
        self.head.ready += 1;
        READY.insert(self.ctx, &[seq])
    }

    fn store(&mut self, seq: Seq, status: Status, pair: Fingerprint, row: &impl Serialize) -> Result<()> {
        let row = serde_json::to_string(row).map_err(|why| self.broken(seq, why))?;
        self.ctx.put(&entry_field(seq), &Stored { status, shown: None, pair, row: row.into() })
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
        let allowed = self.rules.is_operator(self.ctx.verdict());
        if !allowed {
            self.refuse(seqs.to_vec(), format!("{what} needs a verified operator key, and {}", self.signer()))?;
        }
        Ok(allowed)
    }

    /// Who signed the request, as the end of a sentence.
    pub fn signer(&self) -> String {
        match self.ctx.verdict().kid() {
            Some(kid) => format!("this event is signed by {kid}"),
            None => "this event is unverified".to_owned(),
        }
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
