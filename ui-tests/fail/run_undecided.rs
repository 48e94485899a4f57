//! A call that waits for an answer has not had one.

use codex_dynamic_tools::{gate::*, tools::Toolbox};

async fn run(toolbox: Toolbox, call: Undecided<Call>) {
    let _ = toolbox.run(call).await;
}

fn main() {}
