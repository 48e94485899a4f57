//! An ordinary tool cannot have a name of the skill loader.

codex_dynamic_tools::tool_set! {
    enum Tools {
        /// Reads.
        Read(()) = "read",
        /// Writes.
        Write(()) = "harness_skill",
    }
}

fn main() {}
