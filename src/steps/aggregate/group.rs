//! What some records, or rows of a table, have come to.

use serde::{Deserialize, Serialize};
use tidemark::{Context, Result, Unfit};

use super::{Fold, Input, Update};

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Group<S> {
    pub state: S,
    /// How many records, or rows of the table, it has.
    pub size: u64,
}

impl<S> Group<S> {
    /// Takes out what a row gave before, and puts in what it gives now.
    pub fn change(
        &mut self,
        fold: &impl Fold<State = S>,
        old: Option<&Input>,
        new: Option<&Input>,
    ) -> Result<(), Unfit> {
        old.iter().try_for_each(|old| fold.subtract(&mut self.state, old))?;
        new.iter().try_for_each(|new| fold.add(&mut self.state, new))?;
        self.size = (self.size + u64::from(new.is_some())).saturating_sub(old.is_some().into());
        Ok(())
    }

    pub fn merge(&mut self, fold: &impl Fold<State = S>, later: Self) -> Result<(), Unfit> {
        if self.size == 0 {
            *self = later;
            return Ok(());
        }
        self.size += later.size;
        fold.merge(&mut self.state, later.state)
    }

    /// Keeps what a table's row now gives, in fields that begin with `scope`. It follows the `change`.
    pub fn keep_row(
        &mut self,
        fold: &impl Fold<State = S>,
        scope: &str,
        old: Option<&Input>,
        update: &Update,
        ctx: &mut Context,
    ) -> Result<()> {
        let Some((row, field)) = update.row.as_ref().zip(update.row_field(scope)) else { return Ok(()) };
        fold.reindex(&mut self.state, [&format!("{scope}i"), row], [old, update.input.as_ref()], ctx)?;
        match &update.input {
            Some(input) => ctx.put(&field, input)?,
            None => ctx.delete(&field),
        }
        Ok(())
    }
}

impl Update {
    /// The field that has what its row gave a group.
    pub fn row_field(&self, scope: &str) -> Option<String> {
        self.row.as_ref().map(|row| format!("{scope}r{row}"))
    }

    pub fn old_input(&self, scope: &str, ctx: &Context) -> Result<Option<Input>> {
        Ok(self.row_field(scope).map(|field| ctx.get(&field)).transpose()?.flatten())
    }

    /// What tells the results that it causes from others.
    pub fn cause(&self) -> &str {
        self.input.as_ref().map_or("", |input| &input.order)
    }
}
