//! Makes a derived schema refuse the keys that it does not list.
//!
//! serde may read a field under a name that the schema does not mention (`#[serde(alias)]`). A value under that name
//! would reach the handler without its bounds having been checked.

use serde_json::{Map, Value};

use crate::catalog::schema::resolve;

const IN_PLACE: [&str; 3] = ["anyOf", "oneOf", "allOf"];

/// The schema of `A`, with every struct and enum in it closed.
pub(crate) fn schema_of<A: schemars::JsonSchema>() -> Value {
    let mut schema = schemars::schema_for!(A).to_value();
    let original = schema.clone();
    visit(&mut schema, &original, true);
    schema
}

/// A branch or a definition describes only a part of its value (think of `flatten`), so it is closed where it is used.
fn visit(schema: &mut Value, root: &Value, is_whole_value: bool) {
    let Value::Object(schema) = schema else { return };
    let is_open =
        ["additionalProperties", "unevaluatedProperties"].iter().all(|keyword| !schema.contains_key(*keyword));
    if is_whole_value && is_open && lists_its_keys(schema, root, 0) == Some(true) {
        let has_parts = IN_PLACE.iter().chain(&["$ref"]).any(|keyword| schema.contains_key(*keyword));
        schema
            .insert(if has_parts { "unevaluatedProperties" } else { "additionalProperties" }.to_owned(), false.into());
    }
    for (keyword, value) in schema {
        match (keyword.as_str(), value) {
            ("properties" | "patternProperties" | "$defs", Value::Object(members)) => {
                members.values_mut().for_each(|member| visit(member, root, keyword != "$defs"));
            }
            ("anyOf" | "oneOf" | "allOf" | "prefixItems", Value::Array(members)) => {
                members.iter_mut().for_each(|member| visit(member, root, keyword == "prefixItems"));
            }
            ("items" | "additionalProperties" | "unevaluatedProperties", child) => visit(child, root, true),
            _ => {}
        }
    }
}

/// Whether some part of the schema lists properties. `None` if a part takes any value, as `serde_json::Value` does.
fn lists_its_keys(schema: &Map<String, Value>, root: &Value, depth: usize) -> Option<bool> {
    const MAX_DEPTH: usize = 16;
    let target = schema.get("$ref").and_then(Value::as_str).and_then(|reference| resolve(root, reference));
    let branches = IN_PLACE.iter().filter_map(|keyword| schema.get(*keyword)?.as_array()).flatten();
    let mut parts = branches.chain(target).filter(|part| **part != false && depth < MAX_DEPTH).peekable();
    if parts.peek().is_none() && ["type", "enum", "const", "$ref"].iter().all(|keyword| !schema.contains_key(*keyword))
    {
        return None;
    }
    parts.try_fold(schema.contains_key("properties"), |lists, part| {
        Some(lists_its_keys(part.as_object()?, root, depth + 1)? || lists)
    })
}
