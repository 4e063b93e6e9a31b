//! A topology that is made in code, and runs inside this program.

use std::net::TcpListener;

use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use serde_json::{Value, json};
use tidemark::{
    Application, Context, Incoming, Keyed, Processor, Query, Range, Record, Registry, Result, Settings, Setup,
    Topology, Unfit,
};
use tokio::runtime::Runtime;

use crate::offline::records::{Count, Words};
use crate::support::{App, PATIENCE, get, wait_for};

struct Program {
    app: App,
    runtime: Runtime,
}

impl Program {
    fn new() -> Self {
        let (app, runtime) = (App::new("prefer"), tokio::runtime::Builder::new_current_thread().enable_time().build());
        app.kafka.create_topics(&[app.topic("lines")], 2);
        Self { app, runtime: runtime.unwrap() }
    }

    fn wait<T>(&self, call: impl Future<Output = Result<T>> + Send) -> Result<T> {
        self.runtime.block_on(async { tokio::time::timeout(PATIENCE, call).await.expect("an answer") })
    }

    fn builder(&self, partitions: u32) -> tidemark::TopologyBuilder {
        let builder = Topology::builder(&self.app.name, &self.app.topic("dead")).with("partitions", partitions);
        builder.source("lines", &self.app.topic("lines")).with("format", "json")
    }

    /// Starts it, and gives the address of its API.
    fn start(&self, builder: tidemark::TopologyBuilder) -> (Application, String) {
        let topology = builder.sink("out", &["main"], &self.app.topic("out")).build(&Registry::general()).unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let settings = Settings::new("one", &self.app.brokers, &self.app.redis_url).listen(listener, None);
        let application = Application::start(&topology, settings).unwrap();
        self.wait(application.ready()).unwrap();
        (application, address)
    }

    fn send(&self, records: impl IntoIterator<Item = (&'static str, Option<Value>)>) {
        let (producer, topic): (BaseProducer, _) = (self.app.kafka.config().create().unwrap(), self.app.topic("lines"));
        for (key, value) in records {
            let value = value.map(|value| value.to_string());
            let record = BaseRecord { payload: value.as_ref(), ..BaseRecord::to(&topic).key(key).partition(0) };
            producer.send(record).unwrap();
        }
        producer.flush(PATIENCE).unwrap();
    }

    fn wait_for_view(&self, application: &Application, key: &str, query: &Query, wanted: Option<Value>) {
        wait_for(&format!("{key} to be {wanted:?}"), || {
            self.wait(application.view("main", key, query)).is_ok_and(|view| view == wanted)
        });
    }
}

#[test]
fn it_is_ready_answers_stops_and_goes_on_in_a_later_format() {
    let (program, none) = (Program::new(), Query::new());
    let words = || program.builder(3).transform("words", &["lines"], Words { derived: false });
    let (first, address) = program.start(words().processor("main", &["words"], Count::<1>));
    program.send([("", Some(json!("tea toast tea jam"))), ("jam", None), ("", Some(json!("egg")))]);
    for (key, count) in [("word:tea", Some(2)), ("word:egg", Some(1)), ("word:jam", None), ("t", Some(3))] {
        program.wait_for_view(&first, key, &none, count.map(Value::from));
    }
    let listed = || program.wait(first.keys("main", &Range::prefix("word:"), 9)).unwrap();
    wait_for("the words", || listed() == ["word:egg", "word:tea", "word:toast"]);
    let page = get(&address, "/v1/keys/main?prefix=word:&after=word:egg&limit=1", &[]).unwrap().json();
    assert_eq!(page, json!({"keys": ["word:tea"], "next": "word:tea"}));
    assert!(program.wait(first.view("words", "k", &none)).unwrap_err().to_string().contains("no processor with state"));
    assert!(first.metrics().contains("tidemark_held_keys"));
    program.wait(first.stop()).unwrap();
    wait_for("the port to be free", || TcpListener::bind(&address).is_ok());

    let (second, _) = program.start(words().processor("main", &["words"], Count::<2>));
    program.wait_for_view(&second, "word:toast", &none, Some(json!(10)));
    program.send([("", Some(json!("tea")))]);
    program.wait_for_view(&second, "word:tea", &none, Some(json!(30)));
    program.wait(second.stop()).unwrap();

    let (older, _) = program.start(words().processor("main", &["words"], Count::<1>));
    program.send([("", Some(json!("tea")))]);
    wait_for("the newer format to be named", || older.stuck().iter().any(|why| why.contains("has format 2")));
    program.wait(older.stop()).unwrap();
    let written = program.app.read("out");
    let values = |key: &str| {
        let own = written.iter().filter(|one| one.key == key.as_bytes());
        Vec::from_iter(own.map(|one| one.payload.as_deref().map(|value| String::from_utf8_lossy(value).into_owned())))
    };
    assert_eq!(json!([values("word:tea"), values("word:jam")]), json!([["1", "2", "30"], ["1", null]]));
}

#[test]
fn what_is_wrong_with_a_topology_or_a_setting_is_said_before_anything_starts() {
    let builder = || Topology::builder("a", "dead").source("in", "in");
    let refusal = |builder: tidemark::TopologyBuilder| builder.build(&Registry::general()).unwrap_err().to_string();
    assert!(refusal(builder().with("fromat", "json")).starts_with("sources.in: unknown key \"fromat\"; did you mean"));
    assert!(refusal(builder().source("in", "other")).contains("\"in\" is there twice"));
    assert!(refusal(builder().step("l", &["in"], "lanes")).contains("unknown type \"lanes\""));
    assert!(refusal(builder().processor("p", &["in"], Count::<1>).with("page", 1)).contains("unknown key \"page\""));
    assert!(
        refusal(Topology::builder("a", "dead").with("keys.file", "no.json").source("in", "in"))
            .contains("key file no.json")
    );
    let route = builder().with("format", "json").step("r", &["in"], "route").with("routes", json!([{"port": "a"}]));
    assert!(refusal(route.sink("s", &["r"], "s")).contains("r has no port out; use one of: r.a"));
    let shadowed = builder().transform("in", &["in"], Words { derived: false }).build(&Registry::general()).unwrap();
    assert!(shadowed.warnings()[0].contains("list in.out"));
    let topology = builder().build(&Registry::general()).unwrap();
    let refusal = Application::start(&topology, Settings::new("a/b", "127.0.0.1:1", "redis://127.0.0.1:1")).err();
    assert!(refusal.unwrap().to_string().contains("the instance's name"));
}

/// A value `[FROM, TO]` writes those fields, and a tombstone clears the key. Each writes the key's first field's name.
struct Fields;

impl Processor for Fields {
    type Options = ();
    type Fact = Option<(u32, u32)>;
    const PORTS: &'static [&'static str] = &["out"];

    fn new((): (), _: &Setup) -> Result<Self, String> {
        Ok(Self)
    }

    fn select_record(&self, incoming: &Incoming) -> Result<Vec<Keyed<Self::Fact>>, Unfit> {
        Ok(vec![Keyed::new(String::from_utf8_lossy(incoming.record().key().unwrap_or_default()), incoming.json()?)])
    }

    fn process(&self, fact: Self::Fact, ctx: &mut Context) -> Result<()> {
        match fact {
            Some((from, to)) => (from..to).try_for_each(|n| ctx.put(&format!("{n:07}"), &n))?,
            None => ctx.clear()?,
        }
        let first = ctx.range::<u32>(&Range::all(), 1)?.first().map(|(_, n)| *n);
        ctx.emit_record("out", Record::default().with_key(ctx.key()).with_value(json!(first).to_string()));
        Ok(())
    }

    fn view(&self, _: &Query, ctx: &mut Context) -> Result<Option<Value>> {
        Ok(ctx.range::<u32>(&Range::all().reversed(), 1)?.first().map(|(_, n)| json!(n)))
    }
}

#[test]
fn a_large_key_is_cleared_at_once_and_its_partition_goes_on_while_the_old_fields_are_purged() {
    const FIELDS: u32 = 60_000;
    let (program, none) = (Program::new(), Query::new());
    let start = || program.start(program.builder(1).processor("main", &["lines"], Fields)).0;
    let first = start();
    program.send((0..FIELDS).step_by(2_000).map(|from| ("big", Some(json!([from, from + 2_000])))));
    program.wait_for_view(&first, "big", &none, Some(json!(FIELDS - 1)));
    let redis = &program.app.redis;

    program.send([("big", None), ("other", Some(json!([1, 2]))), ("big", Some(json!([70, 72])))]);
    program.wait_for_view(&first, "big", &none, Some(json!(71)));
    assert_eq!(program.wait(first.keys("main", &Range::all(), 9)).unwrap(), ["big", "other"]);
    program.wait(first.stop()).unwrap();
    let second = start();
    let hash = format!("{}:{{main:0}}:k:big", program.app.name);
    wait_for("the key to be back", || redis.command::<Vec<String>>(&["HKEYS", &hash]) == ["0000070", "0000071"]);

    // The changelog has the work on both keys before most of the deletions.
    let changelog = program.app.kafka.read(&format!("{}-main-changelog", program.app.name));
    let other = changelog.iter().position(|one| one.key.ends_with(b"other0000001")).unwrap();
    let deletions = |records: &[crate::support::Message]| records.iter().filter(|one| one.payload.is_none()).count();
    assert!(deletions(&changelog[..other]) < 10_000 && deletions(&changelog) >= FIELDS as usize);
    let firsts: Vec<_> = program.app.read("out").iter().rev().take(3).map(|one| one.json()).collect();
    assert_eq!(firsts, [json!(70), json!(1), Value::Null]);

    redis.flush();
    program.wait_for_view(&second, "big", &none, Some(json!(71)));
    program.wait(second.stop()).unwrap();
}
