//! The JSON Schema of topology files, for editors.

use schemars::transform::transform_subschemas;
use schemars::{Schema, SchemaGenerator, json_schema};
use serde_json::{Value, json};

use super::Registry;
use super::spec::Spec;

/// The schema. It knows the options of the types whose profiles have them, and allows any for others.
pub(crate) fn schema(registry: &Registry) -> Value {
    let mut generator = SchemaGenerator::default();
    let known = registry.types.iter().filter_map(|(kind, it)| Some((kind, it.profile.options?)));
    let by_type: Vec<_> = known.map(|(kind, schema)| options(kind, schema(&mut generator))).collect();
    let mut root = generator.into_root_schema_for::<Spec>().to_value();
    root["$defs"]["Processor"]["allOf"] = by_type.into();
    let mut root = Schema::try_from(root).expect("a root schema is an object");
    allow_variables(&mut root);
    let mut root = root.to_value();
    root["$defs"]["Variable"] =
        json!({"description": "${NAME} or ${NAME:-default}.", "type": "string", "pattern": r"\$\{.+\}"});
    root
}

fn options(kind: &str, schema: Schema) -> Value {
    let mut options = schema.to_value();
    options["properties"]["type"] = true.into();
    options["properties"]["inputs"] = true.into();
    let frames = "Whether it gets the unsigned frames of a source that requires signatures.";
    options["properties"]["frames"] = json!({"description": frames, "type": "boolean"});
    let was = "The name that it had in an earlier topology. It takes over that one's state.";
    options["properties"]["was"] = json!({"description": was, "type": "string"});
    options["additionalProperties"] = false.into();
    json!({"if": {"properties": {"type": {"const": kind}}, "required": ["type"]}, "then": options})
}

/// An editor sees a value before its variables are expanded, so one may stand for any number, boolean or word.
fn allow_variables(schema: &mut Schema) {
    transform_subschemas(&mut allow_variables, schema);
    let types = schema.get("type").map(Value::to_string).unwrap_or_default();
    let is_narrow = ["integer", "number", "boolean"].iter().any(|ty| types.contains(ty)) && !types.contains("string");
    if is_narrow || schema.get("enum").is_some() || schema.get("oneOf").is_some() {
        // schemars names Rust's integer types here, which strict validators refuse.
        schema.remove("format");
        let notes = ["description", "default"].map(|key| (key, schema.remove(key)));
        *schema = json_schema!({"anyOf": [schema, {"$ref": "#/$defs/Variable"}]});
        for (key, note) in notes {
            note.map(|note| schema.insert(key.into(), note));
        }
    }
}
