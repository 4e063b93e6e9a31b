//! What crosses an internal topic: facts in envelopes, packed several to a record.

use serde::{Deserialize, Serialize};

use crate::record::{Origin, Record, RecordLayout, Time, Trace};
use crate::trust::Verdict;

/// A repartition record begins with these two bytes, which no text does, and then its format.
const MAGIC: [u8; 2] = [0xff, b't'];
const PLAIN: u8 = 1;

/// For a step that keeps a time. It goes on with a mark of eight bytes, and each envelope is followed by its stream time.
const TIMED: u8 = 2;
const MARK: std::ops::Range<usize> = 3..11;
const NO_MARK: i64 = i64::MIN;

/// A fact, with all that a processor may ask about the event behind it.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Envelope<'a> {
    pub key: &'a str,
    #[serde(serialize_with = "as_bytes")]
    pub fact: &'a [u8],
    pub input: &'a str,
    pub verdict: Verdict,
    pub time: Option<Time>,
    #[serde(borrow, with = "OriginLayout")]
    pub origin: Origin<'a>,
    pub before_reset: bool,
    pub trace: Option<Trace>,
    pub record: Option<Box<Carried>>,
    #[serde(skip)]
    pub stream_time: Option<Time>,
}

/// The record that a fact was selected from, for its dead letter.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Carried(#[serde(with = "RecordLayout")] pub Record<'static>);

// The layout is here so that it is no part of the public type.
#[derive(Serialize, Deserialize)]
#[serde(remote = "Origin")]
struct OriginLayout<'a> {
    topic: &'a str,
    partition: i32,
    offset: i64,
}

fn as_bytes<S: serde::Serializer>(bytes: &&[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_bytes(bytes)
}

/// The value of one record of a processor's input topic.
#[derive(Debug)]
pub(crate) struct RepartitionRecord {
    pub processor: usize,
    pub partition: i32,
    pub bytes: Vec<u8>,
    pub(super) facts: usize,
}

impl RepartitionRecord {
    /// A task commits whole repartition records, so these bound what one record can set off.
    pub const MAX_FACTS: usize = 64;
    const FULL_BYTES: usize = 128 << 10;

    pub fn new(processor: usize, partition: i32, is_timed: bool) -> Self {
        let mut bytes = Vec::with_capacity(1_024);
        bytes.extend([MAGIC[0], MAGIC[1], if is_timed { TIMED } else { PLAIN }]);
        bytes.extend(is_timed.then_some(NO_MARK.to_be_bytes()).into_iter().flatten());
        Self { processor, partition, bytes, facts: 0 }
    }

    fn is_timed(&self) -> bool {
        Self::has_times(&self.bytes)
    }

    /// True for a record that is of a step that keeps a time.
    pub fn has_times(bytes: &[u8]) -> bool {
        bytes.get(MAGIC.len()) == Some(&TIMED)
    }

    /// Says that the step has reached this time once it has processed the record. All that is earlier must be written.
    pub fn mark(&mut self, time: Time) {
        if self.is_timed() {
            self.bytes[MARK].copy_from_slice(&time.millis().to_be_bytes());
        }
    }

    pub(super) fn is_full(&self) -> bool {
        self.facts >= Self::MAX_FACTS || self.bytes.len() >= Self::FULL_BYTES
    }

    pub fn push(&mut self, envelope: &Envelope) {
        self.facts += 1;
        let written = match self.is_timed() {
            true => postcard::to_io(&(envelope, envelope.stream_time), &mut self.bytes),
            false => postcard::to_io(envelope, &mut self.bytes),
        };
        written.expect("an envelope holds only sized values, and a Vec takes all");
    }

    /// False for a record that no tidemark wrote.
    pub fn is_one(bytes: &[u8]) -> bool {
        bytes.starts_with(&MAGIC)
    }

    /// Hands over the envelopes in a repartition record, and gives its mark.
    pub fn open<'a>(bytes: &'a [u8], mut take: impl FnMut(Envelope<'a>)) -> Result<Option<Time>, String> {
        let (mark, mut rest) = match bytes.strip_prefix(&MAGIC) {
            Some([PLAIN, rest @ ..]) => (None, rest),
            Some([TIMED, rest @ ..]) if let Some((mark, rest)) = rest.split_first_chunk() => {
                (Some(i64::from_be_bytes(*mark)), rest)
            }
            Some([found, ..]) if *found > TIMED => {
                return Err(format!("it has format {found}, and this build reads formats {PLAIN} and {TIMED}"));
            }
            _ => return Err("it is no repartition record".into()),
        };
        while !rest.is_empty() {
            let no_facts = |why| format!("it holds no facts: {why}");
            let mut envelope: Envelope;
            (envelope, rest) = postcard::take_from_bytes(rest).map_err(no_facts)?;
            if mark.is_some() {
                (envelope.stream_time, rest) = postcard::take_from_bytes(rest).map_err(no_facts)?;
            }
            take(envelope);
        }
        Ok(mark.filter(|mark| *mark != NO_MARK).map(Time::from_millis))
    }
}

/// The partition that owns a key: FNV-1a, folded. Stored state depends on it, so it can never change.
pub(crate) fn partition_of(key: &str, partitions: i32) -> i32 {
    let hash = key
        .bytes()
        .fold(0xcbf2_9ce4_8422_2325_u64, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3));
    let mixed = (hash ^ (hash >> 32)).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
    (mixed % u64::from(partitions.max(1).unsigned_abs())) as i32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_that_differ_in_a_digit_spread_evenly() {
        let mut counts = [0; 12];
        (0..12_000).for_each(|n| counts[partition_of(&format!("group-{n}"), 12) as usize] += 1);
        assert!(counts.iter().all(|count| (850..1150).contains(count)), "{counts:?}");
    }

    #[test]
    fn a_record_of_another_format_is_refused() {
        assert!(RepartitionRecord::open(b"\xfft\x03", drop).unwrap_err().contains("format 3"));
        assert!(RepartitionRecord::open(b"\xfft\x02short", drop).is_err());
        assert!(RepartitionRecord::open(b"\xfft\x01junk", drop).is_err());
    }
}
