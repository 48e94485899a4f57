//! The lines that Codex App Server writes, decoded as far as this crate needs them.
//!
//! Only an author with a transport of their own uses this module: decode each line with [`Incoming::decode`], and give
//! each [`ToolCallRequest`] to the [gate](crate::gate). Unknown methods and fields pass through.

mod incoming;
mod outgoing;

pub use incoming::{DecodeError, Delta, DeltaKind, Incoming, RequestId, RpcError, ToolCallRequest};
pub(crate) use outgoing::{error_line, raw, result_line, to_line};

pub(crate) const TOOL_CALL: &str = "item/tool/call";
pub(crate) const RAW_ITEM: &str = "rawResponseItem/completed";
