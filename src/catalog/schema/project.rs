//! Rewrites a schema of any draft in the keywords that Codex keeps. What has no such form goes into the description.
//!
//! Codex's own rewriting leaves the result unchanged, which is what lets a plan say exactly what the model will see.

use std::collections::{HashMap, HashSet};

use serde_json::{Map, Value, json};

use super::{
    COMBINATORS,
    refs::{self, Targets},
};

type Schema = Map<String, Value>;

const TYPES: [&str; 7] = ["object", "array", "string", "integer", "number", "boolean", "null"];

/// Keywords that Codex drops and that a model should know of, in the order in which a description gives them.
/// Codex 0.177.4 keeps `minItems` and 0.147.0 does not; in words, it reads the same on both.
#[rustfmt::skip]
const IN_WORDS: [&str; 32] = [
    "format", "pattern", "minLength", "maxLength", "contentEncoding", "contentMediaType",
    "minimum", "exclusiveMinimum", "maximum", "exclusiveMaximum", "multipleOf",
    "minItems", "maxItems", "uniqueItems", "contains", "minContains", "maxContains",
    "minProperties", "maxProperties", "propertyNames", "dependentRequired", "dependentSchemas", "dependencies",
    "not", "if", "then", "else", "nullable", "deprecated", "default", "example", "examples",
];

/// Deeper than this, a definition goes into the table, so that a long chain of them does not become deep JSON.
const MAX_INLINE_DEPTH: usize = 8;

/// The root, and the definitions that it refers to.
pub(super) fn project(schema: &Value) -> Result<(Schema, Schema), String> {
    if !schema.is_object() && *schema != true {
        return Err("a schema must be a JSON object".to_owned());
    }
    let mut projector = Projector {
        targets: refs::targets(schema)?,
        names: HashMap::new(),
        taken: HashSet::new(),
        waiting: Vec::new(),
    };
    let root = projector.schema(schema, 0)?;
    let mut definitions = Schema::new();
    while let Some((name, schema)) = projector.waiting.pop() {
        definitions.insert(name, projector.schema(schema, 1)?.into());
    }
    Ok((root, definitions))
}

struct Projector<'a> {
    targets: Targets<'a>,
    /// The table entry that each reference became.
    names: HashMap<&'a str, String>,
    taken: HashSet<String>,
    waiting: Vec<(String, &'a Value)>,
}

impl<'a> Projector<'a> {
    fn schema(&mut self, schema: &'a Value, depth: usize) -> Result<Schema, String> {
        let schema = match schema {
            Value::Object(schema) => schema,
            // Codex reads `true` as "a string". `{}` is how to tell it "anything".
            Value::Bool(true) => return Ok(Schema::new()),
            Value::Bool(false) => return Ok(describe(Schema::new(), vec!["No value is allowed here.".to_owned()])),
            other => return Err(format!("it has {other:.40} where a schema belongs")),
        };
        let mut words: Vec<_> =
            schema.get("description").and_then(Value::as_str).map(str::to_owned).into_iter().collect();
        let own = self.own_keywords(schema, depth + 1, &mut words)?;
        words.extend(constraints(schema));

        let mut parts = Vec::new();
        if let Some(reference) = refs::reference(schema) {
            parts.push(self.reference(reference, depth)?);
        }
        for keyword in COMBINATORS {
            let Some(branches) = schema.get(keyword) else { continue };
            let branches = branches.as_array().ok_or_else(|| format!("its `{keyword}` is not a list"))?;
            match &branches[..] {
                [] => {}
                [only] => parts.push(self.schema(only, depth + 1)?),
                _ => parts.push(Schema::from_iter([(keyword.to_owned(), self.each(branches, depth + 1)?.into())])),
            }
        }
        Ok(describe(combine(own, parts), words))
    }

    fn each(&mut self, schemas: impl IntoIterator<Item = &'a Value>, depth: usize) -> Result<Vec<Value>, String> {
        schemas.into_iter().map(|schema| self.schema(schema, depth).map(Value::from)).collect()
    }

    /// A definition with one use is written in place: tool search does not read the table, and Code Mode on Codex
    /// 0.147.0 does not follow a reference. With more uses it stays in the table, so the result grows no faster than
    /// the input.
    fn reference(&mut self, reference: &'a str, depth: usize) -> Result<Schema, String> {
        let target = self.targets.get(reference).ok_or_else(|| format!("{reference:?} is in no place for a `$ref`"))?;
        let schema = target.schema;
        if depth == 0 || target.uses == 1 && depth <= MAX_INLINE_DEPTH {
            return self.schema(schema, depth + 1);
        }
        let name = self.names.entry(reference).or_insert_with(|| {
            let last = reference.rsplit('/').next().unwrap_or_default();
            let mut name: String = last.chars().filter(char::is_ascii_alphanumeric).collect();
            while name.is_empty() || !self.taken.insert(name.clone()) {
                name = format!("{name}Def{}", self.taken.len());
            }
            self.waiting.push((name.clone(), schema));
            name
        });
        Ok(Schema::from_iter([("$ref".to_owned(), format!("#/$defs/{name}").into())]))
    }

    fn own_keywords(&mut self, schema: &'a Schema, depth: usize, words: &mut Vec<String>) -> Result<Schema, String> {
        let mut own = Schema::new();
        let values = schema
            .get("const")
            .map(std::slice::from_ref)
            .or(schema.get("enum").and_then(Value::as_array).map(|v| &v[..]));
        let types = types(schema, values);
        if types.contains(&"object") {
            self.object(schema, depth, &mut own, words)?;
        }
        if types.contains(&"array") {
            own.insert("items".to_owned(), self.items(schema, depth, words)?);
        }
        if let Some(values) = values {
            own.insert("enum".to_owned(), values.into());
        }
        let types = match types[..] {
            [] => return Ok(own),
            [only] => only.into(),
            _ => types.into(),
        };
        own.insert("type".to_owned(), types);
        Ok(own)
    }

    fn object(
        &mut self,
        schema: &'a Schema,
        depth: usize,
        own: &mut Schema,
        words: &mut Vec<String>,
    ) -> Result<(), String> {
        let listed = schema.get("required").and_then(Value::as_array).into_iter().flatten();
        let mut required: Vec<_> = listed.filter_map(Value::as_str).collect();
        let mut properties = Schema::new();
        for (name, property) in table(schema, "properties")? {
            if *property == false {
                words.push(format!("Must not have the property {name:?}."));
                continue;
            }
            // Draft 3 says this on the property.
            if property.get("required") == Some(&Value::Bool(true)) {
                required.push(name);
            }
            properties.insert(name.clone(), self.schema(property, depth)?.into());
        }
        own.insert("properties".to_owned(), properties.into());
        if !required.is_empty() {
            own.insert("required".to_owned(), required.into());
        }

        let in_place = refs::reference(schema).is_some() || COMBINATORS.iter().any(|k| schema.contains_key(*k));
        let others = schema.get("additionalProperties").or(schema.get("unevaluatedProperties").filter(|_| !in_place));
        let patterns = table(schema, "patternProperties")?;
        let others = if patterns.is_empty() {
            match others {
                None => return Ok(()),
                Some(allowed @ Value::Bool(_)) => allowed.clone(),
                Some(others) => self.schema(others, depth)?.into(),
            }
        } else {
            let closed = others.is_some_and(|others| *others == false);
            let keys = patterns.iter().map(|(pattern, _)| pattern.as_str()).collect::<Vec<_>>().join(" or ");
            words.push(format!("Other keys {} match {keys}.", if closed { "must" } else { "may" }));
            any_of(self.each(patterns.iter().map(|(_, value)| *value).chain(others.filter(|o| o.is_object())), depth)?)
        };
        own.insert("additionalProperties".to_owned(), others);
        Ok(())
    }

    /// Codex has no tuples, so a tuple's items are any of its members, and the order is given in words.
    fn items(&mut self, schema: &'a Schema, depth: usize, words: &mut Vec<String>) -> Result<Value, String> {
        let (members, rest) = match (schema.get("prefixItems"), schema.get("items")) {
            (Some(Value::Array(members)), rest) => (members, rest),
            (_, Some(Value::Array(members))) => (members, schema.get("additionalItems")),
            (_, Some(items)) => return Ok(self.schema(items, depth)?.into()),
            (_, None) => return Ok(json!({})),
        };
        let projected = self.each(members.iter().chain(rest.filter(|rest| rest.is_object())), depth)?;
        let label = |(place, member): (usize, &Value)| match member.get("type").and_then(Value::as_str) {
            Some(kind) => format!("{kind} (option {})", place + 1),
            None => format!("option {}", place + 1),
        };
        let order: Vec<_> = projected.iter().take(members.len()).enumerate().map(label).collect();
        let more = if projected.len() > members.len() { " Further items are the last option." } else { "" };
        words.push(format!("A tuple, in this order: {}.{more}", order.join(", ")));
        Ok(any_of(projected))
    }
}

/// The members of `properties` or its like, sorted: their order must not depend on serde_json's features.
fn table<'a>(schema: &'a Schema, keyword: &str) -> Result<Vec<(&'a String, &'a Value)>, String> {
    let mut members: Vec<_> = match schema.get(keyword) {
        None | Some(Value::Null) => Vec::new(),
        Some(Value::Object(members)) => members.iter().collect(),
        Some(_) => return Err(format!("its `{keyword}` is not an object")),
    };
    members.sort_by_key(|(name, _)| *name);
    Ok(members)
}

/// Without a type, Codex guesses one, and takes every enum for strings.
fn types(schema: &Schema, values: Option<&[Value]>) -> Vec<&'static str> {
    let has = |keywords: &[&str]| keywords.iter().any(|keyword| schema.contains_key(*keyword));
    let named = schema.get("type").map(|kind| kind.as_array().map_or(std::slice::from_ref(kind), Vec::as_slice));
    let applies = |kind: &&str| match (named, values) {
        (Some(named), _) => named.iter().any(|name| name == kind),
        (None, Some([])) => *kind == "string",
        (None, Some(values)) => values.iter().any(|value| type_of(value) == *kind),
        (None, None) if *kind == "object" => {
            has(&["properties", "required", "additionalProperties", "patternProperties"])
        }
        (None, None) => *kind == "array" && has(&["items", "prefixItems"]),
    };
    TYPES.into_iter().filter(applies).collect()
}

fn type_of(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(number) if number.is_f64() => "number",
        Value::Number(_) => "integer",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    }
}

fn any_of(mut options: Vec<Value>) -> Value {
    if options.len() > 1 { json!({ "anyOf": options }) } else { options.pop().unwrap_or_else(|| json!({})) }
}

/// Code Mode shows only the first of `$ref`, a combinator and `properties`, so each gets its own branch of an `allOf`.
fn combine(own: Schema, mut parts: Vec<Schema>) -> Schema {
    let only_says_object = own.len() == 2 && own.get("properties") == Some(&json!({})) && own["type"] == "object";
    if parts.is_empty() || !(own.is_empty() || only_says_object) {
        parts.insert(0, own);
    }
    match <[Schema; 1]>::try_from(parts) {
        Ok([only]) => only,
        Err(parts) => Schema::from_iter([("allOf".to_owned(), parts.into_iter().map(Value::from).collect())]),
    }
}

fn constraints(schema: &Schema) -> Option<String> {
    let in_words = |keyword: &&str| {
        let mut value = schema.get(*keyword)?.clone();
        // schemars names Rust's number types in `format`, and gives their bounds as well.
        let is_rust_type =
            |name: &str| ["int", "uint", "float", "double"].contains(&name.trim_end_matches(char::is_numeric));
        if *keyword == "format" && value.as_str().is_some_and(is_rust_type) {
            return None;
        }
        value.sort_all_objects();
        Some(match value {
            Value::String(text) if matches!(*keyword, "format" | "pattern") => format!("{keyword}: {text}"),
            value => format!("{keyword}: {value}"),
        })
    };
    let constraints: Vec<_> = IN_WORDS.iter().filter_map(in_words).collect();
    (!constraints.is_empty()).then(|| format!("({})", constraints.join("; ")))
}

fn describe(mut schema: Schema, mut words: Vec<String>) -> Schema {
    if let Some(Value::String(inner)) = schema.remove("description") {
        words.push(inner);
    }
    words.retain(|text| !text.is_empty());
    words.dedup();
    if !words.is_empty() {
        if schema.is_empty() {
            // Codex empties a schema that has only a description. It leaves one with a combinator alone.
            schema.insert("anyOf".to_owned(), json!([{}]));
        }
        schema.insert("description".to_owned(), words.join(" ").into());
    }
    schema
}
