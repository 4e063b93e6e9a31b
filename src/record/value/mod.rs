//! Keys and values as expressions see them, whatever their format.

mod json;
mod members;
mod object;
mod order;
mod stored;

use std::borrow::Cow;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

pub(super) use self::members::Members;
pub use self::object::Object;
use super::{Reason, Time, Unfit, time};

/// The most lists and maps that a value may lie within.
pub(crate) const MAX_DEPTH: usize = 100;

/// The most values that one key or value may hold.
const MAX_VALUES: usize = 1_000_000;

/// A decoded key or value. Clones share their contents.
///
/// Numbers are equal if they are the same number, whatever their kinds. As JSON, bytes are base64, a timestamp is
/// RFC 3339, and a duration is seconds, as in `"1.5s"`. It can be a fact or a field as it is.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub enum Value {
    /// Nothing. As a record's value it is a tombstone.
    #[default]
    Null,
    /// True or false.
    Bool(bool),
    /// A whole number.
    Int(i64),
    /// A whole number with no sign. A format gives one only if it is too large for `Int`.
    Uint(u64),
    /// Any other number.
    Double(f64),
    /// Text.
    String(Arc<str>),
    /// Bytes.
    Bytes(Arc<[u8]>),
    /// Nanoseconds since 1970.
    Timestamp(i128),
    /// Nanoseconds.
    Duration(i128),
    /// Values in order.
    List(Arc<[Value]>),
    /// Values by name.
    Map(Arc<Object>),
}

impl Value {
    /// A map of these entries, in their order.
    pub fn map<N: Into<Arc<str>>>(entries: impl IntoIterator<Item = (N, Value)>) -> Self {
        Self::Map(Arc::new(entries.into_iter().collect()))
    }

    /// True for [`Null`](Self::Null).
    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    /// Its type, as CEL names it.
    pub fn type_name(&self) -> &'static str {
        match self {
            Self::Null => "null_type",
            Self::Bool(_) => "bool",
            Self::Int(_) => "int",
            Self::Uint(_) => "uint",
            Self::Double(_) => "double",
            Self::String(_) => "string",
            Self::Bytes(_) => "bytes",
            Self::Timestamp(_) => "google.protobuf.Timestamp",
            Self::Duration(_) => "google.protobuf.Duration",
            Self::List(_) => "list",
            Self::Map(_) => "map",
        }
    }

    /// Its type in words, such as "a list", for a message that must not quote it.
    pub fn described(&self) -> &'static str {
        match self {
            Self::Null => "null",
            Self::Bool(_) => "a bool",
            Self::Int(_) => "an int",
            Self::Uint(_) => "a uint",
            Self::Double(_) => "a double",
            Self::String(_) => "a string",
            Self::Bytes(_) => "bytes",
            Self::Timestamp(_) => "a timestamp",
            Self::Duration(_) => "a duration",
            Self::List(_) => "a list",
            Self::Map(_) => "a map",
        }
    }

    /// Its JSON, but without the quotes of a string.
    pub fn text(&self) -> Cow<'_, str> {
        match self {
            Self::String(text) => Cow::Borrowed(text),
            Self::Bytes(bytes) => STANDARD.encode(bytes).into(),
            Self::Timestamp(nanos) => time::write_nanos(*nanos).into(),
            Self::Duration(nanos) => seconds(*nanos).into(),
            Self::Double(number) if number.is_nan() => "NaN".into(),
            Self::Double(number) if number.is_infinite() => if *number < 0.0 { "-Infinity" } else { "Infinity" }.into(),
            _ => self.json().into(),
        }
    }

    /// An `Int` or a `Uint`.
    pub fn integer(&self) -> Option<i128> {
        match self {
            Self::Int(number) => Some((*number).into()),
            Self::Uint(number) => Some((*number).into()),
            _ => None,
        }
    }

    /// Any number, perhaps rounded.
    pub fn double(&self) -> Option<f64> {
        if let Self::Double(number) = self { Some(*number) } else { self.integer().map(|number| number as f64) }
    }

    /// An integer, or a double that has no fraction and is within 64 bits.
    pub fn whole(&self) -> Option<i128> {
        match self {
            Self::Double(number) if number.fract() == 0.0 && number.abs() < 2f64.powi(64) => Some(*number as i128),
            _ => self.integer(),
        }
    }

    /// An `Int` if the number fits one, else a `Uint` if it fits that.
    pub fn of_integer(number: i128) -> Option<Self> {
        number.try_into().map(Self::Int).or_else(|_| number.try_into().map(Self::Uint)).ok()
    }

    /// A timestamp, unless it is outside the years 0 to 9999.
    pub(crate) fn of_nanos(nanos: i128) -> Option<Self> {
        let millis = i64::try_from(nanos.div_euclid(1_000_000)).ok()?;
        (Time::from_millis(millis).millis() == millis).then_some(Self::Timestamp(nanos))
    }

    /// The nanoseconds of a timestamp, or of RFC 3339 text.
    pub(crate) fn nanos(&self) -> Option<i128> {
        match self {
            Self::Timestamp(nanos) => Some(*nanos),
            Self::String(text) => time::read_nanos(text),
            _ => None,
        }
    }

    /// The bytes of bytes, of base64 text, or of a list of numbers, which is how serde writes a `Vec<u8>`.
    pub(crate) fn bytes(&self) -> Option<Vec<u8>> {
        match self {
            Self::Bytes(bytes) => Some(bytes.to_vec()),
            Self::String(text) => STANDARD.decode(&**text).ok(),
            Self::List(items) => items.iter().map(|item| item.integer()?.try_into().ok()).collect(),
            _ => None,
        }
    }

    /// False if it holds a number that JSON cannot.
    pub(crate) fn is_finite(&self) -> bool {
        match self {
            Self::Double(number) => number.is_finite(),
            Self::List(items) => items.iter().all(Self::is_finite),
            Self::Map(object) => object.iter().all(|(_, value)| value.is_finite()),
            _ => true,
        }
    }

    /// Text if the bytes are UTF-8, and else the bytes.
    pub(crate) fn of_text_or_bytes(bytes: &[u8]) -> Self {
        str::from_utf8(bytes).map_or_else(|_| Self::Bytes(bytes.into()), Self::from)
    }
}

fn seconds(nanos: i128) -> String {
    let (sign, size) = (if nanos < 0 { "-" } else { "" }, nanos.unsigned_abs());
    let digits = format!("{}.{:09}", size / 1_000_000_000, size % 1_000_000_000);
    format!("{sign}{}s", digits.trim_end_matches('0').trim_end_matches('.'))
}

/// Counts the values that a decoder makes.
#[derive(Default)]
pub(crate) struct Allowance(std::cell::Cell<usize>);

impl Allowance {
    /// Takes one more value, which lies within `depth` lists and maps.
    pub fn take(&self, depth: usize) -> Result<(), Unfit> {
        self.0.set(self.0.get() + 1);
        match depth {
            0..=MAX_DEPTH if self.0.get() <= MAX_VALUES => Ok(()),
            0..=MAX_DEPTH => Err(Unfit::new(Reason::TooLarge, format!("it holds over {MAX_VALUES} values"))),
            _ => Err(Unfit::new(Reason::TooLarge, format!("it is nested more than {MAX_DEPTH} deep"))),
        }
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::String(text.into())
    }
}

impl From<String> for Value {
    fn from(text: String) -> Self {
        Self::String(text.into())
    }
}

impl From<Time> for Value {
    fn from(time: Time) -> Self {
        Self::Timestamp(i128::from(time.millis()) * 1_000_000)
    }
}

impl From<u64> for Value {
    fn from(number: u64) -> Self {
        number.try_into().map_or(Self::Uint(number), Self::Int)
    }
}

impl FromIterator<Value> for Value {
    fn from_iter<I: IntoIterator<Item = Value>>(items: I) -> Self {
        Self::List(items.into_iter().collect())
    }
}
