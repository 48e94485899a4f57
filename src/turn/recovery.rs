//! What a step does when its history is refused: it mends what is at fault, and moves to a new thread.

use std::collections::BTreeMap;

use super::{Carry, Effect, Error, Machine, drift::Drift};
use crate::{
    history::{
        rebuild::lost_output,
        repairs::{SetAside, has_special_token},
    },
    limits,
    protocol::{
        RpcError,
        item::{Body, Item},
        quirks::{Failure, FailureKind, Objection},
        raw, to_line,
    },
};

/// How often a step with a purpose is cut down before it fails.
const MAX_CUTS: usize = 3;

/// How often a step moves because Codex has retried after a drop with reasoning that led to nothing.
const MAX_DROPS: usize = 4;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Repair {
    /// Nothing but what every rebuild mends.
    Rebuild,
    Defuse,
    /// The new thread must not ask for reasoning summaries.
    NoSummaries,
    SetAside(SetAside),
    /// The history's text is cut to this many bytes.
    Cut(usize),
}

impl Carry {
    /// Whether the new thread's instructions and tool descriptions must have their special tokens defused too.
    #[cfg(feature = "runtime")]
    pub(crate) fn is_defused(&self) -> bool {
        self.0.repairs.defused
    }

    #[cfg(feature = "runtime")]
    pub(crate) fn repair(&self) -> Option<&Repair> {
        self.0.tried.last()
    }
}

impl Machine {
    /// The service has failed the step's request, and Codex will not or must not send it again.
    pub(super) fn on_failure(&mut self, failure: &Failure) {
        match &failure.kind {
            FailureKind::Refused(objection) => self.move_or_fail(self.repair_for(objection), failure.into()),
            FailureKind::Overflow => self.on_overflow(failure.into()),
            _ => self.move_or_fail(None, failure.into()),
        }
    }

    /// Codex has refused the items that we injected. Damage inside a replayed item shows only then.
    pub(super) fn on_history_refused(&mut self, error: &RpcError) {
        self.note(Err(Drift::Unusable));
        self.move_or_fail(self.set_aside(SetAside::Everything), Error::refused("thread/inject_items", error));
    }

    pub(super) fn on_overflow(&mut self, error: Error) {
        // Codex now takes the window for full, and would compact its copy at the start of the next turn.
        self.note(Err(Drift::ChangedByCodex));
        let cuts = self.draft.tried.iter().filter(|repair| matches!(repair, Repair::Cut(_))).count();
        let repair = match (self.options.cut_to_window, self.draft.repairs.text_budget) {
            (None, _) => None,
            _ if cuts >= MAX_CUTS => None,
            (Some(_), Some(budget)) => Some(Repair::Cut(budget / 2)),
            // Prose has about four bytes to a token, and code about three.
            (Some(window), None) => {
                let window_bytes = usize::try_from(window).unwrap_or(usize::MAX).saturating_mul(3);
                Some(Repair::Cut(window_bytes.min(self.log_as_json().len() * 2 / 3)))
            }
        };
        if self.is_stopping() || self.has_pending_calls() {
            return self.stop_turn();
        }
        self.move_or_fail(repair, error);
    }

    fn repair_for(&self, objection: &Objection) -> Option<Repair> {
        let is_untried = |repair| !self.draft.tried.contains(&repair);
        match objection {
            Objection::Namespace => None,
            Objection::Summary if is_untried(Repair::NoSummaries) => Some(Repair::NoSummaries),
            Objection::Blocked if is_untried(Repair::Defuse) && self.holds_special_token() => Some(Repair::Defuse),
            Objection::DanglingReasoning if self.draft.tried.len() < MAX_DROPS => Some(Repair::Rebuild),
            Objection::ForeignReasoning => self.set_aside(SetAside::Reasoning),
            Objection::Item(id) => self.set_aside(SetAside::Item(id.clone())),
            _ => self.set_aside(SetAside::Everything),
        }
    }

    /// Sets aside what the refusal names. If that was not enough, all replay state goes.
    fn set_aside(&self, named: SetAside) -> Option<Repair> {
        let mut messages = self.held.iter().flat_map(|held| held.log.iter()).filter_map(|entry| entry.message());
        let has_own_copies = self.held.as_ref().is_some_and(|held| !held.replayable.is_empty());
        let has_state =
            has_own_copies || !self.draft.record.items.is_empty() || messages.any(|message| message.replay.is_some());
        match &self.draft.repairs.set_aside {
            _ if !has_state => None,
            None => Some(Repair::SetAside(named)),
            Some(SetAside::Everything) => None,
            Some(_) => Some(Repair::SetAside(SetAside::Everything)),
        }
    }

    fn log_as_json(&self) -> String {
        to_line(&self.held.as_ref().map(|held| &held.log))
    }

    fn holds_special_token(&self) -> bool {
        let log = self.log_as_json();
        let own_items = self.draft.record.items.iter().map(|item| item.get());
        own_items.chain([&*log, self.catalog.declaration().get()]).any(has_special_token)
    }

    /// Ends the step on this thread. With a repair, it can go on in another.
    pub(super) fn move_or_fail(&mut self, repair: Option<Repair>, error: Error) {
        let has_moves_left = self.draft.tried.len() < limits::REFUSED_REQUESTS as usize;
        let ending = match repair {
            Some(repair) if has_moves_left && self.draft.partial_text().is_none() => {
                self.note(Err(Drift::Unusable));
                Effect::Move(self.carry(repair))
            }
            _ => {
                // Leaving state out has not helped, so the next step must not go without it.
                if self.draft.repairs.set_aside.is_some() && !error.is_retryable() {
                    self.note(Err(Drift::Unusable));
                }
                Effect::Failed(error)
            }
        };
        self.end_step(ending);
        self.stop_turn();
    }

    fn carry(&mut self, repair: Repair) -> Carry {
        self.draft.close_block();
        self.answer_open_calls();
        let next = self.draft.next();
        let mut draft = std::mem::replace(&mut self.draft, next);
        self.draft.events = std::mem::take(&mut draft.events);
        match &repair {
            Repair::Rebuild | Repair::NoSummaries => {}
            Repair::Defuse => draft.repairs.defused = true,
            Repair::Cut(budget) => draft.repairs.text_budget = Some(*budget),
            Repair::SetAside(what) => {
                draft.keep_only_text();
                draft.repairs.set_aside = Some(what.clone());
            }
        }
        draft.tried.push(repair);
        Carry(Box::new(draft))
    }

    /// Closes the step's last response, so that what the new thread adds follows it in every later rebuild too.
    fn answer_open_calls(&mut self) {
        let mut open = BTreeMap::new();
        let items = &mut self.draft.record.items;
        for item in items.iter() {
            match Item::parse(item).map(|item| item.body) {
                Some(Body::Call(call)) => {
                    let output = raw(&lost_output(&call, call.call_id.clone(), &self.catalog));
                    open.insert(call.call_id, output);
                }
                Some(Body::Output { call_id, .. }) => drop(open.remove(&call_id)),
                _ => {}
            }
        }
        // Reasoning at the end has led to nothing, and would seem to have led to the new thread's first item.
        while open.is_empty()
            && items
                .last()
                .and_then(|item| Item::parse(item))
                .is_some_and(|item| matches!(item.body, Body::Reasoning(_)))
        {
            items.pop();
        }
        items.extend(open.into_values());
        self.draft.record.continues = self.draft.record.continues.min(items.len());
    }
}
