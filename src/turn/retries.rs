//! Follows Codex's retries of one model request, so that each wait is reported once and their number is bounded.

use std::time::{Duration, Instant};

use serde_json::json;

use crate::{
    limits,
    protocol::quirks::{Backoff, Failure, FailureKind, HTTP_REQUESTS_PER_ATTEMPT},
    trajectory::{Category, CodexAction, Phase},
};

/// Codex's log can overtake the failed attempt's last lines, so it is acted on this much later, or half-way through
/// the wait if that is sooner.
const LOG_LEAD: Duration = Duration::from_millis(100);

/// A step does not sit out a longer wait. It fails, with the delay for the host to act on.
const LONGEST_WAIT: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Retries {
    transport: Transport,
    /// At most how many requests have failed since the last response.
    failed_requests: u32,
    /// The number of the last retry that was reported. Both the log and a notification may tell of one.
    reported: Option<u32>,
    /// A wait that Codex has logged, and when to act on it.
    logged: Option<(Backoff, Instant)>,
    pub(super) health: SocketHealth,
}

/// A thread starts on a WebSocket if its provider has one, and never goes back from HTTP.
#[derive(Default, Clone, Copy, PartialEq, Eq)]
enum Transport {
    #[default]
    Socket,
    Http,
}

/// What one step has shown of WebSockets.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub(crate) enum SocketHealth {
    #[default]
    Fine,
    Dropped,
    /// Codex ran out of retries on them, and went on over HTTP.
    GivenUp,
}

/// What to do about a failed attempt that Codex will retry.
pub(super) enum Verdict {
    /// Let it, and report the wait.
    Wait,
    /// Let it. The wait has been reported.
    WaitSilently,
    GiveUp,
}

impl Retries {
    pub(super) fn on_log(&mut self, backoff: Backoff, now: Instant) {
        if self.reported != Some(backoff.attempt) {
            let due = now + LOG_LEAD.min(backoff.delay / 2);
            self.logged = Some((backoff, due));
        }
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.logged.as_ref().map(|(_, due)| *due)
    }

    /// The failure behind a logged wait for which no notification has come.
    pub(super) fn take_unannounced(&mut self) -> Option<(Failure, Verdict)> {
        let (backoff, _) = self.logged.take()?;
        let message = match (backoff.status, &backoff.kind) {
            (Some(status), _) => format!("it answered with HTTP {status}"),
            (None, FailureKind::RateLimit) => "it asked for a pause".to_owned(),
            (None, _) => "the response broke off".to_owned(),
        };
        let failure = Failure {
            kind: backoff.kind,
            message,
            status: backoff.status,
            retry_after: Some(backoff.delay),
            attempt: Some(backoff.attempt),
        };
        let verdict = self.judge(&failure);
        Some((failure, verdict))
    }

    /// Codex announces every retry but the first over a WebSocket.
    pub(super) fn on_notice(&mut self, mut failure: Failure) -> (Failure, Verdict) {
        if let Some((backoff, _)) = self.logged.take() {
            failure.retry_after = Some(backoff.delay);
        }
        if failure.attempt == Some(1) {
            self.transport = Transport::Http;
        }
        let verdict = self.judge(&failure);
        (failure, verdict)
    }

    fn judge(&mut self, failure: &Failure) -> Verdict {
        let is_repeated_inside = failure.kind == FailureKind::Server && self.transport == Transport::Http;
        let requests_per_attempt = if is_repeated_inside { HTTP_REQUESTS_PER_ATTEMPT } else { 1 };
        match self.transport {
            Transport::Socket => self.failed_requests = failure.attempt.unwrap_or(self.failed_requests + 1),
            Transport::Http => self.failed_requests += requests_per_attempt,
        }
        if failure.kind == FailureKind::Transport {
            self.on_drop();
        }

        let may_pass = match failure.kind {
            FailureKind::Transport | FailureKind::Server | FailureKind::RateLimit => true,
            // A proxy that forbids WebSockets answers their handshake with a 4xx, and lets HTTP through.
            FailureKind::Refused(_) | FailureKind::Auth => {
                self.transport == Transport::Socket && failure.status != Some(401)
            }
            _ => false,
        };
        let is_over_budget = self.failed_requests + requests_per_attempt > limits::FAILED_REQUESTS;
        if !may_pass || is_over_budget || failure.retry_after.is_some_and(|delay| delay > LONGEST_WAIT) {
            return Verdict::GiveUp;
        }
        let is_reported = failure.attempt.is_some() && self.reported == failure.attempt;
        self.reported = failure.attempt;
        if is_reported { Verdict::WaitSilently } else { Verdict::Wait }
    }

    pub(super) fn on_drop(&mut self) {
        if self.transport == Transport::Socket {
            self.health = SocketHealth::Dropped;
        }
    }

    pub(super) fn on_fallback(&mut self) {
        self.transport = Transport::Http;
        self.health = SocketHealth::GivenUp;
        self.failed_requests += 1;
        self.reported = None;
        self.logged = None;
    }

    /// A response is complete or a turn is over, so the next failure is a first one.
    pub(super) fn reset(&mut self) {
        self.failed_requests = 0;
        self.reported = None;
        self.logged = None;
    }
}

/// The report of a wait before a retry.
pub(super) fn wait_report(cause: &str, delay: Option<Duration>) -> CodexAction {
    let message = match delay {
        Some(delay) => format!("trying again in {:.1} s, since {cause}", delay.as_secs_f64()),
        None => format!("trying again, since {cause}"),
    };
    let payload = json!({ "message": message, "delayMs": delay.map(|delay| delay.as_millis() as u64) });
    CodexAction::new("retry", "retry", Category::Diagnostic, Phase::Failed, "error", payload)
}
