//! A handler's result must be something that a model can read.

use codex_dynamic_tools::tools::{BoundTool, tool};

#[derive(serde::Serialize)]
struct Time {
    hour: u8,
}

fn now() -> BoundTool {
    tool("now", "The time.", |(): ()| async { Time { hour: 12 } })
}

fn main() {}
