//! No check takes a catalog, so a proof cannot be earned against the wrong one.

use codex_dynamic_tools::{catalog::Catalog, gate::*};

fn check(callback: Unvalidated<Callback>, newer: &Catalog) {
    let _ = callback.validate(newer);
}

fn main() {}
