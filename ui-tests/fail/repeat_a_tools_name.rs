//! Two tools of a set cannot share a name.

codex_dynamic_tools::tool_set! {
    enum Tools {
        /// Reads.
        Read(()) = "read",
        /// Writes.
        Write(()) = "read",
    }
}

fn main() {}
