//! What the scripted model was sent.

use std::sync::Arc;

use serde_json::Value;

/// One request that Codex made to the [`ScriptedModel`](super::ScriptedModel). Cheap to clone.
#[derive(Debug, Clone)]
pub struct ModelRequest {
    pub(super) body: Arc<Value>,
    pub(super) bytes: usize,
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// A string, or the text pieces of a list. An image shows as `[image]`.
fn text(content: &Value) -> String {
    let pieces =
        || list(content).iter().map(|piece| piece["text"].as_str().unwrap_or("[image]")).collect::<Vec<_>>().join("\n");
    content.as_str().map_or_else(pieces, str::to_owned)
}

impl ModelRequest {
    /// The whole body, in the Responses API's format.
    pub fn body(&self) -> &Value {
        &self.body
    }

    /// The body's size.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The input items, without the one in which some models get their tools.
    pub fn items(&self) -> impl DoubleEndedIterator<Item = &Value> {
        list(&self.body["input"]).iter().filter(|item| item["type"] != "additional_tools")
    }

    /// The text of each message with this role: `user`, `assistant` or `developer`.
    pub fn messages(&self, role: &str) -> Vec<String> {
        self.items().filter(|item| item["role"] == role).map(|item| text(&item["content"])).collect()
    }

    /// The text of each tool output, oldest first.
    pub fn outputs(&self) -> Vec<String> {
        self.items().filter_map(|item| item.get("output")).map(text).collect()
    }

    /// The tools that the model was offered, wherever the request has them. Codex's own have a plain name, and the rest
    /// are `namespace.name`.
    pub fn tools(&self) -> Vec<(String, &Value)> {
        let in_input = list(&self.body["input"]).iter().filter(|item| item["type"] == "additional_tools");
        let name = |tool: &Value| tool["name"].as_str().or(tool["type"].as_str()).unwrap_or_default().to_owned();
        let mut tools = Vec::new();
        for entry in in_input.chain([&*self.body]).flat_map(|holder| list(&holder["tools"])) {
            match (entry.get("tools"), name(entry)) {
                (None, own) => tools.push((own, entry)),
                (Some(members), namespace) => {
                    let prefix = if namespace == "functions" { String::new() } else { namespace + "." };
                    tools.extend(list(members).iter().map(|tool| (format!("{prefix}{}", name(tool)), tool)));
                }
            }
        }
        tools
    }

    /// The tool with this name in [`tools`](ModelRequest::tools).
    pub fn tool(&self, name: &str) -> Option<&Value> {
        self.tools().into_iter().find_map(|(offered, tool)| (offered == name).then_some(tool))
    }
}
