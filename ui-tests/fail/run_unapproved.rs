//! Only an approved call reaches a handler.

use codex_dynamic_tools::{gate::*, tools::Toolbox};

async fn run(toolbox: Toolbox, call: HarnessOwned<Call>) {
    let _ = toolbox.run(call).await;
}

fn main() {}
