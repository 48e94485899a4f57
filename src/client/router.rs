//! Gives each line from Codex to whoever waits for it, and answers what nobody waits for. It never blocks, so one
//! slow session holds up no other.

use std::collections::HashMap;

use serde_json::{json, value::RawValue};
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::{
    Error, NativeApproval, ThreadEvent,
    approval::{is_approval, refusal_of, safe_answer},
    events::{TurnInfo, event_of},
    outbox::{Lines, Outbox},
};
use crate::{
    limits,
    protocol::{Incoming, Notice, RAW_ITEM, RequestId, RpcError, error_line},
};

const LONG_ECHO: usize = 64;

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
    /// How many lines in a row have been raw items of no running turn.
    echoes: usize,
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
        Self { outbox: Outbox::new(lines), threads: HashMap::new(), unfreed: 0, echoes: 0, failure: None }
    }

    pub(super) fn failure(&self) -> Option<Error> {
        self.failure.clone()
    }

    pub(super) fn thread_counts(&self) -> (usize, usize) {
        (self.threads.len(), self.unfreed)
    }

    /// Wakes everyone who waits. They find the cause in [`Router::failure`].
    pub(super) fn close(&mut self, failure: Error) {
        tracing::debug!(%failure, "the connection to Codex is closed");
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
        if let Some(mailbox) = self.threads.get_mut(thread) {
            mailbox.bytes = 0;
        }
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

    /// Whether this is the thread's running turn. The echo of injected history is not, nor is a script that outlived
    /// its.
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

    /// Whether the last lines were all Codex's echo of a long injected history, so that more of it is on its way.
    pub(super) fn is_echoing(&self) -> bool {
        self.echoes >= LONG_ECHO
    }

    pub(super) fn route(&mut self, line: &str) {
        let echoes = std::mem::take(&mut self.echoes);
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
            Ok(Incoming::Request(id, notice)) => self.on_request(id, &notice, line.len()),
            Ok(Incoming::Notification(notice))
                if notice.method == RAW_ITEM && self.current_thread(&notice).is_none() =>
            {
                self.echoes = echoes + 1;
            }
            Ok(Incoming::Notification(notice)) => self.on_notification(&notice, line.len()),
            Err(error) => {
                tracing::warn!(%error, "skipped a line from Codex");
                if let Some(reply) = error.reply() {
                    self.send(reply);
                }
            }
        }
    }

    fn current_thread<'a>(&self, notice: &'a Notice<'_>) -> Option<&'a str> {
        notice.thread_id.as_deref().filter(|thread| self.is_current(thread, notice.turn_id.as_deref()))
    }

    fn on_request(&mut self, id: RequestId, notice: &Notice<'_>, bytes: usize) {
        let thread = self.current_thread(notice);
        if let Some(thread) = thread.filter(|_| is_approval(&notice.method)) {
            let approval = NativeApproval::new(id, notice, self.outbox.lines.clone());
            return self.deliver(thread, bytes, ThreadEvent::Approval(approval));
        }
        self.send(safe_answer(&id, &notice.method));
        if let Some(thread) = thread {
            self.deliver(thread, bytes, ThreadEvent::Action(refusal_of(notice)));
        }
    }

    fn on_notification(&mut self, notice: &Notice<'_>, bytes: usize) {
        let Some(thread) = notice.thread_id.as_deref() else { return };
        let is_current = self.current_thread(notice).is_some();
        match (&*notice.method, self.threads.get_mut(thread)) {
            ("thread/closed", None) => self.unfreed = self.unfreed.saturating_sub(1),
            ("turn/started", Some(mailbox @ Mailbox { turn: Turn::Starting, .. })) => {
                let Some(turn) = TurnInfo::of(notice) else { return };
                mailbox.turn = Turn::Running(turn.id);
                if mailbox.events.is_none() {
                    self.interrupt(thread);
                }
            }
            ("turn/completed", Some(mailbox)) => {
                let turn = TurnInfo::of(notice);
                if mailbox.is_turn(turn.as_ref().map(|turn| &*turn.id)) {
                    let outcome = turn.map_or_else(|| Err(unreadable_status()), TurnInfo::outcome);
                    if outcome.is_ok() && mailbox.events.is_some() {
                        mailbox.completed.cancel();
                    }
                    self.deliver(thread, 0, ThreadEvent::TurnEnded(outcome));
                    self.end_turn(thread);
                }
            }
            _ if is_current => {
                if let Some(event) = event_of(notice) {
                    self.deliver(thread, bytes, event);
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
