//! What Codex can give each [`Exposure`] on a model, given that most of its settings apply to a whole namespace.

use serde::Serialize;

use super::Exposure;

/// How a model calls tools.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum ToolMode {
    /// As plain function calls.
    #[default]
    Direct,
    /// As function calls, and from scripts.
    CodeMode,
    /// From scripts.
    CodeModeOnly,
}

/// What a plan needs to know of a model. The default is how Codex treats a model that it does not know.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Abilities {
    /// The model's own way to call tools.
    pub tool_mode: ToolMode,
    /// Whether Codex offers it tool search.
    pub tool_search: bool,
}

impl Abilities {
    /// The abilities of a model that Codex lists with this `tool_mode` and `supports_search_tool`.
    pub fn new(tool_mode: ToolMode, tool_search: bool) -> Self {
        Self { tool_mode, tool_search }
    }

    fn can_defer(self) -> bool {
        self.tool_search || self.tool_mode == ToolMode::CodeModeOnly
    }
}

/// Where the model learns of a tool.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum Visibility {
    /// In the initial tool list, as a function.
    Listed,
    /// In the description of Code Mode's `exec` tool.
    InScripts,
    /// Nowhere until it looks: with tool search, or in a script's `ALL_TOOLS`.
    Deferred,
    /// Nowhere: the tool is not declared.
    Undeclared,
}

/// Who may call a tool. Codex lets anyone call whatever is declared, so the gate enforces this.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Callers {
    /// The model, with a function call.
    pub model: bool,
    /// A Code Mode script.
    pub script: bool,
    /// The host's own code.
    pub host: bool,
}

/// One tool's place in a plan.
#[derive(Debug, Clone, Copy)]
pub(super) struct Placement {
    pub(super) visibility: Visibility,
    pub(super) callers: Callers,
    /// Why this is not what was asked for.
    pub(super) note: Option<&'static str>,
}

impl Exposure {
    /// Whether a plan with this exposure in it depends on the model.
    pub(super) fn needs_abilities(self) -> bool {
        self.is_deferred() || self == Self::SCRIPTS
    }
}

/// The mode of the whole namespace. `None` pins it to plain function calls on every model.
pub(super) fn namespace_mode(asked: impl Iterator<Item = Exposure> + Clone, model: Abilities) -> Option<ToolMode> {
    let any = |test: &dyn Fn(Exposure) -> bool| asked.clone().any(test);
    let needs_own_mode = any(&|asked| {
        asked.is_deferred() && model.can_defer() || asked == Exposure::SCRIPTS && model.tool_mode != ToolMode::Direct
    });
    // A model that only writes scripts would never learn of a tool that scripts may not call.
    let would_strand =
        model.tool_mode == ToolMode::CodeModeOnly && any(&|asked| asked.allows_direct_calls() && !asked.scripts);
    (needs_own_mode && !would_strand).then_some(model.tool_mode)
}

/// Visibility may widen, with a note. Callability never does.
pub(super) fn place(asked: Exposure, mode: Option<ToolMode>, model: Abilities) -> Placement {
    let has_scripts = matches!(mode, Some(ToolMode::CodeMode | ToolMode::CodeModeOnly));
    let callers = Callers { model: asked.allows_direct_calls(), script: asked.scripts && has_scripts, host: true };
    let (visibility, note) = match mode {
        _ if asked == Exposure::HIDDEN => (Visibility::Undeclared, None),
        _ if !callers.model && !callers.script => {
            let cause = if model.tool_mode == ToolMode::Direct {
                "not declared: only scripts may call it, and this model has no Code Mode"
            } else {
                "not declared: only scripts may call it, and a model-only tool keeps the namespace out of Code Mode"
            };
            (Visibility::Undeclared, Some(cause))
        }
        _ if asked.is_deferred() && !model.can_defer() => {
            (Visibility::Listed, Some("listed, not deferred: this model has no tool search"))
        }
        None if asked.is_deferred() => {
            let cause = "listed, not deferred: a model-only tool keeps the namespace out of Code Mode, \
                where this model searches";
            (Visibility::Listed, Some(cause))
        }
        Some(_) if asked.is_deferred() => (Visibility::Deferred, None),
        Some(ToolMode::CodeModeOnly) => (Visibility::InScripts, None),
        Some(ToolMode::CodeMode) if !callers.model => {
            (Visibility::Listed, Some("Codex lists it as a function too; the gate refuses a direct call"))
        }
        Some(ToolMode::CodeMode) if !callers.script => {
            (Visibility::Listed, Some("Codex offers it to scripts too; the gate refuses a call from one"))
        }
        _ => (Visibility::Listed, None),
    };
    Placement { visibility, callers, note }
}
