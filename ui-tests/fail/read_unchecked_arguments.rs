//! An unchecked callback shows no arguments.

use codex_dynamic_tools::gate::*;

fn peek(callback: Unvalidated<Callback>) {
    println!("{}", callback.arguments());
}

fn main() {}
