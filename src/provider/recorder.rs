//! Collects one step's output into its message and replay state, and passes it on as events meanwhile.

use serde_json::{Value, value::RawValue};

use super::{Event, Usage, step::Events};
use crate::{
    gate::{Call, HarnessOwned},
    history::{Block, Message, ReplayState, replay::Handoff},
    protocol::{DeltaKind, raw},
    trajectory::CodexAction,
};

pub(super) struct Recorder {
    events: Events,
    blocks: Vec<Block>,
    /// The block that is streaming.
    open: Option<(DeltaKind, String)>,
    items: Vec<Box<RawValue>>,
    settled: Vec<String>,
    actions: Vec<CodexAction>,
    usage: Option<Usage>,
}

impl Recorder {
    pub(super) fn new(events: Events) -> Self {
        Self {
            events,
            blocks: Vec::new(),
            open: None,
            items: Vec::new(),
            settled: Vec::new(),
            actions: Vec::new(),
            usage: None,
        }
    }

    pub(super) fn emit(&self, event: Event) {
        // The receiver is in the `Step` that is polling us.
        let _ = self.events.send(event);
    }

    pub(super) fn delta(&mut self, kind: DeltaKind, text: String) {
        if text.is_empty() {
            return;
        }
        if self.open.as_ref().is_some_and(|(open, _)| *open != kind) {
            self.close_block();
        }
        self.open.get_or_insert_with(|| (kind, String::new())).1.push_str(&text);
        self.emit(if kind == DeltaKind::Text { Event::Text(text) } else { Event::Reasoning(text) });
    }

    /// Ends a block whose whole text is known. A model provider need not stream, so some of it may be new.
    pub(super) fn complete(&mut self, kind: DeltaKind, whole: &str) {
        let streamed = self.open.as_ref().filter(|(open, _)| *open == kind).map_or("", |(_, text)| text);
        match (whole.strip_prefix(streamed), &mut self.open) {
            (Some(rest), _) => self.delta(kind, rest.to_owned()),
            // Codex keeps some markup out of its deltas. The log must hold what the thread does.
            (None, Some((DeltaKind::Text, text))) => whole.clone_into(text),
            (None, _) => {}
        }
        self.close_block();
    }

    pub(super) fn is_mid_text(&self) -> bool {
        matches!(self.open, Some((DeltaKind::Text, _)))
    }

    /// Whether the model has produced nothing in this step.
    pub(super) fn is_blank(&self) -> bool {
        self.items.is_empty() && self.open.is_none()
    }

    fn close_block(&mut self) {
        if let Some((kind, text)) = self.open.take() {
            let block = if kind == DeltaKind::Text { Block::Text(text) } else { Block::Reasoning(text) };
            self.emit(Event::Block(block.clone()));
            self.blocks.push(block);
        }
    }

    /// Keeps an item for replay, and returns its position.
    pub(super) fn item(&mut self, item: &Value) -> usize {
        self.items.push(raw(item));
        self.items.len() - 1
    }

    pub(super) fn action(&mut self, action: CodexAction) {
        self.emit(Event::Action(action.clone()));
        self.actions.push(action);
    }

    pub(super) fn usage(&mut self, usage: Usage) {
        self.usage = Some(usage);
        self.emit(Event::Usage(usage));
    }

    /// Notes script calls whose results have reached the model in their script's output.
    pub(super) fn settle(&mut self, call_ids: Vec<String>) {
        self.settled.extend(call_ids);
    }

    pub(super) fn finish(
        mut self,
        batch: Vec<(Handoff, HarnessOwned<Call>)>,
    ) -> (Message, Vec<HarnessOwned<Call>>, Option<Usage>) {
        self.close_block();
        let (handoffs, calls): (Vec<_>, Vec<_>) = batch.into_iter().unzip();
        self.blocks.extend(calls.iter().map(|call| Block::Call(call.record())));
        let replay = ReplayState::new(&self.items, &handoffs, &self.settled, &self.actions);
        (Message::new(self.blocks, Some(replay)), calls, self.usage)
    }
}
