//! An entry lives no longer than the call that lent it.

use codex_dynamic_tools::gate::*;

fn entry<'s>(call: HarnessOwned<Call>) -> Option<CatalogEntry<'s>> {
    call.skill()
}

fn main() {}
