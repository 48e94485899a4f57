//! A skill is known only after its check.

use codex_dynamic_tools::gate::{SkillCall, Unvalidated};

fn load(call: Unvalidated<SkillCall>) {
    let _ = call.skill();
}

fn main() {}
