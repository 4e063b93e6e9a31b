//! Aggregates.

use std::marker::PhantomData;
use std::sync::Arc;

use super::convert::{Closure, typed, untyped, value};
use super::job::Port;
use super::{Data, Pure, Table};
use crate::api::Shape;
use crate::record::{Period, Unfit, Value};
use crate::steps::aggregate::{self, Fold, Input};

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

/// Changes an aggregate's value by a record's, or fails for a reason that its dead letter names.
type Change = Box<dyn Fn(&Value, &Value) -> Result<Value, Unfit> + Send + Sync>;

/// An aggregate's value is stored as JSON has it, so its type may gain fields that have defaults.
struct Own {
    add: Change,
    subtract: Option<Change>,
}

impl Fold for Own {
    /// Null before the first record.
    type State = Value;

    fn add(&self, state: &mut Value, input: &Input) -> Result<(), Unfit> {
        (self.add)(state, &input.value).map(|new| *state = new)
    }

    fn subtract(&self, state: &mut Value, input: &Input) -> Result<(), Unfit> {
        self.subtract.iter().try_for_each(|subtract| subtract(state, &input.value).map(|new| *state = new))
    }

    fn result(&self, state: &Value) -> Value {
        state.clone()
    }
}

fn change<A: Data + Default, V: Data>(change: impl Fn(&mut A, V) + Pure) -> Change {
    Box::new(move |state, input| {
        let mut total =
            if state.is_null() { A::default() } else { typed(state).map_err(|why| why.of("the stored row"))? };
        change(&mut total, typed(input)?);
        // A number that is not finite is written as null.
        untyped(&total).and_then(|new| typed::<A>(&new).map(|_| new).map_err(|why| why.of("its result")))
    })
}

/// What both kinds of group are.
struct Grouped<'j> {
    port: Port<'j>,
    by: Closure<Value>,
}

impl<'j> Grouped<'j> {
    fn count<G: Data>(self, store: Store) -> Table<'j, G, i64> {
        let own = Own {
            add: change(|count: &mut i64, ()| *count += 1),
            subtract: Some(change(|count: &mut i64, ()| *count -= 1)),
        };
        self.aggregate(store, Closure::covered(|_| Ok(Value::Null)), own)
    }

    /// A value that is not of its type is refused where it is read.
    fn values<V: Data>() -> Closure<Value> {
        Closure::covered(|incoming| value::<V>(incoming).and_then(|value| untyped(&value)))
    }

    fn aggregate<G: Data, A: Data>(
        self,
        Store { name, retention }: Store,
        input: Closure<Value>,
        own: Own,
    ) -> Table<'j, G, A> {
        let (Self { port, by }, own) = (self, Arc::new(own));
        Table::new(port.step("aggregate", Some(&name), move |setup| {
            aggregate::stages(by.reader(setup), input.reader(setup), own.clone(), retention, Shape::default(), setup)
        }))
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
        self.0.count(store.into())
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
        self.0.aggregate(store.into(), Grouped::values::<V>(), Own { add: change(add), subtract: None })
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
        self.0.count(store.into())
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
        self.0.aggregate(
            store.into(),
            Grouped::values::<V>(),
            Own { add: change(add), subtract: Some(change(subtract)) },
        )
    }
}
