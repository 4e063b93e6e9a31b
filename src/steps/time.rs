//! What the steps that use event time share: lateness, and times in the names of fields.

use std::borrow::Cow;

use compact_str::CompactString;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use tidemark::{Context, Incoming, Period, Reason, Time, Unfit};

pub(super) const ZERO: Period = Period::seconds(0);
pub(super) const TICK: Period = Period::milliseconds(1);

/// Far more than any use, and far less than would overflow.
const LONGEST: Period = Period::days(36_500);

/// A period that may be `0s`.
#[derive(Clone, Copy)]
pub(super) struct Margin(pub Period);

impl<'de> Deserialize<'de> for Margin {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let written = serde_json::Value::deserialize(deserializer)?;
        let text = written.as_str().map_or_else(|| written.to_string(), |text| text.trim().to_owned());
        if text.strip_prefix('0').is_some_and(|unit| ["", "ms", "s", "m", "h", "d"].contains(&unit.trim())) {
            return Ok(Self(ZERO));
        }
        text.parse().map(Self).map_err(|why| D::Error::custom(format!("{why}, or 0s")))
    }
}

impl JsonSchema for Margin {
    fn schema_name() -> Cow<'static, str> {
        "Margin".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string", "examples": ["0s", "30s", "5m"]})
    }
}

pub(super) fn check_length(option: &str, period: Period) -> Result<(), String> {
    if period > LONGEST { Err(format!("{option}: {period} is over the limit of {LONGEST}")) } else { Ok(()) }
}

/// Text of 16 bytes that sorts as the time does.
pub(super) fn sortable(millis: i64) -> CompactString {
    let mut digits = [0; 16];
    hex::encode_to_slice((millis.cast_unsigned() ^ 1 << 63).to_be_bytes(), &mut digits).expect("8 bytes are 16 digits");
    str::from_utf8(&digits).expect("digits are text").into()
}

pub(super) fn time_of(incoming: &Incoming) -> Result<Time, Unfit> {
    incoming.time().ok_or_else(|| Unfit::malformed("it has no time; give it a timestamp, or its source a time"))
}

/// How far time has come, for the question whether a record is late.
#[derive(Clone, Copy)]
pub(super) struct Reached {
    pub time: Option<Time>,
    whose: &'static str,
}

impl Reached {
    /// Where a record is read, only its own partition counts.
    pub fn with(incoming: &Incoming) -> Self {
        Self { time: incoming.stream_time(), whose: "its partition" }
    }

    /// The step is further than the record's partition only if that was idle.
    pub fn at(ctx: &Context) -> Self {
        match ctx.step_time() > ctx.stream_time() {
            true => Self { time: ctx.step_time(), whose: "while its partition was idle, the step" },
            false => Self { time: ctx.stream_time(), whose: "its partition" },
        }
    }

    /// Refuses a time that is more than `allowed` behind. `option` is where that is set.
    pub fn admits(self, time: Time, (option, allowed): (&str, Period)) -> Result<(), Unfit> {
        if self.time.is_some_and(|reached| time < reached - allowed) {
            Err(self.late(time, (option, allowed)))
        } else {
            Ok(())
        }
    }

    pub fn late(self, time: Time, (option, allowed): (&str, Period)) -> Unfit {
        let Self { time: reached, whose } = self;
        let reached = reached.unwrap_or(time);
        Unfit::new(
            Reason::Late,
            format!("its time is {time}; {whose} had reached {reached}, and {option} is {allowed}"),
        )
    }
}
