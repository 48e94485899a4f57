//! Gives each line from Codex to its thread's machine or to whoever asked, and answers what nobody waits for.
//!
//! A line is decoded under no lock, and handled under the lock of its own thread. Nothing here waits for a session.

use std::{
    collections::HashMap,
    sync::{
        Arc, Mutex, OnceLock,
        atomic::{AtomicI64, AtomicUsize, Ordering},
    },
    time::{Duration, Instant},
};

use serde::Serialize;
use serde_json::value::RawValue;
use tokio::sync::{Notify, broadcast, mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::{
    lock,
    outbox::{Answered, Lines, Outbox},
};
use crate::{
    protocol::{
        Incoming, Notice, RAW_ITEM, RequestId, RpcError, error_line, methods::LoginCompleted,
        notification::LIMITS_UPDATED, outgoing::request_line, quirks::Backoff, server_request::safe_answer,
        usage::LimitsReport,
    },
    turn::{Error, Limits, Machine},
};

pub(super) struct Router {
    pub(super) lines: Lines,
    pub(super) outbox: Mutex<Outbox>,
    /// Asks the connection's task to resume the outbox after a pause.
    pauses: mpsc::UnboundedSender<Duration>,
    next_id: AtomicI64,
    threads: Mutex<HashMap<String, Arc<Link>>>,
    /// Threads that were released and that Codex has not reported closed.
    unfreed: AtomicUsize,
    pub(super) limits: Mutex<Limits>,
    pub(super) logins: broadcast::Sender<Arc<LoginCompleted>>,
    failure: OnceLock<Error>,
}

/// One thread's machine, shared by the reader of Codex's output and by the step that runs on the thread.
pub(super) struct Link {
    thread_id: String,
    machine: Mutex<Machine>,
    /// Notified when the machine has an effect or an earlier deadline, or has stopped its turn.
    pub(super) changed: Notify,
    /// Cancelled when the turn completes while the host is still running its calls.
    pub(super) abandoned: CancellationToken,
}

/// What a line was, for the reader's pacing.
#[derive(PartialEq, Eq)]
pub(super) enum Routed {
    /// Codex's echo of an injected item.
    Echo,
    Other,
}

impl Router {
    pub(super) fn new(lines: Lines, pauses: mpsc::UnboundedSender<Duration>) -> Self {
        Self {
            outbox: Mutex::new(Outbox::new(lines.clone())),
            lines,
            pauses,
            next_id: AtomicI64::new(1),
            threads: Mutex::default(),
            unfreed: AtomicUsize::new(0),
            limits: Mutex::default(),
            logins: broadcast::Sender::new(16),
            failure: OnceLock::new(),
        }
    }

    pub(super) fn failure(&self) -> Option<&Error> {
        self.failure.get()
    }

    pub(super) fn threads_in_use(&self) -> usize {
        lock(&self.threads).len()
    }

    pub(super) fn unfreed_threads(&self) -> usize {
        self.unfreed.load(Ordering::Relaxed)
    }

    /// Fails every running step, and wakes every caller. Those find the cause in [`Router::failure`].
    pub(super) fn close(&self, failure: Error) {
        tracing::debug!(%failure, "the connection to Codex is closed");
        let failure = self.failure.get_or_init(|| failure);
        lock(&self.outbox).clear();
        for link in self.links() {
            self.drive(&link, |machine| machine.handle_disconnect(failure.clone()));
        }
    }

    pub(super) fn request(
        &self,
        method: &'static str,
        params: &impl Serialize,
    ) -> oneshot::Receiver<Result<Box<RawValue>, RpcError>> {
        let id = RequestId::Number(self.next_id.fetch_add(1, Ordering::Relaxed));
        let line = request_line(&id, method, params);
        let (caller, response) = oneshot::channel();
        let mut outbox = lock(&self.outbox);
        if self.failure().is_none() {
            outbox.request(id, method, line, Some(caller));
        }
        response
    }

    pub(super) fn open_thread(&self, thread_id: &str, machine: Machine) -> Arc<Link> {
        let link = Arc::new(Link {
            thread_id: thread_id.to_owned(),
            machine: Mutex::new(machine),
            changed: Notify::new(),
            abandoned: CancellationToken::new(),
        });
        lock(&self.threads).insert(thread_id.to_owned(), Arc::clone(&link));
        if let Some(failure) = self.failure() {
            self.drive(&link, |machine| machine.handle_disconnect(failure.clone()));
        }
        link
    }

    /// Runs `change` on a thread's machine, sends the lines that come of it, and wakes its step if that has work.
    pub(super) fn drive<T>(&self, link: &Link, change: impl FnOnce(&mut Machine) -> T) -> T {
        let mut machine = lock(&link.machine);
        let old_deadline = machine.poll_timeout();
        let was_stopping = machine.is_stopping();
        let had_effect = machine.has_effect();
        let result = change(&mut machine);

        while let Some(transmit) = machine.poll_transmit() {
            match transmit.request {
                Some((id, method)) => lock(&self.outbox).request(id, method, transmit.line, None),
                None => self.lines.send(transmit.line),
            }
        }
        let is_due_sooner = machine.poll_timeout().is_some_and(|new| old_deadline.is_none_or(|old| new < old));
        if !had_effect && machine.has_effect() || is_due_sooner || was_stopping && !machine.is_stopping() {
            link.changed.notify_one();
        }
        if machine.has_abandoned_calls() {
            link.abandoned.cancel();
        }
        if machine.is_closed() && lock(&self.threads).remove(&link.thread_id).is_some() {
            self.unfreed.fetch_add(1, Ordering::Relaxed);
        }
        result
    }

    fn links(&self) -> Vec<Arc<Link>> {
        lock(&self.threads).values().cloned().collect()
    }

    pub(super) fn route_log_line(&self, line: &str) {
        let Some(backoff) = Backoff::read(line) else { return };
        for link in self.links() {
            self.drive(&link, |machine| machine.handle_backoff(&backoff, Instant::now()));
        }
    }

    pub(super) fn route(&self, line: &str) -> Routed {
        let message = match Incoming::decode(line) {
            Ok(message) => message,
            Err(error) => {
                tracing::warn!(%error, "skipped a line from Codex");
                error.reply().into_iter().for_each(|reply| self.lines.send(reply));
                return Routed::Other;
            }
        };
        if let Incoming::Response { id, result } = &message {
            let answered = lock(&self.outbox).answered(id, result.as_ref().err());
            match answered {
                // This is a machine's own request.
                Some(Answered::By(None)) => {}
                Some(Answered::By(Some(caller))) => {
                    return discard(caller.send(result.clone().map(RawValue::to_owned)));
                }
                Some(Answered::TryLater(Some(pause))) => return discard(self.pauses.send(pause)),
                Some(Answered::TryLater(None)) | None => return Routed::Other,
            }
        }

        let link = message.thread_id().and_then(|thread_id| lock(&self.threads).get(thread_id).cloned());
        let Some(link) = link else {
            self.route_without_thread(message, line);
            return Routed::Other;
        };
        let is_raw_item = matches!(&message, Incoming::Notification(notice) if notice.method == RAW_ITEM);
        self.drive(&link, |machine| {
            machine.handle(message, line.len(), Instant::now());
            if is_raw_item && !machine.is_in_turn() { Routed::Echo } else { Routed::Other }
        })
    }

    fn route_without_thread(&self, message: Incoming<'_>, line: &str) {
        match message {
            Incoming::ToolCall(id, _) => self.lines.send(error_line(&id, "the host has no such turn running")),
            Incoming::Request(id, notice) => self.lines.send(safe_answer(&id, &notice.method)),
            Incoming::Notification(notice) => self.on_notification(&notice, line),
            Incoming::Response { .. } | Incoming::Delta(..) => {}
        }
    }

    fn on_notification(&self, notice: &Notice<'_>, line: &str) {
        match &*notice.method {
            "thread/closed" => {
                let _ = self.unfreed.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |count| count.checked_sub(1));
            }
            "account/login/completed" => {
                // Fails only if nobody waits for a login.
                let _ = notice.params().map(|completed| self.logins.send(Arc::new(completed)));
            }
            LIMITS_UPDATED => {
                // Codex sends an update after every response, often an empty one, and does not say for which thread.
                let Ok(LimitsReport { rate_limits: limits }) = notice.params() else { return };
                if limits == Limits::default() || std::mem::replace(&mut *lock(&self.limits), limits) == limits {
                    return;
                }
                for link in self.links() {
                    let _ = self.drive(&link, |machine| machine.handle_line(line, Instant::now()));
                }
            }
            _ => {}
        }
    }
}

/// Sending fails only if the receiver has gone, and then nobody needs the message.
fn discard<E>(_sent: Result<(), E>) -> Routed {
    Routed::Other
}
