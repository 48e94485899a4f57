//! The lines that Codex App Server writes, decoded as far as this crate needs them.
//!
//! Only an author with a transport of their own uses this module: decode each line with [`Incoming::decode`], and give
//! each [`ToolCallRequest`] to the [gate](crate::gate). Unknown methods and fields pass through.

mod incoming;
mod outgoing;
mod strict;

pub use incoming::{DecodeError, Delta, DeltaKind, Incoming, Notice, RequestId, RpcError, ToolCallRequest};
pub(crate) use outgoing::{error_line, raw, result_line, sized_result_line, to_line};
pub(crate) use strict::Strict;

/// serde_json reads an object with such a key as the JSON text in its value, so that two parses see two things.
pub(crate) const PRIVATE_KEYS: &str = "$serde_json::private::";

/// A serde error without the value that it quotes, which may be a prompt or a credential.
pub(crate) fn expectation(error: &impl std::fmt::Display) -> String {
    let message = error.to_string();
    message.rsplit_once(", expected ").map(|(_, expected)| format!("expected {expected}")).unwrap_or(message)
}

pub(crate) const TOOL_CALL: &str = "item/tool/call";
pub(crate) const RAW_ITEM: &str = "rawResponseItem/completed";
