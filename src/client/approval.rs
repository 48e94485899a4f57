//! Codex's own requests, and the safe answer to each.

use std::{fmt, time::SystemTime};

use serde_json::{Value, json};

use super::{events::payload, outbox::Lines};
use crate::{
    protocol::{Notice, RequestId, error_line, result_line},
    trajectory::{Category, CodexAction, Phase},
};

const COMMAND: &str = "item/commandExecution/requestApproval";
const FILE_CHANGE: &str = "item/fileChange/requestApproval";
const PERMISSIONS: &str = "item/permissions/requestApproval";

/// Codex asks to run a command, change files or widen its sandbox. This happens only with
/// [`Config::native_tools`](crate::provider::Config::native_tools).
///
/// Dropping it declines. The turn waits for as long as it is held.
pub struct NativeApproval {
    /// Taken by the answer.
    id: Option<RequestId>,
    method: String,
    details: Value,
    lines: Lines,
}

impl NativeApproval {
    pub(super) fn new(id: RequestId, notice: &Notice<'_>, lines: Lines) -> Self {
        Self { id: Some(id), method: notice.method.to_string(), details: payload(notice), lines }
    }

    /// The JSON-RPC method, such as `item/commandExecution/requestApproval`.
    pub fn method(&self) -> &str {
        &self.method
    }

    /// Codex's parameters, such as `command`, `cwd` and `reason`.
    pub fn details(&self) -> &Value {
        &self.details
    }

    /// Allows this one request.
    pub fn approve(mut self) {
        let answer = match &*self.method {
            PERMISSIONS => json!({ "permissions": self.details["permissions"] }),
            _ => json!({ "decision": "accept" }),
        };
        if let Some(id) = self.id.take() {
            self.lines.send(result_line(&id, answer));
        }
    }
}

impl Drop for NativeApproval {
    fn drop(&mut self) {
        if let Some(id) = self.id.take() {
            self.lines.send(safe_answer(&id, &self.method));
        }
    }
}

impl fmt::Debug for NativeApproval {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("NativeApproval").field("method", &self.method).finish_non_exhaustive()
    }
}

pub(super) fn is_approval(method: &str) -> bool {
    matches!(method, COMMAND | FILE_CHANGE | PERMISSIONS)
}

/// The reply that grants nothing and lets the turn go on.
pub(super) fn safe_answer(id: &RequestId, method: &str) -> String {
    let answer = match method {
        COMMAND | FILE_CHANGE => json!({ "decision": "decline" }),
        PERMISSIONS => json!({ "permissions": {} }),
        "item/tool/requestUserInput" => json!({ "answers": {} }),
        "mcpServer/elicitation/request" => json!({ "action": "decline" }),
        "applyPatchApproval" | "execCommandApproval" => {
            json!({ "decision": { "denied": { "rejection": "The host declined." } } })
        }
        "currentTime/read" => {
            json!({ "currentTimeAt": SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs() })
        }
        _ => return error_line(id, "the host does not handle this request"),
    };
    result_line(id, answer)
}

/// The record of a request that got its safe answer at once.
pub(super) fn refusal_of(notice: &Notice<'_>) -> CodexAction {
    let (method, payload) = (&*notice.method, payload(notice));
    let id = payload["itemId"].as_str().unwrap_or(method).to_owned();
    CodexAction::new(&id, method, Category::Refusal, Phase::Declined, method, payload)
}
