//! A call's arguments, between the shape that the model is shown and the shape that the host expects.

use std::borrow::Cow;

use serde::de::IgnoredAny;
use serde_json::Value;

use crate::{
    catalog::schema::{Shape, WRAPPER},
    protocol::Strict,
};

/// The one value that is checked and run.
pub(super) struct Arguments {
    pub(super) value: Value,
    /// The model's own spelling of it, where we have that.
    pub(super) spelling: Option<Box<str>>,
}

impl Arguments {
    pub(super) fn text(&self) -> String {
        self.spelling.as_deref().map_or_else(|| self.value.to_string(), str::to_owned)
    }

    /// What the host expects, from what the model sent for a schema of this shape.
    pub(super) fn for_host(mut self, shape: Shape) -> Self {
        let value = match (shape, &mut self.value) {
            (Shape::Unit, Value::Object(none)) if none.is_empty() => Value::Null,
            (Shape::Wrapped, Value::Object(one)) if one.len() == 1 && one.contains_key(WRAPPER) => one[WRAPPER].take(),
            _ => return self,
        };
        Self { value, spelling: None }
    }
}

/// Logged arguments as the model would have sent them. Text that is not JSON stays as it is.
pub(crate) fn as_declared(logged: &str, shape: Shape) -> Cow<'_, str> {
    match shape {
        _ if logged.trim().is_empty() => "{}".into(),
        Shape::Unit if logged == "null" => "{}".into(),
        Shape::Wrapped if serde_json::from_str::<IgnoredAny>(logged).is_ok() => {
            format!(r#"{{"{WRAPPER}":{logged}}}"#).into()
        }
        _ => logged.into(),
    }
}

/// Whether a log holds the arguments that the model sent, in any shape and however the host reformatted them.
pub(crate) fn same_arguments(sent: &str, logged: &str) -> bool {
    let agree = || match (Strict::parse(sent), Strict::parse(logged)) {
        (Strict { value: sent, flaw: None }, Strict { value: logged, flaw: None }) => {
            let as_shape = |shape| Arguments { value: sent.clone(), spelling: None }.for_host(shape).value;
            sent == logged || as_shape(Shape::Wrapped) == logged || as_shape(Shape::Unit) == logged
        }
        _ => false,
    };
    sent == logged || agree()
}
