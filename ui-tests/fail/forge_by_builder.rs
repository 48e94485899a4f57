//! Builders are for configuration only.

use codex_dynamic_tools::gate::*;

fn forge() -> HarnessOwned<Call> {
    HarnessOwned::builder().build()
}

fn main() {}
