//! Reads a record as a CloudEvent.

use std::borrow::Cow;
use std::sync::OnceLock;

use serde::Deserialize;

use super::attributes::{Attributes, SIGNED};
use super::modes::{self, Content};
use crate::record::Unfit;
use crate::record::format::check_limits;
use crate::record::json::{self, Oddities, Scanner, SyntaxError};
use crate::record::{Record, Time, Value};
use crate::text::clip;

/// A CloudEvent 1.0, read from either Kafka content mode.
#[derive(Debug)]
pub struct Event<'a> {
    attributes: Attributes<'a>,
    data: Cow<'a, [u8]>,
    is_structured: bool,
    /// The data as standard JSON, if it had to be written again to be read.
    rewritten: OnceLock<Result<Option<String>, SyntaxError>>,
    time: Option<Time>,
}

impl<'a> Event<'a> {
    /// Reads a record, or says why it holds no event.
    pub fn decode(record: &'a Record<'a>) -> Result<Self, Unfit> {
        check_limits(record)?;
        let Content { attributes, data, is_structured } = modes::read(record)?;
        match attributes.get("specversion") {
            Some("1.0") => {}
            Some(other) => return Err(Unfit::malformed(format!("specversion is {:?}, not 1.0", clip(other, 32)))),
            None => return Err(Unfit::malformed("attribute specversion is missing")),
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
        Ok(Self { attributes, data, is_structured, rewritten: OnceLock::new(), time })
    }

    /// True if the record's value holds the attributes as well as the data.
    pub(crate) fn is_structured(&self) -> bool {
        self.is_structured
    }

    /// The attributes that a signature covers, in its order.
    pub(crate) fn signed_attributes(&self) -> impl Iterator<Item = (&'static str, &str)> {
        self.attributes.signed()
    }

    /// True if a signature covers the attribute of this name, which is in lower case.
    pub fn is_signed_attribute(name: &str) -> bool {
        SIGNED.contains(&name)
    }

    /// An attribute in its string form, or `None` if it is absent or empty. Names are read in any letter case.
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
    /// surrogate is U+FFFD. A signature does not cover the order of keys, so those of a signed event come sorted.
    pub fn json<'s, T: Deserialize<'s>>(&'s self) -> Result<T, Unfit> {
        let text = self.text()?;
        let rewritten = self.rewritten.get_or_init(|| json::readable(text, self.is_signed(), Oddities::Replaced));
        let rewritten = rewritten.as_ref().map_err(|fault| fault.unfit("data"))?;
        serde_json::from_str(rewritten.as_deref().unwrap_or(text))
            .map_err(|error| Unfit::malformed(format!("data: {}", clip(&error.to_string(), 200))))
    }

    /// The data for a reader that judges each value alone: one text for all the copies of a signed event.
    pub fn json_text(&self) -> Result<Cow<'_, str>, Unfit> {
        let text = self.text()?;
        // What is not JSON is signed byte for byte, so it has no other copies.
        let rewritten = json::readable(text, self.is_signed(), Oddities::Unreadable).unwrap_or_default();
        Ok(rewritten.map_or(text.into(), Cow::from))
    }

    /// The data as expressions see it: JSON, or if `datacontenttype` names something else, text or bytes.
    pub(crate) fn value(&self) -> Result<Value, Unfit> {
        match self.attribute("datacontenttype").filter(|ty| !modes::is_json(ty) && !self.data.is_empty()) {
            None => self.json(),
            // A signature takes such a type for JSON too, and then covers only what the data means.
            Some(ty) if self.is_signed() && ty.starts_with("application/json") => match self.json_text() {
                Ok(text) if text.trim() == "null" => Ok(Value::Null),
                Ok(text) => Ok(text.as_ref().into()),
                Err(_) => Ok(Value::Bytes(self.data().into())),
            },
            Some(_) => Ok(Value::of_text_or_bytes(self.data())),
        }
    }

    /// The name of each attribute, perhaps more than once.
    pub(crate) fn attribute_names(&self) -> impl Iterator<Item = &str> {
        self.attributes.names()
    }

    /// Whether the data is JSON with `true` at this path. It fails only for data that nests too deep to tell.
    pub fn is_true(&self, path: &[&str]) -> Result<bool, Unfit> {
        // The word has one spelling, and most data lacks it.
        let Some(text) = self.text().ok().filter(|text| text.contains("true")) else { return Ok(false) };
        let mut scanner = Scanner::new(text.as_bytes());
        match scanner.find(path).and_then(|found| scanner.end().map(|()| found)) {
            Ok(found) => Ok(found.is_some_and(|value| value.raw() == b"true")),
            Err(SyntaxError::TooDeep) => Err(SyntaxError::TooDeep.unfit("data")),
            Err(SyntaxError::Unexpected(_) | SyntaxError::CutShort) => Ok(false),
        }
    }

    fn text(&self) -> Result<&str, Unfit> {
        let text = str::from_utf8(&self.data).map_err(|_| Unfit::malformed("data is not UTF-8"))?;
        Ok(if text.is_empty() { "null" } else { text.trim_start_matches('\u{feff}') })
    }

    fn is_signed(&self) -> bool {
        self.attribute("signature").is_some()
    }
}
