//! The step `route`, which splits records by attribute or by expression.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use tidemark::{Event, Expression, Incoming, Router, Setup, Stages, Template, Unfit};

use super::reader::{is_deletion, pass};
use super::{Reader, Reading};

const MAX_ROUTES: usize = 256;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Options {
    /// Tried in order. The first that fits takes the event; if none does, the event is dropped.
    routes: Vec<Rule>,
    /// In a topology with keys, allows attributes that signatures do not cover and that anyone can therefore change.
    #[serde(default)]
    allow_unsigned: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Route")]
struct Rule {
    /// The port that gets the event. Several routes may share one.
    port: String,
    /// Attributes that must all fit, each with a value or a list of them. `a.*` is a prefix, and null is absence.
    #[serde(default)]
    when: BTreeMap<String, Choice>,
    /// An expression that must be true as well.
    r#where: Option<Template>,
}

/// The values that an attribute may have. `None` stands for its absence.
struct Choice(Vec<Option<String>>);

impl<'de> Deserialize<'de> for Choice {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let values = match Value::deserialize(deserializer)? {
            Value::Array(values) if values.is_empty() => {
                return Err(serde::de::Error::custom("list at least one value"));
            }
            Value::Array(values) => values,
            value => vec![value],
        };
        let pattern = |value| match value {
            Value::Null => Ok(None),
            Value::String(text) => Ok(Some(text).filter(|text| !text.is_empty())),
            Value::Number(number) if number.is_f64() => {
                Err("put a number with a point in quotes; it is matched as text")
            }
            Value::Bool(_) | Value::Number(_) => Ok(Some(value.to_string())),
            Value::Array(_) | Value::Object(_) => Err("expected a value or a list of values"),
        };
        values.into_iter().map(pattern).collect::<Result<_, _>>().map(Self).map_err(serde::de::Error::custom)
    }
}

impl JsonSchema for Choice {
    fn schema_name() -> Cow<'static, str> {
        "AttributeValues".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        let one = serde_json::json!({"type": ["string", "integer", "boolean", "null"]});
        schemars::json_schema!({"anyOf": [one, {"type": "array", "minItems": 1, "items": one}]})
    }
}

impl Choice {
    fn admits(&self, value: Option<&str>) -> bool {
        self.0.iter().any(|pattern| match (pattern.as_deref(), value) {
            (Some(pattern), Some(value)) => {
                pattern.strip_suffix('*').map_or(pattern == value, |it| value.starts_with(it))
            }
            (pattern, value) => pattern == value,
        })
    }
}

struct Route {
    ports: Vec<String>,
    /// Each rule's conditions, and the index of its port.
    rules: Vec<(BTreeMap<String, Choice>, Option<Expression>, usize)>,
}

/// A route by attributes alone is a router, which also passes rejected events on to the processors that note them.
pub(super) fn build(options: Options, setup: &Setup) -> Result<Stages, String> {
    let (route, input) = (Route::new(options, setup)?, setup.input());
    if input.is_plain && route.rules.iter().any(|(when, ..)| !when.is_empty()) {
        return Err(
            "routes: `when` is for the attributes of CloudEvents, and these records are none; use `where`".into()
        );
    }
    if !input.is_plain && !setup.reads_table()? && route.rules.iter().all(|(_, test, _)| test.is_none()) {
        return Ok(Stages::router(route).gives(input.clone()));
    }
    stages(route.ports(), Arc::new(move |incoming| route.choose(incoming)), setup)
}

/// In a table, a row is deleted from each port but its own, since it may have been there before. The deletions go
/// first, for a step that merges the ports again.
pub(crate) fn stages(ports: Vec<String>, choose: Reader<Option<usize>>, setup: &Setup) -> Result<Stages, String> {
    let is_table = setup.reads_table()?;
    let stages = Stages::stateless(ports.clone(), move |incoming, out| {
        let deleted = is_deletion(incoming, is_table)?.then_some(Reading { value: None, is_covered: true });
        let Reading { value: chosen, is_covered } = deleted.map_or_else(|| choose(incoming), Ok)?;
        for (_, port) in ports.iter().enumerate().filter(|(index, _)| is_table && chosen != Some(*index)) {
            out.emit_row(port, incoming.row().with_value(tidemark::Value::Null), is_covered);
        }
        chosen.into_iter().for_each(|index| pass(incoming, &ports[index], is_covered, out));
        Ok(())
    });
    Ok(stages.gives(setup.input().clone()))
}

fn fits(when: &BTreeMap<String, Choice>, event: Option<&Event>) -> bool {
    when.iter().all(|(name, choice)| choice.admits(event.and_then(|event| event.attribute(name))))
}

impl Route {
    fn choose(&self, incoming: &Incoming) -> Result<Reading<Option<usize>>, Unfit> {
        let mut is_covered = true;
        for (_, test, port) in self.rules.iter().filter(|(when, ..)| fits(when, incoming.event())) {
            is_covered &= test.as_ref().is_none_or(|test| test.is_covered(incoming));
            if test.as_ref().map_or(Ok(true), |test| test.holds(incoming))? {
                return Ok(Reading { value: Some(*port), is_covered });
            }
        }
        Ok(Reading { value: None, is_covered })
    }
}

impl Router for Route {
    type Options = Options;

    fn new(options: Options, setup: &Setup) -> Result<Self, String> {
        if !(1..=MAX_ROUTES).contains(&options.routes.len()) {
            return Err(format!(
                "routes must list from 1 to {MAX_ROUTES}, each as {{port: NAME, when: {{ATTRIBUTE: VALUE}}}}"
            ));
        }
        let mut route = Self { ports: Vec::new(), rules: Vec::new() };
        for Rule { port, when, r#where } in options.routes {
            if route.rules.last().is_some_and(|(when, test, _)| when.is_empty() && test.is_none()) {
                return Err(format!(
                    "routes: nothing reaches {port:?}; put the route that has no `when` or `where` last"
                ));
            }
            for name in when.keys() {
                if name.is_empty() || !name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9')) {
                    return Err(format!("routes: {name:?} is not an attribute; use a-z and 0-9, without ce_"));
                }
                if setup.has_keys() && !options.allow_unsigned && !Event::is_signed_attribute(name) {
                    return Err(format!(
                        "routes: signatures do not cover {name}, so anyone could steer a verified event; \
                         use a signed attribute, or set allow_unsigned: true"
                    ));
                }
            }
            let index = route.ports.iter().position(|known| *known == port).unwrap_or(route.ports.len());
            route.ports.extend((index == route.ports.len()).then_some(port));
            let test = r#where.map(|test| Expression::new(&test, "where", setup)).transpose()?;
            route.rules.push((when, test, index));
        }
        Ok(route)
    }

    fn ports(&self) -> Vec<String> {
        self.ports.clone()
    }

    fn route(&self, event: &Event) -> Option<usize> {
        self.rules.iter().find(|(when, ..)| fits(when, Some(event))).map(|(.., port)| *port)
    }
}

#[cfg(test)]
mod tests {
    use crate::Registry;
    use crate::testing::{Driver, Input};

    fn driver(options: &str) -> Result<Driver, String> {
        let topology = format!(
            "application: app\ndead_letter: dead\nkeys: {{file: keys.json}}\n\
             sources: {{in: {{topic: in, trust: prefer}}}}\n\
             processors:\n  split: {{type: route, inputs: [in], {options}}}\n  \
               groups: {{type: groups, inputs: [split.a]}}\n\
             sinks:\n  a: {{topic: a, inputs: [split.a]}}\n  b: {{topic: b, inputs: [split.b]}}\n  \
               ledger: {{topic: ledger, inputs: [groups.ledger]}}"
        );
        Driver::new(&topology, &Registry::default()).map_err(|why| why.to_string())
    }

    #[test]
    fn the_first_route_that_fits_takes_the_event() {
        let routes = "routes: [{port: a, when: {type: x.*, subject: [007, true]}}, {port: b, when: {subject: null}}, \
                      {port: a, when: {type: y}}]";
        let mut driver = driver(routes).unwrap();
        let cases = [
            ("x.1", "007", "a"),
            ("x.2", "true", "a"),
            ("x.1", "7", ""),
            ("y", "", "b"),
            ("y", "s", "a"),
            ("yy", "s", ""),
        ];
        for (ty, subject, port) in cases {
            driver.send("in", Input::new(ty).attribute("subject", subject)).unwrap();
            let reached: String = ["a", "b"].map(|topic| topic.repeat(driver.take(topic).unwrap().len())).concat();
            assert_eq!(reached, port, "{ty} {subject}");
        }
    }

    #[test]
    fn a_verdict_travels_through_and_a_rejected_event_reaches_no_sink() {
        let mut driver = driver("routes: [{port: a, when: {groupid: g}}, {port: b}]").unwrap();
        let attributes = [("groupid", "g"), ("correlationid", "m"), ("final", "true")];
        let terminal = Input::new("dev.rossoctl.agent.response.v1");
        let terminal = attributes.iter().fold(terminal, |event, (name, value)| event.attribute(name, value));
        driver.send("in", terminal.clone().signed_by("stranger")).unwrap();
        driver.send("in", terminal.signed_by("test")).unwrap();
        assert_eq!(driver.take("a").unwrap().len(), 1);
        let ledger = driver.take("ledger").unwrap().pop().unwrap().json();
        assert_eq!((&ledger["verified"], &ledger["rejected"]), (&1.into(), &1.into()));
    }

    #[test]
    fn a_route_that_cannot_work_as_meant_is_refused() {
        let refusal = |routes: &str| driver(routes).err().unwrap();
        assert!(refusal("routes: [{port: a}, {port: b}]").contains("nothing reaches"));
        assert!(refusal("routes: [{port: a, when: {ce_type: x}}, {port: b}]").contains("without ce_"));
        assert!(refusal("routes: [{port: a.b}]").contains("cannot be a name"));
        let by_region = "routes: [{port: a, when: {region: eu}}, {port: b}]";
        assert!(refusal(by_region).contains("signatures do not cover region"));
        assert!(driver(&format!("{by_region}, allow_unsigned: true")).is_ok());
    }
}
