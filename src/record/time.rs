//! Instants and periods, as events and topologies write them.

use std::borrow::Cow;
use std::fmt;
use std::ops::{Add, Sub};
use std::str::FromStr;

use jiff::SignedDuration;
use jiff::civil::DateTime;
use jiff::fmt::temporal::Pieces;
use serde::{Deserialize, Deserializer, Serialize};

/// An instant, to the millisecond. It parses and prints as RFC 3339.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Time(i64);

/// Times are counted from it as civil times, since jiff's timestamps end a day before the calendar does.
const EPOCH: DateTime = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);

impl Time {
    /// From the year 0 to the end of 9999.
    const RANGE: (i64, i64) = (-62_167_219_200_000, 253_402_300_799_999);

    /// The first instant of the year 0.
    pub const MIN: Self = Self(Self::RANGE.0);

    /// The last millisecond of 9999.
    pub const MAX: Self = Self(Self::RANGE.1);

    /// The instant this many milliseconds after 1970, held to the years that RFC 3339 can write.
    pub fn from_millis(millis: i64) -> Self {
        Self(millis.clamp(Self::RANGE.0, Self::RANGE.1))
    }

    /// Milliseconds since 1970.
    pub fn millis(self) -> i64 {
        self.0
    }

    /// The system's clock. Processors use `Context::now` instead.
    pub fn now() -> Self {
        Self::from_millis(jiff::Timestamp::now().as_millisecond())
    }
}

/// The nanoseconds since 1970 of RFC 3339 text.
pub(super) fn read_nanos(text: &str) -> Option<i128> {
    let pieces = Pieces::parse(text.trim()).ok()?;
    let local = pieces.date().to_datetime(pieces.time()?).duration_since(EPOCH);
    Some((local - SignedDuration::from_secs(pieces.to_numeric_offset()?.seconds().into())).as_nanos())
}

/// RFC 3339, with no more digits than it takes.
pub(super) fn write_nanos(nanos: i128) -> String {
    let [least, most] = [Time::RANGE.0, Time::RANGE.1 + 1].map(|millis| i128::from(millis) * 1_000_000);
    format!("{}Z", EPOCH.saturating_add(SignedDuration::from_nanos_i128(nanos.clamp(least, most - 1))))
}

impl FromStr for Time {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let millis = read_nanos(text).and_then(|nanos| i64::try_from(nanos / 1_000_000).ok());
        millis
            .map(Self::from_millis)
            .ok_or_else(|| "not an RFC 3339 time with a zone, such as 2026-12-01T09:00:00Z".into())
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:.3}Z", EPOCH.saturating_add(SignedDuration::from_millis(Self::from_millis(self.0).0)))
    }
}

impl Add<Period> for Time {
    type Output = Self;

    fn add(self, period: Period) -> Self {
        Self::from_millis(self.0.saturating_add(period.0))
    }
}

impl Sub<Period> for Time {
    type Output = Self;

    fn sub(self, period: Period) -> Self {
        Self::from_millis(self.0.saturating_sub(period.0))
    }
}

/// A length of time, written in a topology as a number and a unit: `500ms`, `90s`, `15m`, `12h`, `30d`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Period(i64);

const UNITS: [(&str, i64); 5] = [("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1_000), ("ms", 1)];

impl Period {
    /// A period of whole days.
    pub const fn days(days: u32) -> Self {
        Self(days as i64 * 86_400_000)
    }

    /// A period of whole seconds.
    pub const fn seconds(seconds: u32) -> Self {
        Self(seconds as i64 * 1_000)
    }

    /// A period of whole minutes.
    pub const fn minutes(minutes: u32) -> Self {
        Self(minutes as i64 * 60_000)
    }

    /// A period of milliseconds.
    pub const fn milliseconds(millis: u32) -> Self {
        Self(millis as i64)
    }

    /// The length in milliseconds.
    pub fn millis(self) -> i64 {
        self.0
    }

    pub(crate) fn of_millis(millis: i64) -> Self {
        Self(millis)
    }
}

impl FromStr for Period {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let (count, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
        let unit = UNITS.iter().find(|(name, _)| *name == unit.trim());
        let millis = unit.zip(count.parse::<i64>().ok()).and_then(|((_, size), count)| count.checked_mul(*size));
        millis.filter(|millis| *millis > 0).map(Self).ok_or_else(|| {
            format!("{text:?} is not a period; write a number above 0 and one of ms, s, m, h, d, such as 30d")
        })
    }
}

impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let fits = |(_, size): &&(&str, i64)| self.0 % size == 0 && *size <= self.0.max(1_000);
        let (name, size) = UNITS.iter().find(fits).unwrap_or(&UNITS[4]);
        write!(f, "{}{name}", self.0 / size)
    }
}

impl<'de> Deserialize<'de> for Period {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match serde_json::Value::deserialize(deserializer)? {
            serde_json::Value::String(text) => text.parse(),
            other => other.to_string().parse(),
        }
        .map_err(serde::de::Error::custom)
    }
}

impl schemars::JsonSchema for Period {
    fn schema_name() -> Cow<'static, str> {
        "Period".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({"type": "string", "examples": ["90s", "12h", "30d"]})
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_instant_agree() {
        for text in ["2026-12-01T09:00:00Z", "2026-12-01 10:00:00+01:00", "2026-12-01t09:00:00.000000z"] {
            assert_eq!(text.parse::<Time>().unwrap().to_string(), "2026-12-01T09:00:00.000Z");
        }
        for text in ["01/12/2026", "2026-12-01", "2026-12-01T09:00:00"] {
            assert!(text.parse::<Time>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_time_is_written_in_utc_to_the_millisecond_and_reads_back() {
        let (mut rng, last) = (fastrand::Rng::with_seed(1), jiff::Timestamp::MAX.as_second() * 1_000);
        let random = std::iter::repeat_with(|| rng.i64(Time::RANGE.0..last)).take(2_000);
        for millis in random.chain([Time::RANGE.0, last, -1, 0]) {
            let text = format!("{:.3}", jiff::Timestamp::from_millisecond(millis).unwrap());
            assert_eq!((Time(millis).to_string(), text.parse()), (text, Ok(Time(millis))));
        }
        assert!("2026-02-30T09:00:00.000Z".parse::<Time>().is_err());
        assert_eq!("2016-12-31T23:59:60.000Z".parse::<Time>().unwrap().to_string(), "2016-12-31T23:59:59.000Z");
    }

    #[test]
    fn a_sum_past_the_calendar_stops_at_its_end() {
        let end = Time::from_millis(i64::MAX) + Period::days(30);
        assert_eq!(end.to_string(), "9999-12-31T23:59:59.999Z");
    }

    #[test]
    fn the_first_and_the_last_day_of_the_calendar_are_read() {
        for (text, read) in [
            ("9999-12-31T23:59:59Z", "9999-12-31T23:59:59.000Z"),
            ("9999-12-31T00:00:00.001Z", "9999-12-31T00:00:00.001Z"),
            ("9999-12-31T23:59:59.9999999+00:00", "9999-12-31T23:59:59.999Z"),
            ("9999-12-31T23:59:59+01:00", "9999-12-31T22:59:59.000Z"),
            ("9999-12-31T23:59:59-08:00", "9999-12-31T23:59:59.999Z"),
            ("0000-01-01T00:00:00+01:00", "0000-01-01T00:00:00.000Z"),
        ] {
            assert_eq!(text.parse::<Time>().unwrap().to_string(), read);
        }
    }

    #[test]
    fn a_period_needs_a_unit_and_a_length() {
        assert_eq!("48h".parse::<Period>().unwrap().to_string(), "2d");
        for text in ["30", "0s", "-1d", "1w", "99999999999999999d"] {
            assert!(text.parse::<Period>().is_err(), "{text}");
        }
    }
}
