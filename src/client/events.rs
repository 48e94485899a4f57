//! What a running turn tells its step, read from Codex's notifications.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json, value::RawValue};

use super::{Error, NativeApproval, error::TurnError};
use crate::{
    protocol::{DeltaKind, Notice, RAW_ITEM, RequestId, ToolCallRequest},
    trajectory::{CodexAction, Phase, category_of_notification, is_action_item},
};

pub(crate) enum ThreadEvent {
    Delta(DeltaKind, String),
    /// An item that Codex added to the thread's history.
    RawItem(Box<RawValue>),
    /// The model's response is complete.
    ResponseEnded(Option<Usage>),
    Callback(RequestId, ToolCallRequest<'static>),
    /// Codex no longer waits for the callback with this call id.
    CallbackEnded(String),
    Approval(NativeApproval),
    Action(CodexAction),
    /// The model's stream broke, and Codex is about to ask again.
    Retrying(CodexAction, Error),
    /// The turn must not go on. It is being interrupted.
    Failed(Error),
    TurnEnded(Result<(), Error>),
}

/// The tokens of one model request. The input, cache and output counts are disjoint, so their sum is the context's
/// size.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Usage {
    /// Input that was neither read from the cache nor written to it.
    pub input_tokens: u64,
    /// Input that was read from the cache.
    pub cache_read_tokens: u64,
    /// Input that was written to the cache.
    pub cache_write_tokens: u64,
    /// All output.
    pub output_tokens: u64,
    /// The part of the output that was reasoning.
    pub reasoning_tokens: u64,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct CodexUsage {
    input_tokens: u64,
    cached_input_tokens: u64,
    cache_write_input_tokens: u64,
    output_tokens: u64,
    reasoning_output_tokens: u64,
}

impl From<CodexUsage> for Usage {
    fn from(usage: CodexUsage) -> Self {
        let (cache_read_tokens, cache_write_tokens) = (usage.cached_input_tokens, usage.cache_write_input_tokens);
        Self {
            input_tokens: usage.input_tokens.saturating_sub(cache_read_tokens).saturating_sub(cache_write_tokens),
            cache_read_tokens,
            cache_write_tokens,
            output_tokens: usage.output_tokens,
            reasoning_tokens: usage.reasoning_output_tokens,
        }
    }
}

#[derive(Deserialize)]
pub(super) struct TurnInfo {
    pub(super) id: String,
    status: String,
    #[serde(default)]
    error: Value,
}

impl TurnInfo {
    pub(super) fn of(notice: &Notice<'_>) -> Option<Self> {
        #[derive(Deserialize)]
        struct Params {
            turn: TurnInfo,
        }
        notice.params().ok().map(|Params { turn }| turn)
    }

    /// Success comes from the status alone.
    pub(super) fn outcome(self) -> Result<(), Error> {
        match (&*self.status, TurnError::deserialize(self.error)) {
            ("completed", _) => Ok(()),
            ("interrupted", _) => Err(Error::Interrupted),
            (_, Ok(error)) => Err(error.into()),
            (status, Err(_)) => Err(Error::Model(format!("the turn ended as {status:?}, with no cause given"))),
        }
    }
}

pub(super) fn payload(notice: &Notice<'_>) -> Value {
    notice.params().unwrap_or_else(|_| json!({ "message": "the payload nests too deeply to keep" }))
}

/// The event, if any, for a notification of the running turn.
pub(super) fn event_of(notice: &Notice<'_>) -> Option<ThreadEvent> {
    #[derive(Deserialize)]
    struct Params<T> {
        item: T,
    }
    #[derive(Deserialize)]
    struct Item {
        #[serde(rename = "type")]
        kind: String,
        #[serde(default)]
        id: String,
    }

    let method = &*notice.method;
    Some(match method {
        RAW_ITEM => ThreadEvent::RawItem(notice.params::<Params<_>>().ok()?.item),
        // A usage of an unexpected shape must not hide the end of the response: a step may be waiting for that.
        "rawResponse/completed" => {
            ThreadEvent::ResponseEnded(CodexUsage::deserialize(&payload(notice)["usage"]).ok().map(Usage::from))
        }
        "item/started" | "item/completed" => {
            let Item { kind, id } = notice.params::<Params<_>>().ok()?.item;
            match &*kind {
                "contextCompaction" => {
                    ThreadEvent::Failed(Error::ContextOverflow("Codex began to compact its copy".to_owned()))
                }
                "dynamicToolCall" if method == "item/completed" => ThreadEvent::CallbackEnded(id),
                kind if is_action_item(kind) => {
                    let mut payload = payload(notice);
                    let item = payload.get_mut("item").map(Value::take).unwrap_or(payload);
                    ThreadEvent::Action(CodexAction::of_item(&id, kind, method, item))
                }
                _ => return None,
            }
        }
        _ => {
            let (category, payload) = (category_of_notification(method)?, payload(notice));
            let action = |phase, payload| {
                CodexAction::new(notice.turn_id.as_deref().unwrap_or(method), method, category, phase, method, payload)
            };
            if method != "error" {
                return Some(ThreadEvent::Action(action(Phase::Completed, payload)));
            }
            // A final error is in the turn's status as well.
            let cause =
                Error::from(TurnError::deserialize(&payload["error"]).ok().filter(|_| payload["willRetry"] == true)?);
            ThreadEvent::Retrying(action(Phase::Failed, json!({ "message": cause.to_string() })), cause)
        }
    })
}
