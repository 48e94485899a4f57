//! One Harness message as log entries. Blocks and sources are open sets, so whatever is unknown is skipped.

use serde::Deserialize;
use serde_json::Value;

use super::Failure;
use crate::{
    catalog::{Mapping, Skill, SkillCatalog, ToolIdentity},
    content::{Content, Image, Output, ToolCall, ToolResult},
    history::{Block, Entry, Log, Message},
    protocol::raw,
};

pub(super) fn append(mut message: Value, mapping: &Mapping, log: &mut Log) -> Result<(), Failure> {
    let role = string(&mut message, "role")?;
    if role == "tool" {
        let result = result(message, mapping, log)?;
        log.push(result);
        return Ok(());
    }

    let (blocks, mut source) = (blocks(&mut message)?, take(&mut message, "source"));
    match &*role {
        "assistant" => {
            let blocks = blocks.into_iter().filter_map(|block| assistant_block(block, mapping).transpose());
            let replay = source.pointer("/replayState/response").map(|state| raw(state).into());
            log.push(Message::new(blocks.collect::<Result<_, _>>()?, replay));
        }
        // A tool update is a developer message with no text. The request's tool list already says what it does.
        "system" | "developer" => log.extend(Some(text(blocks)?).filter(|text| !text.is_empty()).map(Entry::System)),
        "user" if source["kind"] == "skill-catalog" => {
            let entries = Vec::<Skill>::deserialize(take(&mut source, "entries"));
            let entries =
                entries.map_err(|_| Failure::invalid("a skill catalog needs `entries`, each with a `name`"))?;
            log.push(SkillCatalog::with_text(entries, text(blocks)?));
        }
        "user" => {
            // Before Harness 0.2, a result is a block of a user message.
            let (results, rest): (Vec<_>, _) = blocks.into_iter().partition(|block| block["type"] == "tool-result");
            for block in results {
                let result = result(block, mapping, log)?;
                log.push(result);
            }
            log.extend(Some(content(rest)?).filter(|content| !content.is_empty()).map(Entry::User));
        }
        _ => return Err(Failure::invalid("its `role` must be system, developer, user, assistant or tool")),
    }
    Ok(())
}

fn take(object: &mut Value, field: &str) -> Value {
    object.get_mut(field).map(Value::take).unwrap_or_default()
}

fn string(object: &mut Value, field: &str) -> Result<String, Failure> {
    match take(object, field) {
        Value::String(text) => Ok(text),
        _ => Err(Failure::invalid(format!("`{field}` must be a string"))),
    }
}

fn blocks(object: &mut Value) -> Result<Vec<Value>, Failure> {
    match take(object, "content") {
        Value::Array(blocks) => Ok(blocks),
        _ => Err(Failure::invalid("`content` must be a list of blocks")),
    }
}

/// Reasoning is left out: it is never sent to the model, and our own lines about Codex's actions are among it.
fn assistant_block(mut block: Value, mapping: &Mapping) -> Result<Option<Block>, Failure> {
    Ok(match block["type"].as_str() {
        Some("text") => Some(Block::Text(string(&mut block, "text")?)),
        Some("tool-call") => {
            let arguments = match take(&mut block, "arguments") {
                Value::String(text) => text,
                Value::Null => String::new(),
                parsed => parsed.to_string(),
            };
            Some(Block::Call(ToolCall::new(
                string(&mut block, "id")?,
                mapping.identify(&string(&mut block, "name")?),
                arguments,
            )))
        }
        _ => None,
    })
}

fn text(blocks: Vec<Value>) -> Result<String, Failure> {
    Ok(Output::from(content(blocks)?).text())
}

fn content(blocks: Vec<Value>) -> Result<Vec<Content>, Failure> {
    let piece = |mut block: Value| match block["type"].as_str() {
        Some("text") => Some(string(&mut block, "text").map(Content::Text)),
        Some("image") => Some(image(&block)),
        _ => None,
    };
    blocks.into_iter().filter_map(piece).collect()
}

/// A reference becomes a stored image whose id is the reference's JSON, so that it can be handed back as it came.
fn image(block: &Value) -> Result<Content, Failure> {
    let attachment = &block["attachment"];
    if block["offloaded"] == true {
        return Ok(format!(
            "[An image was removed here to save space: {}]",
            attachment.get("name").unwrap_or(&"unnamed".into())
        )
        .into());
    }
    match attachment["data"].as_str() {
        Some(data) => Image::from_base64(data)
            .map(Content::Image)
            .map_err(|error| Failure::new("UNSUPPORTED_CONTENT", error.to_string())),
        None if attachment.is_object() => Ok(Image::stored(attachment.to_string()).into()),
        None => Err(Failure::invalid("an image block needs an `attachment`")),
    }
}

fn result(mut holder: Value, mapping: &Mapping, log: &Log) -> Result<ToolResult, Failure> {
    let id = string(&mut holder, "toolCallId")?;
    let mut output = Output::from(content(blocks(&mut holder)?)?);
    output.failed = holder["isError"] == true;
    let tool = tool_of(&id, log).unwrap_or_else(|| mapping.identify("unknown_tool"));
    Ok(ToolResult::new(id, tool, output))
}

/// A Harness result names only its call. Results come in the calls' order, which tells apart two calls with one id.
fn tool_of(call_id: &str, log: &Log) -> Option<ToolIdentity> {
    let mut answered = 0;
    for entry in log.iter().rev() {
        match entry {
            Entry::Result(result) if result.id == call_id => answered += 1,
            Entry::Assistant(message) => {
                return message
                    .calls()
                    .filter(|call| call.id == call_id)
                    .take(answered + 1)
                    .last()
                    .map(|call| call.tool.clone());
            }
            _ => {}
        }
    }
    None
}
