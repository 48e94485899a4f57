//! Why a step failed.

use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;

use super::redact::redact;
use crate::catalog::CatalogError;

/// Why a step failed. The log is untouched, so the same step can be sent again.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// There is no Codex binary where it was looked for.
    #[error("Codex was not found ({0}); install it with `npm install -g @openai/codex`, or set CODEX_BIN to its path")]
    CodexNotFound(String),
    /// Codex did not get as far as the handshake. This holds the end of its stderr.
    #[error("Codex could not start: {0}")]
    Start(String),
    /// Codex exited, or was stopped because it no longer made sense. The next step starts another.
    #[error("the connection to Codex was lost: {0}")]
    Disconnected(String),
    /// Codex did not answer a request within [`Config::request_timeout`](crate::provider::Config::request_timeout).
    #[error("Codex did not answer `{method}` within {after:?}")]
    Timeout {
        /// The JSON-RPC method.
        method: &'static str,
        /// How long it was given.
        after: Duration,
    },
    /// Codex refused a request, as it does when its own configuration is wrong.
    #[error("Codex refused `{method}`: {message}")]
    Refused {
        /// The JSON-RPC method.
        method: &'static str,
        /// Codex's own words.
        message: String,
    },
    /// The model's service did not accept Codex's credentials.
    #[error("Codex is not signed in, or its credentials were refused; run `codex login` ({0})")]
    Auth(String),
    /// Too many requests for now.
    #[error("the model is rate limited: {0}")]
    RateLimit(String),
    /// The account has used up its allowance.
    #[error("the account's usage limit is reached: {0}")]
    Quota(String),
    /// The log does not fit the model, or Codex was about to compact it. Compact the log and send the step again.
    #[error("the log does not fit the model's context window; compact it ({0})")]
    ContextOverflow(String),
    /// The model's service failed.
    #[error("the model's service failed: {0}")]
    Server(String),
    /// The model could not be reached, or its stream broke. Discard what the step has streamed.
    #[error("the connection to the model failed: {0}")]
    Transport(String),
    /// The model's service refused the request, as for an unknown model.
    #[error("the model's service refused the request: {0}")]
    Model(String),
    /// The step was interrupted.
    #[error("the step was interrupted")]
    Interrupted,
    /// The session already has a step running.
    #[error("session {0:?} already has a step running; finish or drop that one first")]
    SessionBusy(String),
    /// Something is past one of the [limits](crate::limits).
    #[error("{what} is larger than the limit of {limit} bytes")]
    TooLarge {
        /// What was too large.
        what: &'static str,
        /// The limit.
        limit: usize,
    },
    /// The tools cannot be declared.
    #[error(transparent)]
    Catalog(#[from] CatalogError),
    /// The provider was shut down.
    #[error("the provider has been shut down")]
    ShutDown,
}

impl Error {
    /// Whether the same step may succeed if it is sent again after a pause.
    pub fn is_retryable(&self) -> bool {
        matches!(
            self,
            Self::Disconnected(_) | Self::Timeout { .. } | Self::RateLimit(_) | Self::Server(_) | Self::Transport(_)
        )
    }
}

/// The `error` of a turn.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct TurnError {
    message: String,
    codex_error_info: Value,
    /// In the notice of a retry, the cause is here.
    additional_details: Option<String>,
}

impl From<TurnError> for Error {
    fn from(TurnError { message, codex_error_info: info, additional_details }: TurnError) -> Self {
        let message = [message].into_iter().chain(additional_details).collect::<Vec<_>>().join(": ");
        // The info is a name, or an object with that name as its only key.
        let (name, details) = match info.as_object().and_then(|object| object.iter().next()) {
            Some((name, details)) => (name.as_str(), details),
            None => (info.as_str().unwrap_or_default(), &Value::Null),
        };
        // Codex 0.147.0 calls most failures "other", and gives the cause only in words.
        let in_words = || message.split_once("unexpected status ")?.1.get(..3)?.parse().ok();
        let status = details["httpStatusCode"].as_u64().or_else(in_words);
        let lower = message.to_lowercase();
        let says = |phrases: &[&str]| phrases.iter().any(|phrase| lower.contains(phrase));

        let kind = match (name, status) {
            ("contextWindowExceeded", _) => Self::ContextOverflow,
            ("unauthorized", _) | (_, Some(401 | 403)) => Self::Auth,
            ("usageLimitExceeded" | "sessionBudgetExceeded", _) | (_, Some(402)) => Self::Quota,
            _ if name.ends_with("SpendLimitExceeded") => Self::Quota,
            ("rateLimitExceeded", _) | (_, Some(429)) => Self::RateLimit,
            ("serverOverloaded" | "internalServerError" | "flexUnavailable", _) | (_, Some(500..)) => Self::Server,
            _ if says(&["context_length_exceeded"]) => Self::ContextOverflow,
            (_, Some(408)) => Self::Transport,
            (_, Some(400..)) => Self::Model,
            _ if says(&["rate limit", "rate_limit"]) => Self::RateLimit,
            _ if says(&["incomplete response"]) => Self::Model,
            _ if name.starts_with("responseStream") || name == "httpConnectionFailed" => Self::Transport,
            _ if says(&["stream disconnected", "error sending request", "connection failed", "timed out"]) => {
                Self::Transport
            }
            _ => Self::Model,
        };
        // For some failures Codex passes on the service's whole JSON body.
        let body: Value = serde_json::from_str(&message).unwrap_or_default();
        kind(redact(body["error"]["message"].as_str().unwrap_or(&message)))
    }
}
