//! Aggregates by window.

use std::marker::PhantomData;

use serde::{Deserialize, Serialize};

use super::fold::{Grouped, Own};
use super::{Data, Pure, Stream, Table};
use crate::record::Period;
use crate::steps::aggregate::{Kind, Windows};

/// A kind of window, and its length.
#[derive(Clone, Copy, Debug)]
pub struct Window(Kind);

impl Window {
    /// One after the other, counted from 1970.
    pub fn tumbling(size: Period) -> Self {
        Self::hopping(size, size)
    }

    /// Overlapping. A record may fall into 1,000 at most.
    pub fn hopping(size: Period, every: Period) -> Self {
        Self(Kind::Fixed { size, every })
    }

    /// One that ends with each record, and one that begins just after it.
    pub fn sliding(size: Period) -> Self {
        Self(Kind::Sliding { size })
    }

    /// Runs of records, each at most `gap` from the next.
    pub fn session(gap: Period) -> Self {
        Self(Kind::Session { gap })
    }
}

/// A window's result. Its bounds are milliseconds since 1970.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Windowed<A> {
    /// Its first millisecond.
    pub window_start: i64,
    /// Its last, or for a tumbling or a hopping window the one after that.
    pub window_end: i64,
    /// What its records come to.
    pub value: A,
}

/// A stream's values of the type `V`, by window and in groups with keys of the type `G`.
#[must_use]
pub struct WindowedGroups<'j, G, V>(Grouped<'j>, Windows, PhantomData<fn() -> (G, V)>);

impl<'j, G: Data, V: Data> WindowedGroups<'j, G, V> {
    pub(super) fn new(grouped: Grouped<'j>, Window(kind): Window, grace: Period) -> Self {
        Self(grouped, Windows { kind, grace, is_final: false }, PhantomData)
    }

    fn of<A>(self, name: &str, own: Own) -> WindowResults<'j, G, A> {
        WindowResults { grouped: self.0, windows: self.1, name: name.into(), own, types: PhantomData }
    }

    /// The number of records in each window.
    ///
    /// ```
    /// # use tidemark::{Period, streams::*};
    /// # let job = Job::new("example", "dead-letters");
    /// job.stream(Topic::new("in", Format::<i64>::json()))
    ///     .group_by_key()
    ///     .window(Window::tumbling(Period::seconds(10)), Period::seconds(0))
    ///     .count("counts")
    ///     .finals()
    ///     .map_values(|window| (window.window_start, window.value))
    ///     .to(Topic::new("out", Format::json()));
    /// # let mut driver = tidemark::testing::Driver::of(&job.build()?);
    /// # for (topic, key, second, value) in [("in", "a", 1, "1"), ("in", "a", 4, "2"), ("in", "a", 12, "3")] {
    /// #     let record = tidemark::Record::default().with_time(tidemark::Time::from_millis(second * 1_000));
    /// #     driver.send_record(topic, record.with_key(key).with_value(value))?;
    /// # }
    /// # driver.finish()?;
    /// # let out: Vec<_> = driver.take("out")?.iter().map(|it| format!("{}={}", it.key().unwrap(), it.json())).collect();
    /// // Of a=1 at 1 s, a=2 at 4 s and a=3 at 12 s comes:
    /// assert_eq!(out, ["a=[0,2]", "a=[10000,1]"]);
    /// # Ok::<(), tidemark::Error>(())
    /// ```
    pub fn count(self, name: &str) -> WindowResults<'j, G, i64> {
        self.of(name, Own::count())
    }

    /// Adds each value to those of its tumbling or hopping windows, which begin as the default. Values are added in the
    /// order of their arrival, so a backfill gives the same answer only if that order makes no difference.
    ///
    /// ```
    /// # use tidemark::{Period, streams::*};
    /// # let job = Job::new("example", "dead-letters");
    /// job.stream(Topic::new("in", Format::<i64>::json()))
    ///     .group_by_key()
    ///     .window(Window::tumbling(Period::seconds(10)), Period::seconds(0))
    ///     .aggregate("sums", |sum: &mut i64, number| *sum += number)
    ///     .updates()
    ///     .map_values(|window| window.value)
    ///     .to(Topic::new("out", Format::json()));
    /// # let mut driver = tidemark::testing::Driver::of(&job.build()?);
    /// # for (topic, key, second, value) in [("in", "a", 1, "1"), ("in", "a", 4, "2"), ("in", "a", 12, "3")] {
    /// #     let record = tidemark::Record::default().with_time(tidemark::Time::from_millis(second * 1_000));
    /// #     driver.send_record(topic, record.with_key(key).with_value(value))?;
    /// # }
    /// # driver.finish()?;
    /// # let out: Vec<_> = driver.take("out")?.iter().map(|it| format!("{}={}", it.key().unwrap(), it.json())).collect();
    /// // Of a=1 at 1 s, a=2 at 4 s and a=3 at 12 s comes:
    /// assert_eq!(out, ["a=1", "a=3", "a=3"]);
    /// # Ok::<(), tidemark::Error>(())
    /// ```
    pub fn aggregate<A: Data + Default>(self, name: &str, add: impl Fn(&mut A, V) + Pure) -> WindowResults<'j, G, A> {
        self.of(name, Own::new(add))
    }

    /// As [`aggregate`](Self::aggregate), for windows of any kind. `merge` adds what a later stretch of time has come to.
    ///
    /// ```
    /// # use tidemark::{Period, streams::*};
    /// # let job = Job::new("example", "dead-letters");
    /// job.stream(Topic::new("in", Format::<i64>::json()))
    ///     .group_by_key()
    ///     .window(Window::session(Period::seconds(5)), Period::seconds(0))
    ///     .aggregate_merging("visits", |all: &mut Vec<i64>, number| all.push(number), |all, later| all.extend(later))
    ///     .finals()
    ///     .map_values(|session| session.value)
    ///     .to(Topic::new("out", Format::json()));
    /// # let mut driver = tidemark::testing::Driver::of(&job.build()?);
    /// # for (topic, key, second, value) in [("in", "a", 1, "1"), ("in", "a", 4, "2"), ("in", "a", 12, "3")] {
    /// #     let record = tidemark::Record::default().with_time(tidemark::Time::from_millis(second * 1_000));
    /// #     driver.send_record(topic, record.with_key(key).with_value(value))?;
    /// # }
    /// # driver.finish()?;
    /// # let out: Vec<_> = driver.take("out")?.iter().map(|it| format!("{}={}", it.key().unwrap(), it.json())).collect();
    /// // Of a=1 at 1 s, a=2 at 4 s and a=3 at 12 s comes:
    /// assert_eq!(out, ["a=[1,2]", "a=[3]"]);
    /// # Ok::<(), tidemark::Error>(())
    /// ```
    pub fn aggregate_merging<A: Data + Default>(
        self,
        name: &str,
        add: impl Fn(&mut A, V) + Pure,
        merge: impl Fn(&mut A, A) + Pure,
    ) -> WindowResults<'j, G, A> {
        self.of(name, Own::new(add).merging(merge))
    }
}

/// A table's values of the type `V`, by window and in groups with keys of the type `G`.
#[must_use]
pub struct WindowedRows<'j, G, V>(WindowedGroups<'j, G, V>);

impl<'j, G: Data, V: Data> WindowedRows<'j, G, V> {
    pub(super) fn new(grouped: Grouped<'j>, window: Window, grace: Period) -> Self {
        Self(WindowedGroups::new(grouped, window, grace))
    }

    /// The number of rows in each window.
    pub fn count(self, name: &str) -> WindowResults<'j, G, i64> {
        self.0.count(name)
    }

    /// Adds each row's value to its windows', and subtracts it from those still open when the row changes or leaves.
    ///
    /// ```
    /// # use tidemark::{Period, streams::*};
    /// # let job = Job::new("example", "dead-letters");
    /// let none = Period::seconds(0);
    /// job.stream(Topic::new("in", Format::<i64>::json()))
    ///     .group_by_key()
    ///     .window(Window::tumbling(Period::seconds(10)), none)
    ///     .count("counts")
    ///     .updates()
    ///     .group_by(|_| "all".to_owned())
    ///     .window(Window::tumbling(Period::minutes(1)), none)
    ///     .aggregate("sums", |sum: &mut i64, new| *sum += new.value, |sum, old| *sum -= old.value)
    ///     .finals()
    ///     .map_values(|minute| minute.value)
    ///     .to(Topic::new("out", Format::json()));
    /// # let mut driver = tidemark::testing::Driver::of(&job.build()?);
    /// # for (topic, key, second, value) in [("in", "a", 1, "1"), ("in", "a", 4, "2"), ("in", "a", 12, "3")] {
    /// #     let record = tidemark::Record::default().with_time(tidemark::Time::from_millis(second * 1_000));
    /// #     driver.send_record(topic, record.with_key(key).with_value(value))?;
    /// # }
    /// # driver.finish()?;
    /// # let out: Vec<_> = driver.take("out")?.iter().map(|it| format!("{}={}", it.key().unwrap(), it.json())).collect();
    /// // Of a=1 at 1 s, a=2 at 4 s and a=3 at 12 s comes:
    /// assert_eq!(out, ["all=3"]);
    /// # Ok::<(), tidemark::Error>(())
    /// ```
    pub fn aggregate<A: Data + Default>(
        self,
        name: &str,
        add: impl Fn(&mut A, V) + Pure,
        subtract: impl Fn(&mut A, V) + Pure,
    ) -> WindowResults<'j, G, A> {
        self.0.of(name, Own::new(add).subtracting(subtract))
    }
}

/// An aggregate by window, until it is said when its results are written.
#[must_use]
pub struct WindowResults<'j, G, A> {
    grouped: Grouped<'j>,
    windows: Windows,
    name: String,
    own: Own,
    types: PhantomData<fn() -> (G, A)>,
}

impl<'j, G: Data, A: Data> WindowResults<'j, G, A> {
    /// A table with a row for each key and window, which changes with each record.
    pub fn updates(self) -> Table<'j, G, Windowed<A>> {
        Table::new(self.grouped.aggregate(self.name.as_str().into(), self.own, Some(self.windows)))
    }

    /// A stream with each window once, when it closes.
    pub fn finals(self) -> Stream<'j, G, Windowed<A>> {
        let windows = Windows { is_final: true, ..self.windows };
        Stream::new(self.grouped.aggregate(self.name.as_str().into(), self.own, Some(windows)))
    }
}
