//! A saved log comes back only through the mapping.

use codex_dynamic_tools::{gate::Unvalidated, history::*};

fn load(saved: Unvalidated<SavedLog>) -> Log {
    saved
}

fn main() {}
