//! One state does not convert into the next.

use codex_dynamic_tools::gate::*;

fn forge(callback: Unvalidated<Callback>) -> HarnessOwned<Call> {
    callback.into()
}

fn main() {}
