//! Small safe wrappers around librdkafka's pointers.

use std::ffi::{CStr, CString, c_char, c_int};
use std::time::Duration;

use rdkafka::bindings as rd;
use rdkafka::types::{RDKafkaErrorCode, RDKafkaRespErr};

use super::Error;

/// A pointer that is destroyed with this value.
pub(super) struct Owned<T> {
    pointer: *mut T,
    destroy: unsafe extern "C" fn(*mut T),
}

// SAFETY: librdkafka's objects belong to no thread, and those that are shared here (queues, topics) lock themselves.
unsafe impl<T> Send for Owned<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Owned<T> {}

impl<T> Owned<T> {
    /// # Safety
    /// `pointer` is null, or is the caller's to give to `destroy` once.
    pub unsafe fn new(pointer: *mut T, destroy: unsafe extern "C" fn(*mut T)) -> Result<Self, Error> {
        if pointer.is_null() {
            return Err(Error::new(RDKafkaErrorCode::InvalidArgument, "librdkafka refused the request"));
        }
        Ok(Self { pointer, destroy })
    }

    pub fn get(&self) -> *mut T {
        self.pointer
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: `new` was promised this.
        unsafe { (self.destroy)(self.pointer) }
    }
}

pub(super) fn c_string(text: &str) -> Result<CString, Error> {
    CString::new(text).map_err(|_| Error::new(RDKafkaErrorCode::InvalidArgument, format!("{text:?} holds a NUL")))
}

pub(super) fn millis(duration: Duration) -> c_int {
    duration.as_millis().try_into().unwrap_or(c_int::MAX)
}

/// # Safety
/// `text` is null or a C string.
pub(super) unsafe fn string(text: *const c_char) -> String {
    // SAFETY: the caller's promise.
    if text.is_null() { String::new() } else { unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned() }
}

/// # Safety
/// `items` is null, or points to `count` values that outlive `'a`.
pub(super) unsafe fn slice<'a, T>(items: *const T, count: usize) -> Option<&'a [T]> {
    // SAFETY: the caller's promise.
    (!items.is_null()).then(|| unsafe { std::slice::from_raw_parts(items, count) })
}

/// The array that a librdkafka accessor gives.
///
/// # Safety
/// `accessor` sets the count and returns that many values, which outlive `'a`.
pub(super) unsafe fn array<'a, T>(accessor: impl FnOnce(*mut usize) -> *mut T) -> &'a [T] {
    let mut count = 0;
    let items = accessor(&raw mut count);
    // SAFETY: the caller's promise.
    unsafe { slice(items, count) }.unwrap_or_default()
}

/// An error code as a result. `detail` stands for the code's own text if there is one.
pub(super) fn check(code: RDKafkaRespErr, detail: impl FnOnce() -> String) -> Result<(), Error> {
    if code == RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR {
        return Ok(());
    }
    let detail = Some(detail()).filter(|detail| !detail.is_empty());
    // SAFETY: it gives a static string for any code.
    Err(Error::new(code, detail.unwrap_or_else(|| unsafe { string(rd::rd_kafka_err2str(code)) })))
}

/// # Safety
/// `error` is null or a live error, which stays the caller's.
pub(super) unsafe fn check_error(error: *const rd::rd_kafka_error_t) -> Result<(), Error> {
    if error.is_null() {
        return Ok(());
    }
    // SAFETY: the caller's promise.
    unsafe { check(rd::rd_kafka_error_code(error), || string(rd::rd_kafka_error_string(error))) }
}

/// # Safety
/// `error` is null or a live error, which this destroys.
pub(super) unsafe fn take_error(error: *mut rd::rd_kafka_error_t) -> Result<(), Error> {
    // SAFETY: the caller's promise.
    match unsafe { Owned::new(error, rd::rd_kafka_error_destroy) } {
        // SAFETY: it is live until the end of this arm.
        Ok(error) => unsafe { check_error(error.get()) },
        Err(_) => Ok(()),
    }
}

/// A handle on a topic.
///
/// # Safety
/// `client` outlives the handle.
pub(super) unsafe fn topic(client: *mut rd::rd_kafka_t, name: &str) -> Result<Owned<rd::rd_kafka_topic_t>, Error> {
    let c_name = c_string(name)?;
    // SAFETY: the caller's promise; the name is copied.
    unsafe {
        Owned::new(rd::rd_kafka_topic_new(client, c_name.as_ptr(), std::ptr::null_mut()), rd::rd_kafka_topic_destroy)
    }
    .map_err(|error| error.during(format_args!("topic {name}")))
}

/// Ends the process without running exit handlers.
pub(crate) fn exit_now(code: i32) -> ! {
    unsafe extern "C" {
        safe fn _exit(code: c_int) -> !;
    }
    _exit(code)
}
