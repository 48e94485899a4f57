//! Every tool of a set needs a handler.

use codex_dynamic_tools::{content::ToolError, gate::Call, tools::Cleared};

codex_dynamic_tools::tool_set! {
    enum Tools {
        /// Reads.
        Read(()) = "read",
        /// Writes.
        Write(()) = "write",
    }
}

fn run(call: &Cleared<Call>) -> Result<(), ToolError> {
    match Tools::of(call)? {
        Tools::Read(()) => Ok(()),
    }
}

fn main() {}
