//! A join of two streams. A key has a field for each record that may still be matched, named by its side and its time.

use serde::{Deserialize, Serialize};
use tidemark::{
    Context, Incoming, Keyed, Period, Processor, Range, Reason, Result, Row, Setup, Time, Undo, Unfit, Value,
};

use super::super::time::{Reached, TICK, sortable, time_of};
use super::super::{OUT, made_by_its_step};
use super::{How, Pairing, Side};

/// The most records that one record may match when it comes.
const MAX_MATCHES: usize = 10_000;

/// The most records of one side and time that one call lets go.
const PAGE: usize = 500;

pub(super) struct Streams {
    pub pairing: Pairing,
    /// How long before a left record its match may be, and how long after.
    pub within: [Period; 2],
    pub grace: Period,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Entry {
    side: Side,
    key: Value,
    value: Value,
    time: Time,
    order: String,
    /// It is to be written alone unless a match comes.
    is_alone: bool,
}

/// What the fields of a side's records at one time begin with. It is also the name of the timer that lets them go.
fn slot(side: Side, time: Time) -> String {
    format!("{}{}", if side == Side::Left { 'l' } else { 'r' }, sortable(time.millis()))
}

impl Streams {
    /// The other side, and the first and the last time of a match there.
    fn reach(&self, side: Side, time: Time) -> (Side, Time, Time) {
        let [before, after] = self.within;
        if side == Side::Left {
            (Side::Right, time - before, time + after)
        } else {
            (Side::Left, time - after, time + before)
        }
    }

    /// The first time of the step at which only a late record could match it.
    fn closes_at(&self, entry: &Entry) -> Time {
        self.reach(entry.side, entry.time).2 + self.grace + TICK
    }

    /// Writes a record with its match, or alone.
    fn write(&self, entry: &Entry, other: Option<&Entry>, ctx: &mut Context) {
        let sides @ [left, right] = if entry.side == Side::Left { [Some(entry), other] } else { [other, Some(entry)] };
        let (key, time) = (&left.unwrap_or(entry).key, other.map_or(entry.time, |other| other.time.max(entry.time)));
        match self.pairing.result(key, left.map(|it| &it.value), right.map(|it| &it.value)).map_err(|failure| *failure)
        {
            Ok(value) => {
                let [left, right] = sides.map(|side| side.map_or("", |entry| &entry.order));
                let row = Row::new(key.clone(), value).with_time(time);
                ctx.emit_row(OUT, row.placed(format!("{} {left} {right}", self.pairing.place)), false);
            }
            Err((pair, why)) => ctx.dead_letter_row(pair.with_time(time), why),
        }
    }
}

impl Processor for Streams {
    type Options = ();
    /// With whether it can match anything.
    type Fact = (Entry, bool);
    const PORTS: &'static [&'static str] = &[OUT];

    fn new((): (), _: &Setup) -> Result<Self, String> {
        made_by_its_step()
    }

    fn select_record(&self, incoming: &Incoming) -> Result<Vec<Keyed<Self::Fact>>, Unfit> {
        let time = time_of(incoming)
            .and_then(|time| Reached::with(incoming).admits(time, ("grace", self.grace)).map(|()| time));
        let (time, mut facts) = (time.map_err(|why| why.of(&self.pairing.place))?, Vec::new());
        for side in self.pairing.sides(incoming) {
            let (key, value, is_alone) = (incoming.key()?, incoming.value()?, self.pairing.keeps(side));
            let meeting = self.pairing.meeting(side, &key, &value)?;
            let entry = Entry { side, key, value, time, order: incoming.order(), is_alone };
            match meeting {
                Some(name) => facts.push(Keyed::new(name, (entry, true))),
                // Any partition will do.
                None if is_alone => facts.push(Keyed::new(slot(side, time), (entry, false))),
                None => {}
            }
        }
        Ok(facts)
    }

    fn process(&self, (mut entry, can_match): Self::Fact, ctx: &mut Context) -> Result<()> {
        if let Err(late) = Reached::at(ctx).admits(entry.time, ("grace", self.grace)) {
            ctx.dead_letter(late.of(&self.pairing.place));
            return Ok(());
        }
        // What becomes of one pair must not depend on which of its records came first.
        ctx.set_undo(Undo::Never);
        if !can_match {
            self.write(&entry, None, ctx);
            return Ok(());
        }
        let ((other, first, last), own) = (self.reach(entry.side, entry.time), slot(entry.side, entry.time));
        let matches = Range::all().from(&slot(other, first)).through(&format!("{}~", slot(other, last)));
        let (matches, twin) =
            (ctx.range::<Entry>(&matches, MAX_MATCHES + 1), ctx.range::<()>(&Range::prefix(&own).reversed(), 1));
        let number = twin?
            .pop()
            .and_then(|(name, ())| u64::from_str_radix(&name[own.len()..], 16).ok())
            .map_or(0, |last| last + 1);
        let matches = Vec::from_iter(matches?.into_iter().map(|(name, entry)| (name.to_owned(), entry)));
        if matches.len() > MAX_MATCHES {
            let why = format!("it matches over {MAX_MATCHES} records; join by a finer key, or make within shorter");
            ctx.dead_letter(Unfit::new(Reason::Limit, why).of(&self.pairing.place));
            return Ok(());
        }
        for (name, mut other) in matches {
            self.write(&entry, Some(&other), ctx);
            entry.is_alone = false;
            if std::mem::take(&mut other.is_alone) {
                ctx.put(&name, &other)?;
            }
        }
        if number == 0 {
            ctx.set_event_timer(&own, self.closes_at(&entry));
        }
        ctx.put(&format!("{own}{number:010x}"), &entry)
    }

    fn uses_event_time(&self) -> bool {
        true
    }

    fn on_event_timer(&self, slot: &str, ctx: &mut Context) -> Result<()> {
        let page = ctx.range::<Entry>(&Range::prefix(slot), PAGE)?;
        let page = Vec::from_iter(page.into_iter().map(|(name, entry)| (name.to_owned(), entry)));
        // The options may have changed since it was set.
        if let Some(at) = page.first().map(|(_, entry)| self.closes_at(entry)).filter(|at| Some(*at) > ctx.step_time())
        {
            ctx.set_event_timer(slot, at);
            return Ok(());
        }
        if page.len() == PAGE {
            ctx.set_event_timer(slot, ctx.time());
        }
        ctx.set_undo(Undo::Never);
        for (name, entry) in page {
            ctx.delete(&name);
            if entry.is_alone {
                self.write(&entry, None, ctx);
            }
        }
        Ok(())
    }

    fn earliest_result(&self, time: Time) -> Option<Time> {
        Some(time - self.grace)
    }

    fn earliest_timer_result(&self, at: Time) -> Option<Time> {
        let [before, after] = self.within;
        let waited = if self.pairing.how == How::Outer { before.max(after) } else { after };
        self.pairing.keeps(Side::Left).then(|| at - TICK - self.grace - waited)
    }
}
