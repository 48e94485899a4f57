//! Valid arguments are not an approval.

use codex_dynamic_tools::{gate::Call, tools::Valid};

codex_dynamic_tools::tool_set! {
    enum Tools {
        /// Reads.
        Read(()) = "read",
        /// Writes.
        Write(()) = "write",
    }
}

fn run(call: &Valid<Call>) {
    let _ = Tools::of(call);
}

fn main() {}
