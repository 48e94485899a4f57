//! A namespace and a host name leave out the name that the model calls.

use codex_dynamic_tools::{catalog::Mapping, content::ToolResult};

fn log(mapping: Mapping) -> ToolResult {
    ToolResult::new("call_1", (mapping.namespace(), "skill"), "Done.")
}

fn main() {}
