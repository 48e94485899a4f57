//! A call cannot be copied and run twice.

use codex_dynamic_tools::gate::*;

fn copy(call: &Approved<Call>) -> Approved<Call> {
    Clone::clone(call)
}

fn main() {}
