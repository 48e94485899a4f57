//! A tool's specification, and the inventory of all of a host's.

use std::{
    collections::BTreeSet,
    sync::{Arc, OnceLock},
};

use serde_json::Value;

use super::{Mapping, Policy, Selection, Skill, Source, schema::Projection};

/// A tool as the host describes it: a name, a description, a JSON Schema for its arguments, and a [`Policy`].
#[derive(Debug, Clone)]
pub struct ToolSpec {
    name: String,
    description: String,
    schema: Value,
    policy: Policy,
    source: Source,
    /// Kept so that a change of skills or selection does not project every schema again.
    projection: OnceLock<Result<Projection, String>>,
}

impl ToolSpec {
    /// A direct tool that needs no approval. Any name will do: the [`Mapping`] makes it fit Codex.
    pub fn new(name: impl Into<String>, description: impl Into<String>, schema: Value) -> Self {
        Self {
            name: name.into(),
            description: description.into(),
            schema,
            policy: Policy::default(),
            source: Source::Host,
            projection: OnceLock::new(),
        }
    }

    /// Replaces the policy.
    #[must_use]
    pub fn with_policy(self, policy: Policy) -> Self {
        Self { policy, ..self }
    }

    /// Says where the tool comes from, for a [`Selection`](super::Selection) and for reports.
    #[must_use]
    pub fn with_source(self, source: Source) -> Self {
        Self { source, ..self }
    }

    /// The host's name for the tool.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// What the tool does, in the host's words.
    pub fn description(&self) -> &str {
        &self.description
    }

    /// The full schema, before it is fitted to what Codex keeps.
    pub fn schema(&self) -> &Value {
        &self.schema
    }

    /// How the tool is exposed, approved and run.
    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    /// Where the tool comes from.
    pub fn source(&self) -> &Source {
        &self.source
    }

    /// The schema as it is declared, or why it cannot be.
    pub(crate) fn projection(&self) -> Result<&Projection, &str> {
        self.projection.get_or_init(|| Projection::of(&self.schema)).as_ref().map_err(String::as_str)
    }

    /// Keeps the tool out of every catalog, because of a fault in its schema that only a validator can find.
    #[cfg(feature = "runtime")]
    pub(crate) fn unusable(self, reason: String) -> Self {
        Self { projection: OnceLock::from(Err(reason)), ..self }
    }
}

impl PartialEq for ToolSpec {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
            || (&self.name, &self.description, &self.policy, &self.source, &self.schema)
                == (&other.name, &other.description, &other.policy, &other.source, &other.schema)
    }
}

/// All of a host's tools, whether or not a step will declare them, and the [`Mapping`] of their names.
///
/// Cheap to clone. Keep one for as long as the tools stay the same: a provider then does not plan them again.
#[derive(Debug, Clone, Default)]
pub struct Inventory {
    pub(super) mapping: Mapping,
    pub(super) tools: Arc<Vec<Arc<ToolSpec>>>,
    /// Skills that the host can load, with what a log does not hold: their sources and needs.
    pub(crate) skills: Arc<Vec<Skill>>,
    pub(super) servers: Arc<BTreeSet<String>>,
}

impl Inventory {
    /// These tools, under the default mapping.
    pub fn new(tools: impl IntoIterator<Item = ToolSpec>) -> Self {
        let mut inventory = Self::default();
        tools.into_iter().for_each(|tool| inventory.push(Arc::new(tool)));
        inventory
    }

    /// Replaces the mapping.
    #[must_use]
    pub fn with_mapping(self, mapping: Mapping) -> Self {
        Self { mapping, ..self }
    }

    /// How the tools are named in Codex.
    pub fn mapping(&self) -> &Mapping {
        &self.mapping
    }

    /// The tools, in the order in which they were given.
    pub fn tools(&self) -> impl ExactSizeIterator<Item = &ToolSpec> {
        self.tools.iter().map(|tool| &**tool)
    }

    /// The skills that the model may load under this selection.
    #[cfg(feature = "runtime")]
    pub(crate) fn offered_skills<'a>(&'a self, selection: &'a Selection) -> impl Iterator<Item = &'a Skill> {
        self.skills.iter().filter(|skill| !skill.host_only && selection.excludes_skill(skill, &self.servers).is_none())
    }

    pub(crate) fn push(&mut self, tool: Arc<ToolSpec>) {
        if let Source::Server(server) = tool.source() {
            self.add_server(server);
        }
        Arc::make_mut(&mut self.tools).push(tool);
    }

    /// Notes that an MCP server is running, for the skills that require it. It may have no tools.
    pub(crate) fn add_server(&mut self, name: &str) {
        if !self.servers.contains(name) {
            Arc::make_mut(&mut self.servers).insert(name.to_owned());
        }
    }
}

impl FromIterator<ToolSpec> for Inventory {
    fn from_iter<I: IntoIterator<Item = ToolSpec>>(tools: I) -> Self {
        Self::new(tools)
    }
}

impl PartialEq for Inventory {
    fn eq(&self, other: &Self) -> bool {
        (&self.mapping, &self.servers) == (&other.mapping, &other.servers)
            && (Arc::ptr_eq(&self.tools, &other.tools) || self.tools == other.tools)
            && (Arc::ptr_eq(&self.skills, &other.skills) || self.skills == other.skills)
    }
}
