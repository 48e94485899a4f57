//! What the scripted model was sent.

use std::sync::Arc;

use axum::http::HeaderMap;
use serde_json::Value;

/// One request that Codex made to the [`ScriptedModel`](super::ScriptedModel). Cheap to clone.
#[derive(Debug, Clone)]
pub struct ModelRequest {
    body: Arc<Value>,
    bytes: usize,
    headers: Arc<HeaderMap>,
    pub(super) refusal: Option<String>,
}

pub(super) fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// A string, or the text pieces of a list. An image shows as `[image]`.
fn text(content: &Value) -> String {
    let pieces =
        || list(content).iter().map(|piece| piece["text"].as_str().unwrap_or("[image]")).collect::<Vec<_>>().join("\n");
    content.as_str().map_or_else(pieces, str::to_owned)
}

impl ModelRequest {
    pub(super) fn new(body: Value, bytes: usize, headers: Arc<HeaderMap>) -> Self {
        Self { body: Arc::new(body), bytes, headers, refusal: None }
    }

    /// The whole body, in the Responses API's format. Its `input` is complete, also where Codex sent only what follows
    /// `previous_response_id`.
    pub fn body(&self) -> &Value {
        &self.body
    }

    /// The body's size.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// A header of the request, or of the handshake of the WebSocket that it came over.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// Whether it came over a WebSocket.
    pub fn is_over_socket(&self) -> bool {
        self.header("upgrade").is_some()
    }

    /// The key of the prompt cache, which is the id of a thread of Codex's.
    pub fn cache_key(&self) -> &str {
        self.body["prompt_cache_key"].as_str().unwrap_or_default()
    }

    /// The error message, if the hosted service's rules refuse this request.
    pub fn refusal(&self) -> Option<&str> {
        self.refusal.as_deref()
    }

    /// The ChatGPT account, or else the API key.
    pub(super) fn account(&self) -> &str {
        self.header("chatgpt-account-id").or(self.header("authorization")).unwrap_or_default()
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
