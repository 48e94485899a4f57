//! An unchecked callback shows no host name.

use codex_dynamic_tools::gate::*;

fn peek(callback: Unvalidated<Callback>) {
    println!("{}", callback.tool());
}

fn main() {}
