//! Values as JSON, and in any other format that names its types.

use std::cell::Cell;
use std::fmt;
use std::sync::Arc;

use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Serialize, Serializer};

use super::object::Name;
use super::stored::Layout;
use super::{Allowance, Object, Value};
use crate::record::Unfit;
use crate::text::clip;

impl Value {
    /// Reads JSON text, within the limits on nesting and count.
    pub(crate) fn of_json(text: &str) -> Result<Self, Unfit> {
        let (limits, mut parser) = (Limits::default(), serde_json::Deserializer::from_str(text));
        let value = Reader { limits: &limits, depth: 0 }.deserialize(&mut parser);
        value.and_then(|value| parser.end().map(|()| value)).map_err(|why| {
            limits.passed.take().unwrap_or_else(|| Unfit::malformed(clip(&format!("it is not JSON: {why}"), 200)))
        })
    }

    /// Its JSON. A number that is not finite is a string there.
    pub(crate) fn json(&self) -> String {
        serde_json::to_string(self).expect("every name is text")
    }
}

impl Serialize for Value {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if !serializer.is_human_readable() {
            return Layout::serialize(self, serializer);
        }
        match self {
            Self::Null => serializer.serialize_unit(),
            Self::Bool(truth) => serializer.serialize_bool(*truth),
            Self::Int(number) => serializer.serialize_i64(*number),
            Self::Uint(number) => serializer.serialize_u64(*number),
            Self::Double(number) if number.is_finite() => serializer.serialize_f64(*number),
            Self::List(items) => items.serialize(serializer),
            Self::Map(object) => object.serialize(serializer),
            Self::Double(_) | Self::String(_) | Self::Bytes(_) | Self::Timestamp(_) | Self::Duration(_) => {
                serializer.serialize_str(&self.text())
            }
        }
    }
}

impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match deserializer.is_human_readable() {
            true => Reader { limits: &Limits::default(), depth: 0 }.deserialize(deserializer),
            false => Layout::deserialize(deserializer),
        }
    }
}

#[derive(Default)]
pub(super) struct Limits {
    allowance: Allowance,
    /// Serde's errors are text, which would lose the reason.
    passed: Cell<Option<Unfit>>,
}

#[derive(Clone, Copy)]
pub(super) struct Reader<'a> {
    pub limits: &'a Limits,
    pub depth: usize,
}

impl<'de> DeserializeSeed<'de> for Reader<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        if let Err(cause) = self.limits.allowance.take(self.depth) {
            let error = de::Error::custom(&cause.detail);
            self.limits.passed.set(Some(cause));
            return Err(error);
        }
        deserializer.deserialize_any(Self { depth: self.depth + 1, ..self })
    }
}

impl<'de> Visitor<'de> for Reader<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a JSON value")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, truth: bool) -> Result<Value, E> {
        Ok(Value::Bool(truth))
    }

    fn visit_i64<E>(self, number: i64) -> Result<Value, E> {
        Ok(Value::Int(number))
    }

    fn visit_u64<E>(self, number: u64) -> Result<Value, E> {
        Ok(number.into())
    }

    fn visit_f64<E>(self, number: f64) -> Result<Value, E> {
        Ok(Value::Double(number))
    }

    fn visit_str<E>(self, text: &str) -> Result<Value, E> {
        Ok(text.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| items.next_element_seed(self).transpose()).collect()
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let mut object = Object::default();
        while let Some((Name(name), value)) = entries.next_entry_seed(std::marker::PhantomData, self)? {
            object.insert(name, value);
        }
        Ok(Value::Map(Arc::new(object)))
    }
}
