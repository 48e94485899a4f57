//! Lends a host's tools to Codex App Server, across a boundary that the compiler checks.
// The core's crate-private helpers serve the layers that `runtime` adds.
#![cfg_attr(not(feature = "runtime"), allow(dead_code, unused_imports))]

pub mod catalog;
pub mod content;
pub mod gate;
pub mod history;
pub mod limits;
pub mod protocol;
pub mod trajectory;

#[cfg(feature = "runtime")]
mod client;
#[cfg(feature = "runtime")]
mod conversation;
#[cfg(feature = "runtime")]
pub mod harness;
#[cfg(feature = "runtime")]
pub mod provider;
#[cfg(feature = "sources")]
pub mod sources;
#[cfg(feature = "testing")]
pub mod testing;
#[cfg(feature = "runtime")]
pub mod tools;

#[cfg(feature = "runtime")]
pub use conversation::Conversation;
