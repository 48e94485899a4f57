//! A message's calls are records, and have passed no check.

use codex_dynamic_tools::history::Message;

codex_dynamic_tools::tool_set! {
    enum Tools {
        /// Reads.
        Read(()) = "read",
        /// Writes.
        Write(()) = "write",
    }
}

fn run(message: &Message) {
    for call in message.calls() {
        let _ = Tools::of(call);
    }
}

fn main() {}
