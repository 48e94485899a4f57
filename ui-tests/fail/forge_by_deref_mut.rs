//! The call inside a proof cannot be swapped for another.

use codex_dynamic_tools::gate::*;

fn swap(mut approved: Approved<Call>, mut other: HarnessOwned<Call>) {
    std::mem::swap::<Call>(&mut approved, &mut other);
}

fn main() {}
