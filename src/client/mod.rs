//! The Codex process, its JSON-RPC connection, and threads on it. The public parts are exported by `provider`.

mod approval;
mod config;
mod connection;
mod error;
mod events;
mod locate;
mod models;
mod outbox;
mod process;
mod redact;
mod router;
mod settings;
mod status;
mod thread;

pub use approval::NativeApproval;
pub use config::Config;
pub(crate) use connection::Connection;
pub use error::Error;
pub(crate) use events::ThreadEvent;
pub use events::Usage;
pub use models::Model;
pub(crate) use models::{default_of, find_model, list_models};
#[cfg(feature = "sources")]
pub(crate) use process::StderrTail;
#[cfg(feature = "sources")]
pub(crate) use redact::redact;
pub(crate) use settings::ThreadSpec;
pub use status::Status;
pub(crate) use status::status;
pub(crate) use thread::Thread;

/// Locks a mutex whose data stays whole even if a holder panics.
pub(crate) fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
