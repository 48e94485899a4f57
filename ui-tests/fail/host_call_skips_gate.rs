//! The host's own calls start unvalidated too.

use codex_dynamic_tools::{catalog::Catalog, gate::*, tools::Toolbox};

async fn run(toolbox: Toolbox, catalog: Catalog) {
    let call = Unvalidated::from_host("id", "hidden", &serde_json::json!({}), &catalog);
    let _ = toolbox.approve(call).await;
}

fn main() {}
