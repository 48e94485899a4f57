//! What goes to Codex, at a pace that it can take, and who waits for each response.

use std::{
    collections::{HashMap, VecDeque},
    time::Duration,
};

use serde_json::value::RawValue;
use tokio::sync::{mpsc, oneshot};
use tokio_util::bytes::Bytes;

use crate::protocol::{RequestId, RpcError, quirks::OVERLOADED};

/// Well below the 128 that Codex queues, since our replies to its callbacks take places there too.
const MAX_IN_FLIGHT: usize = 48;
const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

pub(super) type Caller = oneshot::Sender<Result<Box<RawValue>, RpcError>>;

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

struct Request {
    line: Bytes,
    method: &'static str,
    /// `None` for a request of a thread's machine, and for one whose response nobody needs.
    caller: Option<Caller>,
    /// How often the watchdog has found it unanswered. Time would also count while our own runtime is held up.
    age: u32,
}

/// What a response means for its request.
pub(super) enum Answered {
    By(Option<Caller>),
    /// Codex's queue was full. Call [`Outbox::resume`] after this long, unless a pause has begun already.
    TryLater(Option<Duration>),
}

pub(super) struct Outbox {
    lines: Lines,
    in_flight: HashMap<RequestId, Request>,
    queued: VecDeque<(RequestId, Request)>,
    pace: Pace,
}

enum Pace {
    /// With the pause that the next refusal brings.
    Sending(Duration),
    Paused(Duration),
}

impl Outbox {
    pub(super) fn new(lines: Lines) -> Self {
        Self { lines, in_flight: HashMap::new(), queued: VecDeque::new(), pace: Pace::Sending(FIRST_PAUSE) }
    }

    pub(super) fn request(&mut self, id: RequestId, method: &'static str, line: String, caller: Option<Caller>) {
        self.queued.push_back((id, Request { line: (line + "\n").into(), method, caller, age: 0 }));
        self.flush();
    }

    /// `None` if no such request is in flight.
    pub(super) fn answered(&mut self, id: &RequestId, error: Option<&RpcError>) -> Option<Answered> {
        let (id, request) = self.in_flight.remove_entry(id)?;
        if error.is_some_and(|error| error.code == OVERLOADED) {
            self.queued.push_front((id, request));
            let Pace::Sending(pause) = self.pace else { return Some(Answered::TryLater(None)) };
            self.pace = Pace::Paused(pause);
            return Some(Answered::TryLater(Some(pause)));
        }
        if let Pace::Sending(pause) = &mut self.pace {
            *pause = FIRST_PAUSE;
        }
        self.flush();
        Some(Answered::By(request.caller))
    }

    pub(super) fn resume(&mut self) {
        if let Pace::Paused(pause) = self.pace {
            self.pace = Pace::Sending((pause * 2).min(LONGEST_PAUSE));
        }
        self.flush();
    }

    /// Makes each request that Codex has seen one round older. Returns the method and the age of the oldest.
    pub(super) fn age(&mut self) -> Option<(&'static str, u32)> {
        // With nothing in flight, the first queued request is one that Codex keeps refusing.
        let refused = if self.in_flight.is_empty() { self.queued.front_mut() } else { None };
        let refused = refused.map(|(_, request)| request);
        let aged = self.in_flight.values_mut().chain(refused).map(|request| {
            request.age += 1;
            (request.method, request.age)
        });
        aged.max_by_key(|(_, age)| *age)
    }

    pub(super) fn clear(&mut self) {
        self.in_flight.clear();
        self.queued.clear();
    }

    fn flush(&mut self) {
        while matches!(self.pace, Pace::Sending(_))
            && self.in_flight.len() < MAX_IN_FLIGHT
            && let Some((id, request)) = self.queued.pop_front()
        {
            self.lines.send_terminated(request.line.clone());
            self.in_flight.insert(id, request);
        }
    }
}
