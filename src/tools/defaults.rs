//! Writes a type's defaults into a call's arguments, so that an approver sees what the handler will get.

use serde_json::{Value, json};

use crate::catalog::schema::{resolve, validate};

/// `arguments` must satisfy `schema`, which is derived from a type.
///
/// # Errors
///
/// If a field is left out whose default the schema does not give.
pub(super) fn fill(schema: &Value, arguments: &Value) -> Result<Value, String> {
    let mut complete = arguments.clone();
    visit(schema, schema, &mut complete)?;
    Ok(complete)
}

fn visit(root: &Value, schema: &Value, value: &mut Value) -> Result<(), String> {
    if !value.is_object() && !value.is_array() {
        return Ok(());
    }
    let list = |keyword: &str| schema[keyword].as_array().into_iter().flatten();
    let target = schema["$ref"].as_str().and_then(|reference| resolve(root, reference));
    let branch = list("oneOf").chain(list("anyOf")).find(|branch| accepts(root, branch, value));
    for part in target.into_iter().chain(list("allOf")).chain(branch) {
        visit(root, part, value)?;
    }

    match value {
        Value::Array(items) => {
            for (position, item) in items.iter_mut().enumerate() {
                visit(root, schema["prefixItems"].get(position).unwrap_or(&schema["items"]), item)?;
            }
        }
        Value::Object(members) => {
            let by_pattern = schema["patternProperties"].as_object().and_then(|patterns| patterns.values().next());
            let others = by_pattern.unwrap_or(&schema["additionalProperties"]);
            for (name, member) in members.iter_mut() {
                visit(root, schema["properties"].get(name).unwrap_or(others), member)?;
            }
            for (name, property) in schema["properties"].as_object().into_iter().flatten() {
                match property.get("default") {
                    _ if members.contains_key(name) => {}
                    Some(Value::Null) => {}
                    Some(default) => drop(members.insert(name.clone(), default.clone())),
                    None if accepts(root, property, &Value::Null) => {}
                    None => return Err(format!("- `{name}`: give it, since the call needs approval")),
                }
            }
        }
        _ => {}
    }
    Ok(())
}

/// Whether a part of `root` accepts the value.
fn accepts(root: &Value, part: &Value, value: &Value) -> bool {
    // A reference to the root must still find it, so the root keeps its place and the part is entered by its name.
    let mut document = json!({ "$id": "urn:part", "$ref": "urn:root#/$defs/-part", "$defs": { "root": root } });
    document["$defs"]["root"]["$id"] = "urn:root".into();
    document["$defs"]["root"]["$defs"]["-part"] = part.clone();
    validate::compile(&document).is_ok_and(|validator| validator.is_valid(value))
}
