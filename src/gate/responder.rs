//! The one reply to a callback.

use std::borrow::Cow;

use serde::Serialize;
use serde_json::json;

use super::Refusal;
use crate::{
    content::{Images, Output, Part, ToolResult},
    protocol::{RequestId, error_line, result_line, sized_result_line},
};

/// Makes the reply line for one callback, and is used up by it. Lines come without their line ending.
#[derive(Debug)]
#[must_use = "Codex waits for the reply"]
pub struct Responder {
    id: RequestId,
    /// Whether a script is waiting, on a Codex that can give it an object or tell it of a failure.
    structured: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Reply<'a> {
    content_items: Vec<Item<'a>>,
    success: bool,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "camelCase", rename_all_fields = "camelCase")]
enum Item<'a> {
    InputText { text: Cow<'a, str> },
    InputImage { image_url: &'a str },
}

impl Responder {
    pub(super) fn new(id: RequestId, structured: bool) -> Self {
        Self { id, structured }
    }

    /// The reply that gives Codex a result.
    pub fn result(self, result: &ToolResult) -> String {
        self.output(&result.output, None)
    }

    /// The reply to a refused call: words for the model if the call was the host's, or else a JSON-RPC error.
    pub fn refusal(self, refusal: &Refusal) -> String {
        if refusal.in_words {
            self.output(&Output::failure(refusal), None)
        } else {
            error_line(&self.id, &refusal.to_string())
        }
    }

    pub(crate) fn output(self, output: &Output, images: Option<&Images>) -> String {
        let parts = output.parts(images);
        let success = !output.failed && output.oversize().is_none();
        // Neither structured form can carry an image.
        if self.structured && parts.iter().all(|part| matches!(part, Part::Text(_))) {
            if !success {
                let message = output.oversize().unwrap_or_else(|| output.text());
                return result_line(&self.id, json!({ "errorMessage": message, "success": false }));
            }
            if let Some(value) = &output.structured {
                return result_line(&self.id, json!({ "structuredContent": value, "success": true }));
            }
        }
        let bytes = parts
            .iter()
            .map(|part| match part {
                Part::Text(text) => text.len(),
                Part::ImageUrl(url) => url.len(),
            })
            .sum();
        let items = parts.into_iter().map(|part| match part {
            Part::Text(text) => Item::InputText { text },
            Part::ImageUrl(image_url) => Item::InputImage { image_url },
        });
        sized_result_line(&self.id, Reply { content_items: items.collect(), success }, bytes)
    }
}
