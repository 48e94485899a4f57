//! Replay state: what arrived from Codex during one step, kept beside the step's message.

use std::{borrow::Cow, fmt, sync::Arc};

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Value, value::RawValue};

use super::Message;
use crate::{catalog::Mapping, gate::same_arguments, protocol::raw, trajectory::CodexAction};

const KIND: &str = "codex-dynamic-tools";
const VERSION: u32 = 3;

/// JSON that a host stores with an assistant message and hands back unchanged. Cheap to clone.
///
/// It holds the model's own items (encrypted reasoning too), outputs that Codex made itself, and the step's
/// [`CodexAction`]s. The log stays the authority: state of another kind or version, damaged state, and state that
/// disagrees with its message are set aside, and that message is rebuilt from its blocks. So any JSON deserialises.
#[derive(Clone)]
pub struct ReplayState(Arc<RawValue>);

/// The stored form. `docs/protocol.md` describes it.
#[derive(Serialize, Deserialize)]
struct Stored<'a> {
    #[serde(borrow)]
    kind: Cow<'a, str>,
    version: u32,
    #[serde(borrow)]
    items: Vec<&'a RawValue>,
    handoffs: Cow<'a, [Handoff]>,
    #[serde(default, skip_serializing_if = "<[String]>::is_empty")]
    settled: Cow<'a, [String]>,
    #[serde(borrow)]
    actions: &'a RawValue,
}

/// Where one of a message's calls came from.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Handoff {
    /// The `function_call` at this position in the items.
    Item(usize),
    /// A script, which leaves no item for it. This is its call id.
    Script(String),
}

/// The fields of a raw item that say what it is.
#[derive(Deserialize)]
pub(crate) struct Head<'a> {
    #[serde(rename = "type", borrow)]
    pub(crate) kind: Cow<'a, str>,
    pub(crate) role: Option<String>,
    pub(crate) call_id: Option<String>,
    pub(crate) namespace: Option<String>,
    pub(crate) name: Option<String>,
    #[serde(borrow)]
    arguments: Option<&'a RawValue>,
    #[serde(borrow)]
    content: Option<&'a RawValue>,
}

/// What a raw item is to a step.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    /// Prompt text or a tool list: ours or Codex's, and never kept.
    Input,
    Message,
    Reasoning,
    /// A call that an output must follow.
    Call,
    Output,
    /// Something else that the model made, such as a hosted web search.
    Other,
}

impl Head<'_> {
    pub(crate) fn role(&self) -> Role {
        match (&*self.kind, self.role.as_deref()) {
            ("message", Some("assistant")) => Role::Message,
            ("message" | "configuration_update" | "compaction" | "context_compaction", _) | (_, Some(_)) => Role::Input,
            ("reasoning", _) => Role::Reasoning,
            ("function_call" | "custom_tool_call" | "tool_search_call", _) => Role::Call,
            (kind, _) if kind.ends_with("_output") => Role::Output,
            _ => Role::Other,
        }
    }

    /// A `function_call`'s arguments, which are JSON text inside a JSON string.
    pub(crate) fn arguments(&self) -> Option<String> {
        serde_json::from_str(self.arguments?.get()).ok()
    }

    /// The words in a call to Codex's own tool for telling the user something at once. It cannot be turned off, and
    /// Codex tells the model that they were delivered, so they count as text.
    pub(crate) fn note_to_user(&self) -> Option<String> {
        let name = self.name.as_deref().filter(|_| self.is_native());
        matches!(name?, "send_message_to_user_async" | "send_user_message_async").then_some(())?;
        let arguments: Value = serde_json::from_str(&self.arguments()?).ok()?;
        arguments["message"].as_str().filter(|words| !words.is_empty()).map(str::to_owned)
    }

    /// Whether it is in the namespace of Codex's own tools.
    pub(crate) fn is_native(&self) -> bool {
        matches!(self.namespace.as_deref(), None | Some("functions"))
    }

    /// A message's text.
    pub(crate) fn text(&self) -> Option<String> {
        #[derive(Deserialize)]
        struct Piece<'a> {
            #[serde(borrow, default)]
            text: Cow<'a, str>,
        }
        let pieces: Vec<Piece<'_>> = serde_json::from_str(self.content?.get()).ok()?;
        Some(pieces.into_iter().map(|piece| piece.text).collect())
    }
}

/// State that agrees with its message.
pub(super) struct Checked<'a> {
    pub(super) items: Vec<(Head<'a>, &'a RawValue)>,
    /// One for each of the message's calls.
    pub(super) handoffs: Cow<'a, [Handoff]>,
    /// Calls from earlier steps whose script ended in this one, so that the script's output speaks for them.
    pub(super) settled: Cow<'a, [String]>,
    actions: &'a RawValue,
}

impl Checked<'_> {
    pub(super) fn actions(&self) -> Vec<CodexAction> {
        serde_json::from_str(self.actions.get()).unwrap_or_default()
    }
}

impl ReplayState {
    pub(crate) fn new(
        items: &[Box<RawValue>],
        handoffs: &[Handoff],
        settled: &[String],
        actions: &[CodexAction],
    ) -> Self {
        let (items, actions) = (items.iter().map(|item| &**item).collect(), &raw(&actions));
        raw(&Stored {
            kind: KIND.into(),
            version: VERSION,
            items,
            handoffs: handoffs.into(),
            settled: settled.into(),
            actions,
        })
        .into()
    }

    /// The step's Codex actions. There are none if this is not our state, or is damaged.
    pub fn actions(&self) -> Vec<CodexAction> {
        self.read().and_then(|stored| serde_json::from_str(stored.actions.get()).ok()).unwrap_or_default()
    }

    fn read(&self) -> Option<Stored<'_>> {
        serde_json::from_str(self.0.get())
            .ok()
            .filter(|stored: &Stored<'_>| stored.kind == KIND && stored.version == VERSION)
    }

    /// The state, if it is ours and says what `message` says.
    pub(super) fn check<'a>(&'a self, message: &Message, mapping: &Mapping) -> Option<Checked<'a>> {
        let Stored { items, handoffs, settled, actions, .. } = self.read()?;
        let read = |item: &'a RawValue| Some((serde_json::from_str::<Head<'a>>(item.get()).ok()?, item));
        let checked =
            Checked { items: items.into_iter().map(read).collect::<Option<_>>()?, handoffs, settled, actions };

        let mut handed_off = vec![false; checked.items.len()];
        let mut calls = message.calls();
        for handoff in checked.handoffs.iter() {
            let call = calls.next()?;
            let agrees = match handoff {
                Handoff::Script(id) => *id == call.id,
                Handoff::Item(position) => {
                    let (head, _) = checked.items.get(*position)?;
                    !std::mem::replace(&mut handed_off[*position], true)
                        && head.kind == "function_call"
                        && head.call_id.as_ref() == Some(&call.id)
                        && head.namespace.as_deref() == Some(mapping.namespace())
                        && head.name.as_deref() == Some(&mapping.mapped_name(call.tool.host_name()))
                        && same_arguments(&head.arguments()?, &call.arguments)
                }
            };
            agrees.then_some(())?;
        }

        let (mut texts, mut reported) = (Vec::new(), None);
        for ((head, _), handed_off) in checked.items.iter().zip(handed_off) {
            match head.role() {
                // State cannot put words in the user's mouth.
                Role::Input => return None,
                Role::Message => texts.extend(Some(head.text()?).filter(|text| !text.is_empty())),
                // Every call has one owner: the host, or else an action reports it.
                Role::Call if !handed_off => {
                    texts.extend(head.note_to_user());
                    let ids = || {
                        checked.actions().into_iter().map(|action| action.id).collect::<std::collections::HashSet<_>>()
                    };
                    head.call_id
                        .as_ref()
                        .is_none_or(|id| reported.get_or_insert_with(ids).contains(id))
                        .then_some(())?;
                }
                _ => {}
            }
        }
        (calls.next().is_none() && message.says(&texts)).then_some(checked)
    }
}

impl From<Box<RawValue>> for ReplayState {
    fn from(json: Box<RawValue>) -> Self {
        Self(json.into())
    }
}

impl PartialEq for ReplayState {
    fn eq(&self, other: &Self) -> bool {
        // A host may store it as a JSON value, which keeps neither spacing nor the order of keys.
        let value = |state: &Self| serde_json::from_str::<Value>(state.0.get()).ok();
        self.0.get() == other.0.get() || value(self).is_some_and(|ours| Some(ours) == value(other))
    }
}

impl Eq for ReplayState {}

impl Serialize for ReplayState {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for ReplayState {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // Through a `Value`, since a `RawValue` cannot be read inside a host's tagged enum or flattened struct.
        Ok(raw(&Value::deserialize(deserializer)?).into())
    }
}

impl fmt::Debug for ReplayState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ReplayState({} bytes)", self.0.get().len())
    }
}
