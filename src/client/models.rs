//! The models that Codex offers.

use std::process::Stdio;

use serde::Deserialize;
use serde_json::json;
use tokio::io::AsyncReadExt;

use super::{Config, Connection, Error, process::Process, settings::UserConfig};
use crate::catalog::{Abilities, ToolMode};

/// A model, as Codex describes it.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Model {
    /// What a [`Request`](crate::provider::Request) names.
    pub id: String,
    /// Its name for people.
    pub name: String,
    /// What it is good for.
    pub description: String,
    /// Whether a request without a model gets this one.
    pub is_default: bool,
    /// Whether Codex keeps it out of its own picker.
    pub hidden: bool,
    /// The reasoning efforts that it takes.
    pub efforts: Vec<String>,
    /// The effort that it uses unless told otherwise.
    pub default_effort: Option<String>,
    /// Such as `text` and `image`.
    pub input_modalities: Vec<String>,
    /// Its context window in tokens, if Codex knows it.
    pub context_window: Option<u64>,
    /// How it can reach tools.
    pub abilities: Abilities,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page {
    data: Vec<Listed>,
    next_cursor: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Listed {
    model: String,
    display_name: String,
    description: String,
    is_default: bool,
    hidden: bool,
    supported_reasoning_efforts: Vec<Effort>,
    default_reasoning_effort: Option<String>,
    input_modalities: Vec<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Effort {
    reasoning_effort: String,
}

/// What `model/list` leaves out, and `codex debug models` prints.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Details {
    slug: String,
    context_window: Option<u64>,
    max_context_window: Option<u64>,
    tool_mode: Option<String>,
    supports_search_tool: bool,
}

pub(crate) async fn list_models(connection: &Connection, config: &Config) -> Result<Vec<Model>, Error> {
    let (listed, user, details) = tokio::join!(pages(connection), UserConfig::read(connection, None), details(config));
    let (mut listed, user) = (listed?, user?);
    let details = details.unwrap_or_else(|| {
        tracing::warn!(
            "`codex debug models` failed, so context windows are unknown and every tool is a plain function"
        );
        Vec::new()
    });
    // The user may have made a model the default that Codex does not list, as with another model provider.
    if let Some(id) = user.model.as_ref().filter(|&id| listed.iter().all(|listed| listed.model != *id)) {
        listed.insert(0, Listed { model: id.clone(), display_name: id.clone(), ..Listed::default() });
    }

    let unknown = Details::default();
    let model = |listed: Listed| {
        let details = closest(&details, |details| &details.slug, &listed.model).unwrap_or(&unknown);
        let tool_mode = match details.tool_mode.as_deref() {
            Some("code_mode_only") => ToolMode::CodeModeOnly,
            Some("code_mode") => ToolMode::CodeMode,
            _ => ToolMode::Direct,
        };
        let chosen_window =
            user.model_context_window.map(|window| window.min(details.max_context_window.unwrap_or(window)));
        Model {
            is_default: user.model.as_ref().map_or(listed.is_default, |id| *id == listed.model),
            id: listed.model,
            name: listed.display_name,
            description: listed.description,
            hidden: listed.hidden,
            efforts: listed.supported_reasoning_efforts.into_iter().map(|effort| effort.reasoning_effort).collect(),
            default_effort: listed.default_reasoning_effort,
            input_modalities: listed.input_modalities,
            context_window: chosen_window.or(details.context_window),
            abilities: Abilities::new(tool_mode, details.supports_search_tool),
        }
    };
    Ok(listed.into_iter().map(model).collect())
}

/// The model whose abilities Codex assumes for `id`.
pub(crate) fn find_model<'a>(models: &'a [Model], id: &str) -> Option<&'a Model> {
    closest(models, |model| &model.id, id)
}

pub(crate) fn default_of(models: &[Model]) -> Option<&Model> {
    models.iter().find(|model| model.is_default)
}

/// Codex takes an unlisted id for the longest listed one that it starts with, also after a prefix such as `openai/`.
fn closest<'a, T>(known: &'a [T], id_of: impl Fn(&T) -> &String, id: &str) -> Option<&'a T> {
    let longest =
        |id: &str| known.iter().filter(|&item| id.starts_with(id_of(item))).max_by_key(|&item| id_of(item).len());
    longest(id).or_else(|| longest(id.split_once('/')?.1))
}

async fn pages(connection: &Connection) -> Result<Vec<Listed>, Error> {
    let (mut listed, mut cursor) = (Vec::new(), None);
    loop {
        let page: Page = connection.request("model/list", &json!({ "includeHidden": true, "cursor": cursor })).await?;
        listed.extend(page.data);
        if page.next_cursor.is_none() || page.next_cursor == cursor {
            return Ok(listed);
        }
        cursor = page.next_cursor;
    }
}

async fn details(config: &Config) -> Option<Vec<Details>> {
    #[derive(Deserialize)]
    struct Printed {
        models: Vec<Details>,
    }
    let mut process = Process::spawn(config, &["debug", "models"], Stdio::piped()).ok()?;
    let (mut stdout, mut printed) = (process.child.stdout.take()?, Vec::new());
    let read = tokio::time::timeout(config.request_timeout, stdout.read_to_end(&mut printed)).await;
    process.reap().await;
    read.ok()?.ok()?;
    serde_json::from_slice::<Printed>(&printed).ok().map(|printed| printed.models)
}
