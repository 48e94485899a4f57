//! A callback gets one reply.

use codex_dynamic_tools::{content::ToolResult, gate::Responder};

fn reply(responder: Responder, result: ToolResult) -> [String; 2] {
    [responder.result(&result), responder.result(&result)]
}

fn main() {}
