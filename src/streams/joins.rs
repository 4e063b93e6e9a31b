//! Joins.

use std::marker::PhantomData;
use std::sync::Arc;

use super::convert::{typed, untyped};
use super::job::Port;
use super::{Data, Pure, Store, Stream, Table};
use crate::api::Shape;
use crate::record::{Period, Value};
use crate::steps::join::{self, Function, How, Rules};
use crate::steps::table;

/// How far apart in time two streams' records may be, to match.
#[derive(Clone, Copy, Debug)]
pub struct Within {
    /// How long before the left record the right one may be.
    pub before: Period,
    /// How long after it.
    pub after: Period,
    /// How far a record may be behind the latest time of its partition.
    pub grace: Period,
}

/// Which version of a table's row a record meets.
#[derive(Clone, Copy, Debug)]
pub enum AsOf {
    /// The row as it is now.
    Latest,
    /// The row as it was at the record's time.
    Event {
        /// How far the table may be out of order.
        grace: Period,
        /// How long old versions are kept, and so how late a record may be.
        history: Period,
    },
}

impl From<Within> for Rules {
    fn from(Within { before, after, grace }: Within) -> Self {
        Self { within: Some([before, after]), grace: Some(grace), ..Self::default() }
    }
}

impl From<AsOf> for Rules {
    fn from(as_of: AsOf) -> Self {
        let AsOf::Event { grace, history } = as_of else {
            return Self { as_of: Some(join::AsOf::Latest), ..Self::default() };
        };
        Self { as_of: Some(join::AsOf::Event), grace: Some(grace), history: Some(history), ..Self::default() }
    }
}

/// What both kinds of join are.
struct Sides<'j> {
    ports: [Port<'j>; 2],
    store: Store,
    rules: Rules,
    via: Option<Function<2>>,
}

fn by<L: Data, J: Data>(via: impl Fn(&L) -> Option<J> + Pure) -> Option<Function<2>> {
    Some(Arc::new(move |[_, left]: [Value; 2]| untyped(&via(&typed(&left).map_err(|why| why.of("the left value"))?))))
}

impl<'j> Sides<'j> {
    fn new(ports: [&Port<'j>; 2], store: impl Into<Store>, rules: impl Into<Rules>, via: Option<Function<2>>) -> Self {
        // A merged stream is several inputs, and a side is one.
        let one = |port: &Port<'j>| match port.inputs.len() {
            1 => port.clone(),
            _ => port.step("stream", None, |setup| Ok(table::stream(setup))),
        };
        Self { ports: ports.map(one), store: store.into(), rules: rules.into(), via }
    }

    fn join<L: Data, R: Data, W: Data>(self, how: How, join: impl Fn(L, R) -> W + Pure) -> Port<'j> {
        let Self { ports: [mut port, right], store: Store { name, retention }, rules, via } = self;
        port.inputs.extend(right.inputs);
        let value: Function<3> = Arc::new(move |[_, left, right]: [Value; 3]| {
            let left = typed(&left).map_err(|why| why.of("the left value"))?;
            untyped(&join(left, typed(&right).map_err(|why| why.of("the right value"))?))
        });
        port.step("join", Some(&name), move |setup| {
            let via = via.clone().map(|via| of_step(via, setup.place()));
            join::stages(
                Rules { how, retention, ..rules },
                via,
                of_step(value.clone(), setup.place()),
                Shape::default(),
                setup,
            )
        })
    }
}

fn of_step<const N: usize>(function: Function<N>, place: String) -> Function<N> {
    Arc::new(move |values| function(values).map_err(|why| why.of(&place)))
}

/// A stream with keys of the type `K` and values of the type `L`, and a stream or a table of `J` and `R`, until it is said
/// what a pair comes to. A result has the left side's key.
#[must_use]
pub struct StreamJoin<'j, K, L, J, R>(Sides<'j>, PhantomData<fn(K, L, J, R)>);

/// As a [`StreamJoin`], of two tables.
#[must_use]
pub struct TableJoin<'j, K, L, J, R>(Sides<'j>, PhantomData<fn(K, L, J, R)>);

impl<'j, K: Data, L: Data> Stream<'j, K, L> {
    /// Joins each record with those of another stream that have its key, and are near it in time.
    ///
    /// ```
    /// # use tidemark::{Period, streams::*};
    /// # let job = Job::new("example", "dead-letters");
    /// let within = Within { before: Period::seconds(0), after: Period::seconds(10), grace: Period::seconds(0) };
    /// let answers = job.stream(Topic::new("answers", Format::string()));
    /// job.stream(Topic::new("requests", Format::string()))
    ///     .join_stream(&answers, "answered", within)
    ///     .left(|request, answer| format!("{request}: {}", answer.unwrap_or("none".into())))
    ///     .to(Topic::new("out", Format::json()));
    /// # let mut driver = tidemark::testing::Driver::of(&job.build()?);
    /// # for (topic, key, second, value) in [("requests", "a", 1, "ping"), ("requests", "b", 2, "ping"), ("answers", "a", 3, "pong")] {
    /// #     let record = tidemark::Record::default().with_time(tidemark::Time::from_millis(second * 1_000));
    /// #     driver.send_record(topic, record.with_key(key).with_value(value))?;
    /// # }
    /// # driver.finish()?;
    /// # let out: Vec<_> = driver.take("out")?.iter().map(|it| format!("{}={}", it.key().unwrap(), it.json())).collect();
    /// // Of two requests, of which a is answered, comes:
    /// assert_eq!(out, [r#"a="ping: pong""#, r#"b="ping: none""#]);
    /// # Ok::<(), tidemark::Error>(())
    /// ```
    pub fn join_stream<R: Data>(
        &self,
        right: &Stream<'j, K, R>,
        name: &str,
        within: Within,
    ) -> StreamJoin<'j, K, L, K, R> {
        StreamJoin(Sides::new([&self.port, &right.port], name, within, None), PhantomData)
    }

    /// As [`join_stream`](Self::join_stream), by a key that is made of each value. `None` matches nothing.
    pub fn join_stream_via<J: Data, R: Data>(
        &self,
        right: &Stream<'j, J, R>,
        name: &str,
        within: Within,
        via: impl Fn(&L) -> Option<J> + Pure,
    ) -> StreamJoin<'j, K, L, J, R> {
        StreamJoin(Sides::new([&self.port, &right.port], name, within, by(via)), PhantomData)
    }

    /// As [`join_table_via`](Self::join_table_via), by each record's own key.
    pub fn join_table<R: Data>(
        &self,
        right: &Table<'j, K, R>,
        store: impl Into<Store>,
        as_of: AsOf,
    ) -> StreamJoin<'j, K, L, K, R> {
        StreamJoin(Sides::new([&self.port, &right.port], store, as_of, None), PhantomData)
    }

    /// Joins each record with the row whose key is made of its value. A record waits until the table has been read.
    ///
    /// ```
    /// # use tidemark::{Period, streams::*};
    /// # let job = Job::new("example", "dead-letters");
    /// let prices = job.table(Topic::new("prices", Format::<i64>::json()));
    /// let as_of = AsOf::Event { grace: Period::seconds(0), history: Period::days(1) };
    /// job.stream(Topic::new("orders", Format::string()))
    ///     .join_table_via(&prices, "priced", as_of, |item| Some(item.clone()))
    ///     .inner(|_, price| price)
    ///     .to(Topic::new("out", Format::json()));
    /// # let mut driver = tidemark::testing::Driver::of(&job.build()?);
    /// # for (topic, key, second, value) in [("prices", "tea", 1, "3"), ("prices", "tea", 9, "4"), ("orders", "o1", 5, "tea")] {
    /// #     let record = tidemark::Record::default().with_time(tidemark::Time::from_millis(second * 1_000));
    /// #     driver.send_record(topic, record.with_key(key).with_value(value))?;
    /// # }
    /// # driver.finish()?;
    /// # let out: Vec<_> = driver.take("out")?.iter().map(|it| format!("{}={}", it.key().unwrap(), it.json())).collect();
    /// // Of tea at 3 and later at 4, and an order between the two, comes:
    /// assert_eq!(out, ["o1=3"]);
    /// # Ok::<(), tidemark::Error>(())
    /// ```
    pub fn join_table_via<J: Data, R: Data>(
        &self,
        right: &Table<'j, J, R>,
        store: impl Into<Store>,
        as_of: AsOf,
        via: impl Fn(&L) -> Option<J> + Pure,
    ) -> StreamJoin<'j, K, L, J, R> {
        StreamJoin(Sides::new([&self.port, &right.port], store, as_of, by(via)), PhantomData)
    }
}

impl<'j, K: Data, L: Data> Table<'j, K, L> {
    /// Joins each row with that of another table which has its key, and follows a change on either side.
    ///
    /// ```
    /// # use tidemark::{Period, streams::*};
    /// # let job = Job::new("example", "dead-letters");
    /// let stock = job.table(Topic::new("stock", Format::<i64>::json()));
    /// job.table(Topic::new("prices", Format::<i64>::json()))
    ///     .join(&stock, "offers")
    ///     .outer(|price, stock| (price, stock))
    ///     .to(Topic::new("out", Format::json()));
    /// # let mut driver = tidemark::testing::Driver::of(&job.build()?);
    /// # for (topic, key, second, value) in [("stock", "tea", 1, "20"), ("prices", "tea", 2, "3")] {
    /// #     let record = tidemark::Record::default().with_time(tidemark::Time::from_millis(second * 1_000));
    /// #     driver.send_record(topic, record.with_key(key).with_value(value))?;
    /// # }
    /// # driver.finish()?;
    /// # let out: Vec<_> = driver.take("out")?.iter().map(|it| format!("{}={}", it.key().unwrap(), it.json())).collect();
    /// // Of a stock of 20, and then a price of 3, comes:
    /// assert_eq!(out, ["tea=[null,20]", "tea=[3,20]"]);
    /// # Ok::<(), tidemark::Error>(())
    /// ```
    pub fn join<R: Data>(&self, right: &Table<'j, K, R>, store: impl Into<Store>) -> TableJoin<'j, K, L, K, R> {
        TableJoin(Sides::new([&self.port, &right.port], store, Rules::default(), None), PhantomData)
    }

    /// As [`join`](Self::join), by a foreign key that is made of each value. `None` matches nothing.
    ///
    /// ```
    /// # use tidemark::{Period, streams::*};
    /// # let job = Job::new("example", "dead-letters");
    /// let prices = job.table(Topic::new("prices", Format::<i64>::json()));
    /// job.table(Topic::new("orders", Format::string()))
    ///     .join_via(&prices, "priced", |item| Some(item.clone()))
    ///     .inner(|_, price| price)
    ///     .to(Topic::new("out", Format::json()));
    /// # let mut driver = tidemark::testing::Driver::of(&job.build()?);
    /// # for (topic, key, second, value) in [("prices", "tea", 1, "3"), ("orders", "o1", 2, "tea"), ("prices", "tea", 3, "4")] {
    /// #     let record = tidemark::Record::default().with_time(tidemark::Time::from_millis(second * 1_000));
    /// #     driver.send_record(topic, record.with_key(key).with_value(value))?;
    /// # }
    /// # driver.finish()?;
    /// # let out: Vec<_> = driver.take("out")?.iter().map(|it| format!("{}={}", it.key().unwrap(), it.json())).collect();
    /// // Of tea at 3, an order of it, and tea at 4, comes:
    /// assert_eq!(out, ["o1=3", "o1=4"]);
    /// # Ok::<(), tidemark::Error>(())
    /// ```
    pub fn join_via<J: Data, R: Data>(
        &self,
        right: &Table<'j, J, R>,
        name: &str,
        via: impl Fn(&L) -> Option<J> + Pure,
    ) -> TableJoin<'j, K, L, J, R> {
        TableJoin(Sides::new([&self.port, &right.port], name, Rules::default(), by(via)), PhantomData)
    }
}

macro_rules! each_how {
    ($join:ident, $result:ident) => {
        impl<'j, K: Data, L: Data, J: Data, R: Data> $join<'j, K, L, J, R> {
            /// A result for each pair.
            pub fn inner<W: Data>(self, join: impl Fn(L, R) -> W + Pure) -> $result<'j, K, W> {
                $result::new(self.0.join(How::Inner, join))
            }

            /// Also one for a left side that has no match.
            pub fn left<W: Data>(self, join: impl Fn(L, Option<R>) -> W + Pure) -> $result<'j, K, W> {
                $result::new(self.0.join(How::Left, join))
            }
        }

        impl<'j, K: Data, L: Data, R: Data> $join<'j, K, L, K, R> {
            /// Also one for either side that has no match. It is for two streams, or two tables with no foreign key.
            pub fn outer<W: Data>(self, join: impl Fn(Option<L>, Option<R>) -> W + Pure) -> $result<'j, K, W> {
                $result::new(self.0.join(How::Outer, join))
            }
        }
    };
}

each_how!(StreamJoin, Stream);
each_how!(TableJoin, Table);
