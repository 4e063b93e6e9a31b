//! Reads a fetched message's headers where they lie in the broker's answer.
//!
//! librdkafka's own way copies each header into an allocation of its own, which costs more than all else that is done
//! with an unsigned frame. It has no call that gives the raw bytes, so they are found through its private layout of a
//! message. That is done only with the one version whose layout is written down here; any other takes the usual way.

use std::ffi::{CStr, c_int, c_void};
use std::ptr;
use std::sync::LazyLock;

use rdkafka::bindings as rd;
use rdkafka::types::RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR;

use super::ffi;
use crate::event::Header;

/// librdkafka 2.16.0. After an upgrade, compare `Private` with `rd_kafka_msg_t` in its `rdkafka_msg.h`.
const KNOWN_VERSION: c_int = 0x0210_00ff;

// SAFETY: it only returns a number.
static IS_KNOWN: LazyLock<bool> = LazyLock::new(|| unsafe { rd::rd_kafka_version() } == KNOWN_VERSION);

/// The start of a fetched `rd_kafka_msg_t`.
#[repr(C)]
struct Private {
    public: rd::rd_kafka_message_t,
    link: [*const c_void; 2],
    flags: c_int,
    timestamp_type: c_int,
    timestamp: i64,
    parsed_headers: *const c_void,
    status: c_int,
    broker: i32,
    headers_len: i32,
    headers: *const u8,
}

/// # Safety
/// `message` is a fetched record, not an error, and outlives `'a`.
pub(super) unsafe fn of<'a>(message: *mut rd::rd_kafka_message_t) -> Vec<Header<'a>> {
    // SAFETY: the caller's promise.
    unsafe { raw(message).and_then(parse).unwrap_or_else(|| copied(message)) }
}

/// # Safety
/// As for `of`.
unsafe fn raw<'a>(message: *mut rd::rd_kafka_message_t) -> Option<&'a [u8]> {
    if !*IS_KNOWN {
        return None;
    }
    // SAFETY: in this version each fetched message is the start of a `Private`, and keeps the answer alive.
    unsafe {
        let Private { public, headers_len, headers, .. } = &*message.cast::<Private>();
        // In a record the headers follow the value, so this is false if the layout is not what it is taken for.
        let follow = public.payload.cast::<u8>().wrapping_add(public.len).cast_const() == *headers;
        ffi::slice(*headers, usize::try_from(*headers_len).ok().filter(|_| follow)?)
    }
}

/// Kafka's record format 2: a count, then each name and value after its length. `None` if it is anything else.
fn parse(mut bytes: &[u8]) -> Option<Vec<Header<'_>>> {
    let count = usize::try_from(varint(&mut bytes)?).ok().filter(|count| *count <= bytes.len() / 2)?;
    let mut headers = Vec::with_capacity(count);
    for _ in 0..count {
        let (name, value) = (part(&mut bytes)??, part(&mut bytes)?);
        headers.push((name.into(), value.map(Into::into)));
    }
    Some(headers)
}

/// Bytes after their length, or null.
#[inline(always)]
fn part<'a>(bytes: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    match varint(bytes)? {
        -1 => Some(None),
        len => bytes.split_off(..usize::try_from(len).ok()?).map(Some),
    }
}

/// A zigzag number, seven bits a byte.
#[inline(always)]
fn varint(bytes: &mut &[u8]) -> Option<i64> {
    let mut bits = 0;
    for shift in [0, 7, 14, 21, 28] {
        let byte = *bytes.split_off_first()?;
        bits |= i64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some((bits >> 1) ^ -(bits & 1));
        }
    }
    None
}

/// librdkafka's own reading.
///
/// # Safety
/// As for `of`.
#[cold]
unsafe fn copied<'a>(message: *mut rd::rd_kafka_message_t) -> Vec<Header<'a>> {
    let (mut headers, mut list) = (Vec::new(), ptr::null_mut());
    let (mut name, mut value, mut size) = (ptr::null(), ptr::null(), 0);
    // SAFETY: the list, and all in it, lives as long as the message.
    unsafe {
        if rd::rd_kafka_message_headers(message, &mut list) == RD_KAFKA_RESP_ERR_NO_ERROR {
            while rd::rd_kafka_header_get_all(list, headers.len(), &mut name, &mut value, &mut size)
                == RD_KAFKA_RESP_ERR_NO_ERROR
            {
                let value = ffi::slice(value.cast::<u8>(), size);
                headers.push((CStr::from_ptr(name).to_bytes().into(), value.map(Into::into)));
            }
        }
    }
    headers
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_layout_is_that_of_the_librdkafka_in_use() {
        assert!(*IS_KNOWN, "librdkafka was upgraded, so headers are read the slow way; see KNOWN_VERSION");
    }

    #[test]
    fn null_empty_and_long_values_stay_apart() {
        let bytes = [&b"\x06\x02a\x01\x00\x00\x04b\0\x90\x03"[..], &[7; 200]].concat();
        let wanted: [Header; 3] =
            [(b"a".into(), None), (b"".into(), Some(b"".into())), (b"b\0".into(), Some(vec![7; 200].into()))];
        assert_eq!(parse(&bytes).unwrap(), wanted);
        assert!((0..bytes.len()).all(|cut| parse(&bytes[..cut]).is_none()));
    }

    #[test]
    fn a_count_or_a_length_that_cannot_be_is_refused() {
        for bytes in
            [&b"\x01"[..], b"\xfe\xff\xff\xff\x0f\0\0", b"\x02\x01\0", b"\x02\0\x03", b"\xff\xff\xff\xff\xff\0"]
        {
            assert_eq!(parse(bytes), None, "{bytes:?}");
        }
    }
}
