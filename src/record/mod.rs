//! Kafka records, apart from any client library, and the formats that they come in.

mod cloudevents;
pub(crate) mod json;
pub(crate) mod lines;
pub(crate) mod platform;
mod time;
mod unfit;

use std::borrow::Cow;

pub use cloudevents::Event;
pub(crate) use cloudevents::{MAX_RECORD, SIGNED, Trace, members};
use serde::{Deserialize, Serialize};
pub use time::{Period, Time};
pub use unfit::{Reason, Unfit};

/// A header. Kafka allows any bytes in either half, and a null value.
pub(crate) type Header<'a> = (Cow<'a, [u8]>, Option<Cow<'a, [u8]>>);

/// A record. Those read from the broker borrow its buffers.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Record<'a> {
    pub key: Option<Cow<'a, [u8]>>,
    pub value: Option<Cow<'a, [u8]>>,
    pub headers: Vec<Header<'a>>,
    /// Milliseconds since 1970. Unset on output, where the producer stamps it.
    pub timestamp: Option<i64>,
}

/// Where a record was read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Origin<'a> {
    pub topic: &'a str,
    pub partition: i32,
    pub offset: i64,
}

impl<'a> Record<'a> {
    /// The value of the last header of this name.
    #[inline]
    pub fn header(&self, name: &str) -> Option<&[u8]> {
        let (_, value) = self.headers.iter().rfind(|(n, _)| **n == *name.as_bytes())?;
        value.as_deref()
    }

    /// Appends a header.
    pub fn push_header(&mut self, name: &'static str, value: impl Into<Vec<u8>>) {
        self.headers.push((name.as_bytes().into(), Some(value.into().into())));
    }

    /// An upper bound on the bytes that the record takes in a Kafka batch.
    pub fn size(&self) -> usize {
        const RECORD_FRAME: usize = 32;
        const HEADER_FRAME: usize = 8;
        let len = |part: &Option<Cow<'a, [u8]>>| part.as_ref().map_or(0, |bytes| bytes.len());
        let headers: usize = self.headers.iter().map(|(n, v)| HEADER_FRAME + n.len() + len(v)).sum();
        RECORD_FRAME + len(&self.key) + len(&self.value) + headers
    }

    /// A copy that borrows nothing.
    pub fn to_static(&self) -> Record<'static> {
        let own = |part: &Option<Cow<'a, [u8]>>| part.as_ref().map(|bytes| bytes.to_vec().into());
        Record {
            key: own(&self.key),
            value: own(&self.value),
            headers: self.headers.iter().map(|(n, v)| (n.to_vec().into(), own(v))).collect(),
            timestamp: self.timestamp,
        }
    }
}
