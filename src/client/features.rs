//! Which of Codex's features a thread has: none that acts outside the host's sight, or would make the plan untrue.

use std::collections::HashSet;

use serde_json::{Map, Value, json};

use super::Connection;
use crate::{
    protocol::methods::{Feature, Requirements, UserConfig},
    turn::Error,
};

/// Off in every thread, though most are on by default.
const ALWAYS_OFF: [&str; 12] = [
    "apps",
    "browser_use",
    "code_mode_only",
    "code_mode_only_strict_3p_tools",
    "computer_use",
    "goals",
    "hooks",
    "image_generation",
    "memories",
    "plugins",
    "skill_mcp_dependency_install",
    "tool_suggest",
];

/// Off in every thread, and no danger if an administrator forces them on.
const BETTER_OFF: [&str; 2] = [
    // It would retry for ever when the service cannot be reached.
    "unbounded_connection_retries",
    // It puts a change of effort into the history as an item, which cannot be injected into a rebuilt thread.
    "reasoning_effort_override",
];

/// Off unless native tools are on.
const NATIVE: [&str; 4] = ["shell_snapshot", "shell_tool", "sleep_tool", "view_image"];

/// Off by default, and left as the user has them: they concern the network, the sign-in and the sandbox.
const HARMLESS: [&str; 9] = [
    "elevated_windows_sandbox",
    "experimental_windows_sandbox",
    "network_proxy",
    "prevent_idle_sleep",
    "respect_system_proxy",
    "secret_auth_storage",
    "use_agent_identity",
    "use_legacy_landlock",
    "windows_sandbox_service",
];

/// The rule for one thread.
pub(super) struct Features<'a> {
    on_by_default: &'a HashSet<String>,
    native_tools: bool,
}

impl<'a> Features<'a> {
    pub(super) async fn of(connection: &'a Connection, native_tools: bool) -> Result<Self, Error> {
        let list = async || {
            let all = connection.list::<Feature>("experimentalFeature/list", json!({})).await?;
            Ok::<_, Error>(
                all.into_iter().filter(|feature| feature.default_enabled).map(|feature| feature.name).collect(),
            )
        };
        Ok(Self { on_by_default: connection.default_features.get_or_try_init(list).await?, native_tools })
    }

    /// A feature that someone has to turn on is unknown to us, and so it is off unless we know it to be harmless.
    fn must_be_off(&self, name: &str) -> bool {
        if NATIVE.contains(&name) {
            return !self.native_tools;
        }
        ALWAYS_OFF.contains(&name) || !self.on_by_default.contains(name) && !HARMLESS.contains(&name)
    }

    /// The `features` table of a thread's settings.
    pub(super) fn table(&self, user: &UserConfig) -> Map<String, Value> {
        let named = ALWAYS_OFF.iter().chain(&NATIVE).filter(|name| self.must_be_off(name)).chain(&BETTER_OFF);
        let mut table: Map<_, _> = named.map(|&name| (name.to_owned(), false.into())).collect();
        for (name, value) in user.features.iter().flatten() {
            let is_on = *value == true || value["enabled"] == true;
            if is_on && self.must_be_off(name) {
                table.insert(name.clone(), if value.is_object() { json!({ "enabled": false }) } else { false.into() });
            }
        }
        table
    }

    /// The features that must be off, and that an administrator has pinned on.
    pub(super) fn forced_on(&self, requirements: &Requirements) -> Vec<String> {
        let pinned = requirements.feature_requirements.iter().flatten();
        pinned.filter(|(name, is_on)| **is_on && self.must_be_off(name)).map(|(name, _)| name.clone()).collect()
    }
}
