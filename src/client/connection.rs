//! One Codex process and the JSON-RPC connection over its stdio.

use std::{
    io::{self, BufRead, BufReader, PipeReader, Read},
    path::PathBuf,
    sync::{Arc, Mutex, MutexGuard, atomic::AtomicUsize},
    thread,
    time::Duration,
};

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::json;
use tokio::{io::AsyncWriteExt, process::ChildStdin, sync::mpsc};
use tokio_util::{
    bytes::Bytes,
    sync::{CancellationToken, DropGuard},
    task::TaskTracker,
};

use super::{
    Config, Error, lock,
    outbox::Lines,
    process::{Process, StderrTail},
    redact::redact,
    router::Router,
};
use crate::{limits, protocol::to_line};

/// Notifications that nothing here reads. Codex then neither encodes nor sends them.
const UNUSED_NOTIFICATIONS: [&str; 8] = [
    "account/rateLimits/updated",
    "item/commandExecution/outputDelta",
    "item/reasoning/summaryPartAdded",
    "remoteControl/status/changed",
    "thread/settings/updated",
    "thread/started",
    "thread/status/changed",
    "thread/tokenUsage/updated",
];

const BUFFER: usize = 64 * 1024;
/// Long enough for lines to gather, and too short for them to fill the pipe, which would hold Codex up.
const ECHO_PAUSE: Duration = Duration::from_micros(500);

/// A running Codex. It stops when this is dropped.
pub(crate) struct Connection {
    router: Arc<Mutex<Router>>,
    request_timeout: Duration,
    stop: CancellationToken,
    _stop_on_drop: DropGuard,
    pub(super) binary: PathBuf,
    pub(super) pid: Option<u32>,
    pub(super) greeting: Greeting,
    /// How many of the optional Code Mode settings this Codex has been found not to know.
    pub(super) unknown_settings: AtomicUsize,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Greeting {
    pub(super) user_agent: String,
    pub(super) codex_home: PathBuf,
}

impl Connection {
    /// Starts Codex and shakes hands. Its task ends, in `tasks`, once the process and its folder are gone.
    pub(crate) async fn open(
        config: &Config,
        tasks: &TaskTracker,
        shutdown: &CancellationToken,
    ) -> Result<Self, Error> {
        let cannot_read = |error: io::Error| Error::Start(format!("its output cannot be read: {error}"));
        let (stdout, codex_stdout) = io::pipe().map_err(cannot_read)?;
        let process = Process::spawn(config, &["app-server"], codex_stdout)?;
        let (lines, outbox) = mpsc::unbounded_channel();
        let stop = shutdown.child_token();
        let mut connection = Self {
            router: Arc::new(Mutex::new(Router::new(Lines(lines)))),
            request_timeout: config.request_timeout,
            _stop_on_drop: stop.clone().drop_guard(),
            binary: process.binary.clone(),
            pid: process.child.id(),
            greeting: Greeting::default(),
            unknown_settings: AtomicUsize::new(0),
            stop: stop.clone(),
        };
        let (router, stop_reading) = (Arc::clone(&connection.router), stop.clone());
        let reader = move || {
            let failure = read(stdout, &router);
            lock(&router).close(failure);
            stop_reading.cancel();
        };
        thread::Builder::new().name("codex-stdout".to_owned()).spawn(reader).map_err(cannot_read)?;
        let last_words = tasks.spawn(supervise(process, outbox, Arc::clone(&connection.router), stop));

        let hello = json!({
            "clientInfo": { "name": env!("CARGO_PKG_NAME"), "version": env!("CARGO_PKG_VERSION") },
            "capabilities": { "experimentalApi": true, "optOutNotificationMethods": UNUSED_NOTIFICATIONS },
        });
        match connection.request("initialize", &hello).await {
            Ok(greeting) => connection.greeting = greeting,
            Err(error) => {
                connection.stop.cancel();
                // Only here is stderr shown: once a thread has run, it may hold a prompt or a tool's arguments.
                let last_words = last_words.await.unwrap_or_default();
                let cause = if matches!(error, Error::Disconnected(_)) { String::new() } else { format!("{error}; ") };
                return Err(Error::Start(format!("{}: {cause}{last_words}", connection.binary.display())));
            }
        }
        connection.router().send(json!({ "method": "initialized" }).to_string());
        Ok(connection)
    }

    pub(super) fn router(&self) -> MutexGuard<'_, Router> {
        lock(&self.router)
    }

    pub(crate) fn is_open(&self) -> bool {
        !self.stop.is_cancelled() && self.router().failure().is_none()
    }

    /// The threads in use, and those that were released and that Codex has not freed.
    pub(crate) fn thread_counts(&self) -> (usize, usize) {
        self.router().thread_counts()
    }

    pub(super) async fn request<T: DeserializeOwned>(
        &self,
        method: &'static str,
        params: &impl Serialize,
    ) -> Result<T, Error> {
        self.request_for_turn(method, params, None).await
    }

    /// `starts_turn` names the thread whose turn this request starts.
    pub(super) async fn request_for_turn<T: DeserializeOwned>(
        &self,
        method: &'static str,
        params: &impl Serialize,
        starts_turn: Option<&str>,
    ) -> Result<T, Error> {
        // Encoded before the lock is taken: a whole history may be in here.
        let params = to_line(params);
        let reply = self.router().request(method, &params, starts_turn);
        drop(params);
        let failure = match tokio::time::timeout(self.request_timeout, reply).await {
            Ok(Ok(Ok(result))) => match serde_json::from_str(result.get()) {
                Ok(result) => return Ok(result),
                Err(_) => Error::Disconnected(format!("its answer to `{method}` has an unknown shape")),
            },
            Ok(Ok(Err(error))) => return Err(Error::Refused { method, message: redact(&error.message) }),
            Ok(Err(_closed)) => return Err(self.router().failure().unwrap_or(Error::ShutDown)),
            Err(_elapsed) => Error::Timeout { method, after: self.request_timeout },
        };
        // What Codex did with the request is unknown, so none of its threads can be trusted to match a log.
        self.router().close(Error::Disconnected(failure.to_string()));
        self.stop.cancel();
        Err(failure)
    }
}

/// Writes to Codex until either side ends, then reaps the process. Returns how it ended, with its last stderr.
async fn supervise(
    mut process: Process,
    outbox: mpsc::UnboundedReceiver<Bytes>,
    router: Arc<Mutex<Router>>,
    stop: CancellationToken,
) -> String {
    let (Some(stdin), Some(mut stderr)) = (process.child.stdin.take(), process.child.stderr.take()) else {
        unreachable!("`Process::spawn` pipes both");
    };
    let mut tail = StderrTail::default();
    let drain = async {
        tail.fill(&mut stderr).await;
        std::future::pending().await
    };
    // Leaving this drops stdin, which is how Codex is told to exit.
    let failure = tokio::select! {
        _ = process.child.wait() => exited(),
        failure = write(stdin, outbox) => failure,
        () = stop.cancelled() => Error::ShutDown,
        never = drain => never,
    };
    lock(&router).close(failure);

    let ended = process.reap().await;
    // A child of Codex's may still hold the pipe.
    let _ = tokio::time::timeout(Duration::from_millis(100), tail.fill(&mut stderr)).await;
    match tail.text() {
        text if text.is_empty() => ended,
        text => format!("{ended}, and its last words were:\n{text}"),
    }
}

/// Runs on a thread of its own, which unlike a task can sleep through writes to the pipe.
fn read(stdout: PipeReader, router: &Mutex<Router>) -> Error {
    let (mut stdout, mut line) = (BufReader::with_capacity(BUFFER, stdout), Vec::new());
    while let Ok(1..) = (&mut stdout).take(limits::LINE_BYTES as u64 + 1).read_until(b'\n', &mut line) {
        if line.len() > limits::LINE_BYTES {
            return Error::Disconnected(format!("it sent a line of more than {} bytes", limits::LINE_BYTES));
        }
        match std::str::from_utf8(&line) {
            Ok(line) => lock(router).route(line),
            Err(_) => tracing::warn!(bytes = line.len(), "skipped a line from Codex that is not UTF-8"),
        }
        line.clear();
        line.shrink_to(BUFFER);
        // Codex writes its echo a line at a time, and waking for each would be half of our cost for a rebuild.
        if stdout.buffer().is_empty() && lock(router).is_echoing() {
            thread::sleep(ECHO_PAUSE);
        }
    }
    exited()
}

async fn write(mut stdin: ChildStdin, mut outbox: mpsc::UnboundedReceiver<Bytes>) -> Error {
    while let Some(line) = outbox.recv().await {
        if stdin.write_all(&line).await.is_err() {
            break;
        }
    }
    exited()
}

fn exited() -> Error {
    Error::Disconnected("the process exited".to_owned())
}
