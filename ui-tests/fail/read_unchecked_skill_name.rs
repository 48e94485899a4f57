//! An unchecked skill call shows no arguments either.

use codex_dynamic_tools::gate::*;

fn peek(call: Unvalidated<SkillCall>) {
    println!("{}", call.arguments()["name"]);
}

fn main() {}
