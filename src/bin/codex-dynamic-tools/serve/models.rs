//! Codex's models, in the shape of Harness's model entries.

use codex_dynamic_tools::provider::{Error, Model, Provider};
use serde_json::{Value, json};

/// Has Harness append a changed system prompt. It would otherwise rewrite the first message, at the cost of the thread.
const SYSTEM_PROMPT_UPDATE: &str = "in-history";

pub async fn list(provider: &Provider) -> Result<Value, Error> {
    Ok(provider.models().await?.iter().filter(|model| !model.hidden || model.is_default).map(entry).collect())
}

/// Any id can be used, since another model provider may know models that Codex does not.
pub async fn resolve(provider: &Provider, id: &str) -> Result<Value, Error> {
    let mut resolved = provider.model(Some(id)).await?.map_or_else(|| json!({}), entry);
    if resolved["id"] != id {
        resolved["id"] = id.into();
        resolved["name"] = id.into();
    }
    resolved["systemPromptUpdate"] = SYSTEM_PROMPT_UPDATE.into();
    Ok(resolved)
}

fn entry(model: &Model) -> Value {
    let mut entry = json!({ "id": model.id, "name": model.name });
    if !model.description.is_empty() {
        entry["description"] = json!(model.description);
    }
    if !model.input_modalities.is_empty() {
        // Only these two can be carried to the model.
        entry["inputModalities"] =
            model.input_modalities.iter().filter(|kind| ["text", "image"].contains(&kind.as_str())).cloned().collect();
    }
    if let Some(window) = model.context_window {
        entry["context"] = json!({ "contextWindow": window });
    }
    if !model.service_tiers.is_empty() {
        entry["serviceTiers"] = json!(model.service_tiers);
    }
    if !model.efforts.is_empty() {
        let efforts: Vec<_> = model.efforts.iter().map(|effort| json!({ "id": effort, "name": effort })).collect();
        entry["reasoning"] = json!({ "efforts": efforts });
        if let Some(default) = model.default_effort.as_ref().filter(|default| model.efforts.contains(default)) {
            entry["reasoning"]["defaultEffort"] = json!(default);
        }
    }
    entry
}
