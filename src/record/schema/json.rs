//! JSON that has a JSON Schema.

use crate::record::{Fields, Value};
use crate::text::clip;

#[derive(Debug)]
pub(crate) struct JsonSchema {
    validator: jsonschema::Validator,
    fields: Fields,
}

impl JsonSchema {
    pub(super) fn new(text: &str) -> Result<Self, String> {
        let schema = serde_json::from_str(text).map_err(|why| format!("it is not JSON: {why}"))?;
        // This engine takes no longer than its text is long.
        let options = jsonschema::options().with_pattern_options(jsonschema::PatternOptions::regex());
        let validator = options.build(&schema).map_err(|why| format!("it is no JSON Schema: {why}"))?;
        Ok(Self { validator, fields: fields(&schema) })
    }

    pub(super) fn fields(&self) -> Fields {
        self.fields.clone()
    }

    pub(super) fn check(&self, value: &Value) -> Result<(), String> {
        let json = serde_json::to_value(value).map_err(|why| why.to_string())?;
        self.validator.validate(&json).map_err(|why| {
            let at = if why.instance_path().as_str().is_empty() { "" } else { " at " };
            clip(&format!("it does not fit its JSON Schema{at}{}: {}", why.instance_path(), why.masked()), 400).into()
        })
    }
}

/// Only the fields that a schema lists count, unless it says how others may come.
fn fields(schema: &serde_json::Value) -> Fields {
    let is_open =
        ["$ref", "allOf", "anyOf", "oneOf", "if", "patternProperties"].iter().any(|it| schema.get(it).is_some())
            || schema.get("additionalProperties").is_some_and(|others| *others != false);
    match (schema["properties"].as_object(), schema.get("items")) {
        (Some(named), _) if !is_open => Fields::named(named.iter().map(|(name, schema)| (name, fields(schema)))),
        (None, Some(items)) if !is_open => Fields::list(fields(items)),
        _ => Fields::default(),
    }
}
