//! Only a checked call lends an entry.

use codex_dynamic_tools::{catalog::Skill, gate::CatalogEntry};

fn forge(skill: &Skill) -> CatalogEntry<'_> {
    CatalogEntry(skill)
}

fn main() {}
