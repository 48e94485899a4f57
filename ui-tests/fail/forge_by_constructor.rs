//! A state has no public constructor.

use codex_dynamic_tools::gate::*;

fn forge(call: Call) -> Approved<Call> {
    Approved(call)
}

fn main() {}
