//! The formats that have a schema, and the Schema Registry's framing of them.

mod avro;
mod frame;
mod json;
mod protobuf;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use self::frame::Frame;
pub(crate) use self::frame::SchemaId;
use super::contents::read_json;
use super::format::Reading;
use super::{Fields, Record, Unfit, Value};
use crate::text::{self, clip};

/// The schemas that records name, or for each why the registry has none that can be used.
pub(crate) type Writers = HashMap<SchemaId, Result<Arc<Schema>, String>>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Side {
    Key,
    Value,
}

impl Side {
    pub fn name(self) -> &'static str {
        if self == Self::Key { "key" } else { "value" }
    }

    pub(super) fn bytes<'r>(self, record: &'r Record) -> Option<&'r [u8]> {
        if self == Self::Key { record.key() } else { record.value() }
    }

    /// The header in which newer clients name the schema.
    pub(super) fn header(self) -> &'static str {
        if self == Self::Key { "__key_schema_id" } else { "__value_schema_id" }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    Avro,
    Protobuf,
    Json,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Avro => "avro",
            Self::Protobuf => "protobuf",
            Self::Json => "json",
        }
    }
}

/// A schema as a registry keeps it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct SchemaText {
    /// What others import it as.
    pub name: String,
    pub text: String,
    /// The names of those that it imports.
    pub imports: Vec<String>,
}

/// A schema, ready for use.
#[derive(Debug)]
pub(crate) enum Schema {
    Avro(avro::Avro),
    Protobuf(protobuf::Protobuf),
    Json(json::JsonSchema),
}

impl Schema {
    /// Compiles the last of `texts`. Each comes after those that it imports.
    pub fn compile(kind: Kind, texts: &[SchemaText]) -> Result<Self, String> {
        let (last, imports) = texts.split_last().ok_or("there is no schema")?;
        match kind {
            Kind::Avro => avro::Avro::new(&last.text, imports).map(Self::Avro),
            Kind::Protobuf => protobuf::Protobuf::of_texts(&last.name, texts).map(Self::Protobuf),
            Kind::Json => json::JsonSchema::new(&last.text).map(Self::Json),
        }
    }
}

/// A source's or a sink's format that has a schema.
#[derive(Debug)]
pub(crate) struct SchemaFormat {
    pub kind: Kind,
    /// That of its file.
    own: Option<Schema>,
    /// What a sink registers, as `Schema::compile` takes it.
    pub texts: Vec<SchemaText>,
    /// The topology has a registry.
    pub is_framed: bool,
    /// What the registry calls its own schema. With no servers it is 0.
    pub id: OnceLock<u32>,
}

impl SchemaFormat {
    /// A source's that has only the registry's schemas.
    pub fn of_registry(kind: Kind) -> Self {
        Self { kind, own: None, texts: Vec::new(), is_framed: true, id: OnceLock::new() }
    }

    pub fn of_file(kind: Kind, file: &Path, message: Option<&str>, is_framed: bool) -> Result<Self, String> {
        let named = |why: String| format!("{}: {}", file.display(), clip(&why, 600));
        let text = text::file::read(file).map_err(named)?;
        let (own, texts) = if kind == Kind::Protobuf {
            let schema = protobuf::Protobuf::of_file(file, message)?;
            let texts = schema.texts();
            (Schema::Protobuf(schema), texts)
        } else {
            let texts = vec![SchemaText { name: String::new(), text, imports: Vec::new() }];
            (Schema::compile(kind, &texts).map_err(named)?, texts)
        };
        Ok(Self { kind, own: Some(own), texts, is_framed, id: OnceLock::new() })
    }

    pub fn has_file(&self) -> bool {
        self.own.is_some()
    }

    pub fn fields(&self) -> Fields {
        match &self.own {
            Some(Schema::Avro(schema)) => schema.fields(),
            Some(Schema::Protobuf(schema)) => schema.fields(),
            Some(Schema::Json(schema)) => schema.fields(),
            None => Fields::default(),
        }
    }

    /// False if its own schema is enough to read any record, as JSON needs none and Protobuf numbers its fields.
    pub fn needs_writers(&self) -> bool {
        self.is_framed && (self.kind == Kind::Avro || self.kind == Kind::Protobuf && self.own.is_none())
    }

    pub(super) fn writer_id(&self, side: Side, record: &Record) -> Option<SchemaId> {
        let bytes = side.bytes(record).filter(|_| self.needs_writers())?;
        Frame::read(self.kind, record.header(side.header()), bytes).ok().map(|frame| frame.id)
    }

    pub(super) fn read(
        &self,
        side: Side,
        record: &Record,
        bytes: &[u8],
        writers: Option<&Writers>,
    ) -> Result<Reading, Unfit> {
        // A topology with a registry also reads topics of plain JSON, which cannot begin as a frame does.
        let is_framed = self.is_framed && (self.kind != Kind::Json || bytes.starts_with(&[0]));
        let header = record.header(side.header()).filter(|_| self.kind != Kind::Json);
        let frame = is_framed.then(|| Frame::read(self.kind, header, bytes)).transpose()?;
        let data = frame.as_ref().map_or(bytes, |frame| frame.data);
        let writer = match frame.as_ref().zip(writers).filter(|_| self.needs_writers()) {
            Some((Frame { id, .. }, writers)) => match writers.get(id) {
                Some(Ok(schema)) => Some(&**schema),
                Some(Err(why)) => return Err(Unfit::malformed(format!("its schema {id} cannot be used: {why}"))),
                None => return Err(Unfit::malformed(format!("its schema {id} was not fetched"))),
            },
            None => self.own.as_ref(),
        };
        match (self.kind, writer, &self.own) {
            (Kind::Json, _, own) => {
                let value = read_json(data)?;
                if let Some(Schema::Json(schema)) = own {
                    schema.check(&value).map_err(Unfit::malformed)?;
                }
                Ok(if is_framed { Reading::Converted(value) } else { Reading::of_json(side, value) })
            }
            (Kind::Avro, Some(Schema::Avro(writer)), own) => {
                let reader = if let Some(Schema::Avro(reader)) = own { reader } else { writer };
                writer.read(data, reader).map(Reading::Converted)
            }
            (Kind::Protobuf, Some(Schema::Protobuf(writer)), _) => {
                writer.read(frame.as_ref().map_or(&[], |frame| &frame.indexes), data).map(Reading::Converted)
            }
            (kind, Some(_), _) => Err(Unfit::malformed(format!("its schema is not of the format {}", kind.name()))),
            (_, None, _) => Err(Unfit::malformed(NEEDS_FILE)),
        }
    }

    pub(super) fn write(&self, value: &Value) -> Result<Vec<u8>, String> {
        let (data, indexes) = match &self.own {
            Some(Schema::Avro(schema)) => (schema.write(value)?, None),
            Some(Schema::Protobuf(schema)) => (schema.write(value)?, Some(schema.indexes())),
            Some(Schema::Json(schema)) => (schema.check(value).and_then(|()| super::finite_json(value))?, None),
            None if self.kind == Kind::Json => return super::finite_json(value),
            None => return Err(NEEDS_FILE.into()),
        };
        let id = self.id.get().copied().unwrap_or(0);
        Ok(if self.is_framed { frame::write(id, indexes.as_deref(), &data) } else { data })
    }
}

const NEEDS_FILE: &str = "this takes a schema file; give its source one under `schema`";

/// Why a value does not fit a schema.
#[derive(Debug)]
struct Misfit {
    /// From the value that is at fault outward.
    path: Vec<String>,
    why: String,
}

impl Misfit {
    fn new(why: impl Into<String>) -> Self {
        Self { path: Vec::new(), why: why.into() }
    }

    fn not(wanted: &str, value: &Value) -> Self {
        Self::new(format!("is {}, which does not fit the schema's {wanted}", value.described()))
    }

    fn out_of_range(wanted: &str) -> Self {
        Self::new(format!("is out of the range of the schema's {wanted}"))
    }

    fn no_symbol<'a>(symbols: impl Iterator<Item = &'a str>) -> Self {
        Self::new(format!("is none of the enum's {}", clip(&Vec::from_iter(symbols).join(", "), 200)))
    }

    fn within(mut self, name: &str) -> Self {
        self.path.push(clip(name, 60).into_owned());
        self
    }
}

impl From<Misfit> for String {
    fn from(Misfit { mut path, why }: Misfit) -> Self {
        path.reverse();
        if path.is_empty() { format!("it {why}") } else { format!("field {} {why}", path.join(".")) }
    }
}

/// The nanoseconds of a duration, or of the text that JSON has for one.
fn duration_nanos(value: &Value) -> Option<i128> {
    match value {
        Value::Duration(nanos) => Some(*nanos),
        Value::String(text) => text.parse::<jiff::SignedDuration>().ok().map(|it| it.as_nanos()),
        _ => None,
    }
}

/// A float as the double with the same shortest digits, so that 0.1 stays 0.1.
fn widened(number: f32) -> Value {
    Value::Double(number.to_string().parse().unwrap_or(number.into()))
}

/// The nearest float, unless a finite number is beyond them all.
fn narrowed(value: &Value) -> Option<f32> {
    value.double().filter(|number| !number.is_finite() || (*number as f32).is_finite()).map(|number| number as f32)
}
