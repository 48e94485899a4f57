//! A mapped name alone does not say whose tool it is.

use codex_dynamic_tools::{content::ToolCall, gate::*};

fn log(call: HarnessOwned<Call>) -> ToolCall {
    ToolCall::new(call.id(), call.tool().mapped_name(), "{}")
}

fn main() {}
