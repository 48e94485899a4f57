//! Whether the next step may continue a thread, or must rebuild one. [`continuation`] decides, and changes nothing.

use std::{fmt, sync::Arc};

use serde::Serialize;
use serde_json::value::RawValue;

use super::{
    machine::{Held, Last, Machine, Phase},
    options::Input,
    stream::Response,
};
use crate::{
    content::Output,
    gate::same_arguments,
    history::{Entry, Message, resolve::pair},
    protocol::item::{Body, Item},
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
    /// Codex's sign-in has changed to another account or key.
    AccountChanged,
    /// The tools, skills, mapping or policies changed. Codex cannot change a thread's tools.
    CatalogChanged,
    /// The model changed, or the effort went back to a default that Codex does not name.
    ModelChanged,
    /// The system prompt changed, or the schema of the answer did while calls were pending.
    InstructionsChanged,
    /// The log is not the old one with more at its end: it was edited, compacted or forked.
    LogChanged,
    /// The thread holds output that is not in the log: the last step is being sent again, or failed after some output.
    Retry,
    /// The thread would not show the model the log as it is: a script did not wait for a result, the model wrote an
    /// item that the service will not take back, or the last step ended before its response did.
    OutOfStep,
    /// The service or Codex refused the thread's history during this step, so it was sent again in a mended form.
    Refused,
}

impl fmt::Display for Lease {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Continued => "continued",
            Self::New => "new",
            Self::Rebuilt(Rebuild::NoThread) => "rebuilt: the session has no live thread",
            Self::Rebuilt(Rebuild::ProcessEnded) => "rebuilt: the Codex process ended",
            Self::Rebuilt(Rebuild::AccountChanged) => "rebuilt: the sign-in changed",
            Self::Rebuilt(Rebuild::Refused) => "rebuilt: the history was refused, and has been mended",
            Self::Rebuilt(Rebuild::CatalogChanged) => "rebuilt: the catalog changed",
            Self::Rebuilt(Rebuild::ModelChanged) => "rebuilt: the model changed",
            Self::Rebuilt(Rebuild::InstructionsChanged) => "rebuilt: the instructions changed",
            Self::Rebuilt(Rebuild::LogChanged) => "rebuilt: the log was edited, compacted or forked",
            Self::Rebuilt(Rebuild::Retry) => "rebuilt: the last step did not reach the log",
            Self::Rebuilt(Rebuild::OutOfStep) => "rebuilt: the thread was out of step with the log",
        })
    }
}

/// What a thread must be given to hold what the log does.
pub(super) enum Continuation<'a> {
    /// The thread is new, and gets the whole log.
    Everything,
    /// The model has answered. The thread gets these entries, and a new turn.
    AfterAnswer(&'a [Arc<Entry>]),
    /// The turn waits for the host. It gets one output for each pending call, and the entries that follow them.
    Results { outputs: Vec<&'a Output>, added: Vec<&'a Entry> },
    /// The last step failed or was interrupted, and the log does not have what it left in the thread. The next step's
    /// replay state takes over that many items of it.
    AfterFailure { kept_items: usize, entries: &'a [Arc<Entry>] },
    /// The last step was interrupted, and the host has logged its text. The thread lacks the end of that text, and has
    /// that many outputs of Codex's before it.
    AfterPartialText { kept_items: usize, logged: &'a Message, missing_text: String, entries: &'a [Arc<Entry>] },
}

/// How the thread can take this step, or why it cannot.
pub(super) fn continuation<'a>(thread: &Machine, step: &Input<'a>) -> Result<Continuation<'a>, Rebuild> {
    if matches!(thread.phase, Phase::Closed) {
        return Err(Rebuild::ProcessEnded);
    }
    if thread.options.model.as_deref() != step.model {
        return Err(Rebuild::ModelChanged);
    }
    if thread.catalog.digest() != step.catalog.digest() || thread.catalog.mapping() != step.catalog.mapping() {
        return Err(Rebuild::CatalogChanged);
    }
    let Some(Held { log, last, .. }) = &thread.held else { return Ok(Continuation::Everything) };
    if !are_same(log.head(), step.log.head()) {
        return Err(Rebuild::InstructionsChanged);
    }
    let (old, new) = step.log.body().split_at_checked(log.body().len()).ok_or(Rebuild::LogChanged)?;
    if !are_same(log.body(), old) {
        return Err(Rebuild::LogChanged);
    }

    let continuation = match last {
        Last::Finished { message, .. } => after_message(thread, message, new)?,
        Last::Unfinished => after_unfinished_step(thread, new)?,
    };
    // Codex keeps a thread's last effort, so going back to a default means naming it.
    let starts_turn = !matches!(continuation, Continuation::Results { .. });
    if starts_turn && step.settings.effort.is_none() && thread.options.settings.effort.is_some() {
        return Err(Rebuild::ModelChanged);
    }
    if !starts_turn && step.settings.output_schema != thread.options.settings.output_schema {
        return Err(Rebuild::InstructionsChanged);
    }
    Ok(continuation)
}

fn after_message<'a>(thread: &Machine, ours: &Message, new: &'a [Arc<Entry>]) -> Result<Continuation<'a>, Rebuild> {
    let logged = new.first().and_then(|entry| entry.message()).ok_or(Rebuild::Retry)?;
    if !is_same_message(ours, logged) {
        return Err(Rebuild::LogChanged);
    }
    match thread.phase {
        _ if thread.drift.is_some() => Err(Rebuild::OutOfStep),
        Phase::Idle => Ok(Continuation::AfterAnswer(&new[1..])),
        Phase::HandedOff { .. } => {
            let (outputs, added) = pair(ours.calls(), &new[1..]);
            // Codex echoes what is injected during a turn, and only the host's own messages can be told from the
            // model's output.
            if added.iter().any(|entry| matches!(entry, Entry::Assistant(_) | Entry::Result(_))) {
                return Err(Rebuild::LogChanged);
            }
            // The rest of a response was written without these messages, and so is Codex's retry of one that broke off.
            // Their calls must not run as if they answered the messages.
            let has_ended_whole = thread.stream.response == Response::Between && !thread.stream.is_from_earlier_step();
            if !added.is_empty() && !has_ended_whole {
                return Err(Rebuild::OutOfStep);
            }
            Ok(Continuation::Results { outputs, added })
        }
        _ => Err(Rebuild::OutOfStep),
    }
}

/// A thread can go on after a failure if it holds nothing that the log contradicts.
fn after_unfinished_step<'a>(thread: &Machine, new: &'a [Arc<Entry>]) -> Result<Continuation<'a>, Rebuild> {
    let record = &thread.draft.record;
    if !matches!(thread.phase, Phase::Idle) || thread.drift.is_some() || record.continues > 0 {
        return Err(Rebuild::Retry);
    }
    // A rebuild would give such a result to its call, which the thread has had an answer to.
    let mut before_next_message = new.iter().take_while(|entry| entry.message().is_none());
    if before_next_message.any(|entry| matches!(**entry, Entry::Result(_))) {
        return Err(Rebuild::LogChanged);
    }

    let items: Vec<_> = record.items.iter().map(Box::as_ref).filter_map(|item: &RawValue| Item::parse(item)).collect();
    let outputs = items.iter().take_while(|item| matches!(item.body, Body::Output { .. })).count();
    let model_items = &items[outputs..];
    let said: String = model_items.iter().filter_map(Item::text_for_user).collect();
    let ends_in_reasoning = matches!(model_items.last(), Some(Item { body: Body::Reasoning(_), .. }));

    match new.first().and_then(|entry| entry.message()) {
        Some(logged) if logged.replay.is_none() && logged.calls().next().is_none() => {
            let is_speech = |item: &Item<'_>| matches!(item.body, Body::Message { .. } | Body::Reasoning(_));
            let text = logged.texts().concat();
            let missing_text = text.strip_prefix(&said).ok_or(Rebuild::Retry)?;
            if !model_items.iter().all(is_speech) || ends_in_reasoning && missing_text.is_empty() {
                return Err(Rebuild::Retry);
            }
            let missing_text = missing_text.to_owned();
            Ok(Continuation::AfterPartialText { kept_items: outputs, logged, missing_text, entries: &new[1..] })
        }
        _ if model_items.is_empty() => Ok(Continuation::AfterFailure { kept_items: outputs, entries: new }),
        // The same step is sent again, and goes on after the calls that Codex answered itself.
        _ if new.is_empty() && said.is_empty() && !ends_in_reasoning => {
            Ok(Continuation::AfterFailure { kept_items: items.len(), entries: new })
        }
        _ => Err(Rebuild::Retry),
    }
}

fn are_same(old: &[Arc<Entry>], new: &[Arc<Entry>]) -> bool {
    old.len() == new.len() && old.iter().zip(new).all(|(old, new)| is_same_entry(old, new))
}

/// Compares pointers first, so an unchanged log costs no deep comparison.
pub(crate) fn is_same_entry(old: &Arc<Entry>, new: &Arc<Entry>) -> bool {
    Arc::ptr_eq(old, new)
        || match (&**old, &**new) {
            (Entry::Assistant(old), Entry::Assistant(new)) => is_same_message(old, new),
            (old, new) => old == new,
        }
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
