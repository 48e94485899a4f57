//! Parses a call's arguments so that they have exactly one reading.

use std::{borrow::Cow, fmt};

use serde::de::{self, Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value, map::Entry};

use crate::{
    catalog::schema::{Shape, WRAPPER},
    protocol::PRIVATE_KEYS,
};

/// One value, and text that no JSON parser reads as another.
pub(super) struct Arguments {
    pub(super) value: Value,
    pub(super) text: Box<str>,
}

impl Arguments {
    /// The arguments that the host expects, from the text that the model sent for a schema of this shape.
    pub(super) fn parse(text: Box<str>, shape: Shape) -> Result<Self, (Box<str>, serde_json::Error)> {
        let value = match serde_json::from_str(&text) {
            Ok(Strict(value)) => value,
            Err(error) => return Err((text, error)),
        };
        let value = match (shape, value) {
            (Shape::Unit, Value::Object(none)) if none.is_empty() => Value::Null,
            (Shape::Wrapped, Value::Object(mut one)) if one.len() == 1 && one.contains_key(WRAPPER) => {
                one[WRAPPER].take()
            }
            (_, value) => return Ok(Self { value, text }),
        };
        Ok(Self { text: value.to_string().into(), value })
    }
}

/// Logged arguments as the model would have sent them. Text that is not JSON stays as it is.
pub(crate) fn as_declared(logged: &str, shape: Shape) -> Cow<'_, str> {
    match shape {
        _ if logged.trim().is_empty() => "{}".into(),
        Shape::Unit if logged == "null" => "{}".into(),
        Shape::Wrapped if serde_json::from_str::<de::IgnoredAny>(logged).is_ok() => {
            format!(r#"{{"{WRAPPER}":{logged}}}"#).into()
        }
        _ => logged.into(),
    }
}

/// Whether a log holds the arguments that the model sent, in any shape and however the host reformatted them.
pub(crate) fn same_arguments(sent: &str, logged: &str) -> bool {
    let read = |text: &str, shape| Arguments::parse(text.into(), shape).ok().map(|arguments| arguments.value);
    sent == logged
        || read(logged, Shape::Object).is_some_and(|logged| {
            [Shape::Object, Shape::Wrapped, Shape::Unit]
                .into_iter()
                .any(|shape| read(sent, shape).as_ref() == Some(&logged))
        })
}

/// A [`Value`] whose text had no repeated key and none of serde_json's private ones.
struct Strict(Value);

impl<'de> Deserialize<'de> for Strict {
    fn deserialize<D: Deserializer<'de>>(json: D) -> Result<Self, D::Error> {
        json.deserialize_any(StrictVisitor).map(Self)
    }
}

struct StrictVisitor;

impl<'de> Visitor<'de> for StrictVisitor {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_f64<E>(self, value: f64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_str<E>(self, value: &str) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose()).map(|item| item.map(|Strict(item)| item)).collect()
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Value, A::Error> {
        let mut object = Map::new();
        while let Some(key) = members.next_key::<String>()? {
            if let Some(private) = key.strip_prefix(PRIVATE_KEYS) {
                // If another crate turns on `arbitrary_precision`, this is how serde_json hands over every float.
                if private == "Number" && object.is_empty() && has_arbitrary_precision() {
                    return members.next_value::<String>()?.parse().map(Value::Number).map_err(de::Error::custom);
                }
                return Err(de::Error::custom(format_args!("the key {key:?} is reserved")));
            }
            match object.entry(key) {
                Entry::Vacant(entry) => drop(entry.insert(members.next_value::<Strict>()?.0)),
                Entry::Occupied(entry) => {
                    return Err(de::Error::custom(format_args!("the key {:?} appears twice", entry.key())));
                }
            }
        }
        Ok(object.into())
    }
}

fn has_arbitrary_precision() -> bool {
    "1e999".parse::<serde_json::Number>().is_ok()
}
