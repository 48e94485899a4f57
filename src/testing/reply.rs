//! What the scripted model answers to one request.

use std::{
    sync::atomic::{AtomicU64, Ordering},
    time::Duration,
};

use serde_json::{Value, json};

use crate::catalog::{Mapping, ToolIdentity};

/// One response of the [`ScriptedModel`](super::ScriptedModel), built from its items in order.
///
/// ```
/// use codex_dynamic_tools::testing::Reply;
/// use serde_json::json;
///
/// let reply = Reply::new()
///     .say("Reading both.")
///     .call("read", json!({ "path": "a" }))
///     .call("read", json!({ "path": "b" }));
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct Reply {
    pub(super) beats: Vec<Beat>,
    pub(super) http_error: Option<(u16, Value)>,
    /// Whether it calls a tool under the default mapping.
    pub(super) assumes_mapping: bool,
    usage: Value,
}

#[derive(Debug, Clone)]
pub(super) enum Beat {
    Event(Value),
    Pause(Duration),
    Disconnect,
}

fn fresh_id(prefix: &str) -> String {
    static IDS: AtomicU64 = AtomicU64::new(1);
    format!("{prefix}_{}", IDS.fetch_add(1, Ordering::Relaxed))
}

impl Default for Reply {
    fn default() -> Self {
        Self { beats: Vec::new(), http_error: None, assumes_mapping: false, usage: Value::Null }.usage(100, 40, 10)
    }
}

impl Reply {
    /// An empty response, which reports 100 input tokens (40 of them cached) and 10 output tokens.
    pub fn new() -> Self {
        Self::default()
    }

    /// An HTTP error in place of a response, with `code` as the error's code and type.
    pub fn http_error(status: u16, code: &str) -> Self {
        let error = json!({ "error": { "code": code, "type": code, "message": format!("scripted {code}") } });
        Self { http_error: Some((status, error)), ..Self::new() }
    }

    /// A message, streamed a word at a time.
    pub fn say(self, text: &str) -> Self {
        let id = fresh_id("msg");
        let item = json!({
            "type": "message", "id": id, "role": "assistant", "content": [{ "type": "output_text", "text": text }],
        });
        self.begin_text(&id, text).item(item)
    }

    /// The start of a message that is never completed. Follow it with a pause or a disconnect.
    pub fn begin_saying(self, text: &str) -> Self {
        self.begin_text(&fresh_id("msg"), text)
    }

    /// Reasoning with this summary, and encrypted content that is `encrypted:` and the summary.
    pub fn think(self, summary: &str) -> Self {
        let mut item = json!({ "type": "reasoning", "id": fresh_id("rs"), "summary": [] });
        let delta = json!({
            "type": "response.reasoning_summary_text.delta",
            "item_id": item["id"],
            "summary_index": 0,
            "delta": summary,
        });
        let begun = self.event(json!({ "type": "response.output_item.added", "item": item })).event(delta);
        item["summary"] = json!([{ "type": "summary_text", "text": summary }]);
        item["encrypted_content"] = format!("encrypted:{summary}").into();
        begun.item(item)
    }

    /// A direct call to the tool that the host calls `host_name`, under the default [`Mapping`]. So `"skill"` calls
    /// `deepseek_harness.harness_skill`. If the host has a namespace of its own, this fails the step: use
    /// [`call_tool`](Reply::call_tool).
    pub fn call(self, host_name: &str, arguments: Value) -> Self {
        Self { assumes_mapping: true, ..self }.call_tool(&Mapping::default().identify(host_name), arguments)
    }

    /// A direct call to a tool of any mapping.
    pub fn call_tool(self, tool: &ToolIdentity, arguments: Value) -> Self {
        self.call_raw(&fresh_id("call"), Some(tool.namespace()), tool.mapped_name(), &arguments.to_string())
    }

    /// A function call exactly as given: to a native or an unknown tool, with a repeated id, or with broken arguments.
    pub fn call_raw(self, call_id: &str, namespace: Option<&str>, name: &str, arguments: &str) -> Self {
        let id = fresh_id("fc");
        self.item(json!({
            "type": "function_call",
            "id": id,
            "call_id": call_id,
            "namespace": namespace,
            "name": name,
            "arguments": arguments,
        }))
    }

    /// A Code Mode script.
    pub fn script(self, javascript: &str) -> Self {
        let (id, call_id) = (fresh_id("ctc"), fresh_id("call"));
        self.item(
            json!({ "type": "custom_tool_call", "id": id, "call_id": call_id, "name": "exec", "input": javascript }),
        )
    }

    /// A search for deferred tools.
    pub fn search(self, query: &str) -> Self {
        let (id, call_id) = (fresh_id("tsc"), fresh_id("call"));
        self.item(json!({
            "type": "tool_search_call",
            "id": id,
            "call_id": call_id,
            "execution": "client",
            "arguments": { "query": query },
        }))
    }

    /// Any output item of the Responses API.
    pub fn item(self, item: Value) -> Self {
        self.event(json!({ "type": "response.output_item.done", "item": item }))
    }

    /// Any stream event of the Responses API.
    pub fn event(self, event: Value) -> Self {
        self.beat(Beat::Event(event))
    }

    /// Silence, with the stream held open.
    pub fn pause(self, duration: Duration) -> Self {
        self.beat(Beat::Pause(duration))
    }

    /// Ends the stream here, without `response.completed`.
    pub fn disconnect(self) -> Self {
        self.beat(Beat::Disconnect)
    }

    /// The tokens to report. `cached` is a part of `input`.
    pub fn usage(self, input: u64, cached: u64, output: u64) -> Self {
        let usage = json!({
            "input_tokens": input,
            "input_tokens_details": { "cached_tokens": cached },
            "output_tokens": output,
            "output_tokens_details": { "reasoning_tokens": 0 },
            "total_tokens": input + output,
        });
        Self { usage, ..self }
    }

    fn begin_text(self, id: &str, text: &str) -> Self {
        let item = json!({ "type": "message", "id": id, "role": "assistant", "content": [] });
        let begun = self.event(json!({ "type": "response.output_item.added", "item": item }));
        let delta = |word| json!({ "type": "response.output_text.delta", "item_id": id, "delta": word });
        text.split_inclusive(' ').map(delta).fold(begun, Self::event)
    }

    fn beat(mut self, beat: Beat) -> Self {
        self.beats.push(beat);
        self
    }

    /// The whole stream, from `response.created` to `response.completed`.
    pub(super) fn into_stream(self) -> impl Iterator<Item = Beat> {
        let id = fresh_id("resp");
        let created = Beat::Event(json!({ "type": "response.created", "response": { "id": id } }));
        let completed =
            Beat::Event(json!({ "type": "response.completed", "response": { "id": id, "usage": self.usage } }));
        [created].into_iter().chain(self.beats).chain([completed]).take_while(|beat| !matches!(beat, Beat::Disconnect))
    }
}
