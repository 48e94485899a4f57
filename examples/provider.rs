//! `cargo run --example provider --features testing`: a whole provider for a host with its own namespace and log format.

use std::error::Error;

use codex_dynamic_tools::{
    catalog::{Inventory, Mapping, ToolSpec},
    content::{ToolCall, ToolResult},
    history::{Block, Entry, Log, Message, ReplayState},
    provider::{Event, Provider, Request},
    testing::{Reply, TestKit},
};
use serde_json::{Value, json};

/// The host's own record of a session. It knows only the host's tool names.
enum Line {
    Prompt(String),
    Model { text: String, calls: Vec<[String; 3]>, replay: Option<ReplayState> },
    Tool { id: String, name: String, output: String },
}

fn to_entry(line: &Line, mapping: &Mapping) -> Entry {
    match line {
        Line::Prompt(text) => Entry::user(text),
        Line::Model { text, calls, replay } => {
            let calls =
                calls.iter().map(|[id, name, args]| Block::Call(ToolCall::new(id, mapping.identify(name), args)));
            Message::new([Block::Text(text.clone())].into_iter().chain(calls).collect(), replay.clone()).into()
        }
        Line::Tool { id, name, output } => ToolResult::new(id, mapping.identify(name), output.as_str()).into(),
    }
}

/// The host runs its own tools, under its own names and with its own checks.
fn run_tool(name: &str, arguments: &Value) -> String {
    match (name, arguments["title"].as_str()) {
        ("notes.read", Some(title)) => format!("{title}: milk, eggs"),
        _ => "There is no such note.".to_owned(),
    }
}

async fn turn(provider: &Provider, tools: &Inventory, lines: &mut Vec<Line>) -> Result<(), Box<dyn Error>> {
    loop {
        let log: Log = lines.iter().map(|line| to_entry(line, tools.mapping())).collect();
        let mut step = provider.step(Request::builder().session("demo").log(&log).tools(tools).build());
        while let Some(event) = step.next().await {
            match event {
                Event::Started(lease) => println!("[thread {lease}]"),
                Event::Block(Block::Text(text)) => println!("{text}"),
                Event::Action(action) => println!("[{}]", action.summary()),
                _ => {}
            }
        }
        let outcome = step.finish().await?;
        let message = outcome.message;
        let calls = message.calls().map(|call| [&*call.id, call.tool.host_name(), &call.arguments].map(str::to_owned));
        lines.push(Line::Model { text: message.text(), calls: calls.collect(), replay: message.replay });
        if outcome.calls.is_empty() {
            return Ok(());
        }
        for call in outcome.calls {
            let (id, name) = (call.id().to_owned(), call.tool().host_name().to_owned());
            println!("[running {name}, which the model calls {}]", call.tool());
            lines.push(Line::Tool { output: run_tool(&name, call.arguments()), id, name });
        }
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let schema = json!({ "type": "object", "properties": { "title": { "type": "string" } }, "required": ["title"] });
    let tools = Inventory::new([ToolSpec::new("notes.read", "Reads a note.", schema)])
        .with_mapping(Mapping::new("notebook", "notebook_skill")?);

    // With your own Codex, use `Config::default()` in place of the kit.
    let kit = TestKit::start().await?;
    let read = Reply::new().call_tool(&tools.mapping().identify("notes.read"), json!({ "title": "Shopping" }));
    kit.model.script([read, Reply::new().say("Milk and eggs."), Reply::new().say("Two things.")]);

    let mut lines = vec![Line::Prompt("What is on my shopping list?".into())];
    turn(&Provider::start(kit.config()).await?, &tools, &mut lines).await?;

    // Another provider, as after a restart, goes on from the host's lines alone.
    lines.push(Line::Prompt("How many things is that?".into()));
    turn(&Provider::start(kit.config()).await?, &tools, &mut lines).await
}
