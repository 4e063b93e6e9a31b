//! Reads the tree with serde, and words serde's complaints for someone who is editing YAML.

use std::fmt::Display;
use std::slice;

use serde::de::value::{MapAccessDeserializer, StrDeserializer};
use serde::de::{self, DeserializeSeed, Deserializer, Visitor};

use super::{Entry, Node, Problem, Value};
use crate::text::{advice, quote};

impl de::Error for Problem {
    fn custom<T: Display>(message: T) -> Self {
        Self::at(0, message.to_string())
    }

    fn unknown_field(key: &str, keys: &'static [&'static str]) -> Self {
        Self::at(0, format!("unknown key {}; {}", quote(key), advice(key, keys)))
    }

    fn unknown_variant(word: &str, words: &'static [&'static str]) -> Self {
        Self::at(0, format!("unknown value {}; {}", quote(word), advice(word, words)))
    }

    fn missing_field(key: &'static str) -> Self {
        Self::at(0, format!("the key {key} is missing; add it"))
    }
}

impl Node {
    fn unwanted(&self, wanted: impl Display) -> Problem {
        let found = match &self.value {
            Value::Null => "nothing".into(),
            Value::Scalar { text, .. } => quote(text),
            Value::List(_) => "a list".into(),
            Value::Map(_) => "a mapping".into(),
        };
        Problem::at(self.line, format!("expected {wanted}, found {found}"))
    }

    fn text(&self) -> Option<&str> {
        match &self.value {
            Value::Scalar { text, .. } => Some(text),
            _ => None,
        }
    }
}

fn boolean(text: &str) -> Option<bool> {
    text.trim().to_ascii_lowercase().parse().ok()
}

fn float(text: &str) -> Option<f64> {
    text.trim().parse().ok().filter(|number: &f64| number.is_finite())
}

macro_rules! integers {
    ($($method:ident $visit:ident $ty:ty),*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
            let number = self.text().and_then(|text| text.trim().parse::<i128>().ok());
            let number = number.ok_or_else(|| self.unwanted("a whole number"))?;
            let range = || self.unwanted(format_args!("a number from {} to {}", <$ty>::MIN, <$ty>::MAX));
            visitor.$visit(<$ty>::try_from(number).map_err(|_| range())?)
        }
    )*};
}

impl<'de> Deserializer<'de> for &Node {
    type Error = Problem;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        match &self.value {
            Value::Null => visitor.visit_unit(),
            Value::List(_) => self.deserialize_seq(visitor),
            Value::Map(_) => self.deserialize_map(visitor),
            Value::Scalar { text, bare: false } => visitor.visit_str(text),
            Value::Scalar { text, bare: true } => {
                // Only what reads back as written is a number, so that an id such as 007 or 12e3 stays text.
                let exact = |number: &dyn Display| number.to_string() == *text;
                if let Some(truth) = boolean(text) {
                    visitor.visit_bool(truth)
                } else if let Some(number) = text.parse::<u64>().ok().filter(|number| exact(number)) {
                    visitor.visit_u64(number)
                } else if let Some(number) = text.parse::<i64>().ok().filter(|number| exact(number)) {
                    visitor.visit_i64(number)
                } else if let Some(number) = float(text).filter(|_| text.contains('.')) {
                    visitor.visit_f64(number)
                } else {
                    visitor.visit_str(text)
                }
            }
        }
    }

    integers!(
        deserialize_i8 visit_i8 i8, deserialize_i16 visit_i16 i16, deserialize_i32 visit_i32 i32,
        deserialize_i64 visit_i64 i64, deserialize_u8 visit_u8 u8, deserialize_u16 visit_u16 u16,
        deserialize_u32 visit_u32 u32, deserialize_u64 visit_u64 u64
    );

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        visitor.visit_bool(self.text().and_then(boolean).ok_or_else(|| self.unwanted("true or false"))?)
    }

    fn deserialize_f32<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        self.deserialize_f64(visitor)
    }

    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        visitor.visit_f64(self.text().and_then(float).ok_or_else(|| self.unwanted("a number"))?)
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        visitor.visit_str(self.text().ok_or_else(|| self.unwanted("text"))?)
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        self.deserialize_str(visitor)
    }

    fn deserialize_char<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        self.deserialize_str(visitor)
    }

    fn deserialize_identifier<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        self.deserialize_str(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        if matches!(self.value, Value::Null) { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_unit<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        match (&self.value, self.entries().first()) {
            (_, Some(entry)) => Err(Problem::at(entry.line, format!("unknown key {}; remove it", quote(&entry.key)))),
            (Value::Null | Value::Map(_), None) => visitor.visit_unit(),
            _ => Err(self.unwanted("nothing")),
        }
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value, Problem> {
        self.deserialize_unit(visitor)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value, Problem> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        let Value::List(items) = &self.value else { return Err(self.unwanted("a list, such as [a, b]")) };
        visitor.visit_seq(Items(items.iter()))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        match self.value {
            Value::Map(_) | Value::Null => visitor.visit_map(Entries(self.entries())),
            _ => Err(self.unwanted("a mapping of key: value")),
        }
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        keys: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Problem> {
        match self.entries().iter().find(|entry| !keys.contains(&entry.key.as_str())) {
            Some(entry) => Err(<Problem as de::Error>::unknown_field(&entry.key, keys).or_line(entry.line)),
            None => self.deserialize_map(visitor),
        }
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &str,
        words: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Problem> {
        match &self.value {
            Value::Scalar { text, .. } => visitor.visit_enum(StrDeserializer::new(text)),
            Value::Map(entries) if entries.len() == 1 => {
                visitor.visit_enum(MapAccessDeserializer::new(Entries(entries)))
            }
            _ => Err(self.unwanted(format_args!("one of {}", words.join(", ")))),
        }
    }

    serde::forward_to_deserialize_any!(bytes byte_buf tuple tuple_struct ignored_any);
}

struct Items<'a>(slice::Iter<'a, Node>);

impl<'de> de::SeqAccess<'de> for Items<'_> {
    type Error = Problem;

    fn next_element_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<Option<T::Value>, Problem> {
        self.0.next().map(|item| seed.deserialize(item).map_err(|problem| problem.or_line(item.line))).transpose()
    }
}

/// The entries whose values are still to be read.
struct Entries<'a>(&'a [Entry]);

impl<'de> de::MapAccess<'de> for Entries<'_> {
    type Error = Problem;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>, Problem> {
        let Some(entry) = self.0.first() else { return Ok(None) };
        let key = Node { line: entry.line, column: 0, value: Value::Scalar { text: entry.key.clone(), bare: false } };
        seed.deserialize(&key).map(Some).map_err(|problem| problem.or_line(entry.line))
    }

    fn next_value_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<T::Value, Problem> {
        let entry = self.0.split_off_first().ok_or_else(|| Problem::at(0, "a value was read past the last key"))?;
        seed.deserialize(&entry.node).map_err(|problem| problem.or_line(entry.line).under(&entry.key))
    }
}
