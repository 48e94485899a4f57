//! Arguments need a schema as well as a parser.

use codex_dynamic_tools::tools::{BoundTool, tool};

#[derive(serde::Deserialize)]
struct Search {
    query: String,
}

fn search() -> BoundTool {
    tool("search", "Searches.", |args: Search| async move { args.query })
}

fn main() {}
