//! Reads a record as a CloudEvent.

use std::borrow::Cow;
use std::sync::OnceLock;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT;
use serde::Deserialize;

use super::attributes::Attributes;
use super::json::{Canonical, Fault, Scanner, Value};
use super::{Record, Time};
use crate::api::{Reason, Unfit};
use crate::text::clip;

/// The most bytes that a record's key, value and headers may take together.
pub(crate) const MAX_RECORD: usize = 8 << 20;

/// The most headers that a record may have, and the most members that a structured event may.
pub(crate) const MAX_HEADERS: usize = 1_000;

/// A CloudEvent 1.0, read from either Kafka content mode.
#[derive(Debug)]
pub struct Event<'a> {
    record: &'a Record<'a>,
    attributes: Attributes<'a>,
    data: Cow<'a, [u8]>,
    /// The data as standard JSON, if it had to be written again to be read.
    standard: OnceLock<Result<Option<Vec<u8>>, Fault>>,
    time: Option<Time>,
}

impl<'a> Event<'a> {
    /// Reads a record, or says why it holds no event.
    pub(crate) fn decode(record: &'a Record<'a>) -> Result<Self, Unfit> {
        if record.headers.len() > MAX_HEADERS {
            let count = record.headers.len();
            return Err(Unfit::new(Reason::TooLarge, format!("it has {count} headers; the limit is {MAX_HEADERS}")));
        }
        let size = record.size();
        if size > MAX_RECORD {
            return Err(Unfit::new(Reason::TooLarge, format!("it takes {size} bytes; the limit is {MAX_RECORD}")));
        }
        let (attributes, data) = if is_structured(record) { structured(record)? } else { binary(record)? };
        match attributes.get("specversion") {
            Some("1.0") => {}
            Some(other) => return Err(Unfit::malformed(format!("specversion is {:?}, not 1.0", clip(other, 32)))),
            None if is_structured(record) => return Err(Unfit::malformed("attribute specversion is missing")),
            None => {
                return Err(Unfit::malformed(
                    "not a CloudEvent: no header ce_specversion, and no content-type application/cloudevents+json",
                ));
            }
        }
        let required =
            [("id", attributes.get("id")), ("source", attributes.get("source")), ("type", attributes.get("type"))];
        if let Some(name) = required.into_iter().find_map(|(name, value)| value.is_none().then_some(name)) {
            return Err(Unfit::malformed(format!("attribute {name} is missing")));
        }
        let time = match attributes.get("time") {
            Some(time) => Some(time.parse().map_err(|why| Unfit::malformed(format!("attribute time is {why}")))?),
            None => record.timestamp.map(Time::from_millis),
        };
        Ok(Self { record, attributes, data, standard: OnceLock::new(), time })
    }

    /// The record that carried the event.
    pub(crate) fn record(&self) -> &'a Record<'a> {
        self.record
    }

    /// True if the record's value holds the attributes as well as the data.
    pub(crate) fn is_structured(&self) -> bool {
        is_structured(self.record)
    }

    /// The attributes that a signature covers, in its order.
    pub(crate) fn signed_attributes(&self) -> impl Iterator<Item = (&'static str, &str)> {
        self.attributes.signed()
    }

    /// An attribute in its string form, or `None` if it is absent or empty.
    #[inline(always)]
    pub fn attribute(&self, name: &str) -> Option<&str> {
        self.attributes.get(name)
    }

    /// The attribute `id`.
    pub fn id(&self) -> &str {
        self.attribute("id").unwrap_or_default()
    }

    /// The attribute `source`.
    pub fn source(&self) -> &str {
        self.attribute("source").unwrap_or_default()
    }

    /// The attribute `type`.
    #[inline]
    pub fn ty(&self) -> &str {
        self.attribute("type").unwrap_or_default()
    }

    /// The attribute `time`, else the record's timestamp.
    pub fn time(&self) -> Option<Time> {
        self.time
    }

    /// The data's bytes; empty if there is none.
    ///
    /// A signature covers what JSON data means, not its bytes, so read JSON with [`json`](Self::json).
    pub fn data(&self) -> &[u8] {
        &self.data
    }

    /// The data, read as JSON in the way that its signature reads it.
    ///
    /// Of a repeated key the last counts, and no data is `null`. So is a number that is not finite, and a lone
    /// surrogate is U+FFFD.
    pub fn json<'s, T: Deserialize<'s>>(&'s self) -> Result<T, Unfit> {
        let text = str::from_utf8(&self.data).map_err(|_| Unfit::malformed("data is not UTF-8"))?;
        let text = if text.is_empty() { "null" } else { text.trim_start_matches('\u{feff}') };
        let standard = self.standard.get_or_init(|| Canonical::standard(text));
        let standard = standard.as_ref().map_err(|fault| unfit("data", *fault))?;
        serde_json::from_slice(standard.as_deref().unwrap_or(text.as_bytes()))
            .map_err(|error| Unfit::malformed(format!("data: {}", clip(&error.to_string(), 200))))
    }
}

/// The dead letter's cause when `what` is not JSON.
pub(crate) fn unfit(what: &str, fault: Fault) -> Unfit {
    let reason = if fault == Fault::TooDeep { Reason::TooLarge } else { Reason::Malformed };
    Unfit::new(reason, format!("{what} is {fault}"))
}

/// Which header gives the content type.
fn content_type(record: &Record) -> Option<usize> {
    record.headers.iter().rposition(|(name, _)| name.eq_ignore_ascii_case(b"content-type"))
}

fn is_structured(record: &Record) -> bool {
    const PREFIX: &[u8] = b"application/cloudevents";
    let start = content_type(record).and_then(|index| record.headers[index].1.as_deref()?.get(..PREFIX.len()));
    start.is_some_and(|ty| ty.eq_ignore_ascii_case(PREFIX))
}

fn binary<'a>(record: &'a Record<'a>) -> Result<(Attributes<'a>, Cow<'a, [u8]>), Unfit> {
    let attributes = Attributes::of_headers(&record.headers, content_type(record)).map_err(not_utf8)?;
    Ok((attributes, record.value.as_deref().unwrap_or_default().into()))
}

fn structured<'a>(record: &'a Record<'a>) -> Result<(Attributes<'a>, Cow<'a, [u8]>), Unfit> {
    let mut pairs = Vec::with_capacity(16);
    let (mut data, mut data_base64) = (None, None);
    for (name, value) in members(record)? {
        let name = utf8("name", name)?;
        match &*name {
            "data" => data = Some(value).filter(|value| !value.is_null()),
            "data_base64" => data_base64 = Some(value).filter(|value| !value.is_null()),
            _ if value.is_null() => pairs.push((name, "".into())),
            _ if value.is_container() => {
                let name = clip(&name, 64);
                return Err(Unfit::malformed(format!("attribute {name} is not a string, a number or a boolean")));
            }
            _ => {
                let value = utf8(&name, value.text())?;
                pairs.push((name, value));
            }
        }
    }
    let attributes = Attributes::of_pairs(pairs);
    let data = match (data, data_base64) {
        (None, None) => Cow::default(),
        (Some(data), None) if attributes.get("datacontenttype").is_none_or(is_json) => data.raw().into(),
        (Some(data), None) => data.text(),
        (None, Some(encoded)) => {
            let bytes = encoded.string().and_then(|text| STANDARD_PAD_INDIFFERENT.decode(text).ok());
            bytes.ok_or_else(|| Unfit::malformed("data_base64 is not base64"))?.into()
        }
        (Some(_), Some(_)) => return Err(Unfit::malformed("it has both data and data_base64")),
    };
    Ok((attributes, data))
}

/// A name and its value.
type Member<'a> = (Cow<'a, [u8]>, Value<'a>);

/// The members of a structured event, in the order written.
pub(crate) fn members<'a>(record: &'a Record<'a>) -> Result<Vec<Member<'a>>, Unfit> {
    let value = record.value.as_deref().unwrap_or_default();
    let mut scanner = Scanner::new(value.strip_prefix("\u{feff}".as_bytes()).unwrap_or(value));
    match scanner.peek() {
        Some(b'{') => {}
        Some(b'[') => return Err(Unfit::malformed("the value is a list; Kafka's binding has no batches of events")),
        _ => return Err(Unfit::malformed("content-type says structured mode, but the value is not a JSON object")),
    }
    let fault = |fault| unfit("the structured event", fault);
    let mut members = Vec::with_capacity(16);
    let mut more = scanner.open(b'{').map_err(fault)?;
    while more {
        if members.len() == MAX_HEADERS {
            return Err(Unfit::new(Reason::TooLarge, format!("it has more than {MAX_HEADERS} attributes")));
        }
        members.push((scanner.name().map_err(fault)?, scanner.value().map_err(fault)?));
        more = scanner.more(b'{').map_err(fault)?;
    }
    scanner.end().map_err(fault)?;
    Ok(members)
}

/// True for the media types whose data a structured event holds as JSON rather than in a string.
fn is_json(content_type: &str) -> bool {
    let media = content_type.split(';').next().unwrap_or_default().trim();
    media.rsplit(['/', '+']).next().is_some_and(|last| last.eq_ignore_ascii_case("json"))
}

fn utf8<'a>(name: &str, bytes: Cow<'a, [u8]>) -> Result<Cow<'a, str>, Unfit> {
    let text = match bytes {
        Cow::Borrowed(bytes) => str::from_utf8(bytes).ok().map(Cow::Borrowed),
        Cow::Owned(bytes) => String::from_utf8(bytes).ok().map(Cow::Owned),
    };
    text.ok_or_else(|| not_utf8(name))
}

fn not_utf8(name: &str) -> Unfit {
    Unfit::malformed(format!("attribute {} is not UTF-8", clip(name, 64)))
}
