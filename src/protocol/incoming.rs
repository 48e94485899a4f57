//! Decodes one line from Codex in a single pass, borrowing from it where possible.

use std::{borrow::Cow, fmt};

use serde::{
    Deserialize, Deserializer, Serialize,
    de::{self, DeserializeSeed, IgnoredAny, MapAccess, Visitor},
};
use serde_json::value::RawValue;

use super::Strict;

/// The id of a JSON-RPC request. Each side numbers its own requests, so ids overlap between the two directions.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(untagged, expecting = "an integer or a string as the id")]
pub enum RequestId {
    /// What Codex uses.
    Number(i64),
    /// Also allowed by JSON-RPC.
    Text(String),
}

/// Codex's answer to a request that it refused.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize, thiserror::Error)]
#[error("{message} (JSON-RPC error {code})")]
#[non_exhaustive]
pub struct RpcError {
    /// The JSON-RPC error code.
    pub code: i64,
    /// Codex's own words.
    pub message: String,
}

/// One line from Codex.
#[derive(Debug)]
#[non_exhaustive]
pub enum Incoming<'a> {
    /// The answer to a request of ours.
    Response {
        /// The id that we gave the request.
        id: RequestId,
        /// Its result, or why it was refused.
        result: Result<&'a RawValue, RpcError>,
    },
    /// An `item/tool/call` request. Codex waits for its reply.
    ToolCall(RequestId, ToolCallRequest<'a>),
    /// Any other request. Codex waits for its reply.
    Request(RequestId, Notice<'a>),
    /// A piece of streamed text.
    Delta(DeltaKind, Delta<'a>),
    /// Any other notification.
    Notification(Notice<'a>),
}

/// A request or a notification, of which only the address has been read. Most are of no interest, and some are large.
#[non_exhaustive]
pub struct Notice<'a> {
    /// Such as `turn/completed`.
    pub method: Cow<'a, str>,
    /// The thread that it is about.
    pub thread_id: Option<Cow<'a, str>>,
    /// The turn that it is about.
    pub turn_id: Option<Cow<'a, str>>,
    line: &'a str,
}

impl<'a> Notice<'a> {
    /// Reads the parameters.
    ///
    /// # Errors
    ///
    /// If they are not a `T`.
    pub fn params<T: Deserialize<'a>>(&self) -> Result<T, DecodeError> {
        #[derive(Deserialize)]
        struct Line<T> {
            params: T,
        }
        serde_json::from_str(self.line)
            .map(|Line { params }| params)
            .map_err(|error| DecodeError::new(self.line, &error))
    }
}

impl fmt::Debug for Notice<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Notice")
            .field("method", &self.method)
            .field("thread_id", &self.thread_id)
            .finish_non_exhaustive()
    }
}

/// What a [`Delta`] is a piece of.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum DeltaKind {
    /// The model's message.
    Text,
    /// The model's reasoning, or its summary.
    Reasoning,
}

/// A piece of streamed text.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Delta<'a> {
    /// The thread that is streaming.
    #[serde(borrow)]
    pub thread_id: Cow<'a, str>,
    /// Its running turn.
    #[serde(borrow)]
    pub turn_id: Cow<'a, str>,
    /// The new text.
    #[serde(borrow)]
    pub delta: Cow<'a, str>,
    /// For a reasoning summary, the number of the part that the text belongs to.
    pub summary_index: Option<u32>,
}

/// The parameters of an `item/tool/call`. It shows where the call came from; what it asks for stays behind the gate.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ToolCallRequest<'a> {
    #[serde(borrow)]
    thread_id: Cow<'a, str>,
    #[serde(borrow)]
    turn_id: Cow<'a, str>,
    pub(crate) call_id: String,
    pub(crate) namespace: Option<String>,
    pub(crate) tool: String,
    pub(crate) arguments: Strict,
    #[serde(borrow, default)]
    supported_result_format: Option<Borrowed<'a>>,
}

impl ToolCallRequest<'_> {
    /// The thread whose catalog the call must be checked against.
    pub fn thread_id(&self) -> &str {
        &self.thread_id
    }

    /// The turn that made the call.
    pub fn turn_id(&self) -> &str {
        &self.turn_id
    }

    /// Equal to the `call_id` of a raw `function_call` item if, and only if, the model called the tool directly.
    pub fn call_id(&self) -> &str {
        &self.call_id
    }

    pub(crate) fn takes_structured_results(&self) -> bool {
        self.supported_result_format.as_ref().is_some_and(|format| format.0 == "structuredContent")
    }
}

impl fmt::Debug for ToolCallRequest<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ToolCallRequest").field("call_id", &self.call_id).finish_non_exhaustive()
    }
}

/// A line that is not a message of the protocol. It never quotes the line, which may hold a prompt.
#[derive(Debug, thiserror::Error)]
#[error("{problem} at column {column}")]
pub struct DecodeError {
    problem: &'static str,
    column: usize,
    request: Option<RequestId>,
}

impl DecodeError {
    /// The error reply to send, if the line was a request: Codex waits for one.
    pub fn reply(&self) -> Option<String> {
        self.request.as_ref().map(|id| super::error_line(id, &self.to_string()))
    }

    fn new(line: &str, error: &serde_json::Error) -> Self {
        #[derive(Deserialize)]
        struct Request {
            id: RequestId,
            #[serde(rename = "method")]
            _method: IgnoredAny,
        }
        Self {
            problem: if error.is_data() { "a field is missing or has the wrong type" } else { "invalid JSON" },
            column: error.column(),
            request: serde_json::from_str::<Request>(line).ok().map(|request| request.id),
        }
    }
}

impl<'a> Incoming<'a> {
    /// Decodes one line.
    ///
    /// # Errors
    ///
    /// If the line is not JSON, is not a JSON-RPC message, or is a tool call or a delta that lacks a field.
    pub fn decode(line: &'a str) -> Result<Self, DecodeError> {
        let mut json = serde_json::Deserializer::from_str(line);
        let decoded = json.deserialize_map(Envelope(line)).and_then(|message| json.end().map(|()| message));
        decoded.map_err(|error| DecodeError::new(line, &error))
    }

    /// The thread that it is about. A response is about the thread that its id starts with, if it has such an id.
    pub(crate) fn thread_id(&self) -> Option<&str> {
        match self {
            Self::Response { id: RequestId::Text(id), .. } => id.rsplit_once('/').map(|(thread_id, _)| thread_id),
            Self::Response { .. } => None,
            Self::ToolCall(_, call) => Some(call.thread_id()),
            Self::Delta(_, delta) => Some(&delta.thread_id),
            Self::Request(_, notice) | Self::Notification(notice) => notice.thread_id.as_deref(),
        }
    }

    pub(crate) fn turn_id(&self) -> Option<&str> {
        match self {
            Self::Response { .. } => None,
            Self::ToolCall(_, call) => Some(call.turn_id()),
            Self::Delta(_, delta) => Some(&delta.turn_id),
            Self::Request(_, notice) | Self::Notification(notice) => notice.turn_id.as_deref(),
        }
    }
}

/// `Cow<str>` borrows only as a struct field.
#[derive(Deserialize)]
struct Borrowed<'a>(#[serde(borrow)] Cow<'a, str>);

enum Params<'a> {
    ToolCall(ToolCallRequest<'a>),
    Delta(DeltaKind, Delta<'a>),
    Other(Option<Address<'a>>),
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Address<'a> {
    #[serde(borrow)]
    thread_id: Option<Borrowed<'a>>,
    #[serde(borrow)]
    turn_id: Option<Borrowed<'a>>,
}

/// Reads `params` as the type that this method gives it.
struct ParamsOf<'m>(&'m str);

impl<'de> DeserializeSeed<'de> for ParamsOf<'_> {
    type Value = Params<'de>;

    fn deserialize<D: Deserializer<'de>>(self, params: D) -> Result<Params<'de>, D::Error> {
        Ok(match self.0 {
            super::TOOL_CALL => Params::ToolCall(Deserialize::deserialize(params)?),
            "item/agentMessage/delta" => Params::Delta(DeltaKind::Text, Deserialize::deserialize(params)?),
            "item/reasoning/summaryTextDelta" | "item/reasoning/textDelta" => {
                Params::Delta(DeltaKind::Reasoning, Deserialize::deserialize(params)?)
            }
            _ => Params::Other(Deserialize::deserialize(params)?),
        })
    }
}

/// Reads this line.
struct Envelope<'a>(&'a str);

impl<'de> Visitor<'de> for Envelope<'de> {
    type Value = Incoming<'de>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON-RPC message")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Incoming<'de>, A::Error> {
        #[derive(Deserialize)]
        #[serde(field_identifier, rename_all = "lowercase")]
        enum Key {
            Id,
            Method,
            Params,
            Result,
            Error,
            #[serde(other)]
            Other,
        }

        let (mut id, mut method, mut params, mut result) = (None, None::<Cow<'de, str>>, None, None);
        // Codex writes `method` first. Parameters that come before it wait here until their type is known.
        let mut early = RawValue::NULL;
        while let Some(key) = map.next_key()? {
            match (key, &method) {
                (Key::Id, _) => id = map.next_value()?,
                (Key::Method, None) => method = Some(map.next_value::<Borrowed<'de>>()?.0),
                (Key::Method, Some(_)) => return Err(de::Error::duplicate_field("method")),
                (Key::Params, Some(method)) => params = Some(map.next_value_seed(ParamsOf(method))?),
                (Key::Params, None) => early = map.next_value()?,
                (Key::Result, _) => result = Some(Ok(map.next_value()?)),
                (Key::Error, _) => result = map.next_value::<Option<RpcError>>()?.map(Err).or(result),
                (Key::Other, _) => drop(map.next_value::<IgnoredAny>()?),
            }
        }

        let Some(method) = method else {
            let (id, result) = id.zip(result).ok_or_else(|| de::Error::missing_field("method"))?;
            return Ok(Incoming::Response { id, result });
        };
        let params = match params {
            Some(params) => params,
            None => ParamsOf(&method).deserialize(early).map_err(de::Error::custom)?,
        };
        let notice = |address: Option<Address<'de>>| {
            let Address { thread_id, turn_id } = address.unwrap_or_default();
            Notice { method, thread_id: thread_id.map(|id| id.0), turn_id: turn_id.map(|id| id.0), line: self.0 }
        };
        match (id, params) {
            (Some(id), Params::ToolCall(call)) => Ok(Incoming::ToolCall(id, call)),
            (Some(id), Params::Other(address)) => Ok(Incoming::Request(id, notice(address))),
            (None, Params::Delta(kind, delta)) => Ok(Incoming::Delta(kind, delta)),
            (None, Params::Other(address)) => Ok(Incoming::Notification(notice(address))),
            (None, Params::ToolCall(_)) => Err(de::Error::missing_field("id")),
            (Some(_), Params::Delta(..)) => Err(de::Error::custom("a delta is not a request")),
        }
    }
}
