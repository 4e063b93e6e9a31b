//! The step `filter`.

use schemars::JsonSchema;
use serde::Deserialize;
use tidemark::{Expression, Setup, Stages, Template, Value};

use super::reader::{is_deletion, pass, reader};
use super::{OUT, Reader, Reading};

#[derive(Deserialize, JsonSchema)]
#[schemars(rename = "Filter")]
pub(super) struct Options {
    /// Keeps the records for which this is true. In a table, a row for which it is not is deleted.
    r#where: Template,
}

pub(super) fn build(options: Options, setup: &Setup) -> Result<Stages, String> {
    stages(reader(Expression::required(&options.r#where, "where", setup)?, Expression::holds), setup)
}

pub(crate) fn stages(fits: Reader<bool>, setup: &Setup) -> Result<Stages, String> {
    let is_table = setup.reads_table()?;
    let stages = Stages::stateless(vec![OUT.into()], move |incoming, out| {
        if is_deletion(incoming, is_table)? {
            out.pass(OUT);
            return Ok(());
        }
        match fits(incoming)? {
            Reading { value: true, is_covered } => pass(incoming, OUT, is_covered, out),
            Reading { is_covered, .. } if is_table => {
                out.emit_row(OUT, incoming.row().with_value(Value::Null), is_covered)
            }
            Reading { .. } => {}
        }
        Ok(())
    });
    Ok(stages.gives(setup.input().clone()))
}
