//! Gives each line from Codex to whoever waits for it, and answers what nobody waits for. It never blocks, so one
//! slow session holds up no other.

use std::collections::HashMap;

use serde_json::{json, value::RawValue};
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::{
    Error, NativeApproval, ThreadEvent,
    approval::{is_approval, refusal_of, safe_answer},
    events::{Params, event_of},
    outbox::{Lines, Outbox},
};
use crate::{
    limits,
    protocol::{Incoming, RequestId, RpcError, error_line},
};

type Reply = Result<Box<RawValue>, RpcError>;

/// Who waits for a response. Nobody does for an interrupt or a release.
struct Caller {
    reply: oneshot::Sender<Reply>,
    /// The thread whose turn the request starts.
    starts_turn: Option<String>,
}

pub(super) struct Router {
    outbox: Outbox<Option<Caller>>,
    threads: HashMap<String, Mailbox>,
    /// Threads that were released and that Codex has not reported closed. Codex 0.147.0 never does.
    unfreed: usize,
    failure: Option<Error>,
}

struct Mailbox {
    /// `None` once the thread is being given up: its turn is interrupted, and then it is released.
    events: Option<mpsc::UnboundedSender<ThreadEvent>>,
    turn: Turn,
    /// Cancelled if the turn completes.
    completed: CancellationToken,
    /// What has been delivered since the step began.
    bytes: usize,
    in_use: bool,
}

#[derive(PartialEq)]
enum Turn {
    Idle,
    Starting,
    Running(String),
}

impl Router {
    pub(super) fn new(lines: Lines) -> Self {
        Self { outbox: Outbox::new(lines), threads: HashMap::new(), unfreed: 0, failure: None }
    }

    pub(super) fn failure(&self) -> Option<Error> {
        self.failure.clone()
    }

    pub(super) fn thread_counts(&self) -> (usize, usize) {
        (self.threads.len(), self.unfreed)
    }

    /// Wakes everyone who waits. They find the cause in [`Router::failure`].
    pub(super) fn close(&mut self, failure: Error) {
        self.failure.get_or_insert(failure);
        self.outbox.clear();
        self.threads.clear();
    }

    pub(super) fn send(&self, line: String) {
        self.outbox.lines.send(line);
    }

    pub(super) fn request(
        &mut self,
        method: &'static str,
        params: &str,
        starts_turn: Option<&str>,
    ) -> oneshot::Receiver<Reply> {
        let (reply, receiver) = oneshot::channel();
        if self.failure.is_none() {
            self.outbox.request(method, params, Some(Caller { reply, starts_turn: starts_turn.map(str::to_owned) }));
            if let Some(mailbox) = starts_turn.and_then(|thread| self.threads.get_mut(thread)) {
                (mailbox.turn, mailbox.completed) = (Turn::Starting, CancellationToken::new());
            }
        }
        receiver
    }

    pub(super) fn open_thread(&mut self, thread: &str) -> mpsc::UnboundedReceiver<ThreadEvent> {
        let (events, inbox) = mpsc::unbounded_channel();
        if self.failure.is_none() {
            let completed = CancellationToken::new();
            self.threads.insert(
                thread.to_owned(),
                Mailbox { events: Some(events), turn: Turn::Idle, completed, bytes: 0, in_use: true },
            );
        }
        inbox
    }

    /// Renews the thread's allowance of output.
    pub(super) fn begin_step(&mut self, thread: &str) {
        self.threads.get_mut(thread).into_iter().for_each(|mailbox| mailbox.bytes = 0);
    }

    pub(super) fn is_running(&self, thread: &str) -> bool {
        self.threads.get(thread).is_some_and(|mailbox| mailbox.events.is_some() && mailbox.turn != Turn::Idle)
    }

    pub(super) fn completed(&self, thread: &str) -> CancellationToken {
        self.threads.get(thread).map(|mailbox| mailbox.completed.clone()).unwrap_or_default()
    }

    /// Stops the thread's turn, and frees the thread in Codex once the turn has ended.
    pub(super) fn release(&mut self, thread: &str) {
        let Some(mailbox) = self.threads.get_mut(thread) else { return };
        mailbox.in_use = false;
        if mailbox.turn == Turn::Idle { self.unsubscribe(thread) } else { self.give_up(thread) }
    }

    fn give_up(&mut self, thread: &str) {
        if self.threads.get_mut(thread).and_then(|mailbox| mailbox.events.take()).is_some() {
            self.interrupt(thread);
        }
    }

    fn interrupt(&mut self, thread: &str) {
        if let Some(Mailbox { turn: Turn::Running(turn), .. }) = self.threads.get(thread) {
            let params = json!({ "threadId": thread, "turnId": turn }).to_string();
            self.outbox.request("turn/interrupt", &params, None);
        }
    }

    fn unsubscribe(&mut self, thread: &str) {
        self.threads.remove(thread);
        self.unfreed += 1;
        self.outbox.request("thread/unsubscribe", &json!({ "threadId": thread }).to_string(), None);
    }

    fn end_turn(&mut self, thread: &str) {
        match self.threads.get_mut(thread) {
            Some(mailbox) if mailbox.in_use => mailbox.turn = Turn::Idle,
            Some(_) => self.unsubscribe(thread),
            None => {}
        }
    }

    /// Whether this is the thread's running turn. The echo of injected history is not, nor is a script that outlived its.
    fn is_current(&self, thread: &str, turn: Option<&str>) -> bool {
        let running = self.threads.get(thread).map(|mailbox| &mailbox.turn);
        matches!(running, Some(Turn::Running(id)) if turn.is_none_or(|turn| turn == id))
    }

    fn deliver(&mut self, thread: &str, bytes: usize, event: ThreadEvent) {
        let Some(Mailbox { events: Some(events), bytes: delivered, .. }) = self.threads.get_mut(thread) else { return };
        *delivered += bytes;
        let event = match *delivered > limits::STEP_OUTPUT_BYTES {
            true => ThreadEvent::Failed(Error::TooLarge {
                what: "the output of one step",
                limit: limits::STEP_OUTPUT_BYTES,
            }),
            false => event,
        };
        // Interrupting from here, and not from the step, gets ahead of the model request that Codex is about to make.
        let failed = matches!(event, ThreadEvent::Failed(_));
        let _ = events.send(event);
        if failed {
            self.give_up(thread);
        }
    }

    pub(super) fn route(&mut self, line: &str) {
        match Incoming::decode(line) {
            Ok(Incoming::Response { id: RequestId::Number(id), result }) => {
                let Some(Some(Caller { reply, starts_turn })) = self.outbox.answered(id, result.as_ref().err()) else {
                    return;
                };
                if let (Some(thread), Err(_)) = (starts_turn, &result) {
                    self.end_turn(&thread);
                }
                let _ = reply.send(result.map(RawValue::to_owned));
            }
            Ok(Incoming::Response { .. }) => {}
            Ok(Incoming::Delta(kind, delta)) => {
                if self.is_current(&delta.thread_id, Some(&delta.turn_id)) {
                    self.deliver(&delta.thread_id, line.len(), ThreadEvent::Delta(kind, delta.delta.into_owned()));
                }
            }
            Ok(Incoming::ToolCall(id, call)) if self.is_current(call.thread_id(), Some(call.turn_id())) => {
                let thread = call.thread_id().to_owned();
                self.deliver(&thread, line.len(), ThreadEvent::Callback(id, call.into_owned()));
            }
            Ok(Incoming::ToolCall(id, _)) => self.send(error_line(&id, "the host has no such turn running")),
            Ok(Incoming::Request { id, method, params }) => self.on_request(id, &method, params),
            Ok(Incoming::Notification { method, params }) => self.on_notification(&method, params),
            Err(error) => {
                tracing::warn!(%error, "skipped a line from Codex");
                error.reply().into_iter().for_each(|reply| self.send(reply));
            }
        }
    }

    fn on_request(&mut self, id: RequestId, method: &str, raw: &RawValue) {
        let params = Params::of(raw);
        let thread = params.thread_id.as_deref().filter(|thread| self.is_current(thread, params.turn_id.as_deref()));
        let event = match thread {
            Some(_) if is_approval(method) => {
                ThreadEvent::Approval(NativeApproval::new(id, method, raw, self.outbox.lines.clone()))
            }
            _ => {
                self.send(safe_answer(&id, method));
                ThreadEvent::Action(refusal_of(method, raw))
            }
        };
        thread.into_iter().zip([event]).for_each(|(thread, event)| self.deliver(thread, raw.get().len(), event));
    }

    fn on_notification(&mut self, method: &str, raw: &RawValue) {
        let params = Params::of(raw);
        let Some(thread) = params.thread_id.as_deref() else { return };
        let turn = params.turn.as_ref().map(|turn| turn.id.as_str()).or(params.turn_id.as_deref());
        let is_current = self.is_current(thread, turn);
        match (method, self.threads.get_mut(thread), turn) {
            ("thread/closed", None, _) => self.unfreed = self.unfreed.saturating_sub(1),
            ("turn/started", Some(mailbox @ Mailbox { turn: Turn::Starting, .. }), Some(turn)) => {
                mailbox.turn = Turn::Running(turn.to_owned());
                if mailbox.events.is_none() {
                    self.interrupt(thread);
                }
            }
            ("turn/completed", Some(mailbox), _) if mailbox.is_turn(turn) => {
                let outcome = params.turn.map_or_else(|| Err(unreadable_status()), |turn| turn.outcome());
                if outcome.is_ok() && mailbox.events.is_some() {
                    mailbox.completed.cancel();
                }
                self.deliver(thread, 0, ThreadEvent::TurnEnded(outcome));
                self.end_turn(thread);
            }
            _ if is_current => {
                if let Some(event) = event_of(method, &params, raw) {
                    self.deliver(thread, raw.get().len(), event);
                }
            }
            _ => {}
        }
    }
}

impl Mailbox {
    /// A turn can end before it is reported as started.
    fn is_turn(&self, turn: Option<&str>) -> bool {
        match &self.turn {
            Turn::Idle => false,
            Turn::Starting => true,
            Turn::Running(id) => turn.is_none_or(|turn| turn == id),
        }
    }
}

fn unreadable_status() -> Error {
    Error::Disconnected("it ended the turn with a status that cannot be read".to_owned())
}
