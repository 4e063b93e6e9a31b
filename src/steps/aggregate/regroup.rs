//! The first stage of an aggregate over a table: it keeps each row's group.

use tidemark::{Context, Incoming, Keyed, Processor, Result, Row, Setup, Unfit, Value};

use super::super::reader::state_key;
use super::super::{OUT, made_by_its_step};
use super::{Grouping, Input, Update};

const GROUP: &str = "g";

pub(super) struct Regroup(pub Grouping);

impl Processor for Regroup {
    type Options = ();
    /// The group's key and the input, unless the row is deleted.
    type Fact = Option<(Value, Input)>;
    const PORTS: &'static [&'static str] = &[OUT];
    const ORDERED: bool = false;

    fn new((): (), _: &Setup) -> Result<Self, String> {
        made_by_its_step()
    }

    fn select_record(&self, incoming: &Incoming) -> Result<Vec<Keyed<Self::Fact>>, Unfit> {
        let row = state_key(&incoming.key()?, "the key").map_err(|why| why.of(&self.0.place))?;
        let grouped = (!incoming.value()?.is_null()).then(|| self.0.of(incoming)).transpose()?;
        Ok(vec![Keyed::new(row, grouped.map(|(_, key, input)| (key, input)))])
    }

    fn process(&self, fact: Self::Fact, ctx: &mut Context) -> Result<()> {
        let (old, row): (Option<Value>, _) = (ctx.get(GROUP)?, ("row", Value::from(ctx.key())));
        let stays = old.as_ref().zip(fact.as_ref()).is_some_and(|(old, (new, _))| old.key_text() == new.key_text());
        if let Some(old) = old.filter(|_| !stays) {
            ctx.delete(GROUP);
            ctx.emit_row(OUT, Row::new(old, Value::map([row.clone()])), false);
        }
        if let Some((group, Input { value, order })) = fact {
            if !stays {
                ctx.put(GROUP, &group)?;
            }
            ctx.emit_row(OUT, Row::new(group, Value::map([row, ("input", value), ("order", order.into())])), false);
        }
        Ok(())
    }
}

/// Reads what a [`Regroup`] wrote. It is a record like any other, so that its dead letter can be read.
pub(super) fn read(incoming: &Incoming) -> Result<Update, Unfit> {
    let Value::Map(update) = incoming.value()? else { return Err(Unfit::malformed("it is no change of a row")) };
    let text = |name| update.get(name).map(|value| value.text().into_owned());
    let input = update.get("input").cloned().zip(text("order")).map(|(value, order)| Input { value, order });
    Ok(Update { key: incoming.key()?, row: text("row"), input })
}
