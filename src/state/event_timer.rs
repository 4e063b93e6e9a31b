//! Timers in event time. A task keeps them as the fields of one key, named so that they sort by time.

use super::Name;
use crate::record::Time;
use crate::text::hex_digits;

/// The stored key that has a task's event timers.
pub(crate) const EVENT_TIMERS: &str = "\u{ffff}tidemark:timers";

/// The whole value of each field.
const FORMAT: u8 = 1;

/// They are ordered as their fields' names are.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct EventTimer {
    pub at: Time,
    pub key: Name,
    pub name: Name,
}

impl EventTimer {
    /// The field of a timer that is set, or cancelled.
    pub fn field(key: &str, name: &str, at: Time, is_set: bool) -> (Name, Option<Box<[u8]>>) {
        // 13 digits of the time, and 3 of the key's length.
        let start = (at.millis() - Time::MIN.millis()).unsigned_abs() << 12 | key.len() as u64;
        ([hex_digits(start, &mut [0; 16]), key, name].concat().into(), is_set.then(|| [FORMAT].into()))
    }

    /// The time in the name of a field.
    pub fn time(field: &str) -> Option<Time> {
        let since = i64::from_str_radix(field.get(..13)?, 16).ok()?;
        Some(Time::from_millis(Time::MIN.millis() + since))
    }

    pub fn key_and_name(field: &str) -> Option<(&str, &str)> {
        field.get(16..)?.split_at_checked(usize::from_str_radix(field.get(13..16)?, 16).ok()?)
    }

    pub fn read(field: &str, value: &[u8]) -> Result<Self, String> {
        let read = || {
            let (key, name) = Self::key_and_name(field)?;
            Some(Self { at: Self::time(field)?, key: key.into(), name: name.into() })
        };
        read().filter(|_| value == [FORMAT]).ok_or_else(|| format!("an event timer is not of format {FORMAT}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_1_keeps_its_bytes_and_sorts_by_time() {
        let field = |at| EventTimer::field("é", "n", at, true);
        assert_eq!(field(Time::default()), ("0388a6f046000002én".into(), Some([1].into())));
        let times = [Time::MIN, Time::from_millis(-1), Time::default(), Time::MAX];
        assert!(times.map(field).is_sorted());
        for at in times {
            assert_eq!(EventTimer::read(&field(at).0, &[1]), Ok(EventTimer { at, key: "é".into(), name: "n".into() }));
        }
        assert!(EventTimer::read(&field(Time::MIN).0, &[2]).is_err());
    }
}
