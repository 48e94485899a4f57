//! The parameters of `thread/start`: the declaration, and the switches that leave execution to the host.

use std::{collections::BTreeMap, path::Path};

use serde::{Deserialize, Serialize, de::IgnoredAny};
use serde_json::{Map, Value, json, value::RawValue};

use super::{Config, Connection, Error};
use crate::{catalog::Catalog, limits, protocol::raw};

/// For a host without a system prompt. Codex would otherwise send 21 KB about its own tools.
const PLAIN_INSTRUCTIONS: &str = "You are a helpful assistant.";

/// More than any model's window. Codex clamps it to the model's own maximum.
const NO_TOKEN_LIMIT: u64 = 1_000_000_000;

/// Off in every thread: whatever acts outside the host's sight, or would make the plan untrue.
const ALWAYS_OFF: [&str; 15] = [
    "agents.enabled",
    "features.apps",
    "features.browser_use",
    "features.code_mode.enabled",
    "features.code_mode_only",
    "features.code_mode_only_strict_3p_tools",
    "features.computer_use",
    "features.goals",
    "features.hooks",
    "features.image_generation",
    "features.memories",
    "features.skill_mcp_dependency_install",
    "features.tool_suggest",
    "features.unbounded_connection_retries",
    "tools.experimental_request_user_input.enabled",
];

/// Off unless native tools are on.
const NATIVE: [&str; 12] = [
    "features.shell_snapshot",
    "features.shell_tool",
    "features.sleep_tool",
    "features.view_image",
    "include_apps_instructions",
    "include_collaboration_mode_instructions",
    "include_environment_context",
    "include_permissions_instructions",
    "orchestrator.skills.enabled",
    "skills.bundled.enabled",
    "skills.include_instructions",
    "tools.update_plan.enabled",
];

/// Code Mode settings that Codex 0.147.0 refuses.
pub(super) const OPTIONAL_SETTINGS: [&str; 2] = [
    // Above this size, a script sees a schema as `unknown`. An enum of 800 skills is past the default.
    "features.code_mode.tool_input_schema_max_bytes",
    // A script that yields costs a model request for every `wait`.
    "features.code_mode.default_exec_yield_time_ms",
];

/// What a thread is started with. None of it can change afterwards.
pub(crate) struct ThreadSpec<'a> {
    pub(crate) catalog: &'a Catalog,
    pub(crate) model: Option<&'a str>,
    pub(crate) instructions: &'a str,
    /// A title or a summary: the model gets no tools of Codex's either.
    pub(crate) auxiliary: bool,
}

/// The parts of the user's `config.toml` that we act on. The rest, which may hold credentials, is skipped unread.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct UserConfig {
    pub(super) model: Option<String>,
    pub(super) model_context_window: Option<u64>,
    mcp_servers: Option<BTreeMap<String, IgnoredAny>>,
}

impl UserConfig {
    pub(super) async fn read(connection: &Connection, cwd: Option<&Path>) -> Result<Self, Error> {
        #[derive(Deserialize)]
        struct Read {
            config: UserConfig,
        }
        let cwd = cwd.map(Path::to_string_lossy);
        Ok(connection.request::<Read>("config/read", &json!({ "cwd": cwd })).await?.config)
    }
}

impl ThreadSpec<'_> {
    /// The folder that Codex's own tools work in, if they are on.
    pub(super) fn workspace(&self, config: &Config) -> Option<std::path::PathBuf> {
        config.native_tools.as_ref().filter(|_| !self.auxiliary).and_then(|folder| std::path::absolute(folder).ok())
    }

    /// Leaves out the first `unknown_settings` of the [`OPTIONAL_SETTINGS`].
    pub(super) fn params(&self, config: &Config, user: &UserConfig, unknown_settings: usize) -> Box<RawValue> {
        #[derive(Serialize)]
        #[serde(rename_all = "camelCase")]
        struct Params<'a> {
            dynamic_tools: &'a RawValue,
            #[serde(flatten)]
            rest: Value,
        }

        let workspace = self.workspace(config);
        let mut rest = json!({
            "model": self.model,
            "modelProvider": config.model_provider,
            "ephemeral": true,
            "experimentalRawEvents": true,
            // Any wider sandbox makes Codex write the folder into `config.toml` as trusted.
            "sandbox": "read-only",
            "approvalPolicy": if workspace.is_some() { "on-request" } else { "never" },
            "approvalsReviewer": "user",
            "baseInstructions": match self.instructions {
                "" => workspace.is_none().then_some(PLAIN_INSTRUCTIONS),
                given => Some(given),
            },
            "developerInstructions": "",
            "config": self.overrides(workspace.is_some(), user, unknown_settings),
        });
        match workspace {
            Some(folder) => rest["cwd"] = folder.to_string_lossy().into(),
            None => rest["environments"] = json!([]),
        }
        raw(&Params { dynamic_tools: self.catalog.declaration(), rest })
    }

    /// Codex ignores keys that it does not know, except under `features.code_mode`, so one list serves every version.
    fn overrides(&self, native: bool, user: &UserConfig, unknown_settings: usize) -> Map<String, Value> {
        let off = ALWAYS_OFF.iter().chain(if native { &[][..] } else { &NATIVE });
        let mut settings: Map<_, _> = off.map(|&key| (key.to_owned(), false.into())).collect();
        let mut set = |key: &str, value: Value| settings.insert(key.to_owned(), value);

        set("notify", json!([]));
        if !native {
            set("web_search", "disabled".into());
        }
        // There is no switch for all servers, and an unknown name is an error. Nested, since a name may have dots.
        if let Some(servers) = user.mcp_servers.as_ref().filter(|servers| !servers.is_empty()) {
            set("mcp_servers", servers.keys().map(|name| (name.clone(), json!({ "enabled": false }))).collect());
        }

        let direct_only = self.catalog.is_direct_only().then_some(self.catalog.mapping().namespace());
        set("features.code_mode.direct_only_tool_namespaces", direct_only.as_slice().into());
        set("features.code_mode.excluded_tool_namespaces", json!([]));
        if direct_only.is_none() {
            let values = [16_000 + 4 * self.catalog.declaration().get().len(), 300_000];
            for (key, value) in OPTIONAL_SETTINGS.into_iter().zip(values).skip(unknown_settings) {
                set(key, value.into());
            }
        }

        // By default Codex cuts the middle out of a result above 48 KB. A token counts as four bytes here.
        set("tool_output_token_limit", limits::RESULT_BYTES.into());
        set("thread_unload_delay_secs", 0.into());
        // Compaction cannot be turned off, only put off until the window is full.
        set("model_auto_compact_token_limit", NO_TOKEN_LIMIT.into());
        set("model_auto_compact_token_limit_scope", "body_after_prefix".into());
        if self.auxiliary {
            // The host's own compaction sends a log that is nearly too large. Only the model may refuse that.
            set("model_context_window", NO_TOKEN_LIMIT.into());
        }
        settings
    }
}
