//! Takes the attributes and the data out of a record, in either Kafka content mode.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT;

use super::attributes::{Attributes, PREFIX, Pair, has_capital};
use super::headers::Headers;
use crate::record::MAX_HEADERS;
use crate::record::Record;
use crate::record::json::{Scanner, SyntaxError, Value};
use crate::record::{Reason, Unfit};
use crate::text::clip;

/// What a record holds, not yet checked to be an event.
pub(super) struct Content<'a> {
    pub attributes: Attributes<'a>,
    pub data: Cow<'a, [u8]>,
    pub is_structured: bool,
}

/// A name and its value.
type Named<'a, V> = (Cow<'a, [u8]>, V);

#[inline]
pub(super) fn read<'a>(record: &'a Record<'a>) -> Result<Content<'a>, Unfit> {
    const STRUCTURED: &[u8] = b"application/cloudevents";
    let headers = Headers::of(record);
    let at = headers.position("content-type");
    let content_type = at.map(|index| headers.value(index)).unwrap_or_default();
    if content_type.get(..STRUCTURED.len()).is_some_and(|start| start.eq_ignore_ascii_case(STRUCTURED)) {
        return structured(members(record)?);
    }
    if headers.get("ce_specversion").is_some() {
        let attributes = match Attributes::of_plain_headers(headers.all, at) {
            Some(attributes) => attributes,
            None => binary(&headers, content_type)?,
        };
        let data = record.value.as_deref().unwrap_or_default().into();
        return Ok(Content { attributes, data, is_structured: false });
    }
    // Some SDKs write structured events without saying so.
    let may_be_structured = content_type.is_empty() || str::from_utf8(&content_type).is_ok_and(is_json);
    match may_be_structured.then(|| members(record)) {
        Some(Ok(members)) if members.iter().any(|(name, _)| name.eq_ignore_ascii_case(b"specversion")) => {
            structured(members)
        }
        Some(Err(cause)) if cause.reason == Reason::TooLarge => Err(cause),
        Some(_) => Err(not_an_event("its value is not a JSON object with a specversion")),
        None => Err(not_an_event("its content-type is neither application/cloudevents+json nor JSON")),
    }
}

fn not_an_event(why_not_structured: &str) -> Unfit {
    Unfit::malformed(format!("not a CloudEvent: it has no header ce_specversion, and {why_not_structured}"))
}

/// The attributes in headers that cannot be read in place.
#[cold]
fn binary<'a>(headers: &Headers<'a>, content_type: Cow<'a, [u8]>) -> Result<Attributes<'a>, Unfit> {
    let is_attribute = |name: &[u8]| {
        name.get(..PREFIX.len()).is_some_and(|start| start.eq_ignore_ascii_case(PREFIX)) && str::from_utf8(name).is_ok()
    };
    let found = headers.all.iter().enumerate().filter(|(_, (name, _))| is_attribute(name));
    let mut found: Vec<Named<usize>> = found.map(|(index, (name, _))| (Cow::from(&**name), index)).collect();
    lower_names(&mut found);
    found.iter_mut().for_each(|(name, _)| *name = name[PREFIX.len()..].to_vec().into());
    let mut pairs = pairs(&found, |name, index| utf8(name, headers.value(*index)))?;
    if headers.get("ce_datacontenttype").is_none() {
        pairs.push(("datacontenttype".into(), utf8("datacontenttype", content_type)?));
    }
    Ok(Attributes::of_pairs(pairs))
}

fn structured<'a>(mut members: Vec<Named<'a, Value<'a>>>) -> Result<Content<'a>, Unfit> {
    lower_names(&mut members);
    let (mut data, mut data_base64) = (None, None);
    members.retain(|(name, value)| {
        match &**name {
            b"data" => data = Some(*value).filter(|value| !value.is_null()),
            b"data_base64" => data_base64 = Some(*value).filter(|value| !value.is_null()),
            _ => return true,
        }
        false
    });
    let attributes = Attributes::of_pairs(pairs(&members, |name, value| match value {
        _ if value.is_null() => Ok("".into()),
        _ if value.is_container() => {
            Err(Unfit::malformed(format!("attribute {} is not a string, a number or a boolean", clip(name, 64))))
        }
        _ => utf8(name, value.text()),
    })?);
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
    Ok(Content { attributes, data, is_structured: true })
}

/// Puts names into lower case. Those that were so already go last, since the last of a name counts.
fn lower_names<V>(named: &mut [Named<V>]) {
    if named.iter().any(|(name, _)| has_capital(name)) {
        named.sort_by_cached_key(|(name, _)| !has_capital(name));
        named.iter_mut().for_each(|(name, _)| name.to_mut().make_ascii_lowercase());
    }
}

/// Each attribute in its string form. A bad value is no fault if a later one takes its place.
fn pairs<'a, V>(
    named: &[Named<'a, V>],
    text: impl Fn(&str, &V) -> Result<Cow<'a, str>, Unfit>,
) -> Result<Vec<Pair<'a>>, Unfit> {
    let mut pairs = Vec::with_capacity(named.len() + 1);
    for (index, (bytes, value)) in named.iter().enumerate() {
        let name = utf8("name", bytes.clone())?;
        match text(&name, value) {
            Ok(value) => pairs.push((name, value)),
            Err(_) if named[index + 1..].iter().any(|(later, _)| later == bytes) => {}
            Err(cause) => return Err(cause),
        }
    }
    Ok(pairs)
}

/// The members of a structured event, in the order written.
pub(crate) fn members<'a>(record: &'a Record<'a>) -> Result<Vec<Named<'a, Value<'a>>>, Unfit> {
    let value = record.value.as_deref().unwrap_or_default();
    let mut scanner = Scanner::new(value.strip_prefix("\u{feff}".as_bytes()).unwrap_or(value));
    match scanner.peek() {
        Some(b'{') => {}
        Some(b'[') => return Err(Unfit::malformed("the value is a list; Kafka's binding has no batches of events")),
        _ => return Err(Unfit::malformed("content-type says structured mode, but the value is not a JSON object")),
    }
    let fault = |fault: SyntaxError| fault.unfit("the structured event");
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
pub(super) fn is_json(content_type: &str) -> bool {
    let media = content_type.split(';').next().unwrap_or_default().trim();
    media.rsplit(['/', '+']).next().is_some_and(|last| last.eq_ignore_ascii_case("json"))
}

fn utf8<'a>(name: &str, bytes: Cow<'a, [u8]>) -> Result<Cow<'a, str>, Unfit> {
    let text = match bytes {
        Cow::Borrowed(bytes) => str::from_utf8(bytes).ok().map(Cow::Borrowed),
        Cow::Owned(bytes) => String::from_utf8(bytes).ok().map(Cow::Owned),
    };
    text.ok_or_else(|| Unfit::malformed(format!("attribute {} is not UTF-8", clip(name, 64))))
}
