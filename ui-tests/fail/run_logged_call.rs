//! A logged call is a record, and never runs again.

use codex_dynamic_tools::{content::ToolCall, tools::Toolbox};

async fn run(toolbox: Toolbox, logged: ToolCall) {
    let _ = toolbox.approve(logged).await;
}

fn main() {}
