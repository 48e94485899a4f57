//! The floor: one model request for each of the host's, with the host's own bytes and nothing else, on one cache key.

use serde_json::{Value, json};

/// A request of Harness's in the Responses API's format.
pub fn body(params: &Value) -> Value {
    let input: Vec<_> = list(&params["messages"]).iter().flat_map(items).collect();
    json!({ "instructions": params["system"], "tools": params["tools"], "input": input })
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn output(result: &Value) -> Value {
    let text: String = list(&result["content"]).iter().filter_map(|block| block["text"].as_str()).collect();
    json!({ "type": "function_call_output", "call_id": short_id(&result["toolCallId"]), "output": text })
}

/// A script's calls have long ids, which are not the host's bytes.
fn short_id(id: &Value) -> String {
    id.as_str().unwrap().chars().take(10).collect()
}

fn items(message: &Value) -> Vec<Value> {
    if message["role"] == "tool" {
        return vec![output(message)];
    }
    let item = |block: &Value| match block["type"].as_str()? {
        "text" => {
            let content = json!([{ "type": "input_text", "text": block["text"] }]);
            Some(json!({ "type": "message", "role": message["role"], "content": content }))
        }
        "tool-call" => Some(json!({
            "type": "function_call", "call_id": short_id(&block["id"]), "name": block["name"], "arguments": block["arguments"],
        })),
        "tool-result" => Some(output(block)),
        _ => None,
    };
    list(&message["content"]).iter().filter_map(item).collect()
}
