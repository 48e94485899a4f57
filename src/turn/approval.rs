//! A request of Codex's that the host may approve.

use std::{fmt, sync::Arc};

use serde_json::Value;

use crate::protocol::{
    Notice, RequestId,
    notification::payload,
    server_request::{NativeRequest, approving_answer, safe_answer},
};

/// Sends a line to Codex. An approval has one, since it is answered whenever its holder decides.
pub(crate) type SendLine = Arc<dyn Fn(String) + Send + Sync>;

/// Codex asks to run a command, change files or widen its sandbox. This happens only with
/// [`Config::native_tools`](crate::provider::Config::native_tools).
///
/// Dropping it declines. The turn waits for as long as it is held.
pub struct NativeApproval {
    /// Taken by the answer.
    id: Option<RequestId>,
    method: String,
    details: Value,
    send: SendLine,
}

impl NativeApproval {
    pub(super) fn new(id: RequestId, notice: &Notice<'_>, send: SendLine) -> Self {
        Self { id: Some(id), method: notice.method.to_string(), details: payload(notice), send }
    }

    /// What Codex wants to do.
    pub fn request(&self) -> NativeRequest {
        NativeRequest::read(&self.method, &self.details)
    }

    /// Refuses the request, as dropping it does. The turn goes on.
    pub fn decline(self) {}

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
        if let Some(id) = self.id.take() {
            (self.send)(approving_answer(&id, &self.method, &self.details));
        }
    }
}

impl Drop for NativeApproval {
    fn drop(&mut self) {
        if let Some(id) = self.id.take() {
            (self.send)(safe_answer(&id, &self.method));
        }
    }
}

impl fmt::Debug for NativeApproval {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("NativeApproval").field("method", &self.method).finish_non_exhaustive()
    }
}
