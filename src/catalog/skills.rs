//! Skills, and the logged catalog that tells the model about them.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Source;
use crate::protocol::to_line;

/// The prompt bytes that a catalog's list may take: about 2% of a 272,000-token window, as in Codex.
const LIST_BUDGET: usize = 20_000;
const MAX_DESCRIPTION: usize = 1024;

/// A skill's entry in a catalog. Its body stays with the host until the model loads it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Skill {
    /// The value of the loader's `name` argument.
    pub name: String,
    /// When to use the skill.
    #[serde(default)]
    pub description: String,
    /// Where the skill comes from.
    #[serde(skip)]
    pub source: Source,
    /// The MCP servers without which the skill is left out.
    #[serde(skip)]
    pub requires: Vec<String>,
    /// Whether only the host may load the skill. The model is not told of it.
    #[serde(skip)]
    pub host_only: bool,
}

impl Skill {
    /// A skill that the model may load.
    pub fn new(name: impl Into<String>, description: impl Into<String>) -> Self {
        let (name, description) = (name.into(), description.into());
        Self { name, description, source: Source::Host, requires: Vec::new(), host_only: false }
    }
}

/// The skills that a session has from here on, as an entry of its log. It replaces every earlier catalog.
///
/// The model can load them only if the inventory has the [mapping](super::Mapping)'s skill tool, by default `skill`.
/// The enum of its alias comes from the entries. The text is only shown to the model, and is never parsed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct SkillCatalog {
    pub(crate) entries: Arc<[Skill]>,
    text: String,
}

impl SkillCatalog {
    /// A catalog whose text lists names and descriptions within a budget of 20,000 bytes. Descriptions are shortened
    /// first. If names must be left out as well, the text says how many; the model can still load those.
    pub fn new(skills: impl IntoIterator<Item = Skill>) -> Self {
        let entries = logged(skills);
        Self { text: render(&entries), entries }
    }

    /// A catalog with the host's own text. With empty text the model sees only the alias's enum.
    pub fn with_text(skills: impl IntoIterator<Item = Skill>, text: impl Into<String>) -> Self {
        Self { entries: logged(skills), text: text.into() }
    }

    /// The skills that the model may load.
    pub fn entries(&self) -> &[Skill] {
        &self.entries
    }

    /// What the model reads.
    pub fn text(&self) -> &str {
        &self.text
    }
}

/// A log holds just what it saves, so that a session is the same after it is loaded again.
fn logged(skills: impl IntoIterator<Item = Skill>) -> Arc<[Skill]> {
    skills.into_iter().filter(|skill| !skill.host_only).map(|skill| Skill::new(skill.name, skill.description)).collect()
}

/// The text names no tool, so that it holds under any mapping.
fn render(skills: &[Skill]) -> String {
    if skills.is_empty() {
        return "No skills are available from the host now. Disregard earlier skill catalogs.".to_owned();
    }
    let names: usize = skills.iter().map(|skill| line(skill, 0).len()).sum();
    let mut share = (LIST_BUDGET.saturating_sub(names) / skills.len()).min(MAX_DESCRIPTION);
    // Escapes make a description longer than its share, so shrink the share until the list fits.
    while share > 0 && skills.iter().map(|skill| line(skill, share).len()).sum::<usize>() > LIST_BUDGET {
        share = share * 3 / 4;
    }

    let (mut list, mut listed) = (String::new(), 0);
    for line in skills.iter().map(|skill| line(skill, share)) {
        if list.len() + line.len() > LIST_BUDGET {
            break;
        }
        list += &line;
        listed += 1;
    }
    let mut text = format!(
        "The host offers the skills below, in place of any listed earlier. When a task matches one, load it with the \
         host's skill tool, whose `name` argument lists them, and follow what that returns. Each line is a JSON array \
         of a name and a description.\n\
         <skill_catalog>\n{list}</skill_catalog>"
    );
    if listed < skills.len() {
        text += &format!("\n{} more were left out to save space. The tool lists every name.", skills.len() - listed);
    }
    text
}

/// JSON with `<` escaped: a name or a description can neither end its line nor close the tag around the list.
fn line(skill: &Skill, description_bytes: usize) -> String {
    let kept = &skill.description[..skill.description.floor_char_boundary(description_bytes)];
    let cut = if kept.len() < skill.description.len() && !kept.is_empty() { "…" } else { "" };
    to_line(&(&skill.name, format!("{kept}{cut}"))).replace('<', "\\u003c") + "\n"
}
