//! The kinds of window, and when each closes.

use std::fmt;

use schemars::JsonSchema;
use serde::Deserialize;
use tidemark::{Period, Span, Time, Unfit};

use super::super::time::{Reached, TICK, ZERO, check_length};

/// The most hopping windows that one record falls into.
const MAX_HOPS: i64 = 1_000;

/// A window of time. Give one kind.
#[derive(Deserialize, JsonSchema)]
#[schemars(rename = "Window", deny_unknown_fields)]
pub(super) struct Written {
    /// Windows of this length, one after the other.
    tumbling: Option<Period>,
    /// Windows of this length that overlap.
    hopping: Option<Period>,
    /// How far apart hopping windows begin.
    every: Option<Period>,
    /// A window of this length for each set of records that fit in one.
    sliding: Option<Period>,
    /// Runs of records, each at most this far from the next.
    session: Option<Period>,
}

impl Written {
    pub fn kind(self) -> Result<Kind, String> {
        match [self.tumbling, self.hopping, self.every, self.sliding, self.session] {
            [Some(size), None, None, None, None] => Ok(Kind::Fixed { size, every: size }),
            [None, Some(size), Some(every), None, None] => Ok(Kind::Fixed { size, every }),
            [None, None, None, Some(size), None] => Ok(Kind::Sliding { size }),
            [None, None, None, None, Some(gap)] => Ok(Kind::Session { gap }),
            _ => {
                Err("window: write one of {tumbling: 5m}, {hopping: 5m, every: 1m}, {sliding: 5m} and {session: 5m}"
                    .into())
            }
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Kind {
    /// Tumbling or hopping.
    Fixed {
        size: Period,
        every: Period,
    },
    Sliding {
        size: Period,
    },
    Session {
        gap: Period,
    },
}

/// As a file has it.
impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Fixed { size, every } if size == every => write!(f, "{{tumbling: {size}}}"),
            Self::Fixed { size, every } => write!(f, "{{hopping: {size}, every: {every}}}"),
            Self::Sliding { size } => write!(f, "{{sliding: {size}}}"),
            Self::Session { gap } => write!(f, "{{session: {gap}}}"),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Windows {
    pub kind: Kind,
    pub grace: Period,
    /// Each is written once, when it closes.
    pub is_final: bool,
}

impl Windows {
    pub(super) fn check(&self, reads_table: bool) -> Result<(), String> {
        let (Kind::Fixed { size, .. } | Kind::Sliding { size } | Kind::Session { gap: size }) = self.kind;
        check_length("window", size).and(check_length("grace", self.grace))?;
        match self.kind {
            _ if size == ZERO => Err("window: its length must be above 0".into()),
            Kind::Fixed { every, .. } if every == ZERO || every > size => {
                Err("window: every must be above 0 and at most the length, or some records would have no window".into())
            }
            Kind::Fixed { every, .. } if size.millis() > every.millis() * MAX_HOPS => {
                Err(format!("window: a record would fall into over {MAX_HOPS} windows; make every longer"))
            }
            Kind::Sliding { .. } | Kind::Session { .. } if reads_table => {
                Err("window: sliding and session windows take streams; put a step of type stream after a table, \
                 or give earlier windows emit: final"
                    .into())
            }
            _ => Ok(()),
        }
    }

    /// The time of a window's result: its last millisecond.
    pub(super) fn time(&self, span: Span) -> Time {
        Time::from_millis(span.end - i64::from(matches!(self.kind, Kind::Fixed { .. })))
    }

    /// The first time of the step at which only a late record could change it.
    pub(super) fn closes_at(&self, span: Span) -> Time {
        self.time(span) + self.gap() + self.grace + TICK
    }

    fn gap(&self) -> Period {
        if let Kind::Session { gap } = self.kind { gap } else { ZERO }
    }

    /// The tumbling or hopping windows that have a time in them, and are open when this is reached.
    pub(super) fn spans(&self, time: Time, reached: Option<Time>) -> Vec<Span> {
        let Kind::Fixed { size, every } = self.kind else { return Vec::new() };
        let first = self.first_ending_after(reached.map_or(time, |reached| time.max(reached - self.grace)));
        let starts = (first.start..=time.millis()).step_by(every.millis().unsigned_abs() as usize);
        starts.map(|start| Span { start, end: start + size.millis() }).collect()
    }

    fn first_ending_after(&self, time: Time) -> Span {
        let Kind::Fixed { size, every } = self.kind else { return Span { start: time.millis(), end: time.millis() } };
        let start = ((time.millis() - size.millis()).div_euclid(every.millis()) + 1) * every.millis();
        Span { start, end: start + size.millis() }
    }

    /// Refuses a record that no window takes.
    pub(super) fn admits(&self, time: Time, reached: Reached) -> Result<(), Unfit> {
        match self.kind {
            Kind::Fixed { .. } if self.spans(time, reached.time).is_empty() => {
                Err(reached.late(time, ("grace", self.grace)))
            }
            Kind::Fixed { .. } => Ok(()),
            Kind::Sliding { .. } | Kind::Session { .. } => reached.admits(time, ("grace", self.grace)),
        }
    }

    pub(super) fn earliest_result(&self, time: Time) -> Time {
        self.time(self.first_ending_after(time - self.grace))
    }

    /// Until an open session closes, a record can delete it.
    pub(super) fn earliest_timer_result(&self, at: Time) -> Option<Time> {
        (self.is_final || matches!(self.kind, Kind::Session { .. })).then(|| at - TICK - self.grace - self.gap())
    }
}
