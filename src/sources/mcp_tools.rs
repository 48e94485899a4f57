//! An MCP server's tools as specifications with Codex's defaults, and its results as outputs.

use std::{sync::Arc, time::Duration};

use rmcp::model::{CallToolResult, ContentBlock, ResourceContents, Tool};
use serde::Deserialize;
use serde_json::Value;

use super::{
    Problem,
    mcp_config::{ApprovalMode, ServerConfig},
    mcp_server::Server,
};
use crate::{
    catalog::{Approval, Policy, Source, ToolSpec},
    content::{Content, Image, Output},
    redact::redact,
    tools::BoundTool,
};

const TOOL_TIMEOUT: Duration = Duration::from_secs(300);

/// The specifications in the `tools` of an MCP `tools/list` result, under their own names, for a host that talks to
/// the server itself. Approval and parallel safety follow the annotations, as for a server that this crate starts.
///
/// # Errors
///
/// If `tools` is not a list of MCP tools.
pub fn mcp_tool_specs(server: &str, tools: &Value) -> Result<Vec<ToolSpec>, Problem> {
    let tools = Vec::<Tool>::deserialize(tools)
        .map_err(|error| Problem::new(server, format_args!("not an MCP tool list: {error}")))?;
    let mut config = ServerConfig::default();
    config.name = server.to_owned();
    Ok(tools.iter().map(|tool| spec(tool.name.to_string(), tool, &config)).collect())
}

/// A server's tool is `server__tool` to the host. Codex would reserve the usual `mcp__` in front of that.
pub(super) fn bind(tools: &[Tool], config: &ServerConfig, server: &Arc<Server>) -> Vec<BoundTool> {
    let prefix = config.name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
    let bind = |tool: &Tool| {
        let (server, name) = (Arc::clone(server), tool.name.to_string());
        BoundTool::from_spec(spec(format!("{prefix}__{name}"), tool, config), move |arguments| {
            let (server, name) = (Arc::clone(&server), name.clone());
            async move { server.call(name, arguments).await.map(output).map_err(|error| redact(&error)) }
        })
    };
    tools.iter().filter(|tool| config.offers(&tool.name)).map(bind).collect()
}

fn spec(name: String, tool: &Tool, config: &ServerConfig) -> ToolSpec {
    let hints = tool.annotations.clone().unwrap_or_default();
    let read_only = hints.read_only_hint == Some(true) && hints.destructive_hint != Some(true);
    let is_contained = hints.destructive_hint == Some(false) && hints.open_world_hint == Some(false);
    let allowed = match config.approval_mode(&tool.name) {
        ApprovalMode::Auto => read_only || is_contained,
        ApprovalMode::Prompt => false,
        ApprovalMode::Writes => read_only,
        ApprovalMode::Approve => true,
    };
    let policy = Policy::builder()
        .approval(if allowed { Approval::Allow } else { Approval::Ask })
        .read_only(read_only)
        .parallel(read_only || config.supports_parallel_tool_calls)
        .timeout(config.tool_timeout.unwrap_or(TOOL_TIMEOUT));
    let description = tool.description.as_deref().or(tool.title.as_deref()).unwrap_or_default();
    let schema = Value::Object((*tool.input_schema).clone());
    ToolSpec::new(name, description, schema)
        .with_policy(policy.build())
        .with_source(Source::Server(config.name.clone()))
}

fn output(result: CallToolResult) -> Output {
    let mut output = Output::from(result.content.into_iter().map(content).collect::<Vec<_>>());
    // A server should repeat its structured content as text. If it has not, the model would miss it.
    if let Some(value) = &result.structured_content {
        let repeats = |content: &Content| match content {
            Content::Text(text) => serde_json::from_str(text).ok().as_ref() == Some(value),
            _ => false,
        };
        if !output.content.iter().any(repeats) {
            output.content.push(value.to_string().into());
        }
    }
    (output.structured, output.failed) = (result.structured_content, result.is_error == Some(true));
    output
}

fn content(block: ContentBlock) -> Content {
    let image = |data: &str| Image::from_base64(data).map(Content::Image);
    match block {
        ContentBlock::Text(block) => block.text.into(),
        ContentBlock::Image(block) => {
            image(&block.data).unwrap_or_else(|error| format!("[An image was left out here: {error}.]").into())
        }
        ContentBlock::Resource(block) => match block.resource {
            ResourceContents::TextResourceContents { uri, text, .. } => format!("{uri}:\n{text}").into(),
            ResourceContents::BlobResourceContents { uri, blob, .. } => {
                image(&blob).unwrap_or_else(|_| format!("[The binary resource {uri} was left out here.]").into())
            }
            _ => "[A resource of an unknown kind was left out here.]".into(),
        },
        ContentBlock::ResourceLink(link) => format!("A link to the resource {:?}: {}", link.name, link.uri).into(),
        _ => "[Content that is neither text nor an image was left out here.]".into(),
    }
}
