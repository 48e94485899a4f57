//! A skill call cannot be run before its name is found in the catalog.

use codex_dynamic_tools::{gate::*, tools::Toolbox};

async fn run(toolbox: Toolbox, callback: Unvalidated<Callback>) {
    if let Owner::Skill(call) = callback.owner() {
        let _ = toolbox.approve(call).await;
    }
}

fn main() {}
