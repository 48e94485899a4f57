//! Nor can an identity: only the mapping makes one.

use codex_dynamic_tools::catalog::ToolIdentity;

fn forge(json: &str) -> ToolIdentity {
    serde_json::from_str(json).unwrap()
}

fn main() {}
