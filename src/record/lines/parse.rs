//! Turns one record line into a record.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use crate::record::json::{Scanner, SyntaxError, Value};
use crate::record::{Formats, Header, Origin, Record};

/// Far above the headers that an event may have, so that too many make a dead letter, as they do on a broker.
const MAX_LINE_HEADERS: usize = 100_000;

/// A record, and where its line says that it lies.
#[derive(Clone, Debug, PartialEq)]
pub struct Line {
    pub(crate) topic: Arc<str>,
    pub(crate) partition: i32,
    /// The line gave its partition, which is otherwise 0.
    pub(crate) names_partition: bool,
    pub(crate) offset: i64,
    pub(crate) record: Record<'static>,
    /// For the key and the value: it is written as the JSON that it means, and not as a string of its bytes.
    pub(crate) is_natural: [bool; 2],
}

impl Line {
    /// The record.
    pub fn record(&self) -> &Record<'static> {
        &self.record
    }

    /// Encodes what is written as JSON, if the line's source has a binary format.
    pub(crate) fn encode(&mut self, formats: &Formats) -> Result<(), String> {
        if let Cow::Owned(record) = formats.encode_natural(&self.record, std::mem::take(&mut self.is_natural))? {
            self.record = record.to_static();
        }
        Ok(())
    }

    /// Where it lies.
    pub fn origin(&self) -> Origin<'_> {
        Origin { topic: &self.topic, partition: self.partition, offset: self.offset }
    }
}

/// Parses lines in order, so that one without an offset gets the next of its partition.
#[derive(Debug, Default)]
pub(crate) struct Parser {
    default_topic: Option<String>,
    /// Each topic's name, which its lines share, and its next offsets.
    topics: BTreeMap<Arc<str>, (Arc<str>, NextOffsets)>,
}

/// By partition.
type NextOffsets = BTreeMap<i32, i64>;

/// The fields of a line that mean something.
#[derive(Default)]
struct Fields<'a> {
    topic: Option<Value<'a>>,
    partition: Option<Value<'a>>,
    offset: Option<Value<'a>>,
    ts: Option<Value<'a>>,
    key: Option<Value<'a>>,
    headers: Option<Vec<Header<'static>>>,
    payload: Option<Value<'a>>,
    payload_base64: Option<Value<'a>>,
    key_base64: Option<Value<'a>>,
    headers_base64: Vec<Header<'static>>,
    /// A field that was probably meant as the payload.
    near_miss: Option<String>,
    specversion: Option<Value<'a>>,
    partitionkey: Option<Value<'a>>,
}

/// What is wrong with a line.
struct Cause(String);

impl From<SyntaxError> for Cause {
    fn from(fault: SyntaxError) -> Self {
        let hint = if fault == SyntaxError::CutShort { "; a record must be on one line (jq -c does that)" } else { "" };
        Self(format!("the line is {fault}{hint}"))
    }
}

impl From<&str> for Cause {
    fn from(cause: &str) -> Self {
        Self(cause.to_owned())
    }
}

impl Parser {
    /// `default_topic` serves bare events and lines that name no topic.
    pub fn new(default_topic: Option<&str>) -> Self {
        Self { default_topic: default_topic.map(str::to_owned), ..Self::default() }
    }

    /// Reads one line, or says why it is not a record.
    pub fn parse(&mut self, line: &[u8]) -> Result<Line, String> {
        self.line(line).map_err(|cause| cause.0)
    }

    fn line(&mut self, line: &[u8]) -> Result<Line, Cause> {
        let fields = Fields::read(line)?;
        if fields.payload.is_none() && fields.specversion.is_some() {
            let topic = self.default_topic.clone().ok_or("a bare CloudEvent needs --topic")?;
            let mut record = Record { key: bytes(fields.partitionkey), ..Record::default() };
            record.value = Some(line.trim_ascii().to_vec().into());
            record.push_header("content-type", "application/cloudevents+json");
            return Ok(self.place(&topic, None, None, record));
        }
        if fields.payload.is_none() && fields.payload_base64.is_none() {
            // It would be a tombstone.
            if let Some(name) = fields.near_miss {
                return Err(Cause(format!("not a record: it has no payload; rename {name:?} to that")));
            }
            if fields.headers.is_none() {
                return Err(r#"not a record: it has no payload and no headers; write {"payload": ...}"#.into());
            }
        }
        let topic = match present(fields.topic) {
            Some(topic) => topic.string().and_then(|name| String::from_utf8(name.into_owned()).ok()),
            None => Some(self.default_topic.clone().ok_or("the record names no topic; add one, or give --topic")?),
        };
        let topic = topic.filter(|topic| !topic.is_empty()).ok_or("topic must be a name")?;
        let partition = whole(fields.partition, 0, "partition must be a whole number from 0")?;
        let offset = whole(fields.offset, 0, "offset must be a whole number from 0")?;
        // Kafka writes -1 for a record without a timestamp.
        let timestamp = whole(fields.ts, -1, "ts must be whole milliseconds since 1970")?.filter(|ts| *ts >= 0);
        let value = match (present(fields.payload_base64), present(fields.payload)) {
            (Some(encoded), _) => Some(base64(&encoded.text(), "payload_base64")?),
            (None, payload) => bytes(payload),
        };
        let key = bytes(fields.key_base64).map(|encoded| base64(&encoded, "key_base64")).transpose()?;
        let mut headers = fields.headers.unwrap_or_default();
        if !fields.headers_base64.is_empty() {
            let exact: BTreeSet<_> = fields.headers_base64.iter().map(|(name, _)| name).collect();
            headers.retain(|(name, _)| !exact.contains(name));
        }
        for (name, encoded) in fields.headers_base64 {
            headers.push((name, encoded.map(|encoded| base64(&encoded, "a value in headers_base64")).transpose()?));
        }
        let record = Record { key: key.or_else(|| bytes(fields.key)), value, headers, timestamp };
        let is_natural = [(fields.key, fields.key_base64), (fields.payload, fields.payload_base64)]
            .map(|(json, exact)| present(exact).is_none() && present(json).is_some_and(|json| json.raw()[0] != b'"'));
        Ok(Line { is_natural, ..self.place(&topic, partition, offset, record) })
    }

    fn place(&mut self, topic: &str, partition: Option<i32>, offset: Option<i64>, record: Record<'static>) -> Line {
        let (topic, offsets) = match self.topics.get_mut(topic) {
            Some(known) => known,
            None => self.topics.entry(topic.into()).or_insert((topic.into(), BTreeMap::new())),
        };
        let (names_partition, partition) = (partition.is_some(), partition.unwrap_or(0));
        let next = offsets.entry(partition).or_default();
        let offset = offset.unwrap_or(*next);
        *next = offset.saturating_add(1).max(*next);
        Line { topic: topic.clone(), partition, names_partition, offset, record, is_natural: [false; 2] }
    }
}

impl<'a> Fields<'a> {
    fn read(line: &'a [u8]) -> Result<Self, Cause> {
        let mut scanner = Scanner::new(line);
        match scanner.peek() {
            Some(b'{') => {}
            Some(b'[') => return Err("a list, not a record; write one object a line (jq -c '.[]' does that)".into()),
            _ => return Err("not a record: each line must be one JSON object, as uncompressed UTF-8".into()),
        }
        let mut fields = Self::default();
        let mut more = scanner.open(b'{')?;
        while more {
            match &*scanner.name()? {
                b"topic" => fields.topic = Some(scanner.value()?),
                b"partition" => fields.partition = Some(scanner.value()?),
                b"offset" => fields.offset = Some(scanner.value()?),
                b"ts" => fields.ts = Some(scanner.value()?),
                b"key" => fields.key = Some(scanner.value()?),
                b"headers" => fields.headers = Some(headers(&mut scanner)?),
                b"payload" => fields.payload = Some(scanner.value()?),
                b"payload_base64" => fields.payload_base64 = Some(scanner.value()?),
                b"key_base64" => fields.key_base64 = Some(scanner.value()?),
                b"headers_base64" => fields.headers_base64 = headers(&mut scanner)?,
                b"partitionkey" => fields.partitionkey = Some(scanner.value()?),
                name if name.eq_ignore_ascii_case(b"specversion") => fields.specversion = Some(scanner.value()?),
                name => {
                    let name = str::from_utf8(name).ok().filter(|name| fields.payload.is_none() && name.len() < 10);
                    let is_near = |name: &&str| *name == "value" || strsim::osa_distance(name, "payload") <= 1;
                    fields.near_miss = fields.near_miss.take().or(name.filter(is_near).map(str::to_owned));
                    scanner.value()?;
                }
            }
            more = scanner.more(b'{')?;
        }
        scanner.end().or(Err("text follows the record; each line must be one JSON object"))?;
        Ok(fields)
    }
}

const HEADER_FORMS: &str = "headers must be [name, value, …], a list of pairs, or an object";

fn headers(scanner: &mut Scanner) -> Result<Vec<Header<'static>>, Cause> {
    let mut headers = Vec::with_capacity(16);
    let bracket = match scanner.peek() {
        Some(bracket @ (b'{' | b'[')) => bracket,
        _ if scanner.value()?.is_null() => return Ok(headers),
        _ => return Err(HEADER_FORMS.into()),
    };
    let mut more = scanner.open(bracket)?;
    while more {
        let (name, value) = if bracket == b'{' {
            (scanner.name()?, scanner.value()?)
        } else {
            let paired = scanner.peek() == Some(b'[');
            if paired && !scanner.open(b'[')? {
                return Err(HEADER_FORMS.into());
            }
            let name = scanner.value()?.string().ok_or(HEADER_FORMS)?;
            let value = if scanner.more(b'[')? { scanner.value()? } else { Err("a header has a name and no value")? };
            if paired && scanner.more(b'[')? {
                return Err(HEADER_FORMS.into());
            }
            (name, value)
        };
        if value.is_container() {
            return Err("a header's value must be a string, a number, a boolean or null".into());
        }
        if headers.len() == MAX_LINE_HEADERS {
            return Err(Cause(format!("the record has more than {MAX_LINE_HEADERS} headers")));
        }
        headers.push((name.into_owned().into(), bytes(Some(value))));
        more = scanner.more(bracket)?;
    }
    Ok(headers)
}

fn base64(encoded: &[u8], what: &str) -> Result<Cow<'static, [u8]>, Cause> {
    STANDARD.decode(encoded).map(Cow::from).map_err(|_| Cause(format!("{what} is not base64")))
}

fn present(value: Option<Value>) -> Option<Value> {
    value.filter(|value| !value.is_null())
}

fn bytes(value: Option<Value>) -> Option<Cow<'static, [u8]>> {
    present(value).map(|value| value.text().into_owned().into())
}

/// A whole number, which spreadsheets and data frames may have quoted or given a `.0`.
fn whole<T: std::str::FromStr + PartialOrd>(value: Option<Value>, least: T, rule: &str) -> Result<Option<T>, Cause> {
    let Some(text) = present(value).map(Value::text) else { return Ok(None) };
    let number = str::from_utf8(text.strip_suffix(b".0").unwrap_or(&text)).ok().and_then(|text| text.parse().ok());
    Ok(Some(number.filter(|number| *number >= least).ok_or(rule)?))
}
