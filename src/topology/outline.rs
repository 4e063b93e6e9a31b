//! Sums a topology up in hashes, by which instances tell whether they run the same one.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::yaml::{self, Node};
use crate::engine::Plan;

/// These say how servers are reached and topics are made, so instances may differ in them. `partitions` is checked apart.
const LEFT_OUT: [&str; 4] = ["application", "partitions", "registry", "topics"];

pub(super) fn of(root: &Node, plan: &Plan) -> BTreeMap<String, String> {
    let mut outline = BTreeMap::new();
    for top in root.entries().iter().filter(|top| !LEFT_OUT.contains(&top.key.as_str())) {
        match top.key.as_str() {
            "keys" => {
                _ = outline.insert("keys.roles".into(), hash(&json!(top.node.child("roles").map(|(_, it)| plain(it)))))
            }
            section @ ("sources" | "processors" | "sinks") => {
                for part in top.node.entries() {
                    let step = plan.processors.iter().find(|step| section == "processors" && step.name == part.key);
                    // It can be taken out of the file once it has had its effect.
                    let is_was = |key: &str| key == "was" && step.is_some_and(|step| step.was.is_some());
                    let options = part.node.entries().iter().filter(|option| !is_was(&option.key));
                    let options = BTreeMap::from_iter(options.map(|option| (&option.key, plain(&option.node))));
                    // Of a step that was given in code, the tree has no options.
                    let whole = json!([options, step.map(|step| &step.meaning)]);
                    outline.insert(format!("{section}.{}", part.key), hash(&whole));
                }
            }
            key => _ = outline.insert(key.into(), hash(&plain(&top.node))),
        }
    }
    outline
}

/// Without places, comments and quotes.
fn plain(node: &Node) -> Value {
    match &node.value {
        yaml::Value::Null => Value::Null,
        yaml::Value::Scalar { text, .. } => text.trim().into(),
        yaml::Value::List(items) => items.iter().map(plain).collect(),
        yaml::Value::Map(entries) => entries.iter().map(|entry| (entry.key.clone(), plain(&entry.node))).collect(),
    }
}

fn hash(value: &Value) -> String {
    hex::encode(&Sha256::digest(value.to_string())[..8])
}

impl Plan {
    /// It is the same for two topologies only if they do the same with records.
    pub fn fingerprint(&self) -> String {
        hash(&json!(self.outline))
    }
}
