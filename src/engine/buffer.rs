//! Records to produce, laid end to end in a few buffers.
//!
//! A batch lives until its commit and is freed on another thread. As separate records, that would be a
//! dozen cold allocations an event.

use std::borrow::Cow;
use std::sync::Arc;

use crate::record::Record;

/// The length of a null key or value.
const NONE: u32 = u32::MAX;

/// Buffers are all of this size, but for a larger record's. They never grow, so the allocator can use each again.
const BUFFER: usize = 16 << 10;

/// A record to produce.
#[derive(Debug, PartialEq)]
pub(crate) struct Outgoing<'a> {
    pub topic: &'a Arc<str>,
    /// Chosen by the key if unset.
    pub partition: Option<i32>,
    pub record: Record<'a>,
}

#[derive(Debug, Default)]
pub(crate) struct RecordBuffer {
    topics: Vec<Arc<str>>,
    /// For each record: its topic, its partition, its timestamp, and its number of headers.
    heads: Vec<(u32, Option<i32>, Option<i64>, u32)>,
    /// For each record: its key, its value, and each header's name and value, each after its length.
    /// No record lies in two buffers.
    buffers: Vec<Vec<u8>>,
}

impl RecordBuffer {
    pub fn push(&mut self, topic: &Arc<str>, partition: Option<i32>, record: &Record) {
        let index = self.topics.iter().position(|known| Arc::ptr_eq(known, topic)).unwrap_or_else(|| {
            self.topics.push(topic.clone());
            self.topics.len() - 1
        });
        self.heads.push((index as u32, partition, record.timestamp, record.headers.len() as u32));
        let size = record.size();
        let buffer = match self.buffers.last_mut() {
            Some(last) if last.capacity() - last.len() >= size => last,
            _ => self.buffers.push_mut(Vec::with_capacity(size.max(BUFFER))),
        };
        put(buffer, record.key.as_deref());
        put(buffer, record.value.as_deref());
        for (name, value) in &record.headers {
            put(buffer, Some(name));
            put(buffer, value.as_deref());
        }
    }

    /// The records, in the order pushed.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = Outgoing<'_>> {
        let (mut buffers, mut rest) = (self.buffers.iter(), &[][..]);
        self.heads.iter().map(move |&(topic, partition, timestamp, headers)| {
            if rest.is_empty() {
                rest = buffers.next().expect("each record is in a buffer");
            }
            let (key, value) = (take(&mut rest), take(&mut rest));
            let headers = (0..headers).map(|_| (take(&mut rest).unwrap_or_default(), take(&mut rest))).collect();
            Outgoing {
                topic: &self.topics[topic as usize],
                partition,
                record: Record { key, value, headers, timestamp },
            }
        })
    }
}

#[inline]
fn put(buffer: &mut Vec<u8>, part: Option<&[u8]>) {
    buffer.extend_from_slice(&part.map_or(NONE, |part| part.len() as u32).to_ne_bytes());
    buffer.extend_from_slice(part.unwrap_or_default());
}

#[inline]
fn take<'a>(rest: &mut &'a [u8]) -> Option<Cow<'a, [u8]>> {
    let (length, after) = rest.split_first_chunk()?;
    let length = Some(u32::from_ne_bytes(*length)).filter(|length| *length != NONE);
    let (part, after) = after.split_at(length.unwrap_or(0) as usize);
    *rest = after;
    length.map(|_| part.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_of_any_size_come_back_in_order() {
        let sizes = [0, BUFFER / 2, BUFFER / 2, 3 * BUFFER, 1, BUFFER - 32, 0];
        let records = sizes.map(|size| Record { value: Some(vec![size as u8; size].into()), ..Record::default() });
        let (topic, mut buffer) = ("a".into(), RecordBuffer::default());
        records.iter().for_each(|record| buffer.push(&topic, None, record));
        assert!(buffer.iter().map(|one| one.record).eq(records));
    }

    #[test]
    fn null_and_empty_parts_stay_apart() {
        let headers = vec![(b"".into(), None), (b"name".into(), Some(b"".into()))];
        let records = [Record { key: Some(b"".into()), value: None, headers, timestamp: Some(7) }, Record::default()];
        let (topics, mut buffer) = (["a".into(), "b".into()], RecordBuffer::default());
        buffer.push(&topics[0], None, &records[0]);
        buffer.push(&topics[1], Some(3), &records[1]);
        let [first, second] = records;
        let wanted = [
            Outgoing { topic: &topics[0], partition: None, record: first },
            Outgoing { topic: &topics[1], partition: Some(3), record: second },
        ];
        assert_eq!(buffer.iter().collect::<Vec<_>>(), wanted);
    }
}
