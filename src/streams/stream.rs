//! A stream, and the steps that read one.

use std::marker::PhantomData;
use std::sync::Arc;

use super::convert::{Closure, key, untyped, value};
use super::job::Port;
use super::{Data, GroupedStream, Pure, Store, Table, Topic};
use crate::api::{Incoming, Processor, Row, Setup, Shape, Transform};
use crate::record::{Fields, Period, Unfit, Value};
use crate::steps::map::EventMaker;
use crate::steps::{Reading, dedupe, filter, flat_map, map, route, table};

/// Records with keys of the type `K` and values of the type `V`. Any number of steps may read it.
pub struct Stream<'j, K, V> {
    pub(super) port: Port<'j>,
    types: PhantomData<fn() -> (K, V)>,
}

impl<'j, K: Data, V: Data> Stream<'j, K, V> {
    pub(super) fn new(port: Port<'j>) -> Self {
        Self { port, types: PhantomData }
    }

    /// Writes it to a topic.
    pub fn to(&self, topic: Topic<K, V>) {
        self.port.sink(topic);
    }

    /// Keeps the records whose values fit.
    ///
    /// ```
    /// # use tidemark::streams::*;
    /// # let job = Job::new("example", "dead-letters");
    /// job.stream(Topic::new("in", Format::<i64>::json()))
    ///     .filter(|number| *number > 1)
    ///     .to(Topic::new("out", Format::json()));
    /// # let mut driver = tidemark::testing::Driver::of(&job.build()?);
    /// # for (key, value) in [("a", "1"), ("b", "2"), ("a", "3")] {
    /// #     driver.send_record("in", tidemark::Record::default().with_key(key).with_value(value))?;
    /// # }
    /// # let out: Vec<_> = driver.take("out")?.iter().map(|it| format!("{}={}", it.key().unwrap(), it.json())).collect();
    /// // Of a=1, b=2, a=3 comes:
    /// assert_eq!(out, ["b=2", "a=3"]);
    /// # Ok::<(), tidemark::Error>(())
    /// ```
    pub fn filter(&self, fits: impl Fn(&V) -> bool + Pure) -> Self {
        Self::new(self.port.filter(Closure::covered(move |incoming| Ok(fits(&value(incoming)?)))))
    }

    /// Keeps the records whose keys and values fit.
    ///
    /// ```
    /// # use tidemark::streams::*;
    /// # let job = Job::new("example", "dead-letters");
    /// job.stream(Topic::new("in", Format::<i64>::json()))
    ///     .filter_with_key(|key, _| key == "a")
    ///     .to(Topic::new("out", Format::json()));
    /// # let mut driver = tidemark::testing::Driver::of(&job.build()?);
    /// # for (key, value) in [("a", "1"), ("b", "2"), ("a", "3")] {
    /// #     driver.send_record("in", tidemark::Record::default().with_key(key).with_value(value))?;
    /// # }
    /// # let out: Vec<_> = driver.take("out")?.iter().map(|it| format!("{}={}", it.key().unwrap(), it.json())).collect();
    /// // Of a=1, b=2, a=3 comes:
    /// assert_eq!(out, ["a=1", "a=3"]);
    /// # Ok::<(), tidemark::Error>(())
    /// ```
    pub fn filter_with_key(&self, fits: impl Fn(&K, &V) -> bool + Pure) -> Self {
        Self::new(self.port.filter(Closure::uncovered(move |incoming| Ok(fits(&key(incoming)?, &value(incoming)?)))))
    }

    /// Replaces each value.
    ///
    /// ```
    /// # use tidemark::streams::*;
    /// # let job = Job::new("example", "dead-letters");
    /// job.stream(Topic::new("in", Format::<i64>::json()))
    ///     .map_values(|number| number * 10)
    ///     .to(Topic::new("out", Format::json()));
    /// # let mut driver = tidemark::testing::Driver::of(&job.build()?);
    /// # for (key, value) in [("a", "1"), ("b", "2"), ("a", "3")] {
    /// #     driver.send_record("in", tidemark::Record::default().with_key(key).with_value(value))?;
    /// # }
    /// # let out: Vec<_> = driver.take("out")?.iter().map(|it| format!("{}={}", it.key().unwrap(), it.json())).collect();
    /// // Of a=1, b=2, a=3 comes:
    /// assert_eq!(out, ["a=10", "b=20", "a=30"]);
    /// # Ok::<(), tidemark::Error>(())
    /// ```
    pub fn map_values<W: Data>(&self, map: impl Fn(V) -> W + Pure) -> Stream<'j, K, W> {
        Stream::new(self.port.map_values(map))
    }

    /// Replaces each key and value.
    ///
    /// ```
    /// # use tidemark::streams::*;
    /// # let job = Job::new("example", "dead-letters");
    /// job.stream(Topic::new("in", Format::<i64>::json()))
    ///     .map(|key, number| (number.to_string(), key))
    ///     .to(Topic::new("out", Format::json()));
    /// # let mut driver = tidemark::testing::Driver::of(&job.build()?);
    /// # for (key, value) in [("a", "1"), ("b", "2"), ("a", "3")] {
    /// #     driver.send_record("in", tidemark::Record::default().with_key(key).with_value(value))?;
    /// # }
    /// # let out: Vec<_> = driver.take("out")?.iter().map(|it| format!("{}={}", it.key().unwrap(), it.json())).collect();
    /// // Of a=1, b=2, a=3 comes:
    /// assert_eq!(out, [r#"1="a""#, r#"2="b""#, r#"3="a""#]);
    /// # Ok::<(), tidemark::Error>(())
    /// ```
    pub fn map<J: Data, W: Data>(&self, map: impl Fn(K, V) -> (J, W) + Pure) -> Stream<'j, J, W> {
        let row = Closure::uncovered(move |incoming| {
            let (key, value) = map(key(incoming)?, value(incoming)?);
            Ok(incoming.row().with_key(untyped(&key)?).with_value(untyped(&value)?))
        });
        Stream::new(self.port.map(row, |shape| (shape.is_plain, shape.key, shape.value) = (true, any(), any())))
    }

    /// Gives each record a key that is made of its value.
    ///
    /// ```
    /// # use tidemark::streams::*;
    /// # let job = Job::new("example", "dead-letters");
    /// job.stream(Topic::new("in", Format::<i64>::json()))
    ///     .key_by(|number| format!("n{number}"))
    ///     .to(Topic::new("out", Format::json()));
    /// # let mut driver = tidemark::testing::Driver::of(&job.build()?);
    /// # for (key, value) in [("a", "1"), ("b", "2"), ("a", "3")] {
    /// #     driver.send_record("in", tidemark::Record::default().with_key(key).with_value(value))?;
    /// # }
    /// # let out: Vec<_> = driver.take("out")?.iter().map(|it| format!("{}={}", it.key().unwrap(), it.json())).collect();
    /// // Of a=1, b=2, a=3 comes:
    /// assert_eq!(out, ["n1=1", "n2=2", "n3=3"]);
    /// # Ok::<(), tidemark::Error>(())
    /// ```
    pub fn key_by<J: Data>(&self, key: impl Fn(&V) -> J + Pure) -> Stream<'j, J, V> {
        let row = Closure::covered(move |incoming| Ok(incoming.row().with_key(untyped(&key(&value(incoming)?))?)));
        Stream::new(self.port.map(row, |shape| shape.key = any()))
    }

    /// Sets a header of each record. `None` removes it.
    ///
    /// ```
    /// # use tidemark::streams::*;
    /// # let job = Job::new("example", "dead-letters");
    /// job.stream(Topic::new("in", Format::string()))
    ///     .header("length", |text| Some(text.len().to_string()))
    ///     .to(Topic::new("out", Format::string()));
    /// # let mut driver = tidemark::testing::Driver::of(&job.build()?);
    /// driver.send_record("in", tidemark::Record::default().with_value("four"))?;
    /// assert_eq!(driver.take("out")?[0].header("length"), Some("4"));
    /// # Ok::<(), tidemark::Error>(())
    /// ```
    pub fn header(&self, name: &str, header: impl Fn(&V) -> Option<String> + Pure) -> Self {
        let (name, checked) = (name.to_owned(), map::check_header(name));
        let row = Closure::covered(move |incoming| {
            Ok(incoming.row().with_header(&name, &header(&value(incoming)?).map_or(Value::Null, Value::from)))
        });
        let build =
            move |setup: &Setup| checked.clone().and(map::stages(row.reader(setup), setup.input().clone(), setup));
        Self::new(self.port.step("map", None, build))
    }

    /// Makes each record a CloudEvent of this type, with its value as the data, and with these other attributes.
    /// Its `source` and its `id` derive from the step's `name`.
    ///
    /// ```
    /// # use tidemark::streams::*;
    /// # let job = Job::new("example", "dead-letters");
    /// job.stream(Topic::new("in", Format::string()))
    ///     .events("said", "com.example.said.v1", |text| vec![("subject", text.clone())])
    ///     .to(Topic::new("out", Format::cloudevents()));
    /// # let mut driver = tidemark::testing::Driver::of(&job.build()?);
    /// driver.send_record("in", tidemark::Record::default().with_value("hello"))?;
    /// assert_eq!(driver.take("out")?[0].header("ce_subject"), Some("hello"));
    /// # Ok::<(), tidemark::Error>(())
    /// ```
    pub fn events(&self, name: &str, ty: &str, attributes: impl Fn(&V) -> Vec<(&'static str, String)> + Pure) -> Self {
        let ty = ty.to_owned();
        let attributes = Closure::covered(move |incoming| {
            let attributes = attributes(&value(incoming)?);
            attributes.iter().try_for_each(|(name, _)| map::check_attribute(name)).map_err(Unfit::malformed)?;
            Ok(attributes)
        });
        Self::new(self.port.step("map", Some(name), move |setup| {
            let (maker, attributes) = (EventMaker::new(ty.clone(), setup)?, attributes.reader(setup));
            let row = move |incoming: &Incoming| {
                let row =
                    maker.event(incoming, incoming.row(), incoming.value()?, attributes(incoming)?.value, true)?;
                Ok(Reading { value: row, is_covered: true })
            };
            map::stages(Arc::new(row), Shape { is_plain: false, is_windowed: false, ..setup.input().clone() }, setup)
        }))
    }

    /// Makes a record of each item, with the same key.
    ///
    /// ```
    /// # use tidemark::streams::*;
    /// # let job = Job::new("example", "dead-letters");
    /// job.stream(Topic::new("in", Format::<i64>::json()))
    ///     .flat_map(|number| 1..number)
    ///     .to(Topic::new("out", Format::json()));
    /// # let mut driver = tidemark::testing::Driver::of(&job.build()?);
    /// # for (key, value) in [("a", "1"), ("b", "2"), ("a", "3")] {
    /// #     driver.send_record("in", tidemark::Record::default().with_key(key).with_value(value))?;
    /// # }
    /// # let out: Vec<_> = driver.take("out")?.iter().map(|it| format!("{}={}", it.key().unwrap(), it.json())).collect();
    /// // Of a=1, b=2, a=3 comes:
    /// assert_eq!(out, ["b=1", "a=1", "a=2"]);
    /// # Ok::<(), tidemark::Error>(())
    /// ```
    pub fn flat_map<I: IntoIterator<Item: Data>>(&self, each: impl Fn(V) -> I + Pure) -> Stream<'j, K, I::Item> {
        // One item over the limit is enough to make the dead letter.
        let items = move |incoming: &Incoming| {
            each(value(incoming)?).into_iter().take(crate::api::MAX_OUTPUTS + 1).map(|item| untyped(&item)).collect()
        };
        let items = Closure::covered(items);
        Stream::new(
            self.port.step("flat_map", None, move |setup| flat_map::stages(items.reader(setup), any(), "", setup)),
        )
    }

    /// Splits it into the records whose values fit, and the rest.
    ///
    /// ```
    /// # use tidemark::streams::*;
    /// # let job = Job::new("example", "dead-letters");
    /// let (odd, even) = job.stream(Topic::new("in", Format::<i64>::json())).split(|number| number % 2 == 1);
    /// odd.merge(&even.map_values(|number| -number)).to(Topic::new("out", Format::json()));
    /// # let mut driver = tidemark::testing::Driver::of(&job.build()?);
    /// # for (key, value) in [("a", "1"), ("b", "2"), ("a", "3")] {
    /// #     driver.send_record("in", tidemark::Record::default().with_key(key).with_value(value))?;
    /// # }
    /// # let out: Vec<_> = driver.take("out")?.iter().map(|it| format!("{}={}", it.key().unwrap(), it.json())).collect();
    /// // Of a=1, b=2, a=3 comes:
    /// assert_eq!(out, ["a=1", "b=-2", "a=3"]);
    /// # Ok::<(), tidemark::Error>(())
    /// ```
    pub fn split(&self, fits: impl Fn(&V) -> bool + Pure) -> (Self, Self) {
        let port = Closure::covered(move |incoming| Ok(Some(usize::from(!fits(&value(incoming)?)))));
        let build = move |setup: &Setup| route::stages(vec!["out".into(), "rest".into()], port.reader(setup), setup);
        let out = self.port.step("route", None, build);
        let rest = out.sibling("rest");
        (Self::new(out), Self::new(rest))
    }

    /// The records of both streams, as [`split`](Self::split) shows.
    pub fn merge(&self, other: &Self) -> Self {
        // What each side makes of one record must not come to events of one id.
        let second = Closure::covered(|incoming| Ok(incoming.row().numbered("merge", 1)));
        let mut port = self.port.clone();
        port.inputs.extend(other.port.map(second, |_| {}).inputs);
        Self::new(port)
    }

    /// The same records from a step of this name. Steps with no name are numbered in the order of the program.
    ///
    /// A processor that heeds which input a record came from, as `lanes` does to tell repeats, needs one that stays.
    ///
    /// ```
    /// # use tidemark::streams::*;
    /// # let job = Job::new("example", "dead-letters");
    /// job.stream(Topic::new("in", Format::string())).named("greetings").to(Topic::new("out", Format::string()));
    /// # let mut driver = tidemark::testing::Driver::of(&job.build()?);
    /// driver.send_record("in", tidemark::Record::default().with_value("hello"))?;
    /// assert_eq!(driver.take("out")?[0].value(), b"hello");
    /// # Ok::<(), tidemark::Error>(())
    /// ```
    pub fn named(&self, name: &str) -> Self {
        Self::new(self.port.step("stream", Some(name), |setup| Ok(table::stream(setup))))
    }

    /// Drops a record if one with the same `by` and the same verdict was kept, and their times are `within` each other.
    ///
    /// ```
    /// # use tidemark::streams::*;
    /// # let job = Job::new("example", "dead-letters");
    /// job.stream(Topic::new("in", Format::<i64>::json()))
    ///     .dedupe("seen", tidemark::Period::seconds(60), |number| number % 2)
    ///     .to(Topic::new("out", Format::json()));
    /// # let mut driver = tidemark::testing::Driver::of(&job.build()?);
    /// # for (key, value) in [("a", "1"), ("b", "2"), ("a", "3")] {
    /// #     driver.send_record("in", tidemark::Record::default().with_key(key).with_value(value))?;
    /// # }
    /// # let out: Vec<_> = driver.take("out")?.iter().map(|it| format!("{}={}", it.key().unwrap(), it.json())).collect();
    /// // Of a=1, b=2, a=3 comes:
    /// assert_eq!(out, ["a=1", "b=2"]);
    /// # Ok::<(), tidemark::Error>(())
    /// ```
    pub fn dedupe<B: Data>(&self, store: impl Into<Store>, within: Period, by: impl Fn(&V) -> B + Pure) -> Self {
        let (Store { name, retention }, by) = (store.into(), Closure::covered(move |it| untyped(&by(&value(it)?))));
        Self::new(
            self.port
                .step("dedupe", Some(&name), move |setup| dedupe::stages(by.reader(setup), within, retention, setup)),
        )
    }

    /// Keeps the latest value of each key, by time.
    ///
    /// ```
    /// # use tidemark::streams::*;
    /// # let job = Job::new("example", "dead-letters");
    /// job.stream(Topic::new("in", Format::string())).table("latest");
    /// # let mut driver = tidemark::testing::Driver::of(&job.build()?);
    /// driver.send_line(r#"{"topic": "in", "key": "a", "ts": 2000, "payload": "newer"}"#)?;
    /// driver.send_line(r#"{"topic": "in", "key": "a", "ts": 1000, "payload": "older"}"#)?;
    /// assert_eq!(driver.view("latest", "a", &Default::default())?.unwrap()["value"], "newer");
    /// # Ok::<(), tidemark::Error>(())
    /// ```
    pub fn table(&self, store: impl Into<Store>) -> Table<'j, K, V> {
        Table::new(self.port.table(store.into()))
    }

    /// Groups the records by what is made of their values, for an aggregate.
    pub fn group_by<G: Data>(&self, by: impl Fn(&V) -> G + Pure) -> GroupedStream<'j, G, V> {
        GroupedStream::new(self.port.clone(), Closure::covered(move |incoming| untyped(&by(&value(incoming)?))))
    }

    /// Groups the records by their keys, for an aggregate.
    pub fn group_by_key(&self) -> GroupedStream<'j, K, V> {
        GroupedStream::new(self.port.clone(), Closure::uncovered(|incoming| incoming.key()))
    }

    /// Takes it through a processor of your own, whose name is that of its state.
    ///
    /// ```
    /// # use tidemark::streams::*;
    /// use tidemark::{Context, Incoming, Keyed, Processor, Result, Row, Setup, Unfit};
    ///
    /// /// Passes on the first value of each key.
    /// struct First;
    ///
    /// impl Processor for First {
    ///     type Options = ();
    ///     type Fact = Row;
    ///     const PORTS: &'static [&'static str] = &["out"];
    ///
    ///     fn new((): (), _: &Setup) -> Result<Self, String> {
    ///         Ok(Self)
    ///     }
    ///
    ///     fn select_record(&self, incoming: &Incoming) -> Result<Vec<Keyed<Row>>, Unfit> {
    ///         Ok(vec![Keyed::new(incoming.key()?.key_text(), incoming.row())])
    ///     }
    ///
    ///     fn process(&self, row: Row, ctx: &mut Context) -> Result<()> {
    ///         if ctx.get::<()>("seen")?.is_none() {
    ///             ctx.emit_row("out", row, false);
    ///         }
    ///         ctx.put("seen", &())
    ///     }
    /// }
    ///
    /// # let job = Job::new("example", "dead-letters");
    /// job.stream(Topic::new("in", Format::<i64>::json()))
    ///     .process("firsts", First).port::<String, i64>("out")
    ///     .to(Topic::new("out", Format::json()));
    /// # let mut driver = tidemark::testing::Driver::of(&job.build()?);
    /// # for (key, value) in [("a", "1"), ("b", "2"), ("a", "3")] {
    /// #     driver.send_record("in", tidemark::Record::default().with_key(key).with_value(value))?;
    /// # }
    /// # let out: Vec<_> = driver.take("out")?.iter().map(|it| format!("{}={}", it.key().unwrap(), it.json())).collect();
    /// // Of a=1, b=2, a=3 comes:
    /// assert_eq!(out, ["a=1", "b=2"]);
    /// # Ok::<(), tidemark::Error>(())
    /// ```
    pub fn process(&self, name: &str, processor: impl Processor) -> Ports<'j> {
        Ports(self.port.add(name, "out", |builder, inputs| builder.processor(name, inputs, processor)))
    }

    /// Takes it through a transform of your own, as [`process`](Self::process) does through a processor.
    pub fn transform(&self, name: &str, transform: impl Transform) -> Ports<'j> {
        Ports(self.port.add(name, "out", |builder, inputs| builder.transform(name, inputs, transform)))
    }

    /// Takes it through a step of any registered type, such as `lanes`, with its options as a file has them.
    ///
    /// ```
    /// # use tidemark::streams::*;
    /// # let job = Job::new("example", "dead-letters");
    /// job.stream(Topic::new("in", Format::<i64>::json()))
    ///     .step("large", "filter", [("where", "value > 1")])
    ///     .port::<String, i64>("out")
    ///     .to(Topic::new("out", Format::json()));
    /// # let mut driver = tidemark::testing::Driver::of(&job.build()?);
    /// # for (key, value) in [("a", "1"), ("b", "2"), ("a", "3")] {
    /// #     driver.send_record("in", tidemark::Record::default().with_key(key).with_value(value))?;
    /// # }
    /// # let out: Vec<_> = driver.take("out")?.iter().map(|it| format!("{}={}", it.key().unwrap(), it.json())).collect();
    /// // Of a=1, b=2, a=3 comes:
    /// assert_eq!(out, ["b=2", "a=3"]);
    /// # Ok::<(), tidemark::Error>(())
    /// ```
    pub fn step<'o, O: Into<serde_json::Value>>(
        &self,
        name: &str,
        ty: &str,
        options: impl IntoIterator<Item = (&'o str, O)>,
    ) -> Ports<'j> {
        Ports(self.port.add(name, "out", |builder, inputs| {
            options.into_iter().fold(builder.step(name, inputs, ty), |builder, (key, value)| builder.with(key, value))
        }))
    }
}

/// The ports of a step whose types the builder cannot know.
pub struct Ports<'j>(Port<'j>);

impl<'j> Ports<'j> {
    /// One of them, as a stream of the types that you say it has.
    pub fn port<K: Data, V: Data>(&self, name: &str) -> Stream<'j, K, V> {
        Stream::new(self.0.sibling(name))
    }
}

fn any() -> Fields {
    Fields::default()
}

/// The steps that streams and tables share.
impl Port<'_> {
    pub fn filter(&self, fits: Closure<bool>) -> Self {
        self.step("filter", None, move |setup| filter::stages(fits.reader(setup), setup))
    }

    pub fn map_values<V: Data, W: Data>(&self, map: impl Fn(V) -> W + Pure) -> Self {
        let row = Closure::covered(move |incoming| Ok(incoming.row().with_value(untyped(&map(value(incoming)?))?)));
        self.map(row, |shape| (shape.is_plain, shape.value) = (true, any()))
    }

    pub fn table(&self, Store { name, retention }: Store) -> Self {
        self.step("table", Some(&name), move |setup| table::stages(retention, setup))
    }

    fn map(&self, row: Closure<Row>, reshape: fn(&mut Shape)) -> Self {
        self.step("map", None, move |setup| {
            let mut shape = setup.input().clone();
            reshape(&mut shape);
            map::stages(row.reader(setup), shape, setup)
        })
    }
}
