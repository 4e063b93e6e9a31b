//! Plain records, stateless chains and migrations, as a program that uses the library sees them.

use serde::Deserialize;
use serde_json::{Value, json};
use tidemark::testing::{Driver, Input};
use tidemark::{
    Context, Forward, Incoming, Keyed, Processor, Query, Range, Record, Registry, Result, Setup, Stored, Time,
    Transform, Unfit,
};

/// Makes a record of each word of a value, or of an event's data.
#[derive(Deserialize)]
pub struct Words {
    #[serde(default)]
    pub derived: bool,
}

impl Transform for Words {
    type Options = Self;

    fn new(options: Self, _: &Setup) -> Result<Self, String> {
        Ok(options)
    }

    fn apply(&self, incoming: &Incoming, out: &mut Forward) -> Result<(), Unfit> {
        let Some(text) = incoming.json::<Option<String>>()? else {
            out.pass("out");
            return Ok(());
        };
        for word in text.split_whitespace() {
            let record = Record::default().with_key(word).with_value(json!(word).to_string());
            match word {
                "panic" => out.pass("nowhere"),
                _ if self.derived => out.emit_derived("out", record),
                _ => out.emit("out", record),
            }
        }
        Ok(())
    }
}

/// Counts each key, and each key's first letter. A tombstone forgets them. Format 2 counts in tens.
pub struct Count<const FORMAT: u8>;

impl<const FORMAT: u8> Processor for Count<FORMAT> {
    type Options = ();
    /// Whether it is a tombstone, and the input that it came by.
    type Fact = (bool, String);
    const PORTS: &'static [&'static str] = &["out"];
    const FORMAT: u8 = FORMAT;

    fn new((): (), _: &Setup) -> Result<Self, String> {
        Ok(Self)
    }

    fn select_record(&self, incoming: &Incoming) -> Result<Vec<Keyed<Self::Fact>>, Unfit> {
        let key = String::from_utf8_lossy(incoming.record().key().unwrap_or_default());
        let keys = [format!("word:{key}"), key.chars().take(1).collect()];
        Ok(keys.map(|key| Keyed::new(key, (incoming.record().value().is_none(), incoming.input().into()))).into())
    }

    fn process(&self, (is_tombstone, input): Self::Fact, ctx: &mut Context) -> Result<()> {
        let trust = ctx.verdict().kid().unwrap_or("unverified");
        let record = Record::default().with_key(ctx.key()).with_header("input", input).with_header("trust", trust);
        if is_tombstone {
            ctx.emit_record("out", record);
            return ctx.clear();
        }
        let count = ctx.get::<u64>("count")?.unwrap_or_default() + if FORMAT == 1 { 1 } else { 10 };
        ctx.emit_record("out", record.with_value(count.to_string()));
        ctx.put("count", &count)
    }

    fn view(&self, _: &Query, ctx: &mut Context) -> Result<Option<Value>> {
        Ok(ctx.get::<u64>("count")?.map(Value::from))
    }

    fn migrate_fact(&self, fact: &mut Stored) -> Result<()> {
        fact.keep();
        Ok(())
    }

    fn migrate_field(&self, _: &str, value: &mut Stored) -> Result<()> {
        value.set(&(value.get::<u64>()? * 10))
    }
}

fn registry<const FORMAT: u8>() -> Registry {
    Registry::default().transform::<Words>("words").processor::<Count<FORMAT>>("count")
}

fn topology(source: &str, words: &str) -> String {
    format!(
        "
        application: a
        dead_letter: dead
        keys: {{file: keys.json}}
        sources: {{lines: {{topic: lines, {source}}}}}
        processors:
          words: {{type: words, inputs: [lines], {words}}}
          again: {{type: words, inputs: [words], derived: true}}
          count: {{type: count, inputs: [again]}}
        sinks: {{counts: {{topic: counts, inputs: [count]}}}}
        "
    )
}

fn driver() -> Driver {
    Driver::new(&topology("format: json", ""), &registry::<1>()).unwrap()
}

fn line(text: &str) -> Record<'static> {
    Record::default().with_value(json!(text).to_string())
}

fn counts(driver: &mut Driver) -> Vec<String> {
    driver.take("counts").unwrap().iter().map(|one| format!("{} {}", one.key().unwrap(), one.json())).collect()
}

#[test]
fn plain_records_keep_their_time_through_a_chain_and_reach_several_keys() {
    let (mut driver, time) = (driver(), Time::from_millis(1_700_000_000_000));
    driver.send_record("lines", line("tea").with_time(time)).unwrap();
    for output in driver.take("counts").unwrap() {
        let record = output.record();
        assert_eq!(
            (record.time(), output.header("input"), record.headers().count()),
            (Some(time), Some("again.out"), 2)
        );
    }
    driver.send_record("lines", line("tea toast")).unwrap();
    let mut written = counts(&mut driver);
    written.sort();
    assert_eq!(written, ["t 2", "t 3", "word:tea 2", "word:toast 1"]);
    assert_eq!(driver.keys("count", &Range::prefix("word:").reversed(), 5).unwrap(), ["word:toast", "word:tea"]);

    driver.send_record("lines", Record::default().with_key("tea")).unwrap();
    assert!(driver.take("counts").unwrap().iter().map(|one| one.record().value()).eq([None, None]));
    assert_eq!(driver.keys("count", &Range::all(), 5).unwrap(), ["word:toast"]);
}

#[test]
fn a_record_that_a_format_or_a_step_cannot_take_is_a_dead_letter_as_it_came_and_has_no_other_effect() {
    let cases = [
        (Record::default().with_value("{"), "malformed", "EOF"),
        (Record::default().with_value([0xff]), "malformed", "not UTF-8"),
        (Record::default().with_value("7"), "malformed", "expected a string"),
        (line("tea panic"), "panic", "no port \"nowhere\""),
        (line(&"a ".repeat(10_001)), "limit", "10000 outputs"),
        (line(&"x".repeat(1_024)), "too_large", "its key"),
        (Record::default(), "malformed", "its key is empty"),
    ];
    for (record, reason, detail) in cases {
        let mut driver = driver();
        driver.send_record("lines", record.clone()).unwrap();
        let [letter] = &driver.take("dead").unwrap()[..] else { panic!("{detail}: not one dead letter") };
        assert_eq!((letter.header("tidemark.reason"), letter.record().value()), (Some(reason), record.value()));
        assert!(letter.header("tidemark.detail").unwrap().contains(detail), "{letter:?}");
        assert_eq!(counts(&mut driver), [""; 0], "{detail}");
    }
}

#[test]
fn a_new_record_is_verified_only_if_every_step_derived_it_and_a_rejected_event_reaches_no_transform() {
    for (words, trust) in [("derived: true", "test"), ("derived: false", "unverified")] {
        let mut driver = Driver::new(&topology("trust: require", words), &registry::<1>()).unwrap();
        let event = Input::new("line").data(json!("tea"));
        driver.send("lines", event.clone()).unwrap();
        driver.send("lines", event.signed_by("test")).unwrap();
        let written = driver.take("counts").unwrap();
        assert!(
            written.iter().map(|one| (one.header("trust"), one.json())).eq([(); 2].map(|()| (Some(trust), json!(1))))
        );
    }
}

#[test]
fn only_cloudevents_have_signatures_and_a_step_that_takes_them_gets_no_other_record() {
    let refusal = Driver::new(&topology("format: json, trust: require", ""), &registry::<1>()).err().unwrap();
    assert!(refusal.to_string().contains("only the format cloudevents"), "{refusal}");
    let mut driver = Driver::new(
        &topology("format: json", "")
            .replace("inputs: [count]", "inputs: [count.digests]")
            .replace("type: count", "type: lanes"),
        &registry::<1>(),
    )
    .unwrap();
    driver.send_record("lines", line("tea")).unwrap();
    assert!(driver.take("dead").unwrap()[0].header("tidemark.detail").unwrap().contains("takes CloudEvents"));
}

#[test]
fn a_cycle_of_bare_names_is_refused() {
    let cycle = topology("format: json", "").replace("inputs: [lines]", "inputs: [lines, again]");
    assert!(Driver::new(&cycle, &registry::<1>()).err().unwrap().to_string().contains("is a cycle"));
}

#[test]
fn a_raised_format_goes_on_from_the_migrated_state() {
    let mut driver = driver();
    driver.send_record("lines", line("tea tea")).unwrap();
    driver.restart(&topology("format: json", ""), &registry::<2>()).unwrap();
    driver.send_record("lines", line("tea")).unwrap();
    assert_eq!(driver.view("count", "word:tea", &Query::new()).unwrap(), Some(json!(30)));

    driver.restart(&topology("format: json", ""), &registry::<1>()).unwrap();
    assert!(driver.send_record("lines", line("tea")).unwrap_err().to_string().contains("has format 2"));
}

#[test]
fn all_that_fails_behind_a_transform_comes_to_one_dead_letter_and_the_rest_goes_on() {
    let (mut driver, long) = (driver(), "x".repeat(1_024));
    driver.send_record("lines", line(&format!("{long} tea {long} {long}"))).unwrap();
    let [letter] = &driver.take("dead").unwrap()[..] else { panic!("not one dead letter") };
    assert!(letter.header("tidemark.detail").unwrap().starts_with("first of 3 failures: its key"), "{letter:?}");
    assert_eq!(counts(&mut driver).len(), 2);
}

#[test]
fn the_first_moment_of_1970_is_a_time_like_any_other() {
    let (mut driver, time) = (driver(), Time::from_millis(0));
    driver.send_record("lines", line("coffee").with_time(Time::from_millis(5))).unwrap();
    driver.send_record("lines", line("tea").with_time(time)).unwrap();
    assert_eq!(driver.take("counts").unwrap().last().unwrap().record().time(), Some(time));
}

/// Sends an event's data on as a record's value, which is then a structured CloudEvent. It fails on any other data.
#[derive(Deserialize)]
struct Unwrap {
    as_event: bool,
}

impl Transform for Unwrap {
    type Options = Self;

    fn new(options: Self, _: &Setup) -> Result<Self, String> {
        Ok(options)
    }

    fn apply(&self, incoming: &Incoming, out: &mut Forward) -> Result<(), Unfit> {
        let record = Record::default().with_header("content-type", "application/cloudevents+json");
        let record = record.with_value(incoming.json::<Value>()?.to_string());
        if self.as_event {
            out.emit_event("out", record, true)
        } else {
            out.emit_derived("out", record)
        }
        Ok(())
    }
}

const RESPONSE: &str = "dev.rossoctl.agent.response.v1";

/// What a wrapped terminal comes to: the trust of its member, or the detail of its dead letter.
fn unwrapped(options: &str, wrapper: Input) -> String {
    let topology = format!(
        "
        application: a
        dead_letter: dead
        keys: {{file: keys.json, roles: {{runner: [runner]}}}}
        sources: {{wrapped: {{topic: wrapped}}}}
        processors:
          unwrap: {{type: unwrap, inputs: [wrapped], {options}}}
          groups: {{type: groups, inputs: [unwrap]}}
        "
    );
    let mut driver = Driver::new(&topology, &Registry::default().transform::<Unwrap>("unwrap")).unwrap();
    let terminal = json!({"specversion": "1.0", "id": "1", "source": "s", "type": RESPONSE, "groupid": "g",
        "correlationid": "m", "final": "true", "phase": "result", "time": "2026-01-01T00:00:00Z"});
    driver.send("wrapped", wrapper.data(terminal)).unwrap();
    let trust =
        driver.view("groups", "g", &Query::new()).unwrap().map(|group| group["members"][0]["trust"].to_string());
    let letters = driver.take("dead").unwrap();
    trust.into_iter().chain(letters.iter().map(|letter| letter.header("tidemark.detail").unwrap().to_owned())).collect()
}

#[test]
fn a_transform_lends_no_key_a_role_and_makes_no_terminal_of_an_unsigned_frame() {
    let signed = |kid| Input::new("wrapper").signed_by(kid);
    assert_eq!(unwrapped("as_event: true", signed("runner")), "\"verified\"");
    assert_eq!(
        unwrapped("as_event: true", signed("test")),
        "an event of step unwrap: key \"test\" is not in the role runner"
    );
    assert!(unwrapped("as_event: false", signed("runner")).contains("takes CloudEvents"));

    let frame = || Input::new(RESPONSE).attribute("groupid", "g").attribute("correlationid", "m");
    assert_eq!(unwrapped("as_event: true", frame()), "");
    assert!(unwrapped("as_event: true, frames: true", frame()).ends_with("is no frame itself"));
}

#[test]
fn an_entry_is_not_taken_as_disclosed_if_a_transform_fails_on_its_digest() {
    let topology = "
        application: a
        dead_letter: dead
        sources: {wakes: {topic: wakes}}
        processors:
          lanes: {type: lanes, inputs: [wakes]}
          words: {type: words, inputs: [lanes.digests]}
        sinks: {digests: {topic: digests, inputs: [words]}}
        ";
    let mut driver = Driver::new(topology, &registry::<1>()).unwrap();
    let wake = json!({"lane": "ops", "kind": "claim", "id": "disk", "summary": "Disk is nearly full"});
    driver.send("wakes", Input::new("dev.tidemark.wake.v1").data(wake)).unwrap();
    let [letter] = &driver.take("dead").unwrap()[..] else { panic!("not one dead letter") };
    assert_eq!(letter.header("tidemark.topic"), Some("wakes"));
    assert_eq!(driver.view("lanes", "ops", &Query::new()).unwrap(), None);
}
