//! There is no default proof.

use codex_dynamic_tools::gate::*;

fn forge() -> Approved<Call> {
    Default::default()
}

fn main() {}
