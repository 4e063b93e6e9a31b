//! Equality and order of values, as CEL has them.

use std::cmp::Ordering;

use super::Value;

impl PartialEq for Value {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Null, Self::Null) => true,
            (Self::List(a), Self::List(b)) => a[..] == b[..],
            (Self::Map(a), Self::Map(b)) => **a == **b,
            _ => self.compare(other) == Some(Ordering::Equal),
        }
    }
}

impl Value {
    /// The order of two values of one type, or of two numbers. Null, NaN, lists and maps have none.
    pub fn compare(&self, other: &Self) -> Option<Ordering> {
        match (self, other) {
            (Self::Bool(a), Self::Bool(b)) => Some(a.cmp(b)),
            (Self::String(a), Self::String(b)) => Some(a.cmp(b)),
            (Self::Bytes(a), Self::Bytes(b)) => Some(a.cmp(b)),
            (Self::Timestamp(a), Self::Timestamp(b)) | (Self::Duration(a), Self::Duration(b)) => Some(a.cmp(b)),
            // Integers that round to one double are still told apart.
            _ => Some(self.double()?.partial_cmp(&other.double()?)?.then_with(|| self.exact().cmp(&other.exact()))),
        }
    }

    fn exact(&self) -> i128 {
        self.integer().unwrap_or_else(|| self.double().unwrap_or_default() as i128)
    }

    /// Text that sorts as [`compare`](Self::compare) does, for the name of a field. It has no NUL, and its first
    /// letter is the same for values that can be compared.
    pub fn rank(&self) -> Option<String> {
        let signed = |number: i128| number.cast_unsigned() ^ 1 << 127;
        Some(match self {
            Self::Bool(truth) => format!("b{}", u8::from(*truth)),
            Self::String(text) => format!("s{}", text.replace('\u{1}', "\u{1}\u{2}").replace('\0', "\u{1}\u{1}")),
            Self::Bytes(bytes) => format!("y{}", hex::encode(bytes)),
            Self::Timestamp(nanos) => format!("t{:032x}", signed(*nanos)),
            Self::Duration(nanos) => format!("d{:032x}", signed(*nanos)),
            _ => {
                // Adding zero makes -0 into 0.
                let near = self.double().filter(|number| !number.is_nan())? + 0.0;
                let bits = if near < 0.0 { !near.to_bits() } else { near.to_bits() | 1 << 63 };
                format!("n{bits:016x}{:03x}", self.exact() - near as i128 + 0x800)
            }
        })
    }

    /// The same text for values that are equal, and for a number and its digits, which a sink writes alike.
    pub fn key_text(&self) -> String {
        match self {
            Self::String(text) => (**text).into(),
            Self::Int(number) => itoa::Buffer::new().format(*number).into(),
            _ => self.normal().text().into_owned(),
        }
    }

    fn normal(&self) -> Self {
        match self {
            Self::List(items) => items.iter().map(Self::normal).collect(),
            Self::Map(object) => {
                let mut entries: Vec<_> = object.iter().map(|(name, value)| (name.clone(), value.normal())).collect();
                entries.sort_unstable_by(|a, b| a.0.cmp(&b.0));
                Self::map(entries)
            }
            _ => self.whole().and_then(Self::of_integer).unwrap_or_else(|| self.clone()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_sort_as_their_values_do() {
        let big = 1 << 62;
        let doubles = [f64::NEG_INFINITY, -1e300, -1.5, -0.0, 0.0, 0.5, big as f64, 2f64.powi(64), 1e300];
        let ints = [i64::MIN, i64::MIN + 1, -2, 0, 1, big - 1, big, big + 1, i64::MAX];
        let numbers = doubles.map(Value::Double).into_iter().chain(ints.map(Value::Int)).chain([u64::MAX.into()]);
        let texts = ["", "a", "a\0", "a\0b", "a\u{1}", "a\u{2}", "ab", "é"].map(Value::from);
        for kind in [numbers.collect(), texts.to_vec(), [-5, 0, 5].map(Value::Timestamp).to_vec()] {
            for (a, b) in kind.iter().flat_map(|a| kind.iter().map(move |b| (a, b))) {
                let name = |value: &Value| value.rank().unwrap() + "\0row";
                assert_eq!(a.compare(b), Some(name(a).cmp(&name(b))), "{a:?} {b:?}");
            }
        }
        assert!(Value::Int(big + 1) != Value::Double(big as f64) && Value::Int(big) == Value::Double(big as f64));
    }

    #[test]
    fn equal_keys_have_one_text() {
        let text = |json| Value::of_json(json).unwrap().key_text();
        assert_eq!(text(r#"{"b": 1.0, "a": [2]}"#), text(r#"{"a": [2.0], "b": 1}"#));
        assert_eq!([text("7"), text("\"7\""), text("7.5")], ["7", "7", "7.5"]);
    }
}
