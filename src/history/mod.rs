//! A session's log, which is the authority on what happened, and the model history that is rebuilt from it.
//!
//! Nothing that matters lives only in memory: any process can serve the next step from the [`Log`] alone.

mod log;
pub(crate) mod rebuild;
pub(crate) mod replay;
mod saved;

pub use log::{Block, Entry, Log, Message};
pub use replay::ReplayState;
pub use saved::{LoadError, SavedLog};
