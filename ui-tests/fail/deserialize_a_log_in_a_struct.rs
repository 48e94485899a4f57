//! A log loads only through the mapping.

use codex_dynamic_tools::history::Log;

#[derive(serde::Deserialize)]
struct Saved {
    log: Log,
}

fn main() {}
