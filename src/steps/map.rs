//! The step `map`.

use std::collections::BTreeMap;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};
use tidemark::{Expression, Incoming, Record, Row, Setup, Shape, Stages, Template, Unfit, Value};

use super::reader::is_deletion;
use super::{OUT, Reader, Reading};

/// The attributes that tidemark sets itself.
const FIXED: [&str; 5] = ["specversion", "type", "datacontenttype", "data", "signature"];

#[derive(Deserialize, JsonSchema)]
#[schemars(rename = "Map")]
pub(super) struct Options {
    /// The new key. A table's cannot be changed.
    #[serde(default, deserialize_with = "even_null")]
    key: Option<Template>,
    /// The new value.
    #[serde(default, deserialize_with = "even_null")]
    value: Option<Template>,
    /// Headers to set, each in place of any of its name. Null removes one.
    #[serde(default)]
    headers: BTreeMap<String, Template>,
    /// Makes the result a CloudEvent of this type, whose data is the value. It is text, and no expression.
    event_type: Option<String>,
    /// That event's other attributes. Null leaves one out.
    #[serde(default)]
    attributes: BTreeMap<String, Template>,
}

fn even_null<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Template>, D::Error> {
    Template::deserialize(deserializer).map(Some)
}

struct Map {
    name: String,
    key: Option<Expression>,
    value: Option<Expression>,
    headers: Vec<(String, Expression)>,
    event: Option<EventMaker>,
    attributes: Vec<(String, Expression)>,
}

pub(super) fn build(options: Options, setup: &Setup) -> Result<Stages, String> {
    let Options { key, value, headers, event_type, attributes } = options;
    if key.is_none() && value.is_none() && headers.is_empty() && event_type.is_none() && attributes.is_empty() {
        return Err("give at least one of key, value, headers and event_type".into());
    }
    if key.is_some() && setup.reads_table()? {
        return Err("key: a table's key cannot be changed; aggregate it by the new one, or make it a stream".into());
    }
    if event_type.is_none() && !attributes.is_empty() {
        return Err("attributes are those of a new event; add event_type".into());
    }
    headers.keys().try_for_each(|name| check_header(name))?;
    attributes.keys().try_for_each(|name| check_attribute(name))?;
    let one = |template: Option<Template>, option| template.map(|it| Expression::new(&it, option, setup)).transpose();
    let each = |templates: BTreeMap<String, Template>, option| {
        let compile = |(name, it)| Expression::new(&it, &format!("{option}: {name}"), setup).map(|it| (name, it));
        templates.into_iter().map(compile).collect::<Result<Vec<_>, _>>()
    };
    let map = Map {
        name: setup.name().into(),
        key: one(key, "key")?,
        value: one(value, "value")?,
        headers: each(headers, "headers")?,
        event: event_type.map(|ty| EventMaker::new(ty, setup)).transpose()?,
        attributes: each(attributes, "attributes")?,
    };
    let mut shape = setup.input().clone();
    shape.key = map.key.as_ref().map_or(shape.key, |key| key.fields().clone());
    shape.value = map.value.as_ref().map_or(shape.value, |value| value.fields().clone());
    shape.is_plain = map.event.is_none() && (shape.is_plain || map.value.is_some());
    shape.is_table &= map.event.is_none();
    shape.is_windowed &= map.event.is_none();
    stages(Arc::new(move |incoming| map.row(incoming)), shape, setup)
}

pub(crate) fn check_header(name: &str) -> Result<(), String> {
    match name {
        _ if name.is_empty() || name.contains('\0') => Err("headers: a name cannot be empty, or hold a NUL".into()),
        _ if Record::is_event_header(name.as_bytes()) && !name.eq_ignore_ascii_case("content-type") => {
            Err(format!("headers: {name:?} is an event's attribute; use event_type and attributes"))
        }
        _ => Ok(()),
    }
}

pub(crate) fn check_attribute(name: &str) -> Result<(), String> {
    match name {
        _ if name.is_empty() || !name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9')) => {
            Err(format!("attributes: {name:?} cannot be one; use a-z and 0-9, without ce_"))
        }
        _ if FIXED.contains(&name) => Err(format!("attributes: {name} cannot be set")),
        _ => Ok(()),
    }
}

impl Map {
    fn row(&self, incoming: &Incoming) -> Result<Reading<Row>, Unfit> {
        let named = self.headers.iter().chain(&self.attributes).map(|(_, expression)| expression);
        let is_covered = self.key.iter().chain(&self.value).chain(named).all(|it| it.is_covered(incoming));
        let (mut row, value) = (incoming.row(), self.value.as_ref().map(|it| it.evaluate(incoming)).transpose()?);
        if let Some(key) = &self.key {
            row = row.with_key(key.evaluate(incoming)?);
        }
        row = match (&self.event, value) {
            (Some(maker), value) => {
                let data = value.map_or_else(|| incoming.value(), Ok)?;
                maker.event(incoming, row, data, self.attributes(incoming)?, is_covered)?
            }
            (None, Some(value)) => row.numbered(&self.name, 0).with_value(value),
            (None, None) => row.numbered(&self.name, 0),
        };
        for (name, value) in &self.headers {
            row = row.with_header(name, &value.evaluate(incoming)?);
        }
        Ok(Reading { value: row, is_covered })
    }

    fn attributes(&self, incoming: &Incoming) -> Result<Vec<(&str, String)>, Unfit> {
        let mut attributes = Vec::new();
        for (name, expression) in &self.attributes {
            match expression.evaluate(incoming)? {
                Value::Null => {}
                value @ (Value::List(_) | Value::Map(_)) => return Err(expression.unfit(&value, "a single value")),
                value => attributes.push((&**name, value.text().into_owned())),
            }
        }
        Ok(attributes)
    }
}

/// Makes one step's CloudEvents.
pub(crate) struct EventMaker {
    ty: String,
    source: String,
    place: String,
}

impl EventMaker {
    pub fn new(ty: String, setup: &Setup) -> Result<Self, String> {
        if ty.is_empty() || ty.contains(|c: char| c.is_whitespace() || c.is_control() || c == '\'' || c == '"') {
            return Err("event_type is plain text with no quotes or spaces, such as com.example.order.v1".into());
        }
        Ok(Self { ty, source: format!("tidemark://{}/{}", setup.application(), setup.name()), place: setup.place() })
    }

    pub fn event(
        &self,
        incoming: &Incoming,
        row: Row,
        data: Value,
        mut attributes: Vec<(&str, String)>,
        is_covered: bool,
    ) -> Result<Row, Unfit> {
        attributes.push(("type", self.ty.clone()));
        if attributes.iter().all(|(name, _)| *name != "source") {
            attributes.push(("source", self.source.clone()));
        }
        let is_verified = is_covered && incoming.verdict().is_verified();
        row.numbered(&self.source, 0).into_event(data, &attributes, is_verified).map_err(|why| why.of(&self.place))
    }
}

/// If a table becomes a stream here, its deletions are dropped.
pub(crate) fn stages(row: Reader<Row>, shape: Shape, setup: &Setup) -> Result<Stages, String> {
    let (reads_table, gives_table) = (setup.reads_table()?, shape.is_table);
    let stages = Stages::stateless(vec![OUT.into()], move |incoming, out| {
        if !is_deletion(incoming, reads_table)? {
            let Reading { value: row, is_covered } = row(incoming)?;
            out.emit_row(OUT, row, is_covered);
        } else if gives_table {
            out.emit_row(OUT, incoming.row().with_value(Value::Null), true);
        }
        Ok(())
    });
    Ok(stages.gives(shape))
}
