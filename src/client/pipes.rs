//! Moves lines between the router and Codex's three pipes, and notices when Codex has stopped answering.

use std::{
    io::{self, BufRead, BufReader, PipeReader, Read},
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    thread,
    time::Duration,
};

use serde_json::json;
use tokio::{
    io::AsyncWriteExt,
    process::ChildStdin,
    sync::{mpsc, oneshot},
};
use tokio_util::{bytes::Bytes, sync::CancellationToken};

use super::{
    lock, panic_error,
    process::StderrTail,
    router::{Routed, Router},
};
use crate::{limits, turn::Error};

const BUFFER: usize = 64 * 1024;

/// After this many echoed items in a row, more of a long history is on its way.
const LONG_ECHO: usize = 64;
/// Long enough for lines to gather, and too short for them to fill the pipe, which would hold Codex up.
const ECHO_PAUSE: Duration = Duration::from_micros(500);

/// The watchdog looks this many times in one request timeout.
const WATCHDOG_ROUNDS: u32 = 4;

/// Reads stdout on a thread of its own, which unlike a task can sleep through writes to the pipe.
pub(super) fn read_stdout(stdout: PipeReader, router: Arc<Router>, stop: CancellationToken) -> io::Result<()> {
    let reader = move || {
        close_after(&router, || route_lines(stdout, &router));
        stop.cancel();
    };
    thread::Builder::new().name("codex-stdout".to_owned()).spawn(reader).map(drop)
}

/// Closes the connection when `read` ends, also by a panic, so that no step waits for lines that nobody reads.
fn close_after(router: &Router, read: impl FnOnce() -> Error) {
    router.close(catch_unwind(AssertUnwindSafe(read)).unwrap_or_else(panic_error));
}

fn route_lines(stdout: PipeReader, router: &Router) -> Error {
    let mut stdout = BufReader::with_capacity(BUFFER, stdout);
    let mut line = Vec::new();
    let mut echoes = 0;
    while let Ok(1..) = (&mut stdout).take(limits::LINE_BYTES as u64 + 1).read_until(b'\n', &mut line) {
        if line.len() > limits::LINE_BYTES {
            return Error::Protocol(format!("it sent a line of more than {} bytes", limits::LINE_BYTES));
        }
        match std::str::from_utf8(&line).map(|line| router.route(line)) {
            Ok(Routed::Echo) => echoes += 1,
            Ok(Routed::Other) => echoes = 0,
            Err(_) => tracing::warn!(bytes = line.len(), "skipped a line from Codex that is not UTF-8"),
        }
        line.clear();
        line.shrink_to(BUFFER);
        // Codex writes its echo a line at a time, and waking for each would be half of our cost for a rebuild.
        if stdout.buffer().is_empty() && echoes >= LONG_ECHO {
            thread::sleep(ECHO_PAUSE);
        }
    }
    exited()
}

/// Reads stderr on a thread of its own, so that the news of a retry is never later than the retry. The receiver gets
/// the last of it when the pipe closes.
pub(super) fn read_stderr(stderr: PipeReader, router: Arc<Router>) -> io::Result<oneshot::Receiver<String>> {
    let (sender, last_words) = oneshot::channel();
    let reader = move || {
        let mut stderr = BufReader::new(stderr);
        let mut tail = StderrTail::default();
        let mut line = Vec::new();
        while let Ok(1..) = (&mut stderr).take(BUFFER as u64).read_until(b'\n', &mut line) {
            router.route_log_line(&String::from_utf8_lossy(&line));
            tail.push(&line);
            line.clear();
        }
        sender.send(tail.text())
    };
    thread::Builder::new().name("codex-stderr".to_owned()).spawn(reader)?;
    Ok(last_words)
}

pub(super) async fn write(mut stdin: ChildStdin, mut lines: mpsc::UnboundedReceiver<Bytes>) -> Error {
    while let Some(line) = lines.recv().await {
        if stdin.write_all(&line).await.is_err() {
            break;
        }
    }
    exited()
}

/// Sends requests again after each pause that Codex's full queue has called for.
pub(super) async fn pace(router: &Router, mut pauses: mpsc::UnboundedReceiver<Duration>) -> Error {
    while let Some(pause) = pauses.recv().await {
        tokio::time::sleep(pause).await;
        lock(&router.outbox).resume();
    }
    exited()
}

/// Returns when a request has had no answer for `timeout`. What Codex did with it is unknown, so none of its threads
/// can be trusted to match a log.
pub(super) async fn watch(router: &Router, timeout: Duration) -> Error {
    loop {
        tokio::time::sleep(timeout / WATCHDOG_ROUNDS).await;
        let oldest = lock(&router.outbox).age();
        match oldest {
            Some((method, age)) if age > WATCHDOG_ROUNDS => return Error::Timeout { method, after: timeout },
            // A step that waits for the model has no request open, and would never notice a frozen Codex.
            None if router.threads_in_use() > 0 => drop(router.request("thread/loaded/list", &json!({ "limit": 1 }))),
            _ => {}
        }
    }
}

pub(super) fn exited() -> Error {
    Error::Disconnected("the process exited".to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::client::outbox::Lines;

    #[tokio::test]
    async fn a_panic_in_the_reader_fails_whoever_waits() {
        let router = Router::new(Lines(mpsc::unbounded_channel().0), mpsc::unbounded_channel().0);
        let response = router.request("initialize", &json!({}));
        close_after(&router, || panic!("the cause"));
        assert!(response.await.is_err());
        assert_eq!(router.failure(), Some(&Error::Panic("the cause".to_owned())));
    }
}
