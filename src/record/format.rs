//! What a source expects of its records.

use serde::de::IgnoredAny;

use super::{Event, Reason, Record, Unfit};

/// The most bytes that a record's key, value and headers may take together.
pub(crate) const MAX_RECORD: usize = 8 << 20;

/// The most headers that a record may have, and the most members that a structured event may.
pub(crate) const MAX_HEADERS: usize = 1_000;

/// A source's `format`. In all but the first, a record may be a tombstone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Format {
    #[default]
    CloudEvents,
    Json,
    String,
    Bytes,
}

impl Format {
    /// Checks a record, and gives its event if this format has one.
    pub fn decode<'a>(self, record: &'a Record<'a>) -> Result<Option<Event<'a>>, Unfit> {
        if self == Self::CloudEvents {
            return Event::decode(record).map(Some);
        }
        check_limits(record)?;
        match self {
            Self::Json => record.json::<IgnoredAny>().map(|_| None),
            Self::String => record.text().map(|_| None),
            Self::CloudEvents | Self::Bytes => Ok(None),
        }
    }
}

pub(super) fn check_limits(record: &Record) -> Result<(), Unfit> {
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
