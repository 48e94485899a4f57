//! What a machine is told about its thread, and about each step.

use std::{fmt, sync::Arc, time::Duration};

use serde_json::Value;

use super::approval::SendLine;
use crate::{catalog::Catalog, content::Images, history::Log};

/// How a [`Machine`](super::Machine)'s thread was started. Change the fields of the default.
#[derive(Clone)]
#[non_exhaustive]
pub struct Options {
    /// How long a step that has a call to hand off waits for more of the response. The default is 10 seconds.
    pub batch_timeout: Duration,
    /// Which tools of its own Codex has in the thread.
    pub codex_tools: CodexTools,
    /// Whether the model is served by OpenAI, which takes reasoning back only in encrypted form. By default it is.
    pub is_openai: bool,
    /// Whether the thread has `experimentalRawEvents`, as it does by default. Without them a call's route is unknown,
    /// so every call is refused.
    pub has_raw_events: bool,
    /// The model's context window in tokens, if the longest texts may be cut when the log does not fit it. That suits a
    /// summary, which must get through. By default nothing is cut.
    pub cut_to_window: Option<u64>,
    /// Whether an interrupt frees the thread's connection to the model at once.
    pub(crate) hangs_up_on_interrupt: bool,
    pub(crate) model: Option<String>,
    pub(crate) settings: Settings,
    /// Without it, every approval request is declined.
    pub(crate) approvals: Option<SendLine>,
}

/// The tools that Codex has of its own. A call to any other is known to be refused as soon as it is seen.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum CodexTools {
    /// Only those that the catalog needs for scripts and for search.
    AsPlanned,
    /// Also the few that no thread setting turns off, such as `apply_patch`.
    Leftovers,
    /// Any, since native tools are on. This is the default.
    Any,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            batch_timeout: Duration::from_secs(10),
            codex_tools: CodexTools::Any,
            is_openai: true,
            has_raw_events: true,
            cut_to_window: None,
            hangs_up_on_interrupt: true,
            model: None,
            settings: Settings::default(),
            approvals: None,
        }
    }
}

impl fmt::Debug for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Options").field("codex_tools", &self.codex_tools).finish_non_exhaustive()
    }
}

/// What may change from one turn of a thread to the next.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Settings {
    pub(crate) effort: Option<String>,
    pub(crate) service_tier: Option<String>,
    /// In the strict subset of JSON Schema.
    pub(crate) output_schema: Option<Arc<Value>>,
}

#[cfg(feature = "runtime")]
impl Settings {
    pub(crate) fn or(&self, defaults: &Self) -> Self {
        Self {
            effort: self.effort.as_ref().or(defaults.effort.as_ref()).cloned(),
            service_tier: self.service_tier.as_ref().or(defaults.service_tier.as_ref()).cloned(),
            output_schema: self.output_schema.clone(),
        }
    }
}

/// Everything that one step asks of a thread.
#[derive(Clone, Copy)]
pub(crate) struct Input<'a> {
    pub(crate) log: &'a Log,
    pub(crate) catalog: &'a Catalog,
    pub(crate) model: Option<&'a str>,
    pub(crate) settings: &'a Settings,
    pub(crate) images: Option<&'a Images>,
}
