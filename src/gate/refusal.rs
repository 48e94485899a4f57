//! A call that was not handed to the host: what the model is told, and what is reported.

use serde_json::json;

use super::Callback;
use crate::{
    protocol::to_line,
    trajectory::{Category, CodexAction, Phase},
};

/// The most that a refusal spends on listing skills. The alias's enum has the rest.
const NAMES_BUDGET: usize = 16_000;

/// A call that was not handed to the host. It is Codex's trajectory, and never a failed host tool.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    message: String,
    pub(super) in_words: bool,
    callback: Box<Callback>,
}

impl Refusal {
    /// The call is ours but wrong. Codex discards a JSON-RPC error's message, so this goes out as a failed result.
    pub(super) fn in_words(callback: Callback, message: String) -> Self {
        Self { message, in_words: true, callback: Box::new(callback) }
    }

    pub(super) fn not_ours(callback: Callback) -> Self {
        let name =
            callback.namespace.as_ref().map_or(String::new(), |namespace| format!("{namespace}.")) + &callback.tool;
        Self {
            message: format!("`{name}` is not one of the host's tools."),
            in_words: false,
            callback: Box::new(callback),
        }
    }

    /// The record to report in place of a host tool call.
    pub fn action(&self) -> CodexAction {
        let Callback { call_id, namespace, tool, arguments, event, .. } = &*self.callback;
        let payload =
            json!({ "namespace": namespace, "tool": tool, "arguments": arguments.text(), "message": self.message });
        CodexAction::new(call_id, "dynamicToolCall", Category::Refusal, Phase::Declined, event, payload)
    }
}

pub(super) fn unknown_skill<'a>(name: Option<&str>, valid: impl Iterator<Item = &'a str>) -> String {
    let mut message = match name {
        Some(name) => format!("the host has no skill named {}.", to_line(&&name[..name.floor_char_boundary(200)])),
        None => "the argument `name` must be a string.".to_owned(),
    };
    let (mut listed, mut left_out) = (String::new(), 0);
    for name in valid {
        match listed.len() {
            0 => listed = to_line(&name),
            1..NAMES_BUDGET => listed += &format!(", {}", to_line(&name)),
            _ => left_out += 1,
        }
    }
    message += &if listed.is_empty() { " It has no skills.".to_owned() } else { format!(" Valid names: {listed}.") };
    if left_out > 0 {
        message += &format!(" The tool's schema lists {left_out} more.");
    }
    message
}
