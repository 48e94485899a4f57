//! Follows a thread's turn until it has an answer, or calls for the host.

use std::time::Duration;

use serde_json::{Value, value::RawValue};

use super::{Error, Event, calls::Calls, recorder::Recorder};
use crate::{
    catalog::Catalog,
    client::{Thread, ThreadEvent},
    content::{Images, Output},
    gate::{Call, HarnessOwned},
    history::replay::{Handoff, Head, Role},
    protocol::{DeltaKind, RAW_ITEM},
    trajectory::{Category, CodexAction, Phase},
};

/// A script's concurrent calls arrive within this of each other. One that misses it takes the next step.
const SCRIPT_BATCH: Duration = Duration::from_millis(3);

/// A thread, and the state of its current turn. A turn spans steps: it stays open while the host runs tools.
pub(super) struct Turn {
    pub(super) thread: Thread,
    /// Whether the last turn named a reasoning effort.
    pub(super) has_effort: bool,
    calls: Calls,
    /// Whether the last step ended in handoffs.
    pending: bool,
    /// Whether a model response has begun and not ended.
    streaming: bool,
    held: bool,
    /// Whether the last step ended in the middle of some words, which the host has logged and the thread has not.
    cut_off_words: bool,
}

impl Turn {
    pub(super) fn new(thread: Thread, has_effort: bool) -> Self {
        Self {
            thread,
            has_effort,
            calls: Calls::default(),
            pending: false,
            streaming: false,
            held: false,
            cut_off_words: false,
        }
    }

    pub(super) fn is_pending(&self) -> bool {
        self.pending
    }

    /// Whether the thread holds, or will hold, every result that the log does.
    pub(super) fn can_continue(&self) -> bool {
        !self.calls.lost_a_result() && !self.cut_off_words && self.pending == self.thread.is_running()
    }

    /// Whether the last step ended before the model's response did, so that more calls of that response may follow.
    pub(super) fn is_mid_response(&self) -> bool {
        self.streaming
    }

    /// Takes note of calls that their script gave up on while the host was running them.
    pub(super) fn catch_up(&mut self) {
        for event in self.thread.arrived() {
            if let ThreadEvent::CallbackEnded(call_id) = event {
                self.calls.note_given_up(call_id);
            }
        }
    }

    /// Answers the last step's handoffs, by call id.
    pub(super) async fn answer<'a>(
        &mut self,
        results: impl Iterator<Item = (&'a str, &'a Output)>,
        images: Images,
    ) -> Result<(), Error> {
        for line in self.calls.answer(results, images) {
            self.thread.reply(line);
        }
        self.set_held(false).await
    }

    async fn set_held(&mut self, held: bool) -> Result<(), Error> {
        if std::mem::replace(&mut self.held, held) == held { Ok(()) } else { self.thread.hold(held).await }
    }

    /// Runs one step. Returns the calls to hand off, in the model's order, or none if the turn has completed.
    pub(super) async fn run(
        &mut self,
        catalog: &Catalog,
        recorder: &mut Recorder,
        batch_timeout: Duration,
    ) -> Result<Vec<(Handoff, HarnessOwned<Call>)>, Error> {
        // Whether this step has passed on part of a response that is not complete.
        let mut partial = false;
        loop {
            self.set_held(self.calls.script_waits()).await?;
            let event = match (self.calls.codex_waits(), self.streaming, self.calls.script_waits()) {
                (false, ..) => Some(self.thread.next().await),
                (true, true, _) => tokio::time::timeout(batch_timeout, self.thread.next()).await.ok(),
                (true, false, true) => tokio::time::timeout(SCRIPT_BATCH, self.thread.next()).await.ok(),
                (true, false, false) => None,
            };
            let Some(event) = event.transpose()? else {
                (self.pending, self.cut_off_words) = (true, recorder.is_mid_text());
                return Ok(self.calls.hand_off());
            };

            match event {
                ThreadEvent::Delta(kind, text) => {
                    (self.streaming, partial) = (true, true);
                    recorder.delta(kind, text);
                }
                ThreadEvent::RawItem(item) => partial |= self.on_item(&item, catalog, recorder)?,
                ThreadEvent::ResponseEnded(usage) => {
                    (self.streaming, partial) = (false, false);
                    if let Some(usage) = usage {
                        recorder.usage(usage);
                    }
                }
                ThreadEvent::Callback(id, request) => {
                    if let Some(line) = self.calls.on_callback(id, request, catalog, recorder) {
                        self.thread.reply(line);
                    }
                }
                ThreadEvent::CallbackEnded(call_id) => self.calls.abandon(|id| id == call_id, recorder),
                ThreadEvent::Approval(request) => recorder.emit(Event::Approval(request)),
                ThreadEvent::Action(action) => recorder.action(action),
                // Codex's retry would say it all again, after what the host has already shown.
                ThreadEvent::Retrying(_, cause) if partial => return Err(cause),
                ThreadEvent::Retrying(action, _) => {
                    self.streaming = false;
                    recorder.action(action);
                }
                ThreadEvent::Failed(error) | ThreadEvent::TurnEnded(Err(error)) => return Err(error),
                ThreadEvent::TurnEnded(Ok(())) => {
                    self.calls.end_turn(recorder);
                    (self.pending, self.streaming) = (false, false);
                    self.set_held(false).await?;
                    return Ok(Vec::new());
                }
            }
        }
    }

    /// Returns whether the item was words, which the host may have shown.
    fn on_item(&mut self, raw: &RawValue, catalog: &Catalog, recorder: &mut Recorder) -> Result<bool, Error> {
        let unreadable = |_| Error::Disconnected("it sent a history item that cannot be read".to_owned());
        let head: Head<'_> = serde_json::from_str(raw.get()).map_err(unreadable)?;
        let role = head.role();
        // The echo of what we sent is in the log already.
        if role == Role::Input || role == Role::Output && self.calls.on_echo(&head)? {
            return Ok(false);
        }

        let mut item: Value = serde_json::from_str(raw.get()).map_err(unreadable)?;
        item.as_object_mut().and_then(|item| item.remove("internal_chat_message_metadata_passthrough"));
        self.streaming |= role != Role::Output;
        match role {
            Role::Message => {
                recorder.item(&item);
                recorder.complete(DeltaKind::Text, &head.text().unwrap_or_default());
            }
            Role::Reasoning => {
                recorder.item(&item);
                let summary = item["summary"].as_array().into_iter().flatten().filter_map(|part| part["text"].as_str());
                recorder.complete(DeltaKind::Reasoning, &summary.collect::<String>());
            }
            Role::Call => {
                self.calls.on_call(&head, item, catalog, recorder);
                if let Some(words) = head.note_to_user() {
                    recorder.complete(DeltaKind::Text, &words);
                }
            }
            Role::Output | Role::Other | Role::Input => {
                let id = head.call_id.as_deref().or(item["id"].as_str()).unwrap_or_default().to_owned();
                let category =
                    if role == Role::Output { self.calls.on_output(&id, &item, recorder) } else { Category::Action };
                let action = CodexAction::new(&id, &head.kind, category, Phase::Completed, RAW_ITEM, item);
                recorder.item(&action.payload);
                recorder.action(action);
            }
        }
        Ok(matches!(role, Role::Message | Role::Reasoning))
    }
}
