//! Reads one partition through a queue of its own, without copying.
//!
//! librdkafka stops fetching a partition whose queue is full, so a task that stops reading pauses its
//! partition and no other.

use std::ffi::{CStr, CString, c_void};
use std::ptr;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll};

use futures_util::task::AtomicWaker;
use rdkafka::bindings as rd;
use rdkafka::types::RDKafkaRespErr::{RD_KAFKA_RESP_ERR__PARTITION_EOF, RD_KAFKA_RESP_ERR_NO_ERROR};
use tokio::sync::OwnedMutexGuard;

use super::ffi::{self, Owned};
use super::{Client, Error};
use crate::record::{Header, Record};
use crate::runtime::{Chunk, Fault, Reader, Records, TaskId};

type Message = Owned<rd::rd_kafka_message_t>;

/// Fields drop in order: the handles before their client, and the turn last.
pub(super) struct PartitionReader {
    queue: Owned<rd::rd_kafka_queue_t>,
    /// A list of just this partition.
    own: Owned<rd::rd_kafka_topic_partition_list_t>,
    topic: Owned<rd::rd_kafka_topic_t>,
    waker: Box<AtomicWaker>,
    name: CString,
    id: TaskId,
    position: i64,
    client: Client,
    _turn: OwnedMutexGuard<()>,
}

/// Messages that librdkafka still holds the bytes of.
pub(super) struct Fetched {
    messages: Vec<Message>,
    position: i64,
    /// The queue had no more.
    pub is_last: bool,
    _client: Client,
}

impl Fetched {
    /// Without the records before an offset.
    pub fn from(mut self, offset: i64) -> Self {
        // SAFETY: each message is live.
        self.messages.retain(|message| unsafe { (*message.get()).offset } >= offset);
        self
    }

    /// Of the values.
    pub fn bytes(&self) -> usize {
        // SAFETY: each message is live.
        self.messages.iter().map(|message| unsafe { (*message.get()).len }).sum()
    }
}

unsafe extern "C" fn wake(_: *mut rd::rd_kafka_t, waker: *mut c_void) {
    // SAFETY: the reader turns this callback off before it drops the waker.
    unsafe { &*waker.cast::<AtomicWaker>() }.wake();
}

impl PartitionReader {
    /// Starts to read. `turn` is the lock that `Client::turn` gives for this partition.
    pub fn start(client: &Client, id: &TaskId, from: i64, turn: OwnedMutexGuard<()>) -> Result<Self, Error> {
        let (name, waker) = (ffi::c_string(&id.topic)?, Box::<AtomicWaker>::default());
        // SAFETY: the reader keeps the client, and `turn` shows that nothing else reads this partition.
        unsafe {
            let topic = ffi::topic(client.native(), &id.topic)?;
            let queue = Owned::new(rd::rd_kafka_queue_new(client.native()), rd::rd_kafka_queue_destroy)?;
            let own = Owned::new(rd::rd_kafka_topic_partition_list_new(1), rd::rd_kafka_topic_partition_list_destroy)?;
            rd::rd_kafka_topic_partition_list_add(own.get(), name.as_ptr(), id.partition);
            if rd::rd_kafka_consume_start_queue(topic.get(), id.partition, from, queue.get()) != 0 {
                ffi::check(rd::rd_kafka_last_error(), String::new)?;
            }
            rd::rd_kafka_queue_cb_event_enable(queue.get(), Some(wake), ptr::from_ref(&*waker).cast_mut().cast());
            Ok(Self {
                queue,
                own,
                topic,
                waker,
                name,
                id: id.clone(),
                position: from,
                client: client.clone(),
                _turn: turn,
            })
        }
    }

    pub fn poll_fetched(&mut self, cx: &mut Context, max: usize) -> Poll<Result<Fetched, Error>> {
        self.waker.register(cx.waker());
        let mut pointers = Vec::with_capacity(max);
        // SAFETY: it writes at most `max` pointers, and says how many. Each is ours to destroy.
        let messages: Vec<Message> = unsafe {
            let count = rd::rd_kafka_consume_batch_queue(self.queue.get(), 0, pointers.as_mut_ptr(), max);
            pointers.set_len(count.max(0).unsigned_abs());
            pointers.into_iter().filter_map(|message| Owned::new(message, rd::rd_kafka_message_destroy).ok()).collect()
        };
        let (is_last, is_empty, before) = (messages.len() < max, messages.is_empty(), self.position);
        let mut records = Vec::with_capacity(messages.len());
        for message in messages {
            // SAFETY: the message is live.
            let (code, offset) = unsafe { ((*message.get()).err, (*message.get()).offset) };
            match code {
                // A fetch may begin before the offset asked for only by a fault, and no record may be given twice.
                RD_KAFKA_RESP_ERR_NO_ERROR if offset < self.position => {}
                RD_KAFKA_RESP_ERR_NO_ERROR => {
                    self.position = offset + 1;
                    records.push(message);
                }
                // Its offset is the partition's stable end, which lies past any trailing marker.
                RD_KAFKA_RESP_ERR__PARTITION_EOF => self.position = self.position.max(offset),
                // SAFETY: the message is live.
                _ => ffi::check(code, || unsafe { ffi::string(rd::rd_kafka_message_errstr(message.get())) })
                    .map_err(|error| error.during(format_args!("reading {}", self.id)))?,
            }
        }
        if is_last {
            self.position = self.position.max(self.past_markers());
        }
        if is_empty && self.position == before {
            return Poll::Pending;
        }
        Poll::Ready(Ok(Fetched { messages: records, position: self.position, is_last, _client: self.client.clone() }))
    }

    /// The offset after the last record or transaction marker that has left the queue, or a negative number. The word that
    /// the partition has ended comes only with the next fetch, which may wait long.
    fn past_markers(&self) -> i64 {
        // SAFETY: both are live, and the list has the one entry that it was made with.
        unsafe {
            rd::rd_kafka_position(self.client.native(), self.own.get());
            (*(*self.own.get()).elems).offset
        }
    }
}

impl Reader for PartitionReader {
    fn poll_chunk(&mut self, cx: &mut Context, max: usize) -> Poll<Result<Box<dyn Chunk>, Fault>> {
        self.poll_fetched(cx, max).map(|fetched| Ok(Box::new(fetched?) as Box<dyn Chunk>))
    }

    fn end(&self) -> Option<i64> {
        let (mut low, mut high) = (-1, -1);
        // SAFETY: it only writes the two numbers.
        unsafe {
            rd::rd_kafka_get_watermark_offsets(
                self.client.native(),
                self.name.as_ptr(),
                self.id.partition,
                &mut low,
                &mut high,
            )
        };
        (high >= 0).then_some(high)
    }
}

/// A reader of a topic that this user may have no right to read.
pub(super) struct Aside(pub PartitionReader);

impl Reader for Aside {
    fn poll_chunk(&mut self, cx: &mut Context, max: usize) -> Poll<Result<Box<dyn Chunk>, Fault>> {
        self.0.poll_fetched(cx, max).map(|fetched| match fetched {
            Ok(fetched) => Ok(Box::new(fetched) as Box<dyn Chunk>),
            Err(error) if error.is_denial() => {
                // A client tells of a partition's denial only once, so the next reader needs a new one.
                self.0.client.lost_all().store(true, Ordering::Relaxed);
                Err(Fault::Failed(error.message))
            }
            Err(error) => Err(error.into()),
        })
    }

    fn end(&self) -> Option<i64> {
        self.0.end()
    }
}

impl Drop for PartitionReader {
    fn drop(&mut self) {
        // SAFETY: both handles are live. Stopping waits for librdkafka's main thread, not for a broker.
        unsafe {
            rd::rd_kafka_queue_cb_event_enable(self.queue.get(), None, ptr::null_mut());
            rd::rd_kafka_consume_stop(self.topic.get(), self.id.partition);
        }
    }
}

impl Chunk for Fetched {
    fn records(&self) -> Records<'_> {
        Box::new(self.messages.iter().map(record))
    }

    fn position(&self) -> i64 {
        self.position
    }
}

fn record(message: &Message) -> (i64, Record<'_>) {
    // SAFETY: it is a fetched record, whose key and value live as long as it does.
    unsafe {
        let timestamp =
            Some(rd::rd_kafka_message_timestamp(message.get(), ptr::null_mut())).filter(|millis| *millis >= 0);
        let raw = &*message.get();
        let key = ffi::slice(raw.key.cast::<u8>(), raw.key_len).map(Into::into);
        let value = ffi::slice(raw.payload.cast::<u8>(), raw.len).map(Into::into);
        (raw.offset, Record { key, value, headers: headers(message), timestamp })
    }
}

/// librdkafka gives each name as a C string, so a name ends at its first NUL.
fn headers(message: &Message) -> Vec<Header<'_>> {
    let mut list = ptr::null_mut();
    // SAFETY: the list, and all in it, lives as long as the message. Each index is below the count.
    unsafe {
        if rd::rd_kafka_message_headers(message.get(), &mut list) != RD_KAFKA_RESP_ERR_NO_ERROR {
            return Vec::new();
        }
        let header = |index| {
            let (mut name, mut value, mut size) = (ptr::null(), ptr::null(), 0);
            rd::rd_kafka_header_get_all(list, index, &mut name, &mut value, &mut size);
            (CStr::from_ptr(name).to_bytes().into(), ffi::slice(value.cast::<u8>(), size).map(Into::into))
        };
        (0..rd::rd_kafka_header_cnt(list)).map(header).collect()
    }
}
