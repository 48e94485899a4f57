//! A skill loader takes an entry, never a string.

use codex_dynamic_tools::{gate::CatalogEntry, tools::SkillLoader};

async fn load(loader: impl SkillLoader, entry: CatalogEntry<'_>) {
    let _ = loader.load(entry.name()).await;
}

fn main() {}
