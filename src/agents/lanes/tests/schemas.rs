//! Makes docs/schemas/ from the event types, and checks real events against it.

use std::collections::BTreeMap;
use std::fs;

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema};

use super::*;
use crate::agents::groups;
use crate::agents::lanes::events;
use crate::record::Event;
use crate::record::lines::LineReader;

/// An input may leave out what is optional. An output always has every field.
fn schema<T: JsonSchema>(ty: &'static str, is_output: bool) -> (&'static str, Schema) {
    let settings = SchemaSettings::draft2020_12();
    let settings = if is_output { settings.for_serialize() } else { settings.for_deserialize() };
    let mut schema = settings.into_generator().into_root_schema_for::<T>();
    schema.insert("title".into(), ty.into());
    (ty, schema)
}

fn schemas() -> BTreeMap<&'static str, Schema> {
    BTreeMap::from([
        schema::<events::Wake>(events::WAKE, false),
        schema::<events::Ack>(events::ACK, false),
        schema::<events::Release>(events::RELEASE, false),
        schema::<events::Import>(events::IMPORT, false),
        schema::<events::Forget>(events::FORGET, false),
        schema::<events::Digest>(events::DIGEST, true),
        schema::<events::Watermark>(events::WATERMARK, true),
        schema::<events::Alarm>(events::ALARM, true),
        schema::<groups::Ledger>(groups::UPDATED, true),
        schema::<groups::Ledger>(groups::COMPLETED, true),
    ])
}

#[test]
fn the_published_schemas_are_those_of_the_types() {
    for (ty, schema) in schemas() {
        let (file, text) = (format!("docs/schemas/{ty}.json"), format!("{:#}\n", schema.as_value()));
        if std::env::var_os("UPDATE_SCHEMAS").is_some() {
            fs::write(&file, &text).unwrap();
        }
        let is_current = fs::read_to_string(&file).is_ok_and(|published| published == text);
        assert!(is_current, "{file} is out of date; run UPDATE_SCHEMAS=1 cargo test --lib schema");
    }
}

/// The records that go into the scenarios and those that come out, the wakes of groups among them.
fn scenario_records() -> Vec<Record<'static>> {
    let yaml = fs::read_to_string("tests/data/scenarios/require.yaml").unwrap();
    let yaml = yaml.replace("keys.json", "tests/data/scenarios/keys.json")
        + "  woken: {topic: woken, inputs: [groups.wakes]}\n";
    let plan = Arc::new(topology::from_text(&yaml, &Registry::default()).unwrap());
    let mut records = Vec::new();
    for name in ["endings", "forged-terminal", "released", "forced"] {
        let mut driver = MemoryDriver::new(plan.clone());
        for line in
            LineReader::open(&[format!("tests/data/scenarios/{name}.jsonl").into()], None).unwrap().map(Result::unwrap)
        {
            let input = Input { origin: line.origin(), record: &line.record };
            driver.feed(&[input], &mut |written| records.push(written.record)).unwrap();
            records.push(line.record);
        }
    }
    records
}

#[test]
fn real_events_fit_their_schemas_and_broken_ones_do_not() {
    let mut records = scenario_records();
    records.extend(model::run(1).into_iter().map(|written| written.record));
    let import = json!({
        "lane": "ops", "import": "i", "part": 1, "parts": 1, "consumed_seq": 1, "observed_seq": 2,
        "consumed": [{"seq": 1, "kind": "k", "id": "i", "hash": null}], "entries": [{"kind": "k", "id": "i", "summary": ""}],
    });
    let mut rig = Rig::new("");
    rig.operator("import", import.clone());
    assert_eq!(rig.last("digests")["consumed_seq"], 1);
    records.push(event("import", "i", rig.now, &import.to_string()));

    for forget in [json!({"lane": "ops", "upto": 2, "digest": 1}), json!({"group": "g"})] {
        records.push(event("forget", "f", rig.now, &forget.to_string()));
    }

    for (ty, schema) in schemas() {
        let has = |field: &String| {
            let forms = schema.as_value()["anyOf"].as_array().map_or(std::slice::from_ref(schema.as_value()), |it| it);
            forms.iter().any(|form| form["properties"].get(field).is_some())
        };
        let validator = jsonschema::validator_for(schema.as_value()).unwrap();
        let events = records.iter().map(|record| Event::decode(record).unwrap()).filter(|event| event.ty() == ty);
        let payloads: Vec<Value> = events.map(|event| event.json().unwrap()).collect();
        assert!(!payloads.is_empty(), "no {ty} was checked");
        for mut payload in payloads {
            validator.validate(&payload).unwrap_or_else(|why| panic!("{ty}: {why}: {payload}"));
            let fields = payload.as_object_mut().unwrap();
            assert!(fields.keys().all(has), "{ty}: {fields:?}");
            fields.retain(|field, _| field != "lane" && field != "group");
            assert!(!validator.is_valid(&payload), "{ty} takes {payload}");
        }
    }
}
