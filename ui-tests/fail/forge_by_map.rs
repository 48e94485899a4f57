//! There is no generic way to change what a state holds.

use codex_dynamic_tools::gate::*;

fn forge(call: HarnessOwned<Call>, other: Call) -> HarnessOwned<Call> {
    call.map(|_| other)
}

fn main() {}
