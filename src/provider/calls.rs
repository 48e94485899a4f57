//! The calls of one turn: whose each is, and what Codex is told when it asks.
//!
//! A direct call is known twice: by its raw item, in the model's order, and by its callback, in any order and on Codex
//! 0.147.0 only after the previous one is answered. Both pass the gate. The item's call is the one that is handed off,
//! so a response is one step on every version, and the callback is answered from the logged result whenever it comes.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::{Error, recorder::Recorder};
use crate::{
    catalog::Catalog,
    content::{Images, Output},
    gate::{Call, HarnessOwned, Owner, Refusal, Responder, Route, Unvalidated},
    history::replay::{Handoff, Head},
    protocol::{RAW_ITEM, RequestId, TOOL_CALL, ToolCallRequest},
    trajectory::{Category, CodexAction, Phase},
};

#[derive(Default)]
pub(super) struct Calls {
    /// Direct calls that have no output in the thread yet, by call id.
    direct: HashMap<String, Slot>,
    /// Script calls that wait for the host, by call id.
    scripted: HashMap<String, Responder>,
    /// What this step will hand off.
    batch: Vec<(Handoff, HarnessOwned<Call>)>,
    /// Whether a callback for a direct call of the batch has come, which proves that Codex waits for the host.
    called_back: bool,
    /// The stored images of results whose callbacks have not come yet.
    images: Images,
    running_scripts: usize,
    /// Script calls that were answered, and whose script has not reported to the model yet.
    unsettled: Vec<String>,
    lost_a_result: bool,
}

enum Slot {
    /// The host's, and waiting for its callback, its result, or both.
    Open {
        responder: Option<Responder>,
        result: Option<Output>,
    },
    Answered,
    Refused(Refusal),
    /// Not a call of a declared host tool.
    Codex(Native),
}

#[derive(Clone, Copy, PartialEq)]
enum Native {
    /// Code Mode's `exec`.
    Script,
    /// Code Mode's `wait`.
    Wait,
    Other,
}

impl Calls {
    pub(super) fn lost_a_result(&self) -> bool {
        self.lost_a_result
    }

    /// Whether the turn cannot go on until the host has run the batch.
    pub(super) fn codex_waits(&self) -> bool {
        self.called_back || self.script_waits()
    }

    pub(super) fn script_waits(&self) -> bool {
        !self.scripted.is_empty()
    }

    pub(super) fn hand_off(&mut self) -> Vec<(Handoff, HarnessOwned<Call>)> {
        self.called_back = false;
        std::mem::take(&mut self.batch)
    }

    /// Takes the results of the last batch. Returns the replies for the callbacks that have come.
    pub(super) fn answer<'a>(
        &mut self,
        results: impl Iterator<Item = (&'a str, &'a Output)>,
        images: Images,
    ) -> Vec<String> {
        self.images = images;
        let mut replies = Vec::new();
        for (id, output) in results {
            if let Some(responder) = self.scripted.remove(id) {
                self.unsettled.push(id.to_owned());
                replies.push(responder.output(output, Some(&self.images)));
            } else if let Some(slot) = self.direct.get_mut(id) {
                *slot = match std::mem::replace(slot, Slot::Answered) {
                    Slot::Open { responder: Some(responder), .. } => {
                        replies.push(responder.output(output, Some(&self.images)));
                        Slot::Answered
                    }
                    _ => Slot::Open { responder: None, result: Some(output.clone()) },
                };
            }
        }
        replies
    }

    /// A raw call item. It is left out of the report only if it is handed off.
    pub(super) fn on_call(&mut self, head: &Head<'_>, item: Value, catalog: &Catalog, recorder: &mut Recorder) {
        let position = recorder.item(&item);
        let id = head.call_id.as_deref().or(item["id"].as_str()).unwrap_or_default().to_owned();
        let (namespace, name) = (head.namespace.as_deref(), head.name.as_deref().unwrap_or_default());
        let announced = head.arguments().filter(|_| head.kind == "function_call");
        let owner =
            announced.map(|arguments| Unvalidated::announced(&id, namespace, name, &arguments, catalog).owner());

        let checked = match owner {
            Some(Owner::Codex(_)) if namespace != Some(catalog.mapping().namespace()) => None,
            owner => owner.map(Owner::resolve),
        };
        let slot = match checked {
            Some(Ok(call)) => {
                self.batch.push((Handoff::Item(position), call));
                Slot::Open { responder: None, result: None }
            }
            Some(Err(refusal)) => {
                recorder.action(refusal.action());
                Slot::Refused(refusal)
            }
            None => {
                let native = match name {
                    "exec" if head.is_native() => Native::Script,
                    "wait" if head.is_native() => Native::Wait,
                    _ => Native::Other,
                };
                self.running_scripts += usize::from(native == Native::Script);
                // A host tool is a function. Codex runs nothing for another kind of call to it.
                let is_ours = namespace == Some(catalog.mapping().namespace());
                let (category, phase) =
                    if is_ours { (Category::Refusal, Phase::Declined) } else { (Category::Action, Phase::Requested) };
                recorder.action(CodexAction::new(&id, &head.kind, category, phase, RAW_ITEM, item));
                Slot::Codex(native)
            }
        };
        // Codex cancels the first of two calls with one id. The host still runs each of its own, and the next step
        // rebuilds, so that each has its result.
        match self.direct.get(&id) {
            Some(Slot::Open { .. }) => self.lost_a_result = true,
            earlier => {
                self.lost_a_result |= earlier.is_some() && matches!(slot, Slot::Open { .. });
                self.direct.insert(id, slot);
            }
        }
    }

    /// An `item/tool/call`. Returns its reply, unless that must wait for the host.
    pub(super) fn on_callback(
        &mut self,
        id: RequestId,
        request: ToolCallRequest<'_>,
        catalog: &Catalog,
        recorder: &mut Recorder,
    ) -> Option<String> {
        let call_id = request.call_id().to_owned();
        let slot = self.direct.get_mut(&call_id);
        let route = if slot.is_some() { Route::Direct } else { Route::Script };
        let (callback, responder) = Unvalidated::receive(id, request, route, catalog);
        let repeated = || Output::failure("this call id is already in use.");

        match (slot, callback.validate()) {
            // Reported with its item. Codex parses the arguments more laxly than the gate, so this may even have
            // passed.
            (Some(Slot::Refused(refusal)), _) => Some(responder.refusal(refusal)),
            // The step is about to end and the thread to be replaced. A reply would only set off a model request.
            (Some(Slot::Open { .. }), _) if self.lost_a_result => {
                self.called_back = true;
                None
            }
            (_, Err(refusal)) => {
                recorder.action(refusal.action());
                Some(responder.refusal(&refusal))
            }
            (Some(slot @ Slot::Open { responder: None, .. }), Ok(_same_call)) => {
                match std::mem::replace(slot, Slot::Answered) {
                    Slot::Open { result: Some(output), .. } => Some(responder.output(&output, Some(&self.images))),
                    _ => {
                        *slot = Slot::Open { responder: Some(responder), result: None };
                        self.called_back = true;
                        None
                    }
                }
            }
            (None, Ok(call)) if !self.scripted.contains_key(&call_id) && !self.unsettled.contains(&call_id) => {
                self.scripted.insert(call_id.clone(), responder);
                self.batch.push((Handoff::Script(call_id), call));
                None
            }
            (_, Ok(_)) => Some(responder.output(&repeated(), None)),
        }
    }

    /// Whether a raw output only repeats a result of the host's.
    pub(super) fn on_echo(&mut self, head: &Head<'_>) -> Result<bool, Error> {
        let id = head.call_id.as_deref().unwrap_or_default();
        match self.direct.get(id) {
            Some(Slot::Answered) => Ok(self.direct.remove(id).is_some()),
            Some(Slot::Open { .. }) if self.lost_a_result => Ok(true),
            // The model is about to read something other than the host's result.
            Some(Slot::Open { .. }) => {
                Err(Error::Disconnected("it answered a call of the host's by itself".to_owned()))
            }
            _ => Ok(false),
        }
    }

    /// A raw output that Codex made. Returns the category of the call that it answers.
    pub(super) fn on_output(&mut self, call_id: &str, item: &Value, recorder: &mut Recorder) -> Category {
        let native = match self.direct.remove(call_id) {
            Some(Slot::Refused(_)) => return Category::Refusal,
            Some(Slot::Codex(native @ (Native::Script | Native::Wait))) => native,
            _ => return Category::Action,
        };
        // Codex says only in these words whether a script has ended.
        let status = item["output"].as_str().or(item["output"][0]["text"].as_str()).unwrap_or_default();
        if !status.starts_with("Script running") && (native == Native::Script || status.starts_with("Script ")) {
            self.running_scripts = self.running_scripts.saturating_sub(1);
            if self.running_scripts == 0 {
                recorder.settle(std::mem::take(&mut self.unsettled));
                self.abandon(|_| true, recorder);
            }
        }
        Category::Action
    }

    /// Codex would ignore the reply to this call, so only a rebuild can show the model its result.
    pub(super) fn note_given_up(&mut self, call_id: &str) {
        self.lost_a_result |= self.scripted.contains_key(call_id);
    }

    /// Drops script calls that nothing waits for any more, before the host has seen them.
    pub(super) fn abandon(&mut self, which: impl Fn(&str) -> bool, recorder: &mut Recorder) {
        for (_, call) in self.batch.extract_if(.., |(handoff, _)| matches!(handoff, Handoff::Script(id) if which(id))) {
            self.scripted.remove(call.id());
            let (tool, message) = (call.tool(), "its script did not wait for it, so it was not run.");
            let payload = json!({ "namespace": tool.namespace(), "tool": tool.mapped_name(), "message": message });
            recorder.action(CodexAction::new(
                call.id(),
                "dynamicToolCall",
                Category::Refusal,
                Phase::Failed,
                TOOL_CALL,
                payload,
            ));
        }
    }

    pub(super) fn end_turn(&mut self, recorder: &mut Recorder) {
        self.abandon(|_| true, recorder);
        // The model answered without waiting for a script, so it has not seen what the host returned to that.
        *self = Self { lost_a_result: self.lost_a_result || !self.unsettled.is_empty(), ..Self::default() };
    }
}
