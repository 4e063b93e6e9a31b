//! The window that a result belongs to.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Contents, Event, Format, Formats, Reason, Record, Unfit, Value};

/// A window's bounds, in milliseconds since 1970. It prints as `START/END`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Span {
    /// Its first millisecond.
    pub start: i64,
    /// Its last, or for a tumbling or a hopping window the one after that.
    pub end: i64,
}

impl Span {
    /// The window that a record's headers name.
    pub fn of(record: &Record) -> Option<Self> {
        let bound = |name| str::from_utf8(record.header(name)?).ok()?.parse().ok();
        Some(Self { start: bound("window.start")?, end: bound("window.end")? })
    }

    /// The headers that name it.
    pub fn headers(self) -> [(&'static str, Value); 2] {
        [("window.start", Value::Int(self.start)), ("window.end", Value::Int(self.end))]
    }

    /// The fields that name it.
    pub fn fields(self) -> [(&'static str, Value); 2] {
        [("window_start", Value::Int(self.start)), ("window_end", Value::Int(self.end))]
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}/{}", self.start, self.end)
    }
}

/// A record as a sink with `window_key` writes it.
pub(crate) fn with_window_key(
    formats: Option<&Formats>,
    record: &Record,
    contents: &Contents,
    event: Option<&Event>,
) -> Result<Record<'static>, Unfit> {
    let lacking = || Unfit::new(Reason::Unwritable, "window_key needs the headers window.start and window.end");
    let (span, mut record, mut contents) =
        (Span::of(record).ok_or_else(lacking)?, record.to_static(), contents.clone());
    let suffix = match formats.map(|formats| &formats.key) {
        None | Some(Format::String | Format::Bytes | Format::CloudEvents) => format!("@{span}").into_bytes(),
        Some(Format::Int | Format::Long) => [span.start, span.end].map(i64::to_be_bytes).concat(),
        Some(Format::Json | Format::Schema(_)) => {
            let key = Value::map([("key", contents.key(&record)?)].into_iter().chain(span.fields()));
            contents.set_key(&mut record, key);
            Vec::new()
        }
    };
    if let Some(formats) = formats {
        record = formats.write(&record, &contents, event)?.to_static();
    }
    record.key.get_or_insert_default().to_mut().extend(suffix);
    Ok(record)
}
