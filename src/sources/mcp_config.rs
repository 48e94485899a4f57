//! The usual `mcpServers` JSON, with Codex's settings for each server.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    time::Duration,
};

use serde::{Deserialize, Deserializer, de};
use serde_json::{Map, Value};

use super::{
    Problem,
    files::{confined, read_json},
};
use crate::protocol::expectation;

/// What a plugin's settings call its folder.
const PLUGIN_ROOT: [&str; 2] = ["${PLUGIN_ROOT}", "${CLAUDE_PLUGIN_ROOT}"];

/// Where a server's settings are written.
pub(super) struct Origin<'a> {
    pub(super) file: PathBuf,
    /// The plugin's name and resolved folder.
    pub(super) plugin: Option<(&'a str, &'a Path)>,
}

/// One server. It is not `Debug`: its environment and headers may hold credentials.
#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default, expecting = "an object with a `command` or a `url`")]
pub(super) struct ServerConfig {
    #[serde(skip)]
    pub(super) name: String,
    #[serde(rename = "type")]
    transport: Option<String>,
    enabled: Option<bool>,
    disabled: bool,

    pub(super) command: Option<String>,
    pub(super) args: Vec<Text>,
    pub(super) env: BTreeMap<String, Text>,
    /// Variables to pass on from our own environment.
    pub(super) env_vars: Vec<String>,
    pub(super) cwd: Option<PathBuf>,

    #[serde(alias = "serverUrl", alias = "httpUrl")]
    pub(super) url: Option<String>,
    #[serde(alias = "http_headers")]
    pub(super) headers: BTreeMap<String, Text>,
    /// Headers whose values are in these variables.
    pub(super) env_http_headers: BTreeMap<String, String>,
    pub(super) bearer_token_env_var: Option<String>,

    #[serde(alias = "enabledTools", alias = "includeTools")]
    enabled_tools: Option<Vec<String>>,
    #[serde(alias = "disabledTools", alias = "excludeTools")]
    disabled_tools: Vec<String>,
    #[serde(rename = "startup_timeout_sec", deserialize_with = "seconds")]
    pub(super) startup_timeout: Option<Duration>,
    #[serde(rename = "tool_timeout_sec", deserialize_with = "seconds")]
    pub(super) tool_timeout: Option<Duration>,
    pub(super) supports_parallel_tool_calls: bool,
    default_tools_approval_mode: Option<ApprovalMode>,
    tools: BTreeMap<String, ToolConfig>,
}

#[derive(Clone, PartialEq, Deserialize)]
struct ToolConfig {
    approval_mode: Option<ApprovalMode>,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum ApprovalMode {
    /// By the tool's annotations.
    #[default]
    Auto,
    /// Always ask.
    Prompt,
    /// Ask unless the tool is read-only.
    Writes,
    /// Never ask.
    Approve,
}

/// A string, which people also write as a number or a boolean: `"PORT": 8080`.
#[derive(Clone, PartialEq)]
pub(super) struct Text(pub(super) String);

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Value::deserialize(deserializer)? {
            Value::String(text) => Ok(Self(text)),
            scalar @ (Value::Number(_) | Value::Bool(_)) => Ok(Self(scalar.to_string())),
            _ => Err(de::Error::custom("expected a string")),
        }
    }
}

fn seconds<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Duration>, D::Error> {
    let seconds =
        Text::deserialize(deserializer)?.0.trim().parse().ok().and_then(|n| Duration::try_from_secs_f64(n).ok());
    seconds.map(Some).ok_or_else(|| de::Error::custom("expected a number of seconds"))
}

impl ServerConfig {
    pub(super) fn offers(&self, tool: &str) -> bool {
        let names = |list: &Vec<String>| list.iter().any(|name| name == tool);
        self.enabled_tools.as_ref().is_none_or(names) && !names(&self.disabled_tools)
    }

    /// The tools that these settings name. A misspelt one would leave a tool on that was meant to be off.
    pub(super) fn named_tools(&self) -> impl Iterator<Item = &String> {
        self.enabled_tools.iter().flatten().chain(&self.disabled_tools).chain(self.tools.keys())
    }

    pub(super) fn approval_mode(&self, tool: &str) -> ApprovalMode {
        self.tools
            .get(tool)
            .and_then(|tool| tool.approval_mode)
            .or(self.default_tools_approval_mode)
            .unwrap_or_default()
    }

    /// Relative paths start at the settings' own folder, or at the plugin's, which they may not leave.
    fn locate(&mut self, origin: &Origin<'_>) -> Result<(), Problem> {
        let Some((_, folder)) = origin.plugin else {
            self.cwd = self.cwd.take().map(|cwd| origin.file.parent().unwrap_or(Path::new("")).join(cwd));
            return Ok(());
        };
        let expand = |text: &str| {
            PLUGIN_ROOT.iter().fold(text.to_owned(), |text, name| text.replace(name, &folder.to_string_lossy()))
        };
        self.args.iter_mut().chain(self.env.values_mut()).for_each(|Text(text)| *text = expand(text));
        self.cwd =
            Some(confined(&folder.join(expand(&self.cwd.take().unwrap_or_default().to_string_lossy())), folder)?);
        // A bare name is looked up on PATH, and an absolute path is a program of the system's.
        if let Some(command) =
            self.command.as_mut().filter(|command| Path::new(command).is_relative() && command.contains(['/', '\\']))
        {
            *command = confined(&folder.join(expand(command)), folder)?.to_string_lossy().into_owned();
        }
        Ok(())
    }
}

pub(super) fn read(origin: &Origin<'_>, problems: &mut Vec<Problem>) -> Vec<ServerConfig> {
    match read_json(&origin.file) {
        Ok(settings) => servers(settings, origin, problems),
        Err(problem) => {
            problems.push(problem);
            Vec::new()
        }
    }
}

/// The enabled servers under `mcpServers`, or in a bare map of them.
pub(super) fn servers(
    mut settings: Map<String, Value>,
    origin: &Origin<'_>,
    problems: &mut Vec<Problem>,
) -> Vec<ServerConfig> {
    let servers = match ["mcpServers", "mcp_servers", "servers"].iter().find_map(|key| settings.remove(*key)) {
        Some(Value::Object(servers)) => servers,
        Some(_) => {
            problems.push(Problem::at(&origin.file, "`mcpServers` must be an object with one member for each server"));
            Map::new()
        }
        None => settings.into_iter().filter(|(key, _)| key != "$schema").collect(),
    };
    let mut read = |(name, settings): (String, Value)| {
        let report = |cause| {
            problems.push(Problem::at(&origin.file, format_args!("the server {name:?} is not started: {cause}")))
        };
        server(&name, settings, origin).map_err(report).ok().flatten()
    };
    servers.into_iter().filter_map(&mut read).collect()
}

fn server(name: &str, mut settings: Value, origin: &Origin<'_>) -> Result<Option<ServerConfig>, String> {
    if let Value::Object(fields) = &mut settings {
        fields.retain(|_, value| !value.is_null());
    }
    let mut config: ServerConfig = serde_path_to_error::deserialize(settings)
        .map_err(|error| format!("`{}`: {}", error.path(), expectation(error.inner())))?;
    if config.disabled || config.enabled == Some(false) {
        return Ok(None);
    }
    if config.command.is_some() == config.url.is_some() {
        return Err("it needs either a `command` or a `url`".to_owned());
    }
    if config.transport.as_deref() == Some("sse") {
        return Err("the old SSE transport is not supported; use the server's streamable HTTP address".to_owned());
    }
    config.name = origin.plugin.map_or_else(|| name.to_owned(), |(plugin, _)| format!("{plugin}:{name}"));
    config.locate(origin).map_err(|problem| problem.to_string())?;
    Ok(Some(config))
}
