//! Removes a lane, a step at a time. Its head stays, so that its seqs and revisions never start again.

use serde::{Deserialize, Serialize};

use super::events::{Alarm, AlarmKind, Seq};
use super::hashes::{self, Rest};
use super::input::Ack;
use super::lane::Lane;
use super::{ALARMS, events};
use tidemark::Result;
use tidemark::text::count;

pub(super) const TIMER: &str = "forget";

/// A forget that is under way. Wakes that come meanwhile stay.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Forgetting {
    upto: Seq,
    /// The id of its event, the key that signed that, and the reason.
    id: Option<String>,
    kid: Option<String>,
    reason: String,
}

impl Lane<'_, '_> {
    pub fn forget(&mut self, Ack { upto, cited, force }: &Ack) -> Result<()> {
        if !self.authorize("forgetting a lane", &[])? {
            return Ok(());
        }
        // Anyone can send a copy of the event, at any time. It must then find nothing that the operator had not seen.
        let latest = self.head.latest.map(|latest| latest.revision);
        let is_current = cited.zip(latest).is_some_and(|(cited, latest)| cited.generation() == latest.generation());
        let (observed, pending) = (self.head.observed, self.head.observed.0 - self.head.mark.seq().0);
        let refusal = match force {
            _ if !is_current => "the forget cites no digest of this lane".into(),
            _ if *upto != observed => {
                format!("the lane is at seq {observed}, not {upto}; stop its wakes, then forget it")
            }
            None if pending > 0 => {
                format!("the lane has {}; forget it by force, or ack", count(pending, "pending seq"))
            }
            _ => {
                let (id, kid) = (self.request.clone(), self.ctx.verdict().kid().map(str::to_owned));
                let reason = force.clone().unwrap_or_default();
                (self.head.delivery.forgetting, self.head.import) =
                    (Some(Forgetting { upto: *upto, id, kid, reason }), None);
                return self.forget_some();
            }
        };
        self.refuse(Vec::new(), refusal)
    }

    pub fn forget_some(&mut self) -> Result<()> {
        let Some(Forgetting { upto, id, kid, reason }) = self.head.delivery.forgetting.clone() else { return Ok(()) };
        let skipped = if self.head.mark.seq() < upto { self.skip_all(upto, id.as_deref())? } else { Vec::new() };
        let is_done =
            self.head.mark.seq() >= upto && hashes::remove_while(self.ctx, |it| it.row.seq <= upto)? != Rest::Unread;
        let key = kid.as_ref().map_or("no key".to_owned(), |kid| format!("key {kid}"));
        if is_done {
            (self.head.delivery.forgetting, self.head.delivery.is_forgotten) = (None, self.head.observed == upto);
            self.ctx.warn("forgotten", format!("the lane was forgotten up to seq {upto}, with {key}"));
        } else {
            self.ctx.set_event_timer(TIMER, self.ctx.time().min(self.ctx.now()));
        }
        let (Some(first), Some(last)) = (skipped.first(), skipped.last()) else { return self.save() };
        let detail = format!("seqs {first} to {last} skipped as the lane is forgotten, with {key}: {reason}");
        self.ctx.warn("forced", &detail);
        let alarm =
            Alarm { lane: self.ctx.key().into(), kind: AlarmKind::Forced, seqs: skipped, detail, cause: id, kid };
        self.ctx.emit(ALARMS, events::ALARM, self.serial, &alarm)?;
        self.publish()
    }
}
