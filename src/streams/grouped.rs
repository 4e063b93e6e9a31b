//! Aggregates.

use std::marker::PhantomData;

use super::convert::Closure;
use super::fold::{Grouped, Own};
use super::job::Port;
use super::{Data, Pure, Table, Window, WindowedGroups, WindowedRows};
use crate::record::{Period, Value};

/// The name of a step's state, which must stay the same when the program is edited. Text converts into one.
#[derive(Clone, Debug)]
pub struct Store {
    pub(super) name: String,
    pub(super) retention: Option<Period>,
}

impl Store {
    /// One that forgets what has not changed for this long, by the clock.
    pub fn with_retention(name: &str, retention: Period) -> Self {
        Self { name: name.into(), retention: Some(retention) }
    }
}

impl From<&str> for Store {
    fn from(name: &str) -> Self {
        Self { name: name.into(), retention: None }
    }
}

/// A stream's values of the type `V`, in groups with keys of the type `G`.
#[must_use]
pub struct GroupedStream<'j, G, V>(Grouped<'j>, PhantomData<fn() -> (G, V)>);

impl<'j, G: Data, V: Data> GroupedStream<'j, G, V> {
    pub(super) fn new(port: Port<'j>, by: Closure<Value>) -> Self {
        Self(Grouped { port, by }, PhantomData)
    }

    /// The number of records in each group.
    ///
    /// ```
    /// # use tidemark::streams::*;
    /// # let job = Job::new("example", "dead-letters");
    /// job.stream(Topic::new("in", Format::<i64>::json()))
    ///     .group_by_key()
    ///     .count("counts")
    ///     .to(Topic::new("out", Format::json()));
    /// # let mut driver = tidemark::testing::Driver::of(&job.build()?);
    /// # for (key, value) in [("a", "1"), ("b", "2"), ("a", "3")] {
    /// #     driver.send_record("in", tidemark::Record::default().with_key(key).with_value(value))?;
    /// # }
    /// # let out: Vec<_> = driver.take("out")?.iter().map(|it| format!("{}={}", it.key().unwrap(), it.json())).collect();
    /// // Of a=1, b=2, a=3 comes:
    /// assert_eq!(out, ["a=1", "b=1", "a=2"]);
    /// # Ok::<(), tidemark::Error>(())
    /// ```
    pub fn count(self, store: impl Into<Store>) -> Table<'j, G, i64> {
        Table::new(self.0.aggregate(store.into(), Own::count(), None))
    }

    /// Adds each value to its group's, which begins as the default. Values are added in the order of their arrival.
    ///
    /// ```
    /// # use tidemark::streams::*;
    /// # let job = Job::new("example", "dead-letters");
    /// job.stream(Topic::new("in", Format::<i64>::json()))
    ///     .group_by_key()
    ///     .aggregate("all", |all: &mut Vec<i64>, number| all.push(number))
    ///     .to(Topic::new("out", Format::json()));
    /// # let mut driver = tidemark::testing::Driver::of(&job.build()?);
    /// # for (key, value) in [("a", "1"), ("b", "2"), ("a", "3")] {
    /// #     driver.send_record("in", tidemark::Record::default().with_key(key).with_value(value))?;
    /// # }
    /// # let out: Vec<_> = driver.take("out")?.iter().map(|it| format!("{}={}", it.key().unwrap(), it.json())).collect();
    /// // Of a=1, b=2, a=3 comes:
    /// assert_eq!(out, ["a=[1]", "b=[2]", "a=[1,3]"]);
    /// # Ok::<(), tidemark::Error>(())
    /// ```
    pub fn aggregate<A: Data + Default>(
        self,
        store: impl Into<Store>,
        add: impl Fn(&mut A, V) + Pure,
    ) -> Table<'j, G, A> {
        Table::new(self.0.aggregate(store.into(), Own::new(add), None))
    }

    /// Groups them by window too. A record may be `grace` behind the latest time of its partition.
    pub fn window(self, window: Window, grace: Period) -> WindowedGroups<'j, G, V> {
        WindowedGroups::new(self.0, window, grace)
    }
}

/// A table's values of the type `V`, in groups with keys of the type `G`. A group that is left empty is deleted.
#[must_use]
pub struct GroupedTable<'j, G, V>(Grouped<'j>, PhantomData<fn() -> (G, V)>);

impl<'j, G: Data, V: Data> GroupedTable<'j, G, V> {
    pub(super) fn new(port: Port<'j>, by: Closure<Value>) -> Self {
        Self(Grouped { port, by }, PhantomData)
    }

    /// The number of rows in each group.
    ///
    /// ```
    /// # use tidemark::streams::*;
    /// # let job = Job::new("example", "dead-letters");
    /// job.table(Topic::new("in", Format::<i64>::json()))
    ///     .group_by(|_| "all".to_owned())
    ///     .count("rows")
    ///     .to(Topic::new("out", Format::json()));
    /// # let mut driver = tidemark::testing::Driver::of(&job.build()?);
    /// # for (key, value) in [("a", "1"), ("b", "2"), ("a", "3")] {
    /// #     driver.send_record("in", tidemark::Record::default().with_key(key).with_value(value))?;
    /// # }
    /// # let out: Vec<_> = driver.take("out")?.iter().map(|it| format!("{}={}", it.key().unwrap(), it.json())).collect();
    /// // Of a=1, b=2, a=3 comes:
    /// assert_eq!(out, ["all=1", "all=2", "all=2"]);
    /// # Ok::<(), tidemark::Error>(())
    /// ```
    pub fn count(self, store: impl Into<Store>) -> Table<'j, G, i64> {
        Table::new(self.0.aggregate(store.into(), Own::count(), None))
    }

    /// Adds each row's value to its group's, and subtracts it when the row changes or leaves. If `subtract` panics,
    /// the row stays in its group.
    ///
    /// ```
    /// # use tidemark::streams::*;
    /// # let job = Job::new("example", "dead-letters");
    /// job.table(Topic::new("in", Format::<i64>::json()))
    ///     .group_by(|_| "all".to_owned())
    ///     .aggregate("sums", |sum: &mut i64, new| *sum += new, |sum, old| *sum -= old)
    ///     .to(Topic::new("out", Format::json()));
    /// # let mut driver = tidemark::testing::Driver::of(&job.build()?);
    /// # for (key, value) in [("a", "1"), ("b", "2"), ("a", "3")] {
    /// #     driver.send_record("in", tidemark::Record::default().with_key(key).with_value(value))?;
    /// # }
    /// # let out: Vec<_> = driver.take("out")?.iter().map(|it| format!("{}={}", it.key().unwrap(), it.json())).collect();
    /// // Of a=1, b=2, a=3 comes:
    /// assert_eq!(out, ["all=1", "all=3", "all=5"]);
    /// # Ok::<(), tidemark::Error>(())
    /// ```
    pub fn aggregate<A: Data + Default>(
        self,
        store: impl Into<Store>,
        add: impl Fn(&mut A, V) + Pure,
        subtract: impl Fn(&mut A, V) + Pure,
    ) -> Table<'j, G, A> {
        Table::new(self.0.aggregate(store.into(), Own::new(add).subtracting(subtract), None))
    }

    /// Groups them by tumbling or hopping window too, each row by its time. That sums small windows up in larger ones.
    pub fn window(self, window: Window, grace: Period) -> WindowedRows<'j, G, V> {
        WindowedRows::new(self.0, window, grace)
    }
}
