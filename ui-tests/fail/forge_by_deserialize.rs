//! A proof cannot be read from JSON.

use codex_dynamic_tools::gate::*;

fn forge(json: &str) -> HarnessOwned<Call> {
    serde_json::from_str(json).unwrap()
}

fn main() {}
