//! The step `dedupe`. A key has a field for the time of each record that was kept, and a timer that removes it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tidemark::{
    Context, Expression, Incoming, Keyed, Period, Processor, Range, Result, Row, Setup, Stages, Template, Time, Undo,
    Unfit, Value,
};

use super::reader::reader;
use super::time::sortable;
use super::{OUT, Reader, Reading};

/// How much longer than `for` a record is remembered by default, for repeats that arrive late.
const SLACK: Period = Period::days(1);

#[derive(Deserialize, JsonSchema)]
#[schemars(rename = "Dedupe")]
pub(super) struct Options {
    /// What repeats have in common. Default key.
    by: Option<Template>,
    /// A record is a repeat if its time is at most this far from that of one that was kept.
    r#for: Period,
    /// How long a kept record is remembered, by the clock. Default a day more than `for`.
    retention: Option<Period>,
}

pub(super) fn build(options: Options, setup: &Setup) -> Result<Stages, String> {
    let written = options.by.unwrap_or("key".into());
    let by = reader(Expression::new(&written, "by", setup)?, Expression::evaluate);
    Ok(stages(by, options.r#for, options.retention, setup)?.depends_on("by", written))
}

pub(crate) fn stages(
    by: Reader<Value>,
    within: Period,
    retention: Option<Period>,
    setup: &Setup,
) -> Result<Stages, String> {
    if setup.reads_table()? {
        return Err("inputs: a table has no repeats, only changes; put a step of type stream after it".into());
    }
    if retention.is_some_and(|retention| retention < within) {
        return Err("retention must be at least as long as `for`".into());
    }
    let dedupe = Dedupe { by, within, retention, place: format!("{}: by", setup.place()) };
    Ok(Stages::processor(dedupe).gives(setup.input().clone()))
}

struct Dedupe {
    by: Reader<Value>,
    within: Period,
    retention: Option<Period>,
    place: String,
}

#[derive(Serialize, Deserialize)]
struct Candidate {
    row: Row,
    is_covered: bool,
}

impl Processor for Dedupe {
    type Options = ();
    type Fact = Candidate;
    const PORTS: &'static [&'static str] = &[OUT];

    fn new((): (), _: &Setup) -> Result<Self, String> {
        super::made_by_its_step()
    }

    fn select_record(&self, incoming: &Incoming) -> Result<Vec<Keyed<Candidate>>, Unfit> {
        let Reading { value: by, is_covered } = (self.by)(incoming)?;
        if by.is_null() {
            return Err(
                Unfit::new(tidemark::Reason::Expression, "it is null, so nothing tells its repeats").of(&self.place)
            );
        }
        let verdict = incoming.verdict();
        let identity = serde_json::json!([verdict.is_verified(), verdict.kid(), by.key_text()]);
        let key = hex::encode(&Sha256::digest(identity.to_string())[..16]);
        Ok(vec![Keyed::new(
            key,
            Candidate { row: incoming.row(), is_covered: is_covered && incoming.is_time_covered() },
        )])
    }

    fn process(&self, Candidate { row, is_covered }: Candidate, ctx: &mut Context) -> Result<()> {
        let (time, within) = (ctx.time().millis(), self.within.millis());
        let near =
            Range::all().from(&sortable(time.saturating_sub(within))).through(&sortable(time.saturating_add(within)));
        if !ctx.range::<()>(&near, 1)?.is_empty() {
            ctx.note("repeat", "");
            return Ok(());
        }
        let until: Time = self.retention.map_or(ctx.now() + self.within + SLACK, |retention| ctx.now() + retention);
        ctx.put(&sortable(time), &())?;
        ctx.set_timer(&sortable(time), until);
        // Or a copy that cannot be written would keep the original out.
        ctx.set_undo(Undo::IfAnyStepFails);
        ctx.emit_row(OUT, row, is_covered);
        Ok(())
    }

    fn on_timer(&self, name: &str, ctx: &mut Context) -> Result<()> {
        ctx.delete(name);
        Ok(())
    }
}
