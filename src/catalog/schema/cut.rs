//! Predicts what Codex silently takes out of a schema of more than 5,000 bytes.

use serde_json::{Map, Value, json};

use super::COMBINATORS;
use crate::protocol::to_line;

const BUDGET: usize = 5000;
const NAMED_PLACES: usize = 8;

type Schema = Map<String, Value>;

/// One of Codex's passes. It changes a schema at a depth, and says whether it took anything.
type Pass = fn(&mut Schema, usize) -> bool;

/// In Codex's order. It stops after the first that makes the schema fit.
const PASSES: [(&str, Pass); 4] = [
    ("every description", |schema, _| schema.remove("description").is_some()),
    ("shared definitions", |schema, _| {
        schema.remove("$defs");
        erase_if(schema.contains_key("$ref"), schema)
    }),
    ("structure three levels down", |schema, depth| {
        let mut nests = COMBINATORS.iter().chain(&["items", "properties", "additionalProperties"]);
        erase_if(depth >= 3 && nests.any(|keyword| schema.contains_key(*keyword)), schema)
    }),
    ("every union", |schema, _| erase_if(COMBINATORS.iter().any(|keyword| schema.contains_key(*keyword)), schema)),
];

fn erase_if(condition: bool, schema: &mut Schema) -> bool {
    if condition {
        *schema = Schema::new();
    }
    condition
}

/// Cuts `root`, which has `size` bytes, as Codex will. Returns a sentence for each kind of loss.
pub(super) fn apply(root: &mut Value, size: usize) -> Vec<String> {
    let (mut losses, mut now) = (Vec::new(), size);
    for (what, pass) in PASSES {
        if now <= BUDGET {
            break;
        }
        let mut places = Vec::new();
        visit(root, pass, 0, "", &mut places);
        now = to_line(root).len();
        places.dedup();
        if !places.is_empty() {
            let more = places.len().saturating_sub(NAMED_PLACES);
            places.truncate(NAMED_PLACES);
            let more = if more > 0 { format!(" and {more} more") } else { String::new() };
            losses.push(format!(
                "its schema has {size} bytes, and above {BUDGET} Codex removes {what}: at {}{more}",
                places.join(", ")
            ));
        }
    }
    losses
}

fn visit(schema: &mut Value, pass: Pass, depth: usize, place: &str, places: &mut Vec<String>) {
    let Value::Object(schema) = schema else { return };
    if pass(schema, depth) {
        places.push(if place.is_empty() { "the root".to_owned() } else { json!(place).to_string() });
    }
    for (keyword, value) in schema {
        match (keyword.as_str(), value) {
            ("properties" | "$defs", Value::Object(members)) => {
                for (name, member) in members {
                    let place = if place.is_empty() { name.clone() } else { format!("{place}.{name}") };
                    visit(member, pass, depth + 1, &place, places);
                }
            }
            ("anyOf" | "oneOf" | "allOf", Value::Array(branches)) => {
                branches.iter_mut().for_each(|branch| visit(branch, pass, depth + 1, place, places));
            }
            ("items" | "additionalProperties", child) => visit(child, pass, depth + 1, &format!("{place}[]"), places),
            _ => {}
        }
    }
}
