//! The connection to one MCP server, over stdio or streamable HTTP.

use std::{
    collections::HashMap,
    env,
    process::Stdio,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use http::{HeaderName, HeaderValue};
use rmcp::{
    ClientHandler, Peer, RoleClient, ServiceExt,
    model::{
        CallToolRequest, CallToolRequestParams, CallToolResult, CancelledNotificationParam, ClientRequest, RequestId,
        ServerResult, Tool,
    },
    service::{NotificationContext, PeerRequestOptions, RunningService},
    transport::{
        StreamableHttpClientTransport, TokioChildProcess, streamable_http_client::StreamableHttpClientTransportConfig,
    },
};
use serde_json::Value;
use tokio::process::Command;

use super::mcp_config::{ServerConfig, Text};
use crate::{client::StderrTail, limits};

/// All that a server inherits. Anything else, such as an API key, must be given to it in its settings.
#[rustfmt::skip]
const BASIC_VARIABLES: [&str; 21] = [
    "HOME", "LANG", "LC_ALL", "LOGNAME", "PATH", "SHELL", "TERM", "TMPDIR", "TZ", "USER",
    "APPDATA", "COMSPEC", "LOCALAPPDATA", "PATHEXT", "PROGRAMFILES", "SYSTEMDRIVE", "SYSTEMROOT", "TEMP", "TMP",
    "USERNAME", "USERPROFILE",
];

const MAX_PAGES: usize = 10_000;

/// A running server. It stops when this is dropped.
pub(super) struct Server {
    service: RunningService<RoleClient, Listener>,
}

#[derive(Default)]
struct Listener {
    list_changes: AtomicUsize,
}

impl ClientHandler for Listener {
    async fn on_tool_list_changed(&self, _: NotificationContext<RoleClient>) {
        self.list_changes.fetch_add(1, Ordering::Relaxed);
    }
}

impl Server {
    pub(super) async fn start(config: &ServerConfig) -> Result<Arc<Self>, String> {
        let service = match &config.url {
            Some(url) => connect(url, config).await?,
            None => spawn(config).await?,
        };
        Ok(Arc::new(Self { service }))
    }

    pub(super) fn is_up(&self) -> bool {
        !self.service.is_closed() && !self.service.is_transport_closed()
    }

    /// How often it has announced a new tool list.
    pub(super) fn list_changes(&self) -> usize {
        self.service.service().list_changes.load(Ordering::Relaxed)
    }

    /// Every page of its tool list.
    pub(super) async fn tools(&self) -> Result<Vec<Tool>, String> {
        if self.service.peer_info().is_some_and(|info| info.capabilities.tools.is_none()) {
            return Ok(Vec::new());
        }
        let listed = self.service.list_all_tools_with_max_pages(MAX_PAGES).await;
        listed.map(|list| list.items).map_err(|error| format!("it did not list its tools: {error}"))
    }

    /// Dropping this future tells the server that the call is cancelled.
    pub(super) async fn call(&self, tool: String, arguments: Value) -> Result<CallToolResult, String> {
        let Value::Object(arguments) = arguments else { return Err("the arguments must be an object.".to_owned()) };
        let request = ClientRequest::CallToolRequest(CallToolRequest::new(
            CallToolRequestParams::new(tool).with_arguments(arguments),
        ));
        let failed = |error| format!("the MCP server did not complete the call: {error}");
        let pending =
            self.service.send_cancellable_request(request, PeerRequestOptions::no_options()).await.map_err(failed)?;

        let mut guard = CancelOnDrop(Some((pending.peer.clone(), pending.id.clone())));
        let response = pending.await_response().await;
        guard.0 = None;
        match response.map_err(failed)? {
            ServerResult::CallToolResult(result) => Ok(result),
            _ => Err("the MCP server answered with something other than a tool result.".to_owned()),
        }
    }

    /// Ends the server, and waits until its connection has closed.
    pub(super) async fn stop(self: Arc<Self>) {
        match Arc::try_unwrap(self) {
            Ok(mut server) => drop(server.service.close().await),
            Err(shared) => shared.service.cancellation_token().cancel(),
        }
    }
}

struct CancelOnDrop(Option<(Peer<RoleClient>, RequestId)>);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        if let Some(((peer, id), runtime)) = self.0.take().zip(tokio::runtime::Handle::try_current().ok()) {
            runtime.spawn(async move { peer.notify_cancelled(CancelledNotificationParam::new(Some(id), None)).await });
        }
    }
}

async fn spawn(config: &ServerConfig) -> Result<RunningService<RoleClient, Listener>, String> {
    let name = config.command.as_deref().unwrap_or_default();
    let path = config.env.get("PATH").map(|Text(path)| path.into()).or_else(|| env::var_os("PATH"));
    let folder =
        std::path::absolute(config.cwd.as_deref().unwrap_or(".".as_ref())).map_err(|error| error.to_string())?;
    let program = which::which_in(name, path, &folder).map_err(|_| format!("its command {name:?} was not found"))?;

    let mut command = Command::new(program);
    let inherited = BASIC_VARIABLES.iter().copied().chain(config.env_vars.iter().map(String::as_str));
    command.env_clear().envs(inherited.filter_map(|name| Some((name, env::var_os(name)?))));
    command.envs(config.env.iter().map(|(name, Text(value))| (name, value)));
    command.args(config.args.iter().map(|Text(argument)| argument)).current_dir(&folder).kill_on_drop(true);
    let process =
        TokioChildProcess::builder(command).stderr(Stdio::piped()).max_line_length(limits::LINE_BYTES).spawn();
    let (transport, stderr) =
        process.map_err(|error| format!("{name:?} could not be run in {}: {error}", folder.display()))?;

    let last_words = tokio::spawn(async move {
        let mut tail = StderrTail::default();
        if let Some(mut stderr) = stderr {
            tail.fill(&mut stderr).await;
        }
        tail.text()
    });
    match Listener::default().serve(transport).await {
        Ok(service) => Ok(service),
        Err(error) => {
            let last_words = tokio::time::timeout(Duration::from_millis(500), last_words).await;
            Err(format!("it did not start ({error}) {}", last_words.ok().and_then(Result::ok).unwrap_or_default())
                .trim_end()
                .to_owned())
        }
    }
}

async fn connect(url: &str, config: &ServerConfig) -> Result<RunningService<RoleClient, Listener>, String> {
    let mut headers: Vec<_> = config.headers.iter().map(|(name, Text(value))| (name.as_str(), value.clone())).collect();
    headers.extend(
        config.env_http_headers.iter().filter_map(|(name, variable)| Some((name.as_str(), env::var(variable).ok()?))),
    );
    if let Some(variable) = &config.bearer_token_env_var {
        let token = env::var(variable).map_err(|_| format!("its token's variable, {variable}, is not set"))?;
        headers.push(("authorization", format!("Bearer {token}")));
    }
    let header = |(name, value): (&str, String)| {
        let (name, mut value) = HeaderName::try_from(name)
            .ok()
            .zip(HeaderValue::try_from(value).ok())
            .ok_or_else(|| format!("its header {name:?} is not valid"))?;
        value.set_sensitive(true);
        Ok((name, value))
    };
    let headers: HashMap<_, _> = headers.into_iter().map(header).collect::<Result<_, String>>()?;
    let transport = StreamableHttpClientTransport::from_config(
        StreamableHttpClientTransportConfig::with_uri(url).custom_headers(headers),
    );
    Listener::default().serve(transport).await.map_err(|error| format!("it could not be reached: {error}"))
}
