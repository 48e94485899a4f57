//! What a tool returns, and how the model reads it.

use std::{borrow::Cow, error::Error, fmt};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Image, Images};

/// One piece of a user message or of a tool's output.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum Content {
    /// Plain text.
    Text(String),
    /// An image.
    Image(Image),
}

impl From<String> for Content {
    fn from(text: String) -> Self {
        Self::Text(text)
    }
}

impl From<&str> for Content {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}

impl From<Image> for Content {
    fn from(image: Image) -> Self {
        Self::Image(image)
    }
}

/// [`Content`] as it goes to Codex.
pub(crate) enum Part<'a> {
    Text(Cow<'a, str>),
    ImageUrl(&'a str),
}

impl Content {
    pub(crate) fn part<'a>(&'a self, images: Option<&'a Images>) -> Part<'a> {
        match self {
            Self::Text(text) => Part::Text(text.into()),
            Self::Image(image) => match image.resolve(images) {
                Ok(url) => Part::ImageUrl(url),
                Err(cause) => Part::Text(missing_image_note(&cause).into()),
            },
        }
    }

    /// The note that the model reads in place of an image.
    #[cfg(feature = "runtime")]
    pub(crate) fn missing_image(cause: &dyn fmt::Display) -> Self {
        Self::Text(missing_image_note(cause))
    }

    fn as_text(&self) -> Option<&str> {
        match self {
            Self::Text(text) => Some(text),
            Self::Image(_) => None,
        }
    }
}

fn missing_image_note(cause: &dyn fmt::Display) -> String {
    format!("[An image was left out here: {cause}.]")
}

/// Any error, so that a handler can use `?`. The model is told its message and its causes.
pub type ToolError = Box<dyn Error + Send + Sync>;

/// What a tool returned: text, JSON, images, or a failure.
///
/// A handler can return anything that converts into one: a string, a [`Value`], an [`Image`], a `Vec` of [`Content`],
/// or a `Result` of those.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Output {
    /// What the model reads.
    pub content: Vec<Content>,
    /// What a Code Mode script gets in place of the text, where Codex offers that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub structured: Option<Value>,
    /// Whether the tool failed. The model is told so in words, because Codex shows it no flag.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub failed: bool,
}

impl Output {
    /// A value as JSON: text for the model, and an object for a script. A value that has no JSON form is a failure.
    pub fn json(value: impl Serialize) -> Self {
        serde_json::to_value(value).into()
    }

    /// A failure, with a cause that the model can act on.
    pub fn failure(cause: impl fmt::Display) -> Self {
        Self { failed: true, ..cause.to_string().into() }
    }

    /// The text pieces, joined by line breaks.
    pub fn text(&self) -> String {
        self.content.iter().filter_map(Content::as_text).collect::<Vec<_>>().join("\n")
    }

    pub(crate) fn failure_text(cause: &str) -> String {
        format!("Tool call failed: {cause}")
    }

    /// Why the text is too long to send, if it is.
    pub(crate) fn oversize(&self, limit: usize) -> Option<String> {
        let size: usize = self.content.iter().filter_map(Content::as_text).map(str::len).sum();
        (size > limit)
            .then(|| format!("The tool ran, but its result has {size} bytes of text and the limit is {limit}."))
    }

    pub(crate) fn is_success_within(&self, limit: usize) -> bool {
        !self.failed && self.oversize(limit).is_none()
    }

    /// What the model reads. A reply to a callback and a rebuilt history both come from here, so they agree.
    pub(crate) fn parts<'a>(&'a self, images: Option<&'a Images>, limit: usize) -> Vec<Part<'a>> {
        if let Some(refusal) = self.oversize(limit) {
            return vec![Part::Text(refusal.into())];
        }
        let shown = self.content.iter().filter(|content| content.as_text() != Some(""));
        let mut parts: Vec<_> = shown.map(|content| content.part(images)).collect();
        match parts.first_mut() {
            Some(Part::Text(text)) if self.failed => *text = Self::failure_text(text).into(),
            _ if self.failed => parts.insert(0, Part::Text("Tool call failed.".into())),
            None => parts.push(Part::Text("(no output)".into())),
            Some(_) => {}
        }
        parts
    }
}

impl From<Vec<Content>> for Output {
    fn from(content: Vec<Content>) -> Self {
        Self { content, structured: None, failed: false }
    }
}

impl From<String> for Output {
    fn from(text: String) -> Self {
        vec![Content::Text(text)].into()
    }
}

impl From<&str> for Output {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

impl From<Image> for Output {
    fn from(image: Image) -> Self {
        vec![Content::Image(image)].into()
    }
}

impl From<Value> for Output {
    fn from(value: Value) -> Self {
        let text = value.to_string();
        Self { structured: Some(value).filter(|value| !value.is_null()), ..text.into() }
    }
}

impl From<()> for Output {
    fn from((): ()) -> Self {
        Self::default()
    }
}

/// An error becomes a failure that gives each of its causes too.
impl<T: Into<Output>, E: Into<ToolError>> From<Result<T, E>> for Output {
    fn from(result: Result<T, E>) -> Self {
        result.map_err(E::into).map_or_else(|error| Self::failure(with_causes(&*error)), Into::into)
    }
}

fn with_causes(error: &dyn Error) -> String {
    let causes = std::iter::successors(error.source(), |&cause| cause.source()).map(ToString::to_string);
    // Many errors quote their cause already.
    causes.fold(error.to_string(), |text, cause| if text.ends_with(&cause) { text } else { format!("{text}: {cause}") })
}
