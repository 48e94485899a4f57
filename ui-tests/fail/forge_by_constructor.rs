//! A state has no public constructor.

use codex_dynamic_tools::gate::*;

fn forge(call: Call) -> HarnessOwned<Call> {
    HarnessOwned(call)
}

fn main() {}
