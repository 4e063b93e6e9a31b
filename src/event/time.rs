//! Instants and periods, as events and topologies write them.

use std::borrow::Cow;
use std::fmt;
use std::ops::Add;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize};

/// An instant, to the millisecond. It parses and prints as RFC 3339.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Time(i64);

impl Time {
    /// From the year 0 to the end of 9999, less the day that time zones take.
    const RANGE: (i64, i64) = (-62_167_219_200_000, 253_402_207_200_000);

    /// The instant this many milliseconds after 1970, held to the years that RFC 3339 can write.
    pub fn from_millis(millis: i64) -> Self {
        Self(millis.clamp(Self::RANGE.0, Self::RANGE.1))
    }

    /// Milliseconds since 1970.
    pub fn millis(self) -> i64 {
        self.0
    }

    /// The system's clock. Processors use `Context::now` instead.
    pub(crate) fn now() -> Self {
        Self::from_millis(jiff::Timestamp::now().as_millisecond())
    }
}

impl FromStr for Time {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().parse::<jiff::Timestamp>() {
            Ok(time) => Ok(Self::from_millis(time.as_millisecond())),
            Err(_) => Err("not an RFC 3339 time with a zone, such as 2026-12-01T09:00:00Z".into()),
        }
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:.3}", jiff::Timestamp::from_millisecond(self.0).unwrap_or_default())
    }
}

impl Add<Period> for Time {
    type Output = Self;

    fn add(self, period: Period) -> Self {
        Self::from_millis(self.0.saturating_add(period.0))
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

    /// The length in milliseconds.
    pub fn millis(self) -> i64 {
        self.0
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
        let (name, size) = UNITS.iter().find(|(_, size)| self.0 % size == 0).unwrap_or(&UNITS[4]);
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
        assert!("01/12/2026".parse::<Time>().is_err());
    }

    #[test]
    fn a_sum_past_the_calendar_stops_at_its_end() {
        let end = Time::from_millis(i64::MAX) + Period::days(30);
        assert!(end.to_string().starts_with("9999-12-30"));
    }

    #[test]
    fn a_period_needs_a_unit_and_a_length() {
        assert_eq!("48h".parse::<Period>().unwrap().to_string(), "2d");
        for text in ["30", "0s", "-1d", "1w", "99999999999999999d"] {
            assert!(text.parse::<Period>().is_err(), "{text}");
        }
    }
}
