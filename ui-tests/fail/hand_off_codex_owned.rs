//! A call that is not the host's can only be refused.

use codex_dynamic_tools::{gate::*, tools::Toolbox};

async fn run(toolbox: Toolbox, callback: CodexOwned<Callback>) {
    let _ = toolbox.approve(callback).await;
}

fn main() {}
