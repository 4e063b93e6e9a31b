//! A join of two tables by a foreign key, in three stages.
//!
//! [`Left`] numbers each change of a left row, and sends it to the right row that it names. [`Right`] keeps it there, and
//! answers now and whenever that row changes. [`Answers`] has them by the left key again, and drops any with an old number.

use serde::{Deserialize, Serialize};
use tidemark::{
    Context, Incoming, Keyed, Period, Processor, Query, Range, Result, Row, Setup, Span, Stages, Time, Undo, Unfit,
    Value,
};

use super::super::reader::{in_window, row_key};
use super::super::{OUT, made_by_its_step};
use super::tables::{Half, Joined};
use super::{Pairing, Side};

/// The field of a row, in each stage.
const ROW: &str = "r";

/// In `Right`: what the fields of the left rows begin with, and the [`Round`] of telling them of a change.
const SUBSCRIBER: &str = "s";
const TOLD: &str = "t";

/// The most left rows that one call answers. The simulation's tables are tiny.
const PAGE: usize = if cfg!(test) { 2 } else { 200 };

/// How long a deleted row's number is remembered. In `Left` that must outlast any difference between instances' clocks.
/// In `Answers` any time will do, since a timer waits for all that is on its way.
const REMEMBERED: Period = Period::days(1);

pub(super) fn stages(pairing: Pairing, is_windowed: bool) -> Stages {
    let (left, right) = (Left { pairing: pairing.clone(), is_windowed }, Right(pairing.clone()));
    Stages::processor(Answers(pairing)).after("right", right).first_after("left", left)
}

/// A change of a left row, on its way from stage to stage.
#[derive(Serialize, Deserialize)]
struct Message {
    /// The name of the left row.
    row: String,
    number: i64,
    left: Half,
    /// The name of the right row. Where there is none, it goes by its own name.
    to: Option<String>,
    /// It no longer names that row, and needs no answer.
    leaves: bool,
    right: Option<Half>,
}

impl Message {
    /// As a record like any other, so that its dead letter can be read.
    fn send(&self, ctx: &mut Context) {
        let half = |half: &Half| Value::map([("value", half.value.clone()), ("time", Value::Int(half.time.millis()))]);
        let value = Value::map([
            ("row", self.row.as_str().into()),
            ("number", Value::Int(self.number)),
            ("left", half(&self.left)),
            ("to", self.to.as_deref().map_or(Value::Null, Value::from)),
            ("leaves", Value::Bool(self.leaves)),
            ("right", self.right.as_ref().map_or(Value::Null, half)),
        ]);
        ctx.set_undo(Undo::Never);
        ctx.emit_row(OUT, in_window(Row::new(self.left.key.clone(), value), self.left.span), false);
    }

    fn read(incoming: &Incoming) -> Result<Self, Unfit> {
        let (key, message, span) = (incoming.key()?, incoming.value()?, Span::of(incoming.record()));
        let get = |of: &Value, name| {
            if let Value::Map(map) = of { map.get(name).filter(|it| !it.is_null()).cloned() } else { None }
        };
        let number = |of: &Value, name| i64::try_from(get(of, name)?.integer()?).ok();
        let half = |name| {
            let half = get(&message, name)?;
            let (value, time) = (get(&half, "value").unwrap_or_default(), Time::from_millis(number(&half, "time")?));
            Some(Half { key: key.clone(), value, time, span })
        };
        let text = |name| get(&message, name).map(|value| value.text().into_owned());
        let read = || {
            let leaves = get(&message, "leaves")? == Value::Bool(true);
            let (row, number, left) = (text("row")?, number(&message, "number")?, half("left")?);
            Some(Self { row, number, left, to: text("to"), leaves, right: half("right") })
        };
        read().ok_or_else(|| Unfit::malformed("it is no change of a left row"))
    }
}

/// Has a deleted row forgotten later, and one that is back not.
fn remember(is_deleted: bool, was_deleted: bool, ctx: &mut Context) {
    match (is_deleted, was_deleted) {
        (true, _) => ctx.set_timer(ROW, ctx.now() + REMEMBERED),
        (false, true) => ctx.cancel_timer(ROW),
        (false, false) => {}
    }
}

struct Left {
    pairing: Pairing,
    is_windowed: bool,
}

impl Processor for Left {
    type Options = ();
    /// With the name of the right row.
    type Fact = (Half, Option<String>);
    const PORTS: &'static [&'static str] = &[OUT];
    const ORDERED: bool = false;

    fn new((): (), _: &Setup) -> Result<Self, String> {
        made_by_its_step()
    }

    fn select_record(&self, incoming: &Incoming) -> Result<Vec<Keyed<Self::Fact>>, Unfit> {
        let left = Half::of(incoming, self.is_windowed)?;
        let name = row_key(&left.key, left.span, "the key").map_err(|why| why.of(&self.pairing.place))?;
        let to = if left.value.is_null() { None } else { self.pairing.meeting(Side::Left, &left.key, &left.value)? };
        Ok(vec![Keyed::new(name, (left, to))])
    }

    fn process(&self, (left, to): Self::Fact, ctx: &mut Context) -> Result<()> {
        let is_deleted = left.value.is_null();
        let (last, old, was_deleted): (i64, Option<String>, bool) = match ctx.get(ROW)? {
            None if is_deleted => return Ok(()),
            known => known.unwrap_or_default(),
        };
        // By the clock, so that it rises even after the row has been forgotten.
        let (number, row) = ((last + 1).max(ctx.now().millis() * 1_000), ctx.key().to_owned());
        ctx.put(ROW, &(number, &to, is_deleted))?;
        remember(is_deleted, was_deleted, ctx);
        if old.is_some() && old != to {
            let left = Half { value: Value::Null, ..left.clone() };
            Message { row: row.clone(), number, left, to: old, leaves: true, right: None }.send(ctx);
        }
        Message { row, number, left, to, leaves: false, right: None }.send(ctx);
        Ok(())
    }

    fn on_timer(&self, _: &str, ctx: &mut Context) -> Result<()> {
        ctx.clear()
    }
}

struct Right(Pairing);

#[derive(Serialize, Deserialize)]
enum Change {
    Left(Box<Message>),
    Right(Half),
}

/// A change that comes midway does not start it again, or the last left rows might never be told.
#[derive(Default, Serialize, Deserialize)]
struct Round {
    /// The field of the left row that was told last.
    after: String,
    /// Where it stood at the latest change. It goes on to the end, and then from the start up to this.
    until: String,
    has_wrapped: bool,
}

impl Right {
    /// Answers some left rows, and leaves the rest to a timer.
    fn tell(round: Round, ctx: &mut Context) -> Result<()> {
        let rest = Range::prefix(SUBSCRIBER).after(&round.after);
        let rest = if round.has_wrapped { rest.through(&round.until) } else { rest };
        let (right, page) = (ctx.get::<Half>(ROW), ctx.range::<Message>(&rest, PAGE));
        let (right, page) =
            (right?, Vec::from_iter(page?.into_iter().map(|(name, message)| (name.to_owned(), message))));
        let next = match page.get(PAGE - 1) {
            Some((last, _)) => Some(Round { after: last.clone(), ..round }),
            None if round.has_wrapped || round.until.is_empty() => None,
            None => Some(Round { after: String::new(), has_wrapped: true, ..round }),
        };
        match next {
            Some(next) => ctx.put(TOLD, &next).map(|()| ctx.set_event_timer(TOLD, Time::MIN))?,
            None if ctx.get::<()>(TOLD)?.is_some() => ctx.delete(TOLD),
            None => {}
        }
        page.into_iter().for_each(|(_, message)| Message { right: right.clone(), ..message }.send(ctx));
        Ok(())
    }
}

impl Processor for Right {
    type Options = ();
    type Fact = Change;
    const PORTS: &'static [&'static str] = &[OUT];

    fn new((): (), _: &Setup) -> Result<Self, String> {
        made_by_its_step()
    }

    fn select_record(&self, incoming: &Incoming) -> Result<Vec<Keyed<Change>>, Unfit> {
        if incoming.input() != self.0.inputs[1] {
            let message = Message::read(incoming)?;
            return Ok(vec![Keyed::new(
                message.to.clone().unwrap_or(message.row.clone()),
                Change::Left(message.into()),
            )]);
        }
        let right = Half::of(incoming, false)?;
        let name = self.0.meeting(Side::Right, &right.key, &right.value)?;
        Ok(name.map(|name| Keyed::new(name, Change::Right(right))).into_iter().collect())
    }

    fn process(&self, change: Change, ctx: &mut Context) -> Result<()> {
        match change {
            Change::Right(right) if right.value.is_null() => ctx.delete(ROW),
            Change::Right(right) => ctx.put(ROW, &right)?,
            Change::Left(mut message) => {
                let field = format!("{SUBSCRIBER}{}", message.row);
                if message.leaves {
                    ctx.delete(&field);
                    return Ok(());
                }
                if message.to.is_some() {
                    ctx.put(&field, &message)?;
                    message.right = ctx.get(ROW)?;
                }
                message.send(ctx);
                return Ok(());
            }
        }
        let after = ctx.get::<Round>(TOLD)?.unwrap_or_default().after;
        Self::tell(Round { until: after.clone(), after, has_wrapped: false }, ctx)
    }

    fn on_event_timer(&self, _: &str, ctx: &mut Context) -> Result<()> {
        ctx.get(TOLD)?.map_or(Ok(()), |round| Self::tell(round, ctx))
    }
}

struct Answers(Pairing);

impl Processor for Answers {
    type Options = ();
    type Fact = Message;
    const PORTS: &'static [&'static str] = &[OUT];
    const ORDERED: bool = false;

    fn new((): (), _: &Setup) -> Result<Self, String> {
        made_by_its_step()
    }

    fn select_record(&self, incoming: &Incoming) -> Result<Vec<Keyed<Message>>, Unfit> {
        Message::read(incoming).map(|answer| vec![Keyed::new(answer.row.clone(), answer)])
    }

    fn process(&self, Message { number, mut left, right, .. }: Message, ctx: &mut Context) -> Result<()> {
        let (last, mut joined, was_deleted): (i64, Joined, bool) = ctx.get(ROW)?.unwrap_or_default();
        if number < last {
            ctx.note("outdated", "");
            return Ok(());
        }
        // The deletion of the right row has a time too.
        left.time = if left.span.is_some() { left.time } else { left.time.max(ctx.time()) };
        let is_deleted = left.value.is_null();
        joined.update(&self.0, [Some(&left).filter(|_| !is_deleted), right.as_ref()], &left, ctx);
        remember(is_deleted, was_deleted, ctx);
        ctx.put(ROW, &(number, joined, is_deleted))
    }

    fn on_timer(&self, _: &str, ctx: &mut Context) -> Result<()> {
        ctx.clear()
    }

    fn view(&self, _: &Query, ctx: &mut Context) -> Result<Option<serde_json::Value>> {
        Ok(ctx.get::<(i64, Joined, bool)>(ROW)?.and_then(|(_, joined, _)| joined.view()))
    }
}
