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
    /// Whether a thread can be given another mode than the model's own, so that tools are both functions and in scripts.
    /// That needs a Codex whose model catalog we can replace.
    pub can_change_mode: bool,
    /// Whether tools are offered to scripts because that is the model's only way to make several calls in one request.
    pub batches_in_scripts: bool,
}

impl Abilities {
    /// The abilities of a model that Codex lists with this `tool_mode` and `supports_search_tool`.
    pub fn new(tool_mode: ToolMode, tool_search: bool) -> Self {
        Self { tool_mode, tool_search, ..Self::default() }
    }

    /// The abilities with the mode that a thread with scripts would have, given what its tools and its alias ask for.
    pub(super) fn in_thread(self, tools: &[Exposure], alias: Option<Exposure>) -> Self {
        // The mixed mode lists every tool as a function, and such a one would then be refused.
        let has_script_only_tool = tools.contains(&Exposure::SCRIPTS);
        let needs_functions = alias.is_some_and(Exposure::allows_direct_calls)
            || tools.iter().any(|asked| asked.allows_direct_calls() && !asked.scripts);
        match self.tool_mode {
            ToolMode::CodeModeOnly if self.can_change_mode && (needs_functions || !has_script_only_tool) => {
                Self { tool_mode: ToolMode::CodeMode, ..self }
            }
            _ => self,
        }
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

/// The mode of the whole namespace. `None` pins it to plain function calls on every model.
///
/// `alias` is what the skill alias asks for, if it is declared, and `tools` is what the others do.
pub(super) fn namespace_mode(tools: &[Exposure], alias: Option<Exposure>, model: Abilities) -> Option<ToolMode> {
    let all = || tools.iter().chain(&alias);
    let defers = model.can_defer() && tools.iter().any(|asked| asked.is_deferred());
    let has_script_only_tool = model.tool_mode != ToolMode::Direct && all().any(|asked| *asked == Exposure::SCRIPTS);
    let batches =
        model.batches_in_scripts && model.tool_mode == ToolMode::CodeMode && tools.iter().any(|asked| asked.scripts);

    if model.tool_mode == ToolMode::CodeModeOnly {
        // This model would never learn of a tool that scripts may not call.
        let has_model_only_tool = all().any(|asked| asked.allows_direct_calls() && !asked.scripts);
        // A script's output is cut at 40 KB, and a skill must arrive whole. That counts for more than deferring does.
        let has_direct_alias = alias.is_some_and(Exposure::allows_direct_calls);
        if has_model_only_tool || has_direct_alias && !has_script_only_tool {
            return None;
        }
    }
    (defers || has_script_only_tool || batches).then_some(model.tool_mode)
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
            let cause = "listed, not deferred: the skill alias or a model-only tool keeps the namespace out of Code Mode, \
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
