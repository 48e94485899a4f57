//! A failure, under the code by which Harness decides to retry, to compact or to stop.

use serde::Serialize;
use serde_json::{Value, json};

use crate::provider::Error;

/// Why a request failed, as Harness's `finish` chunk says it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, thiserror::Error)]
#[error("{code}: {message}")]
#[non_exhaustive]
pub struct Failure {
    /// Such as `AUTH`, `RATE_LIMIT` or `CONTEXT_WINDOW_EXCEEDED`.
    pub code: &'static str,
    /// The cause, for a person.
    pub message: String,
}

impl Failure {
    /// A failure with any code.
    pub fn new(code: &'static str, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }

    /// A request that can never succeed as it is.
    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new("INVALID_REQUEST", message)
    }

    /// The `finish` chunk that ends the stream.
    pub fn chunk(&self) -> Value {
        let kind = if self.code == "ABORTED" { "aborted" } else { "error" };
        json!({ "type": "finish", "reason": { "kind": kind, "failure": self } })
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        // Harness retries exactly the codes of the errors that are retryable.
        let code = match error {
            Error::RateLimit(_) => "RATE_LIMIT",
            Error::Server(_) => "SERVER",
            Error::Timeout { .. } => "TIMEOUT",
            Error::Disconnected(_) | Error::Transport(_) => "TRANSPORT",
            Error::Auth(_) => "AUTH",
            Error::Quota(_) => "QUOTA",
            Error::ContextOverflow(_) => "CONTEXT_WINDOW_EXCEEDED",
            Error::Interrupted | Error::ShutDown => "ABORTED",
            Error::CodexNotFound(_) | Error::Start(_) => "CODEX_UNAVAILABLE",
            Error::SessionBusy(_) => "SESSION_BUSY",
            Error::Refused { .. } | Error::Model(_) | Error::TooLarge { .. } | Error::Catalog(_) => "INVALID_REQUEST",
        };
        Self::new(code, error.to_string())
    }
}
