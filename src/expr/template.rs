//! Expressions as a topology writes them.

use std::borrow::Cow;
use std::fmt;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;

use crate::record::Value;

/// An expression's text, or a map or a list of templates, which builds one of their values. It is a type for an option.
#[derive(Clone, Debug, Deserialize)]
#[serde(transparent)]
pub struct Template(pub(super) Value);

impl From<&str> for Template {
    fn from(text: &str) -> Self {
        Self(text.into())
    }
}

impl From<Value> for Template {
    fn from(written: Value) -> Self {
        Self(written)
    }
}

/// An expression as it is, and a map or a list as JSON.
impl fmt::Display for Template {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0.key_text())
    }
}

impl JsonSchema for Template {
    fn schema_name() -> Cow<'static, str> {
        "Expression".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"description": "A CEL expression, or a map or a list of them."})
    }
}
