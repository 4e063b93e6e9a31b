//! The step `flat_map`.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use tidemark::{Expression, Fields, Setup, Stages, Template, Value};

use super::reader::reader;
use super::{OUT, Reader, Reading};

#[derive(Deserialize, JsonSchema)]
#[schemars(rename = "FlatMap")]
pub(super) struct Options {
    /// A list. Each of its items becomes the value of a record, and null makes none.
    each: Template,
}

pub(super) fn build(options: Options, setup: &Setup) -> Result<Stages, String> {
    let each = Expression::required(&options.each, "each", setup)?;
    let fields = each.fields().items();
    let items = reader(each, |each, incoming| match each.evaluate(incoming)? {
        Value::List(items) => Ok(items),
        Value::Null => Ok(Arc::default()),
        other => Err(each.unfit(&other, "a list")),
    });
    stages(items, fields, setup.name(), setup)
}

/// The ids of events that are made of the items derive from `name`.
pub(crate) fn stages(items: Reader<Arc<[Value]>>, fields: Fields, name: &str, setup: &Setup) -> Result<Stages, String> {
    if setup.reads_table()? {
        return Err("inputs: a table has one row for each key; put a step of type stream after it".into());
    }
    let (name, mut shape) = (name.to_owned(), setup.input().clone());
    (shape.is_plain, shape.value) = (true, fields);
    let stages = Stages::stateless(vec![OUT.into()], move |incoming, out| {
        let Reading { value: items, is_covered } = items(incoming)?;
        let row = incoming.row().with_value(Value::Null);
        for (index, item) in items.iter().enumerate() {
            out.emit_row(OUT, row.clone().numbered(&name, index).with_value(item.clone()), is_covered);
            if out.is_full() {
                break;
            }
        }
        Ok(())
    });
    Ok(stages.gives(shape))
}
