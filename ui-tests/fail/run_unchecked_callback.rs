//! A callback cannot be run before its checks.

use codex_dynamic_tools::{gate::*, tools::Toolbox};

async fn run(toolbox: Toolbox, callback: Unvalidated<Callback>) {
    let _ = toolbox.approve(callback).await;
}

fn main() {}
