//! A table, and the steps that read one.

use std::marker::PhantomData;

use super::convert::{Closure, untyped, value};
use super::job::Port;
use super::{Data, GroupedTable, Pure, Store, Stream, Topic};
use crate::steps::table;

/// The latest value of the type `V` for each key of the type `K`. Closures never see a deletion.
pub struct Table<'j, K, V> {
    pub(super) port: Port<'j>,
    types: PhantomData<fn() -> (K, V)>,
}

impl<'j, K: Data, V: Data> Table<'j, K, V> {
    pub(super) fn new(port: Port<'j>) -> Self {
        Self { port, types: PhantomData }
    }

    /// Writes its changes to a topic, with a tombstone for each deletion.
    pub fn to(&self, topic: Topic<K, V>) {
        self.port.sink(topic);
    }

    /// Keeps the rows whose values fit, and deletes one that stops fitting.
    ///
    /// ```
    /// # use tidemark::streams::*;
    /// # let job = Job::new("example", "dead-letters");
    /// job.table(Topic::new("in", Format::<i64>::json()))
    ///     .filter(|number| *number < 3)
    ///     .to(Topic::new("out", Format::json()));
    /// # let mut driver = tidemark::testing::Driver::of(&job.build()?);
    /// # for (key, value) in [("a", "1"), ("b", "2"), ("a", "3")] {
    /// #     driver.send_record("in", tidemark::Record::default().with_key(key).with_value(value))?;
    /// # }
    /// # let out: Vec<_> = driver.take("out")?.iter().map(|it| format!("{}={}", it.key().unwrap(), it.json())).collect();
    /// // Of a=1, b=2, a=3 comes:
    /// assert_eq!(out, ["a=1", "b=2", "a=null"]);
    /// # Ok::<(), tidemark::Error>(())
    /// ```
    pub fn filter(&self, fits: impl Fn(&V) -> bool + Pure) -> Self {
        Self::new(self.port.filter(Closure::covered(move |incoming| Ok(fits(&value(incoming)?)))))
    }

    /// Replaces each value.
    ///
    /// ```
    /// # use tidemark::streams::*;
    /// # let job = Job::new("example", "dead-letters");
    /// job.table(Topic::new("in", Format::<i64>::json()))
    ///     .map_values(|number| number > 1)
    ///     .to(Topic::new("out", Format::json()));
    /// # let mut driver = tidemark::testing::Driver::of(&job.build()?);
    /// # for (key, value) in [("a", "1"), ("b", "2"), ("a", "3")] {
    /// #     driver.send_record("in", tidemark::Record::default().with_key(key).with_value(value))?;
    /// # }
    /// # let out: Vec<_> = driver.take("out")?.iter().map(|it| format!("{}={}", it.key().unwrap(), it.json())).collect();
    /// // Of a=1, b=2, a=3 comes:
    /// assert_eq!(out, ["a=false", "b=true", "a=true"]);
    /// # Ok::<(), tidemark::Error>(())
    /// ```
    pub fn map_values<W: Data>(&self, map: impl Fn(V) -> W + Pure) -> Table<'j, K, W> {
        Table::new(self.port.map_values(map))
    }

    /// Its changes, where `None` is a deletion.
    ///
    /// ```
    /// # use tidemark::streams::*;
    /// # let job = Job::new("example", "dead-letters");
    /// job.table(Topic::new("in", Format::<i64>::json()))
    ///     .stream()
    ///     .map_values(|number| number.unwrap_or(0))
    ///     .to(Topic::new("out", Format::json()));
    /// # let mut driver = tidemark::testing::Driver::of(&job.build()?);
    /// # for (key, value) in [("a", "1"), ("a", "null")] {
    /// #     driver.send_record("in", tidemark::Record::default().with_key(key).with_value(value))?;
    /// # }
    /// # let out: Vec<_> = driver.take("out")?.iter().map(|it| format!("{}={}", it.key().unwrap(), it.json())).collect();
    /// // Of a=1, a=null comes:
    /// assert_eq!(out, ["a=1", "a=0"]);
    /// # Ok::<(), tidemark::Error>(())
    /// ```
    pub fn stream(&self) -> Stream<'j, K, Option<V>> {
        Stream::new(self.port.step("stream", None, |setup| Ok(table::stream(setup))))
    }

    /// Keeps its rows, so that they can be looked up, as [`Stream::table`] shows.
    pub fn keep(&self, store: impl Into<Store>) -> Self {
        Self::new(self.port.table(store.into()))
    }

    /// Groups the rows by what is made of their values, for an aggregate.
    pub fn group_by<G: Data>(&self, by: impl Fn(&V) -> G + Pure) -> GroupedTable<'j, G, V> {
        GroupedTable::new(self.port.clone(), Closure::covered(move |incoming| untyped(&by(&value(incoming)?))))
    }
}
