//! What goes to Codex, at a pace that it can take.
//!
//! Codex queues 128 incoming messages, and refuses a request that finds the queue full.

use std::collections::{HashMap, VecDeque};

use tokio::sync::mpsc;
use tokio_util::bytes::Bytes;

use crate::protocol::RpcError;

const MAX_IN_FLIGHT: usize = 48;
const OVERLOADED: i64 = -32001;

/// The way to Codex's stdin.
#[derive(Clone)]
pub(super) struct Lines(pub(super) mpsc::UnboundedSender<Bytes>);

impl Lines {
    pub(super) fn send(&self, line: String) {
        self.send_terminated((line + "\n").into());
    }

    fn send_terminated(&self, line: Bytes) {
        // Fails only after the process has gone, which everyone who waits learns from the router.
        let _ = self.0.send(line);
    }
}

/// Requests that Codex has not answered, each with a `T` that says who waits for it.
pub(super) struct Outbox<T> {
    pub(super) lines: Lines,
    next_id: i64,
    in_flight: HashMap<i64, (Bytes, T)>,
    queued: VecDeque<(i64, (Bytes, T))>,
}

impl<T> Outbox<T> {
    pub(super) fn new(lines: Lines) -> Self {
        Self { lines, next_id: 0, in_flight: HashMap::new(), queued: VecDeque::new() }
    }

    /// `params` is JSON text. A whole history may be in it, so it is not scanned again.
    pub(super) fn request(&mut self, method: &'static str, params: &str, waiter: T) {
        self.next_id += 1;
        let line =
            [&format!(r#"{{"id":{},"method":"{method}","params":"#, self.next_id), params, "}\n"].concat().into();
        self.queued.push_back((self.next_id, (line, waiter)));
        self.flush();
    }

    /// Who waits for this response, unless it only means that the request must be sent again.
    pub(super) fn answered(&mut self, id: i64, error: Option<&RpcError>) -> Option<T> {
        let request = self.in_flight.remove(&id)?;
        let waiter = if error.is_some_and(|error| error.code == OVERLOADED) {
            self.queued.push_back((id, request));
            None
        } else {
            Some(request.1)
        };
        self.flush();
        waiter
    }

    pub(super) fn clear(&mut self) {
        self.in_flight.clear();
        self.queued.clear();
    }

    fn flush(&mut self) {
        while self.in_flight.len() < MAX_IN_FLIGHT
            && let Some((id, request)) = self.queued.pop_front()
        {
            self.lines.send_terminated(request.0.clone());
            self.in_flight.insert(id, request);
        }
    }
}
