//! Turns log entries into the Responses items that a thread would hold had it lived through them.
//!
//! A live thread holds a response's items, then one output for each of its calls in the model's order, then whatever
//! the host added. An output that Codex made itself may arrive a step late, so it is fetched from the replay state
//! ahead.

use std::{
    borrow::Cow,
    collections::{HashMap, HashSet, VecDeque},
    sync::Arc,
};

use serde::Serialize;
use serde_json::value::RawValue;

use super::{
    Block, Entry, Message,
    replay::{Checked, Handoff, Head, Role},
};
use crate::{
    catalog::{Catalog, schema::Shape},
    content::{Images, Output, Part, ToolCall, ToolResult},
    gate::as_declared,
};

/// Whether replay state is used where it agrees with the log.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Replay {
    Use,
    SetAside,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(crate) enum Item<'a> {
    Message {
        role: &'static str,
        content: Vec<Piece<'a>>,
    },
    FunctionCall {
        call_id: &'a str,
        namespace: &'a str,
        name: Cow<'a, str>,
        arguments: Cow<'a, str>,
    },
    FunctionCallOutput {
        call_id: Cow<'a, str>,
        output: Body<'a>,
    },
    CustomToolCallOutput {
        call_id: String,
        output: &'static str,
    },
    ToolSearchOutput {
        call_id: String,
        status: &'static str,
        execution: &'static str,
        tools: [(); 0],
    },
    #[serde(untagged)]
    Replayed(&'a RawValue),
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(crate) enum Piece<'a> {
    InputText { text: Cow<'a, str> },
    OutputText { text: &'a str },
    InputImage { image_url: &'a str, detail: &'static str },
}

#[derive(Serialize)]
#[serde(untagged)]
pub(crate) enum Body<'a> {
    Text(Cow<'a, str>),
    Pieces(Vec<Piece<'a>>),
}

impl<'a> From<Part<'a>> for Piece<'a> {
    fn from(part: Part<'a>) -> Self {
        match part {
            Part::Text(text) => Self::InputText { text },
            // What Codex gives an image in a reply.
            Part::ImageUrl(image_url) => Self::InputImage { image_url, detail: "high" },
        }
    }
}

/// What the model reads for a call that has no result in the log.
pub(crate) fn missing_result() -> &'static Output {
    static MISSING: std::sync::LazyLock<Output> =
        std::sync::LazyLock::new(|| Output::failure("no result was recorded, so the tool may or may not have run."));
    &MISSING
}

/// Gives each call its result from the entries that follow it, and returns the entries that are left.
///
/// A result only answers a call of the message before it, so a call id can be used again in another step.
pub(crate) fn pair<'a, 'c>(
    calls: impl Iterator<Item = &'c ToolCall>,
    following: &'a [Arc<Entry>],
) -> (Vec<&'a Output>, Vec<&'a Entry>) {
    let mut waiting: HashMap<(&str, &str), VecDeque<usize>> = HashMap::new();
    let mut outputs = Vec::new();
    for (position, call) in calls.enumerate() {
        waiting.entry((&call.id, call.tool.host_name())).or_default().push_back(position);
        outputs.push(missing_result());
    }
    let mut answers = |result: &'a ToolResult| {
        let position = waiting.get_mut(&(&result.id, result.tool.host_name())).and_then(VecDeque::pop_front);
        position.map(|position| outputs[position] = &result.output).is_some()
    };
    let rest = following
        .iter()
        .map(|entry| &**entry)
        .filter(|entry| !matches!(entry, Entry::Result(result) if answers(result)));
    let rest = rest.collect();
    (outputs, rest)
}

/// The items for a run of entries.
pub(crate) fn items<'a>(
    entries: &'a [Arc<Entry>],
    catalog: &'a Catalog,
    images: Option<&'a Images>,
    replay: Replay,
) -> Vec<Item<'a>> {
    // Each run is one assistant message and what follows it. Only the first may lack the message.
    let runs = entries.chunk_by(|_, next| !matches!(**next, Entry::Assistant(_)));
    let mut steps: VecDeque<_> = runs.map(|run| Step::new(run, catalog, replay)).collect();
    let settled = steps.iter().flat_map(|step| &step.state).flat_map(|state| state.settled.iter().cloned()).collect();
    let mut builder = Builder { settled, ..Builder::new(catalog, images) };
    while let Some(step) = steps.pop_front() {
        builder.step(step, &mut steps);
    }
    builder.items
}

/// The items for entries that follow the results of a live thread's pending calls.
pub(crate) fn additions<'a>(entries: &[&'a Entry], catalog: &'a Catalog, images: Option<&'a Images>) -> Vec<Item<'a>> {
    let mut builder = Builder::new(catalog, images);
    entries.iter().for_each(|entry| builder.addition(entry));
    builder.items
}

struct Step<'a> {
    message: Option<&'a Message>,
    state: Option<Checked<'a>>,
    following: &'a [Arc<Entry>],
    /// Outputs at the start of the state that an earlier step has taken.
    taken: HashSet<usize>,
}

impl<'a> Step<'a> {
    fn new(run: &'a [Arc<Entry>], catalog: &Catalog, replay: Replay) -> Self {
        let message =
            run.first().and_then(|entry| if let Entry::Assistant(message) = &**entry { Some(message) } else { None });
        let state =
            message.filter(|_| replay == Replay::Use).and_then(|m| m.replay.as_ref()?.check(m, catalog.mapping()));
        Self { message, state, following: &run[usize::from(message.is_some())..], taken: HashSet::new() }
    }

    /// The outputs that open this step's state, by call id: they belong to an earlier step's calls.
    fn late_outputs(&self) -> HashMap<String, (usize, &'a RawValue)> {
        let items =
            self.state.iter().flat_map(|state| &state.items).take_while(|(head, _)| head.role() == Role::Output);
        let mut outputs = HashMap::new();
        for (position, (head, item)) in items.enumerate() {
            outputs.entry(head.call_id.clone().unwrap_or_default()).or_insert((position, *item));
        }
        outputs
    }
}

struct Builder<'a> {
    items: Vec<Item<'a>>,
    catalog: &'a Catalog,
    images: Option<&'a Images>,
    settled: HashSet<String>,
    replayed_calls: HashSet<String>,
}

impl<'a> Builder<'a> {
    fn new(catalog: &'a Catalog, images: Option<&'a Images>) -> Self {
        Self { items: Vec::new(), catalog, images, settled: HashSet::new(), replayed_calls: HashSet::new() }
    }

    fn step(&mut self, step: Step<'a>, ahead: &mut VecDeque<Step<'a>>) {
        let calls: Vec<_> = step.message.into_iter().flat_map(Message::calls).collect();
        let (outputs, rest) = pair(calls.iter().copied(), step.following);
        match (&step.state, step.message) {
            (Some(state), _) => self.replayed(state, &step.taken, &calls, &outputs, ahead),
            (None, Some(message)) => {
                message.blocks.iter().for_each(|block| self.block(block));
                calls.iter().zip(outputs).for_each(|(call, output)| self.output(call.id.as_str().into(), output));
            }
            (None, None) => {}
        }
        rest.into_iter().for_each(|entry| self.addition(entry));
    }

    fn replayed(
        &mut self,
        state: &Checked<'a>,
        taken: &HashSet<usize>,
        calls: &[&'a ToolCall],
        outputs: &[&'a Output],
        ahead: &mut VecDeque<Step<'a>>,
    ) {
        // The calls of the step's last response, which alone can still lack outputs.
        let mut open: Vec<(usize, &Head<'a>)> = Vec::new();
        for (position, (head, item)) in state.items.iter().enumerate().filter(|(position, _)| !taken.contains(position))
        {
            match head.role() {
                Role::Call if head.call_id.is_some() => {
                    self.replayed_calls.extend(head.call_id.clone());
                    open.push((position, head));
                }
                // Its call went with the state of an earlier step.
                Role::Output if head.call_id.as_ref().is_some_and(|id| !self.replayed_calls.contains(id)) => continue,
                Role::Output => open.retain(|(_, call)| call.call_id != head.call_id),
                _ => {}
            }
            self.items.push(Item::Replayed(item));
        }

        let handoffs = || state.handoffs.iter().zip(calls.iter().zip(outputs));
        let direct: HashMap<_, _> = handoffs()
            .filter_map(|(handoff, pair)| if let Handoff::Item(at) = handoff { Some((*at, pair)) } else { None })
            .collect();
        // While a script runs, steps have no items of their own, so late outputs are in the first step that has any.
        let has_items = |step: &&mut Step<'a>| step.state.as_ref().is_none_or(|state| !state.items.is_empty());
        let mut next = if open.len() > direct.len() { ahead.iter_mut().find(has_items) } else { None };
        let mut late = next.as_ref().map(|next| next.late_outputs()).unwrap_or_default();
        let mut refusals = None;
        for (position, head) in open {
            let id = head.call_id.clone().unwrap_or_default();
            if let Some((call, output)) = direct.get(&position) {
                self.output(call.id.as_str().into(), output);
            } else if let Some(((position, output), next)) = late.remove(&id).zip(next.as_mut()) {
                next.taken.insert(position);
                self.items.push(Item::Replayed(output));
            } else if !calls.is_empty() {
                // In a turn that ended, Codex itself marks an unanswered call as aborted, in its place.
                let refusal = refusals.get_or_insert_with(|| refusals_in(state)).remove(&id);
                self.items.push(stand_in(&head.kind, id, refusal));
            }
        }

        // A script's own output speaks for its calls. Without that, the model is shown them as calls of its own.
        for (handoff, (call, output)) in handoffs() {
            if matches!(handoff, Handoff::Script(id) if !self.settled.contains(id)) {
                self.call(&call.id, call.tool.host_name(), &call.arguments);
                self.output(call.id.as_str().into(), output);
            }
        }
    }

    fn block(&mut self, block: &'a Block) {
        match block {
            Block::Text(text) if !text.is_empty() => {
                self.items.push(Item::Message { role: "assistant", content: vec![Piece::OutputText { text }] });
            }
            Block::Call(call) => self.call(&call.id, call.tool.host_name(), &call.arguments),
            Block::Text(_) | Block::Reasoning(_) => {}
        }
    }

    fn addition(&mut self, entry: &'a Entry) {
        let text = |text: &'a str| vec![Piece::InputText { text: text.into() }];
        let (role, mut content) = match entry {
            Entry::System(instructions) => ("developer", text(instructions)),
            Entry::Skills(catalog) => ("user", text(catalog.text())),
            Entry::User(content) => ("user", content.iter().map(|content| content.part(self.images).into()).collect()),
            Entry::Result(result) => return self.stray(result),
            Entry::Assistant(_) => return,
        };
        content.retain(|piece| !matches!(piece, Piece::InputText { text } if text.is_empty()));
        if !content.is_empty() {
            self.items.push(Item::Message { role, content });
        }
    }

    /// A result that came late or twice. Codex would drop it, or give it to another call with the same id.
    fn stray(&mut self, result: &'a ToolResult) {
        let note =
            Piece::InputText { text: "This is the result of an earlier call, whose arguments are not shown.".into() };
        let pieces = [note].into_iter().chain(result.output.parts(self.images).into_iter().map(Piece::from));
        self.call(&result.id, result.tool.host_name(), "");
        self.items.push(Item::FunctionCallOutput {
            call_id: result.id.as_str().into(),
            output: Body::Pieces(pieces.collect()),
        });
    }

    /// Named by the step's mapping, so that history shows the model names that it can call.
    fn call(&mut self, call_id: &'a str, host_name: &'a str, arguments: &'a str) {
        let mapping = self.catalog.mapping();
        let shape = self.catalog.tool(host_name).map_or(Shape::Object, |tool| tool.shape());
        let (namespace, name) = (mapping.namespace(), mapping.mapped_name(host_name));
        self.items.push(Item::FunctionCall { call_id, namespace, name, arguments: as_declared(arguments, shape) });
    }

    fn output(&mut self, call_id: Cow<'a, str>, output: &'a Output) {
        let mut parts = output.parts(self.images);
        let output = match &mut parts[..] {
            [Part::Text(text)] => Body::Text(std::mem::take(text)),
            _ => Body::Pieces(parts.into_iter().map(Piece::from).collect()),
        };
        self.items.push(Item::FunctionCallOutput { call_id, output });
    }
}

fn refusals_in(state: &Checked<'_>) -> HashMap<String, String> {
    let actions = state.actions().into_iter();
    actions.filter_map(|action| Some((action.id, action.payload.get("message")?.as_str()?.to_owned()))).collect()
}

/// The output of a call that was Codex's to answer, when the thread ended before it did.
fn stand_in<'a>(kind: &str, call_id: String, refusal: Option<String>) -> Item<'a> {
    const INTERRUPTED: &str =
        "This was interrupted, and its output is lost. Any calls that it made to the host follow.";
    match kind {
        "custom_tool_call" => Item::CustomToolCallOutput { call_id, output: INTERRUPTED },
        "tool_search_call" => Item::ToolSearchOutput { call_id, status: "completed", execution: "client", tools: [] },
        _ => {
            let text = refusal.map_or(INTERRUPTED.into(), |cause| Output::failure_text(&cause).into());
            Item::FunctionCallOutput { call_id: call_id.into(), output: Body::Text(text) }
        }
    }
}
