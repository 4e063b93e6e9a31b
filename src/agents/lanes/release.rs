//! The two ways back through the gate: an operator's release, and a gate that has changed.

use super::events::Seq;
use super::hashes;
use super::lane::{HELD, HeldWake, Lane, READY, Status, entry_field, wake_field};
use super::wake::{Arrival, Draft, Hold};
use tidemark::Result;

pub(super) const TIMER: &str = "gate";

/// The held entries that meet a changed gate in one step.
const STEP: usize = 1000;

impl Lane<'_, '_> {
    pub fn release(&mut self, seq: Seq, fields: &Draft) -> Result<()> {
        if !self.authorize("a release", &[seq])? {
            return Ok(());
        }
        self.ctx.need([wake_field(seq), entry_field(seq)])?;
        let Some(held) = self.ctx.get::<HeldWake>(&wake_field(seq))? else {
            return self.refuse(vec![seq], format!("seq {seq} is not held"));
        };
        match self.retry(seq, &held.draft.amended(fields).read(), &held)? {
            Ok(()) => self.publish(),
            Err(Hold { reason, detail }) => {
                self.refuse(vec![seq], format!("seq {seq} fails the gate again ({}): {detail}", reason.as_str()))
            }
        }
    }

    /// Takes the next held entries through the gate, if it is not the one that they failed.
    pub fn regate(&mut self) -> Result<()> {
        let after = match self.head.regate_after {
            _ if self.head.held > 0 && self.head.gate != self.rules.gate => Seq(0),
            Some(after) => after,
            None => return Ok(()),
        };
        let seqs = HELD.lowest(self.ctx, after, STEP)?;
        self.ctx.need(
            seqs.iter().flat_map(|seq| READY.path(*seq).chain([wake_field(*seq), entry_field(*seq)].map(String::from))),
        )?;
        let held_before = self.head.held;
        for seq in &seqs {
            let held = self.held_wake(*seq)?;
            // One that fails stays held, and has raised its alarm already.
            let _ = self.retry(*seq, &held.draft.read(), &held)?;
        }
        self.head.gate = self.rules.gate;
        self.head.regate_after = seqs.get(STEP - 1).copied();
        if self.head.regate_after.is_some() {
            self.ctx.set_timer(TIMER, self.ctx.now());
        }
        if self.head.held < held_before { self.publish() } else { self.save() }
    }

    /// Makes the held entry `seq` this wake, if it passes the gate.
    fn retry(&mut self, seq: Seq, arrival: &Arrival, held: &HeldWake) -> Result<Result<(), Hold>> {
        let wake = match arrival.meet(self.rules.gate) {
            Ok(wake) => wake,
            Err(hold) => return Ok(Err(hold)),
        };
        let (old, new) = (self.entry(seq)?.pair, arrival.pair());
        if old != new {
            self.ctx.need([old, new].map(hashes::field))?;
            hashes::leave(self.ctx, old, seq)?;
            hashes::enter(self.ctx, new, seq, seq == self.head.observed)?;
        }
        HELD.remove(self.ctx, &[seq])?;
        self.head.held -= 1;
        self.ctx.delete(&wake_field(seq));
        self.ctx.note("released", format!("seq {seq} has passed the gate"));
        self.make_ready(seq, wake, held.trust, (Status::Released, new, held.since)).map(Ok)
    }
}
