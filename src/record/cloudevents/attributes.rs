//! An event's attributes, with direct access to those that are signed.

use std::borrow::Cow;

use crate::record::Header;

/// Declares the signed attributes once, both as a list and as a search that folds away for a constant name.
macro_rules! signed {
    ($($slot:literal $name:literal)*) => {
        /// The attributes that a signature covers, in the order in which it covers them.
        pub(crate) const SIGNED: [&str; 20] = [$($name),*];

        #[inline(always)]
        fn slot(name: &[u8]) -> Option<usize> {
            let name = words(name)?;
            $(if name == const { words($name.as_bytes()).expect("it has 2 to 16 bytes") } {
                return Some($slot);
            })*
            None
        }
    };
}

/// A name of 2 to 16 bytes as its start, its end and its length, which are quicker to compare than its bytes.
#[inline(always)]
const fn words(name: &[u8]) -> Option<(u64, u64, usize)> {
    macro_rules! ends {
        ($($word:ty)*) => {$(
            if let (Some(start), Some(end)) = (name.first_chunk(), name.last_chunk()) {
                return Some((<$word>::from_le_bytes(*start) as u64, <$word>::from_le_bytes(*end) as u64, name.len()));
            }
        )*};
    }
    if name.len() <= 16 {
        ends!(u64 u32 u16);
    }
    None
}

signed! {
    0 "agent" 1 "causationid" 2 "correlationid" 3 "datacontenttype" 4 "depth" 5 "final" 6 "groupid" 7 "id" 8 "mode"
    9 "phase" 10 "sequence" 11 "sessionuuid" 12 "source" 13 "specversion" 14 "subject" 15 "submitter"
    16 "submitteriss" 17 "time" 18 "type" 19 "userkey"
}

/// What comes before an attribute's name in binary mode.
pub(super) const PREFIX: &[u8] = b"ce_";

/// A name and its value.
pub(super) type Pair<'a> = (Cow<'a, str>, Cow<'a, str>);

/// Attributes in their string form, with names in lower case. Of a repeated name the last counts, and an empty value is none.
#[derive(Debug)]
pub(super) struct Attributes<'a> {
    all: All<'a>,
    /// For each signed attribute its index in `all`, or one past any.
    signed: [u16; SIGNED.len()],
}

#[derive(Debug)]
enum All<'a> {
    /// The value of each that is an attribute is UTF-8.
    Headers(&'a [Header<'a>]),
    Pairs(Vec<Pair<'a>>),
}

// The callers keep the number of headers or pairs within `MAX_HEADERS`.
impl<'a> Attributes<'a> {
    pub fn of_pairs(pairs: Vec<Pair<'a>>) -> Self {
        let mut signed = [u16::MAX; SIGNED.len()];
        for (index, (name, _)) in (0..).zip(&pairs) {
            slot(name.as_bytes()).into_iter().for_each(|slot| signed[slot] = index);
        }
        Self { all: All::Pairs(pairs), signed }
    }

    /// Those of a record in binary mode, read in place. The header at `content_type` stands in for a missing
    /// `datacontenttype`. `None` if a name has a capital, or a value begins with a quote or is not UTF-8.
    pub fn of_plain_headers(headers: &'a [Header<'a>], content_type: Option<usize>) -> Option<Self> {
        let is_plain = |index: usize| {
            let value = headers[index].1.as_deref().unwrap_or_default();
            str::from_utf8(value).is_ok() && !value.starts_with(b"\"")
        };
        let mut attributes = Self { all: All::Headers(headers), signed: [u16::MAX; SIGNED.len()] };
        for (index, (name, _)) in headers.iter().enumerate() {
            match &**name {
                [b'c', b'e', b'_', name @ ..] if is_plain(index) => match slot(name) {
                    Some(slot) => attributes.signed[slot] = index as u16,
                    None if has_capital(name) => return None,
                    None => {}
                },
                [b'c' | b'C', b'e' | b'E', b'_', ..] => return None,
                _ => {}
            }
        }
        const NAME: &str = "datacontenttype";
        if let Some((slot, index)) = slot(NAME.as_bytes()).zip(content_type)
            && attributes.get(NAME).is_none()
        {
            attributes.signed[slot] = is_plain(index).then_some(index as u16)?;
        }
        Some(attributes)
    }

    #[inline(always)]
    pub fn get(&self, name: &str) -> Option<&str> {
        match slot(name.as_bytes()) {
            Some(slot) => self.at(self.signed[slot].into()),
            None if has_capital(name.as_bytes()) => self.get_in_lower_case(name),
            None => self.at(self.find(name)?),
        }
    }

    #[cold]
    fn get_in_lower_case(&self, name: &str) -> Option<&str> {
        self.get(&name.to_ascii_lowercase())
    }

    pub fn signed(&self) -> impl Iterator<Item = (&'static str, &str)> {
        SIGNED.into_iter().zip(self.signed).filter_map(|(name, index)| Some((name, self.at(index.into())?)))
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        let others: Vec<&str> = match &self.all {
            All::Headers(all) => {
                all.iter().filter_map(|(name, _)| str::from_utf8(name.strip_prefix(PREFIX)?).ok()).collect()
            }
            All::Pairs(pairs) => pairs.iter().map(|(name, _)| &**name).collect(),
        };
        self.signed().map(|(name, _)| name).chain(others)
    }

    #[inline]
    fn find(&self, name: &str) -> Option<usize> {
        match &self.all {
            All::Headers(headers) => headers.iter().rposition(|(own, _)| {
                own.len() == PREFIX.len() + name.len() && own.strip_prefix(PREFIX) == Some(name.as_bytes())
            }),
            All::Pairs(pairs) => pairs.iter().rposition(|(own, _)| own == name),
        }
    }

    /// The value at an index that `signed` or `find` gave.
    #[inline]
    fn at(&self, index: usize) -> Option<&str> {
        let value = match &self.all {
            All::Headers(headers) => str::from_utf8(headers.get(index)?.1.as_deref()?).ok()?,
            All::Pairs(pairs) => &pairs.get(index)?.1,
        };
        Some(value).filter(|value| !value.is_empty())
    }
}

#[inline(always)]
pub(super) fn has_capital(name: &[u8]) -> bool {
    name.iter().any(u8::is_ascii_uppercase)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_signed_name_has_its_slot() {
        for (index, name) in SIGNED.into_iter().enumerate() {
            assert_eq!(slot(name.as_bytes()), Some(index));
            assert_eq!(slot(name.repeat(2).as_bytes()), None);
            for at in 0..name.len() {
                let mut other = name.as_bytes().to_vec();
                other[at] = b'X';
                assert_eq!(slot(&other), None, "{name} at {at}");
            }
        }
    }
}
