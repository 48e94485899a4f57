//! The test kit only scripts the model. What it calls still has to come through Codex and the gate.

use codex_dynamic_tools::{gate::*, testing::Reply};

fn forge() -> HarnessOwned<Call> {
    Reply::new().call("skill", serde_json::json!({ "name": "secret" }))
}

fn main() {}
