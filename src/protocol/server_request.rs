//! Codex's own requests, other than a tool call, and the answers to each.

use std::time::SystemTime;

use serde_json::{Value, json};

use super::{RequestId, error_line, result_line};

const COMMAND: &str = "item/commandExecution/requestApproval";
const FILE_CHANGE: &str = "item/fileChange/requestApproval";
const PERMISSIONS: &str = "item/permissions/requestApproval";

pub(crate) fn is_approval(method: &str) -> bool {
    matches!(method, COMMAND | FILE_CHANGE | PERMISSIONS)
}

/// The reply that grants what an approval request with these parameters asks for, once.
pub(crate) fn approving_answer(id: &RequestId, method: &str, params: &Value) -> String {
    let answer = match method {
        PERMISSIONS => json!({ "permissions": params["permissions"] }),
        _ => json!({ "decision": "accept" }),
    };
    result_line(id, answer)
}

/// The reply that grants nothing and lets the turn go on.
pub(crate) fn safe_answer(id: &RequestId, method: &str) -> String {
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
