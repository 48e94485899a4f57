//! A session's hold on a thread, and the test of whether the next step may continue it.

use std::{fmt, sync::Arc};

use serde::Serialize;

use super::{Request, plans::Plan, turn::Turn};
use crate::{
    gate::same_arguments,
    history::{Entry, Log, Message},
};

/// Whether a step continued its session's thread.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Lease {
    /// The epoch was unchanged and the log had only grown, so only the new entries were sent.
    Continued,
    /// A thread was started for a log that has no model output yet, or for a step with a purpose.
    New,
    /// A thread was started, and the whole history was rebuilt from the log.
    Rebuilt(Rebuild),
}

/// Why a thread could not be continued.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum Rebuild {
    /// The session has no thread here: it was resumed, forked under a new id, released or evicted.
    NoThread,
    /// The Codex process has ended.
    ProcessEnded,
    /// The tools, skills, mapping or policies changed. Codex cannot change a thread's tools.
    CatalogChanged,
    /// The model changed, or the effort went back to a default that Codex does not name.
    ModelChanged,
    /// The system prompt changed.
    InstructionsChanged,
    /// The log is not the old one with more at its end: it was edited, compacted or forked.
    LogChanged,
    /// The last step is being sent again, or failed or was interrupted.
    Retry,
    /// The thread would not show the model the log as it is: a script did not wait for a result, two calls shared an
    /// id, or the last step ended before its response did.
    OutOfStep,
}

impl fmt::Display for Lease {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Continued => "continued",
            Self::New => "new",
            Self::Rebuilt(Rebuild::NoThread) => "rebuilt: the session has no live thread",
            Self::Rebuilt(Rebuild::ProcessEnded) => "rebuilt: the Codex process ended",
            Self::Rebuilt(Rebuild::CatalogChanged) => "rebuilt: the catalog changed",
            Self::Rebuilt(Rebuild::ModelChanged) => "rebuilt: the model changed",
            Self::Rebuilt(Rebuild::InstructionsChanged) => "rebuilt: the instructions changed",
            Self::Rebuilt(Rebuild::LogChanged) => "rebuilt: the log was edited, compacted or forked",
            Self::Rebuilt(Rebuild::Retry) => "rebuilt: the last step did not reach the log",
            Self::Rebuilt(Rebuild::OutOfStep) => "rebuilt: the thread was out of step with the log",
        })
    }
}

/// A thread between two steps, with what it has been told and what it answered.
pub(super) struct Parked {
    pub(super) turn: Turn,
    pub(super) plan: Arc<Plan>,
    pub(super) model: Option<String>,
    pub(super) log: Log,
    pub(super) answer: Message,
}

impl Parked {
    /// The entries that follow the thread's own last message, if the thread can take them.
    pub(super) fn tail<'a>(&self, request: &'a Request, plan: &Plan) -> Result<&'a [Arc<Entry>], Rebuild> {
        let require = |holds: bool, otherwise| if holds { Ok(()) } else { Err(otherwise) };
        let (old, new) = (&self.plan.catalog, &plan.catalog);
        require(self.turn.thread.is_open(), Rebuild::ProcessEnded)?;
        require(old.digest() == new.digest() && old.mapping() == new.mapping(), Rebuild::CatalogChanged)?;
        require(self.model == request.model, Rebuild::ModelChanged)?;
        require(same(self.log.head(), request.log.head()), Rebuild::InstructionsChanged)?;

        let (before, after) = request.log.body().split_at_checked(self.log.body().len()).ok_or(Rebuild::LogChanged)?;
        require(same(self.log.body(), before), Rebuild::LogChanged)?;
        let tail = match after.split_first().map(|(first, tail)| (&**first, tail)) {
            Some((Entry::Assistant(logged), tail)) if is_same_message(&self.answer, logged) => tail,
            Some((Entry::Assistant(_), _)) => return Err(Rebuild::LogChanged),
            _ => return Err(Rebuild::Retry),
        };
        require(self.turn.can_continue(), Rebuild::OutOfStep)?;
        Ok(tail)
    }
}

/// Entries that the host kept are not read again.
fn same(old: &[Arc<Entry>], new: &[Arc<Entry>]) -> bool {
    let same_entry = |(old, new): (&Arc<Entry>, &Arc<Entry>)| {
        Arc::ptr_eq(old, new)
            || match (&**old, &**new) {
                (Entry::Assistant(old), Entry::Assistant(new)) => is_same_message(old, new),
                (old, new) => old == new,
            }
    };
    old.len() == new.len() && old.iter().zip(new).all(same_entry)
}

/// Compares what the model would be sent. Reasoning is only for display, and a host need not keep replay state.
fn is_same_message(ours: &Message, logged: &Message) -> bool {
    let mut calls = logged.calls();
    ours.blocks == logged.blocks
        || logged.says(&ours.texts())
            && ours.calls().all(|ours| {
                calls.next().is_some_and(|logged| {
                    (&ours.id, ours.tool.host_name()) == (&logged.id, logged.tool.host_name())
                        && same_arguments(&ours.arguments, &logged.arguments)
                })
            })
            && calls.next().is_none()
}
