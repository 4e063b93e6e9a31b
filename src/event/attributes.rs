//! An event's attributes, with direct access to those that are signed.

use std::borrow::Cow;

/// Declares the signed attributes once, both as a list and as a `match` that folds away for a constant name.
macro_rules! signed {
    ($($slot:literal $name:literal)*) => {
        /// The attributes that a signature covers, in the order in which it covers them.
        pub(crate) const SIGNED: [&str; 20] = [$($name),*];

        #[inline]
        fn slot(name: &str) -> Option<usize> {
            match name {
                $($name => Some($slot),)*
                _ => None,
            }
        }
    };
}

signed! {
    0 "agent" 1 "causationid" 2 "correlationid" 3 "datacontenttype" 4 "depth" 5 "final" 6 "groupid" 7 "id" 8 "mode"
    9 "phase" 10 "sequence" 11 "sessionuuid" 12 "source" 13 "specversion" 14 "subject" 15 "submitter"
    16 "submitteriss" 17 "time" 18 "type" 19 "userkey"
}

/// Attributes in their string form. Of a repeated name the last counts, and an empty value is none.
#[derive(Debug)]
pub(super) struct Attributes<'a> {
    all: Vec<(Cow<'a, str>, Cow<'a, str>)>,
    /// For each signed attribute its index in `all`, or one past any.
    signed: [u16; SIGNED.len()],
}

impl<'a> Attributes<'a> {
    pub fn with_capacity(capacity: usize) -> Self {
        Self { all: Vec::with_capacity(capacity), signed: [u16::MAX; SIGNED.len()] }
    }

    /// Adds one. The caller keeps their number within `MAX_HEADERS`.
    #[inline]
    pub fn push(&mut self, name: Cow<'a, str>, value: Cow<'a, str>) {
        if let Some(slot) = slot(&name) {
            self.signed[slot] = self.all.len() as u16;
        }
        self.all.push((name, value));
    }

    #[inline]
    pub fn get(&self, name: &str) -> Option<&str> {
        match slot(name) {
            Some(slot) => self.at(self.signed[slot].into()),
            None => self.at(self.all.iter().rposition(|(n, _)| n == name)?),
        }
    }

    pub fn signed(&self) -> impl Iterator<Item = (&'static str, &str)> {
        SIGNED.into_iter().zip(self.signed).filter_map(|(name, index)| Some((name, self.at(index.into())?)))
    }

    #[inline]
    fn at(&self, index: usize) -> Option<&str> {
        self.all.get(index).map(|(_, value)| &**value).filter(|value| !value.is_empty())
    }
}
