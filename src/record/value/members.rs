//! A JSON object that has been checked whole, and whose members are made into values only when they are read.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use serde::de::{DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};

use super::json::{Limits, Reader};
use super::{MAX_VALUES, Object, Value};

/// With more members than this, each would take too long to find.
const MOST: usize = 64;

/// Each member's name, by its place in the text that the object was read from.
#[derive(Clone, Debug)]
pub(crate) struct Members(Vec<(Range<usize>, Member)>);

#[derive(Clone, Debug)]
enum Member {
    /// A string with no escape.
    Text(Range<usize>),
    Made(Value),
}

impl Members {
    /// `None` for what [`Value::of_json`] must judge: all that is not a plain object, or is not well within the limits.
    pub fn of(text: &str) -> Option<Self> {
        if !text.starts_with('{') || text.len() >= MAX_VALUES {
            return None;
        }
        let (limits, mut parser) = (Limits::default(), serde_json::Deserializer::from_str(text));
        let members = parser.deserialize_map(Whole(One { text, reader: Reader { limits: &limits, depth: 2 } })).ok()?;
        parser.end().ok().map(|()| members)
    }

    /// `bytes` are those of the text.
    pub fn get(&self, bytes: &[u8], name: &str) -> Option<Value> {
        let (_, member) = self.0.iter().rfind(|(own, _)| bytes.get(own.clone()) == Some(name.as_bytes()))?;
        member.value(bytes)
    }

    pub fn whole(&self, bytes: &[u8]) -> Option<Value> {
        let mut object = Object::with_capacity(self.0.len());
        for (name, member) in &self.0 {
            object.insert(text_at(bytes, name)?, member.value(bytes)?);
        }
        Some(Value::Map(Arc::new(object)))
    }
}

impl Member {
    fn value(&self, bytes: &[u8]) -> Option<Value> {
        match self {
            Self::Text(place) => text_at(bytes, place).map(Value::String),
            Self::Made(value) => Some(value.clone()),
        }
    }
}

fn text_at(bytes: &[u8], place: &Range<usize>) -> Option<Arc<str>> {
    str::from_utf8(bytes.get(place.clone())?).ok().map(Arc::from)
}

struct Whole<'a>(One<'a>);

impl<'de> Visitor<'de> for Whole<'_> {
    type Value = Members;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Members, A::Error> {
        let mut members = Vec::with_capacity(12);
        // A name with an escape cannot be borrowed, which is an error here. So is a member that is left unread.
        while members.len() < MOST
            && let Some(name) = entries.next_key::<&str>()?
        {
            members.push((self.0.place(name), entries.next_value_seed(self.0)?));
        }
        Ok(Members(members))
    }
}

/// Reads one member's value.
#[derive(Clone, Copy)]
struct One<'a> {
    text: &'a str,
    /// For what lies within that.
    reader: Reader<'a>,
}

impl One<'_> {
    fn place(&self, part: &str) -> Range<usize> {
        let start = part.as_ptr().addr() - self.text.as_ptr().addr();
        start..start + part.len()
    }
}

impl<'de> DeserializeSeed<'de> for One<'_> {
    type Value = Member;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Member, D::Error> {
        deserializer.deserialize_any(self)
    }
}

macro_rules! made {
    ($($visit:ident($($type:ty)?)),*) => {$(
        fn $visit<E: serde::de::Error>(self $(, given: $type)?) -> Result<Member, E> {
            self.reader.$visit($(given as $type)?).map(Member::Made)
        }
    )*};
}

impl<'de> Visitor<'de> for One<'_> {
    type Value = Member;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.reader.expecting(f)
    }

    made!(visit_unit(), visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64), visit_str(&str));

    fn visit_borrowed_str<E>(self, text: &'de str) -> Result<Member, E> {
        Ok(Member::Text(self.place(text)))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Member, A::Error> {
        self.reader.visit_seq(items).map(Member::Made)
    }

    fn visit_map<A: MapAccess<'de>>(self, entries: A) -> Result<Member, A::Error> {
        self.reader.visit_map(entries).map(Member::Made)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn members_are_those_of_the_whole_value_or_are_left_to_it() {
        let nested = |depth| format!(r#"{{"a":{}1{}}}"#, "[".repeat(depth), "]".repeat(depth));
        let wide = |count| format!("{{{}}}", Vec::from_iter((0..count).map(|it| format!(r#""{it}":1"#))).join(","));
        let read = [r#"{}"#, r#"{"a":"é","":null,"b":"\n","c":-1.5,"a":[{"d":true}],"e":18446744073709551615} "#];
        for text in read.map(String::from).into_iter().chain([nested(99), wide(MOST)]) {
            let (members, Ok(Value::Map(whole))) = (Members::of(&text).unwrap(), Value::of_json(&text)) else {
                panic!()
            };
            assert_eq!(members.whole(text.as_bytes()).unwrap().json(), Value::Map(whole.clone()).json());
            assert!(whole.iter().all(|(name, value)| members.get(text.as_bytes(), name).as_ref() == Some(value)));
            assert_eq!(members.get(text.as_bytes(), "none"), None);
        }
        let left = [r#"{"\u0061":1}"#, r#"{"a":1e999}"#, r#"{"a":"\ud800"}"#, r#"{"a":1}x"#, r#"{"a":1,}"#, "[1]"];
        for text in left.map(String::from).into_iter().chain([nested(100), wide(MOST + 1)]) {
            assert!(Members::of(&text).is_none(), "{text}");
        }
        assert!(Value::of_json(&nested(100)).is_err());
    }
}
