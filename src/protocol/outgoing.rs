//! Encodes the lines that we write.

use serde::Serialize;
use serde_json::{json, value::RawValue};

use super::{PRIVATE_KEYS, RequestId};

const ALWAYS_JSON: &str = "the crate's wire types have string keys and infallible `Serialize` impls";

/// One JSON line, without its line ending.
pub(crate) fn to_line(message: &impl Serialize) -> String {
    serde_json::to_string(message).expect(ALWAYS_JSON)
}

/// JSON that is encoded once and then copied into lines as it is.
pub(crate) fn raw(value: &impl Serialize) -> Box<RawValue> {
    // serde_json refuses raw JSON with one of its private keys in it, and a model can write any key.
    let renamed = |_| RawValue::from_string(to_line(value).replace(PRIVATE_KEYS, &PRIVATE_KEYS.replace('$', "_")));
    serde_json::value::to_raw_value(value).or_else(renamed).expect(ALWAYS_JSON)
}

pub(crate) fn result_line(id: &RequestId, result: impl Serialize) -> String {
    sized_result_line(id, result, 0)
}

/// For a result with `bytes` of text in it. Growing into a large one would double the memory that it needs.
pub(crate) fn sized_result_line(id: &RequestId, result: impl Serialize, bytes: usize) -> String {
    #[derive(Serialize)]
    struct Response<'a, T> {
        id: &'a RequestId,
        result: T,
    }
    let mut line = Vec::with_capacity(128 + bytes + bytes / 8);
    serde_json::to_writer(&mut line, &Response { id, result }).expect(ALWAYS_JSON);
    String::from_utf8(line).expect(ALWAYS_JSON)
}

pub(crate) fn error_line(id: &RequestId, message: &str) -> String {
    const METHOD_NOT_FOUND: i64 = -32601;
    to_line(&json!({ "id": id, "error": { "code": METHOD_NOT_FOUND, "message": message } }))
}
