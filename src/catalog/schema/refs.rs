//! Resolves a schema's `$ref`s within the schema itself, and measures what they expand to. Nothing is ever fetched.

use std::{borrow::Cow, collections::HashMap};

use percent_encoding::percent_decode_str;
use serde_json::{Map, Value};

use crate::limits;

/// Subschemas and references on one path. It bounds the stack; a long chain of definitions is not deep JSON.
const MAX_PATH: usize = 2 * limits::JSON_DEPTH;

pub(super) fn too_deep() -> String {
    format!("it nests more than {} levels deep", limits::JSON_DEPTH)
}

/// A subschema that something refers to.
pub(super) struct Target<'a> {
    pub(super) schema: &'a Value,
    pub(super) uses: usize,
    /// `None` while it is being measured, which only a recursive reference can see.
    size: Option<usize>,
}

/// Every target in one schema, by the text of the reference.
pub(super) type Targets<'a> = HashMap<&'a str, Target<'a>>;

pub(super) fn reference(schema: &Map<String, Value>) -> Option<&str> {
    ["$ref", "$dynamicRef", "$recursiveRef"].iter().find_map(|keyword| schema.get(*keyword)?.as_str())
}

/// The subschema of `root` that a reference names.
#[cfg(feature = "runtime")]
pub(crate) fn resolve<'a>(root: &'a Value, reference: &str) -> Option<&'a Value> {
    Survey { root, targets: Targets::new(), anchors: None }.resolve(reference)
}

pub(super) fn targets(root: &Value) -> Result<Targets<'_>, String> {
    let mut survey = Survey { root, targets: Targets::new(), anchors: None };
    survey.measure(root, 0)?;
    Ok(survey.targets)
}

struct Survey<'a> {
    root: &'a Value,
    targets: Targets<'a>,
    anchors: Option<HashMap<&'a str, &'a Value>>,
}

impl<'a> Survey<'a> {
    /// The number of subschemas with every reference expanded, in time linear in the schema as written.
    fn measure(&mut self, schema: &'a Value, path: usize) -> Result<usize, String> {
        let Value::Object(schema) = schema else { return Ok(1) };
        if path > MAX_PATH {
            return Err(too_deep());
        }
        let mut size = 1 + reference(schema).map_or(Ok(0), |reference| self.follow(reference, path + 1))?;
        for child in applied(schema) {
            size += self.measure(child, path + 1)?;
            if size > limits::SCHEMA_EXPANSION {
                return Err(format!("its references expand to more than {} subschemas", limits::SCHEMA_EXPANSION));
            }
        }
        Ok(size)
    }

    fn follow(&mut self, reference: &'a str, path: usize) -> Result<usize, String> {
        if let Some(target) = self.targets.get_mut(reference) {
            target.uses += 1;
            return Ok(target.size.unwrap_or(1));
        }
        let schema = self.resolve(reference).filter(|schema| schema.is_object() || schema.is_boolean());
        let schema = schema.ok_or_else(|| format!("it refers to {reference:?}, which is not a part of it"))?;
        self.targets.insert(reference, Target { schema, uses: 1, size: None });
        let size = self.measure(schema, path)?;
        self.targets.entry(reference).and_modify(|target| target.size = Some(size));
        Ok(size)
    }

    fn resolve(&mut self, reference: &str) -> Option<&'a Value> {
        let root = self.root;
        let own_id = root.get("$id").and_then(Value::as_str).map(|id| id.trim_end_matches('#'));
        let local = own_id.and_then(|id| reference.strip_prefix(id)).unwrap_or(reference);
        let fragment: Cow<'_, str> = match local.strip_prefix('#') {
            Some(fragment) => percent_decode_str(fragment).decode_utf8().ok()?,
            None if local.is_empty() => "".into(),
            None => return self.anchor(reference),
        };
        root.pointer(&fragment).or_else(|| self.anchor(&fragment))
    }

    /// A definition that names itself, by `$anchor` or by `$id`.
    fn anchor(&mut self, name: &str) -> Option<&'a Value> {
        let root = self.root;
        let anchors = self.anchors.get_or_insert_with(|| {
            let tables = ["$defs", "definitions"].into_iter().filter_map(|table| root.get(table)?.as_object());
            let names = |schema: &'a Value| {
                let names = ["$anchor", "$dynamicAnchor", "$id", "id"].map(|keyword| schema.get(keyword)?.as_str());
                names.into_iter().flatten().map(move |name| (name.trim_start_matches('#'), schema))
            };
            tables.flat_map(Map::values).chain([root]).flat_map(names).collect()
        });
        anchors.get(name).copied()
    }
}

/// The subschemas that validation may apply, in any draft. Definitions count only when they are referred to.
fn applied(schema: &Map<String, Value>) -> impl Iterator<Item = &Value> {
    schema.iter().flat_map(|(keyword, value)| {
        let (list, table) = match (keyword.as_str(), value) {
            ("properties" | "patternProperties" | "dependentSchemas" | "dependencies", _) => {
                (&[][..], value.as_object())
            }
            ("anyOf" | "oneOf" | "allOf" | "prefixItems" | "items", Value::Array(list)) => (&list[..], None),
            (
                "items"
                | "additionalItems"
                | "unevaluatedItems"
                | "contains"
                | "additionalProperties"
                | "unevaluatedProperties"
                | "propertyNames"
                | "not"
                | "if"
                | "then"
                | "else",
                _,
            ) => (std::slice::from_ref(value), None),
            _ => (&[][..], None),
        };
        list.iter().chain(table.into_iter().flat_map(Map::values))
    })
}
