//! One ephemeral thread in Codex.

use std::{
    collections::VecDeque,
    path::PathBuf,
    sync::{Arc, atomic::Ordering},
};

use serde::{Deserialize, Serialize, de::IgnoredAny};
use serde_json::{json, value::RawValue};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::{
    Config, Connection, Error, ThreadEvent, ThreadSpec,
    settings::{OPTIONAL_SETTINGS, UserConfig},
};

/// A thread. Dropping it interrupts its turn and frees it in Codex.
pub(crate) struct Thread {
    connection: Arc<Connection>,
    inbox: mpsc::UnboundedReceiver<ThreadEvent>,
    /// Taken from the inbox for a look, and not yet handled.
    arrived: VecDeque<ThreadEvent>,
    pub(crate) started: Started,
}

/// What Codex says of a thread that it has started.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Started {
    thread: Id,
    #[serde(default)]
    pub(crate) model: String,
    /// Set if the user's `config.toml` overrides the model's default.
    pub(crate) reasoning_effort: Option<String>,
    #[serde(default)]
    pub(super) instruction_sources: Vec<PathBuf>,
}

#[derive(Deserialize)]
struct Id {
    id: String,
}

impl Thread {
    pub(crate) async fn start(
        connection: Arc<Connection>,
        config: &Config,
        spec: &ThreadSpec<'_>,
    ) -> Result<Self, Error> {
        let mut may_read_again = true;
        loop {
            // Codex reads its config again for every thread, so we must too, to know which servers to switch off.
            let user = UserConfig::read(&connection, spec.workspace(config).as_deref()).await?;
            let unknown = connection.unknown_settings.load(Ordering::Relaxed);
            // In a task of its own, so that the thread is still freed if the caller goes away meanwhile.
            let starting = tokio::spawn(Self::request(Arc::clone(&connection), spec.params(config, &user, unknown)));
            let result = starting.await.unwrap_or(Err(Error::ShutDown));

            let Err(Error::Refused { message, .. }) = &result else { return result };
            if message.contains("features.code_mode") && unknown < OPTIONAL_SETTINGS.len() {
                connection.unknown_settings.fetch_max(unknown + 1, Ordering::Relaxed);
            } else if message.contains("mcp_servers") && may_read_again {
                // A server was removed between our read and Codex's.
                may_read_again = false;
            } else {
                return result;
            }
        }
    }

    async fn request(connection: Arc<Connection>, params: Box<RawValue>) -> Result<Self, Error> {
        let started: Started = connection.request("thread/start", &params).await?;
        let inbox = connection.router().open_thread(&started.thread.id);
        Ok(Self { connection, inbox, arrived: VecDeque::new(), started })
    }

    fn id(&self) -> &str {
        &self.started.thread.id
    }

    pub(crate) fn is_open(&self) -> bool {
        self.connection.is_open()
    }

    pub(crate) fn is_running(&self) -> bool {
        self.connection.router().is_running(self.id())
    }

    /// Cancelled if the running turn completes.
    pub(crate) fn completed(&self) -> CancellationToken {
        self.connection.router().completed(self.id())
    }

    pub(crate) fn begin_step(&self) {
        self.connection.router().begin_step(self.id());
    }

    /// Appends to the history. During a turn, Codex places the items after the pending calls' outputs.
    pub(crate) async fn inject(&self, items: &[impl Serialize]) -> Result<(), Error> {
        #[derive(Serialize)]
        #[serde(rename_all = "camelCase")]
        struct Params<'a, T> {
            thread_id: &'a str,
            items: &'a [T],
        }
        // Codex refuses an empty list.
        if !items.is_empty() {
            self.connection
                .request::<IgnoredAny>("thread/inject_items", &Params { thread_id: self.id(), items })
                .await?;
        }
        Ok(())
    }

    /// Has the model answer the history. The turn has no input of its own: Codex would expand a `$name` in that.
    pub(crate) async fn start_turn(&self, effort: Option<&str>) -> Result<(), Error> {
        let params = json!({ "threadId": self.id(), "input": [], "effort": effort });
        self.connection.request_for_turn::<IgnoredAny>("turn/start", &params, Some(self.id())).await.map(drop)
    }

    /// While a thread is held, a script that waits for a call cannot yield to the model.
    pub(crate) async fn hold(&self, held: bool) -> Result<(), Error> {
        let method = if held { "thread/increment_elicitation" } else { "thread/decrement_elicitation" };
        self.connection.request::<IgnoredAny>(method, &json!({ "threadId": self.id() })).await.map(drop)
    }

    pub(crate) fn reply(&self, line: String) {
        self.connection.router().send(line);
    }

    /// The events that [`next`](Thread::next) would give without waiting.
    pub(crate) fn arrived(&mut self) -> &VecDeque<ThreadEvent> {
        self.arrived.extend(std::iter::from_fn(|| self.inbox.try_recv().ok()));
        &self.arrived
    }

    /// Cancel safe.
    pub(crate) async fn next(&mut self) -> Result<ThreadEvent, Error> {
        if let Some(event) = self.arrived.pop_front() {
            return Ok(event);
        }
        self.inbox.recv().await.ok_or_else(|| self.connection.router().failure().unwrap_or(Error::Interrupted))
    }
}

impl Drop for Thread {
    fn drop(&mut self) {
        self.connection.router().release(self.id());
    }
}
