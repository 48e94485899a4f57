//! A state has no public field.

use codex_dynamic_tools::gate::*;

fn unwrap(call: HarnessOwned<Call>) -> Call {
    call.0
}

fn main() {}
