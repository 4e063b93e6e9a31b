//! The formats of keys and values: what a source makes of their bytes, and what a sink writes.

use std::borrow::Cow;
use std::sync::Arc;

use super::contents::{Contents, Json, Part, read_json, utf8};
use super::schema::{Kind, SchemaFormat, SchemaId, Side, Writers};
use super::{Event, Reason, Record, Unfit, Value};

/// The most bytes that a record's key, value and headers may take together.
pub(crate) const MAX_RECORD: usize = 8 << 20;

/// The most headers that a record may have, and the most members that a structured event may.
pub(crate) const MAX_HEADERS: usize = 1_000;

/// The format of a key or a value. In all but the first, either may be null.
#[derive(Clone, Debug)]
pub(crate) enum Format {
    CloudEvents,
    Json,
    String,
    Bytes,
    Int,
    Long,
    Schema(Arc<SchemaFormat>),
}

/// The formats of a topic's records.
#[derive(Clone, Debug)]
pub(crate) struct Formats {
    pub key: Format,
    /// A sink that names none writes each value as it comes.
    pub value: Option<Format>,
}

/// What a format makes of some bytes.
pub(super) enum Reading {
    /// They go on as they are.
    Kept(Part),
    Converted(Value),
}

impl Format {
    pub fn name(&self) -> &'static str {
        match self {
            Self::CloudEvents => "cloudevents",
            Self::Json => "json",
            Self::String => "string",
            Self::Bytes => "bytes",
            Self::Int => "int",
            Self::Long => "long",
            Self::Schema(format) => format.kind.name(),
        }
    }

    pub fn schema(&self) -> Option<&SchemaFormat> {
        if let Self::Schema(format) = self { Some(format) } else { None }
    }

    /// True if it is not text, and what it holds can be written as JSON.
    fn is_binary(&self) -> bool {
        matches!(self, Self::Int | Self::Long) || self.schema().is_some_and(|it| it.kind != Kind::Json || it.is_framed)
    }

    fn read(&self, side: Side, record: &Record, writers: Option<&Writers>) -> Result<Reading, Unfit> {
        let Some(bytes) = side.bytes(record) else { return Ok(Reading::Kept(Part::Bytes)) };
        let sized = |size| Unfit::malformed(format!("it has {} bytes, and {} takes {size}", bytes.len(), self.name()));
        Ok(match self {
            // Only a step that reads the key needs it to be text.
            Self::String if side == Side::Key => Reading::Kept(Part::Text),
            Self::String => utf8(bytes).map(|_| Reading::Kept(Part::Text))?,
            Self::Bytes => Reading::Kept(Part::Bytes),
            Self::CloudEvents => Reading::Kept(Part::Json(Json::default())),
            Self::Json if side == Side::Key => Reading::of_json(side, read_json(bytes)?),
            Self::Json => Reading::Kept(Part::Json(Json::checked(bytes)?)),
            Self::Int => Reading::Converted(Value::Int(i32::from_be_bytes(bytes.try_into().or(Err(sized(4)))?).into())),
            Self::Long => Reading::Converted(Value::Int(i64::from_be_bytes(bytes.try_into().or(Err(sized(8)))?))),
            Self::Schema(format) => format.read(side, record, bytes, writers)?,
        })
    }

    /// The bytes of a value that is not null.
    pub fn write(&self, value: &Value) -> Result<Vec<u8>, String> {
        let unfit = || format!("it is {}, which does not fit the format {}", value.described(), self.name());
        let whole = || value.whole().ok_or_else(unfit);
        let too_large = |_| format!("it is too large for the format {}", self.name());
        Ok(match (self, value) {
            (Self::CloudEvents, _) => return Err("it is no CloudEvent; make it one with a map's event_type".into()),
            (Self::Json, _) => finite_json(value)?,
            (Self::String, Value::Bytes(bytes)) => utf8(bytes).map_err(|why| why.detail)?.into(),
            (Self::String, _) | (Self::Bytes, Value::String(_)) => value.text().into_owned().into(),
            (Self::Bytes, _) => value.bytes().ok_or_else(unfit)?,
            (Self::Int, _) => i32::try_from(whole()?).map_err(too_large)?.to_be_bytes().into(),
            (Self::Long, _) => i64::try_from(whole()?).map_err(too_large)?.to_be_bytes().into(),
            (Self::Schema(format), _) => format.write(value)?,
        })
    }

    /// True if bytes that are read in this way are in the format already.
    fn takes(&self, part: &Part, bytes: &[u8]) -> bool {
        match (self, part) {
            (Self::Json, Part::Made(value)) => value.is_finite(),
            (Self::Json, Part::Json(_)) => !bytes.starts_with("\u{feff}".as_bytes()),
            (Self::String, Part::Text) => true,
            (Self::Bytes, Part::Text | Part::Bytes | Part::Json(_)) => true,
            _ => false,
        }
    }
}

pub(crate) fn finite_json(value: &Value) -> Result<Vec<u8>, String> {
    value
        .is_finite()
        .then(|| value.json().into())
        .ok_or_else(|| "it holds NaN or an infinity, which JSON cannot".into())
}

impl Reading {
    pub(super) fn of_json(side: Side, value: Value) -> Self {
        // A key goes on as text, without the quotes of a JSON string.
        if side == Side::Key { Self::Converted(value) } else { Self::Kept(Part::Json(value.into())) }
    }
}

impl Formats {
    pub fn has_events(&self) -> bool {
        matches!(self.value, Some(Format::CloudEvents))
    }

    pub fn has_json(&self) -> bool {
        self.value.as_ref().is_some_and(|format| format.name() == "json")
    }

    pub fn is_binary(&self) -> bool {
        self.key.is_binary() || self.value.as_ref().is_some_and(Format::is_binary)
    }

    /// A record as it would be on its topic, given which of its key and its value a person has written as JSON.
    pub fn encode_natural<'r>(
        &self,
        record: &'r Record<'r>,
        is_natural: [bool; 2],
    ) -> Result<Cow<'r, Record<'r>>, String> {
        let mut encoded = Cow::Borrowed(record);
        for (side, format) in [(Side::Key, Some(&self.key)), (Side::Value, self.value.as_ref())] {
            let needs_it =
                |format: &&Format| format.is_binary() && format.name() != "json" && is_natural[side as usize];
            let Some((format, bytes)) = format.filter(needs_it).zip(side.bytes(record)) else { continue };
            // A key that is text has lost its quotes, and may look like other JSON.
            let mut readings =
                read_json(bytes).into_iter().chain((side == Side::Key).then(|| Value::of_text_or_bytes(bytes)));
            let first =
                readings.next().map_or(Err("it is not JSON within the limits".into()), |value| format.write(&value));
            let bytes = first.or_else(|why| readings.next().and_then(|value| format.write(&value).ok()).ok_or(why));
            let bytes = bytes.map_err(|why| format!("its {} cannot be made {}: {why}", side.name(), format.name()))?;
            *if side == Side::Key { &mut encoded.to_mut().key } else { &mut encoded.to_mut().value } =
                Some(bytes.into());
        }
        Ok(encoded)
    }

    /// Each side that has a schema format.
    pub fn schemas(&self) -> impl Iterator<Item = (Side, &SchemaFormat)> {
        let sides = [(Side::Key, Some(&self.key)), (Side::Value, self.value.as_ref())];
        sides.into_iter().filter_map(|(side, format)| Some((side, format?.schema()?)))
    }

    /// The schemas that must be fetched to read a record.
    pub fn schema_ids<'a>(&'a self, record: &'a Record) -> impl Iterator<Item = SchemaId> + 'a {
        self.schemas().filter_map(|(side, format)| format.writer_id(side, record))
    }

    /// Reads a record. With no `writers` there is no registry to ask, and the format's own schema is the writer's.
    pub fn read<'r>(
        &self,
        record: &'r Record<'r>,
        writers: Option<&Writers>,
    ) -> Result<(Cow<'r, Record<'r>>, Contents), Unfit> {
        let (mut plain, mut contents) = (Cow::Borrowed(record), Contents::default());
        match self.key.read(Side::Key, record, writers).map_err(|why| why.of("the key"))? {
            Reading::Kept(part) => contents.key = part,
            Reading::Converted(key) => contents.set_key(plain.to_mut(), key),
        }
        if let Some(format) = self.value.as_ref().filter(|_| !self.has_events()) {
            match format.read(Side::Value, record, writers).map_err(|why| why.of("the value"))? {
                Reading::Kept(part) => contents.value = part,
                Reading::Converted(value) => contents.set_value(plain.to_mut(), value),
            }
        }
        // It would name the schema of bytes that are gone.
        for (side, _) in self.schemas().filter(|(side, _)| record.header(side.header()).is_some()) {
            plain.to_mut().headers.retain(|(name, _)| **name != *side.header().as_bytes());
        }
        Ok((plain, contents))
    }

    /// A record as a sink writes it.
    pub fn write<'r>(
        &self,
        record: &'r Record<'r>,
        contents: &Contents,
        event: Option<&Event>,
    ) -> Result<Cow<'r, Record<'r>>, Unfit> {
        let encoded = |format: &Format, what: &str, value: Value| match value {
            Value::Null => Ok(None),
            value => format.write(&value).map(|bytes| Some(bytes.into())).map_err(|why| {
                let reason = if matches!(format, Format::CloudEvents) { Reason::Malformed } else { Reason::Unwritable };
                Unfit::new(reason, why).of(what)
            }),
        };
        let mut written = Cow::Borrowed(record);
        // A key is text on its way, or bytes that can only be written as they are.
        if !matches!(self.key, Format::String | Format::Bytes) {
            written.to_mut().key = encoded(&self.key, "the key", contents.key(record)?)?;
        }
        match (&self.value, event) {
            (None, _) | (Some(Format::CloudEvents), Some(_)) => {}
            (Some(format), None) if format.takes(&contents.value, record.value().unwrap_or_default()) => {}
            (Some(Format::Bytes), Some(event)) => written.to_mut().unwrap_event(Some(event.data().to_vec().into())),
            (Some(format), _) => {
                let value = encoded(format, "the value", contents.value(record, event)?)?;
                if event.is_some() { written.to_mut().unwrap_event(value) } else { written.to_mut().value = value }
            }
        }
        Ok(written)
    }
}

pub(crate) fn check_limits(record: &Record) -> Result<(), Unfit> {
    if record.headers.len() > MAX_HEADERS {
        let count = record.headers.len();
        return Err(Unfit::new(Reason::TooLarge, format!("it has {count} headers; the limit is {MAX_HEADERS}")));
    }
    let size = record.size();
    if size > MAX_RECORD {
        return Err(Unfit::new(Reason::TooLarge, format!("it takes {size} bytes; the limit is {MAX_RECORD}")));
    }
    Ok(())
}
