//! One thread of a Codex that is made of choices, and of a service that refuses reasoning which led to nothing.

use std::collections::{BTreeMap, VecDeque};

use serde_json::{Value, json};

use super::Choices;

/// Text that only an abandoned attempt has.
pub const HALF: &str = "Half a sent";

#[derive(Default)]
pub struct Peer {
    pub id: String,
    /// The lines that are on their way here, and those that are on their way to the machine.
    pub inbox: VecDeque<Value>,
    pub outbox: VecDeque<String>,
    pub history: Vec<Value>,
    /// The history at the start of each turn.
    pub histories_at_start: Vec<Vec<Value>>,
    /// For each callback, its call id and the replies that it got.
    pub callbacks: BTreeMap<u64, (String, Vec<Value>)>,
    turn: Option<Turn>,
    serial: u64,
}

struct Turn {
    id: String,
    response: Response,
    /// The calls of the response, in its order.
    calls: VecDeque<Pending>,
    /// What was injected during the turn. It follows the outputs.
    injected: Vec<Value>,
}

#[derive(PartialEq, Clone, Copy)]
enum Response {
    Asked,
    Open { items: usize },
    Complete,
    Dropped,
}

struct Pending {
    item: Value,
    asks: Vec<Ask>,
    /// Set once the call needs no more replies.
    output: Option<String>,
}

struct Ask {
    call_id: String,
    state: AskState,
}

#[derive(PartialEq)]
enum AskState {
    Unsent,
    Sent(u64),
    Replied(String),
}

impl Peer {
    pub fn new(id: String) -> Self {
        Self { id, ..Self::default() }
    }

    fn fresh(&mut self, prefix: &str) -> String {
        self.serial += 1;
        format!("{prefix}_{}_{}", self.id, self.serial)
    }

    fn notify(&mut self, method: &str, mut params: Value) {
        params["threadId"] = self.id.clone().into();
        params["turnId"] = self.turn.as_ref().map_or("auto", |turn| &turn.id).into();
        self.outbox.push_back(json!({ "method": method, "params": params }).to_string());
    }

    fn record(&mut self, item: Value) {
        self.notify("rawResponseItem/completed", json!({ "item": item }));
        self.history.push(item);
    }

    /// Acts on the next line from the machine.
    pub fn read(&mut self) {
        let Some(line) = self.inbox.pop_front() else { return };
        let Some(method) = line["method"].as_str() else { return self.on_reply(&line) };
        self.outbox.push_back(json!({ "id": line["id"], "result": {} }).to_string());
        match method {
            "thread/inject_items" => {
                let items = line["params"]["items"].as_array().unwrap().clone();
                match &mut self.turn {
                    Some(turn) => turn.injected.extend(items),
                    None => items.into_iter().for_each(|item| self.record(item)),
                }
            }
            "turn/start" => {
                assert!(self.turn.is_none(), "a turn was started during another");
                self.histories_at_start.push(self.history.clone());
                let id = self.fresh("turn");
                let status = json!({ "turn": { "id": id, "status": "inProgress" } });
                self.turn = Some(Turn { id, response: Response::Asked, calls: VecDeque::new(), injected: Vec::new() });
                self.notify("turn/started", status);
            }
            "turn/interrupt" if self.turn.as_ref().is_some_and(|turn| line["params"]["turnId"] == turn.id) => {
                for call in std::mem::take(&mut self.turn.as_mut().unwrap().calls) {
                    self.record_output(&call.item, call.output.unwrap_or_else(|| "aborted by user".to_owned()));
                }
                self.end_turn("interrupted", Value::Null);
            }
            _ => {}
        }
    }

    fn on_reply(&mut self, line: &Value) {
        let id = line["id"].as_u64().unwrap();
        let (call_id, replies) = self.callbacks.get_mut(&id).expect("a reply to no callback");
        replies.push(line.clone());
        let item = json!({ "type": "dynamicToolCall", "id": call_id, "status": "completed" });

        let text = line["result"]["contentItems"][0]["text"].as_str().unwrap_or("the call failed");
        let mut asks = self.turn.iter_mut().flat_map(|turn| &mut turn.calls).flat_map(|call| &mut call.asks);
        if let Some(ask) = asks.find(|ask| ask.state == AskState::Sent(id)) {
            ask.state = AskState::Replied(text.to_owned());
            self.notify("item/completed", json!({ "item": item }));
        }
    }

    /// Sends one of the callbacks that are due, in any order.
    pub fn call_back(&mut self, choices: &mut Choices<'_>) {
        let Some(turn) = &mut self.turn else { return };
        let asks =
            turn.calls.iter_mut().flat_map(|Pending { item, asks, .. }| asks.iter_mut().map(|ask| (&*item, ask)));
        let mut due: Vec<_> = asks.filter(|(_, ask)| ask.state == AskState::Unsent).collect();
        if due.is_empty() {
            return;
        }
        let (item, ask) = due.swap_remove(choices.below(due.len()));
        let id = self.callbacks.len() as u64;
        ask.state = AskState::Sent(id);
        self.callbacks.insert(id, (ask.call_id.clone(), Vec::new()));
        let (tool, arguments) = match item["arguments"].as_str() {
            Some(arguments) => (item["name"].clone(), serde_json::from_str(arguments).unwrap()),
            None => (json!("read"), json!({})),
        };
        let params = json!({
            "threadId": self.id, "turnId": turn.id, "callId": ask.call_id,
            "namespace": "deepseek_harness", "tool": tool, "arguments": arguments,
        });
        self.outbox.push_back(json!({ "method": "item/tool/call", "id": id, "params": params }).to_string());
    }

    /// A script ends without waiting for its calls.
    pub fn give_up(&mut self) {
        let mut calls = self.turn.iter_mut().flat_map(|turn| &mut turn.calls);
        let Some(script) = calls.find(|call| call.item["name"] == "exec" && call.output.is_none()) else { return };
        script.output = Some(script_output(&script.asks));
        for ask in std::mem::take(&mut script.asks) {
            if matches!(ask.state, AskState::Sent(_)) {
                let item = json!({ "type": "dynamicToolCall", "id": ask.call_id, "status": "failed" });
                self.notify("item/completed", json!({ "item": item }));
            }
        }
    }

    /// The stream breaks, perhaps in the middle of a sentence.
    pub fn drop_stream(&mut self, choices: &mut Choices<'_>) {
        if !self.turn.as_ref().is_some_and(|turn| matches!(turn.response, Response::Open { .. })) {
            return;
        }
        if choices.below(2) == 0 {
            self.begin_message(HALF);
        }
        self.turn.as_mut().unwrap().response = Response::Dropped;
    }

    /// The model writes its next item, or Codex does what follows a response.
    pub fn advance(&mut self, choices: &mut Choices<'_>) {
        let Some(turn) = &mut self.turn else { return };
        let ends_in_reasoning = self.history.last().is_some_and(|item| item["type"] == "reasoning");
        match turn.response {
            Response::Asked if has_dangling_reasoning(&self.history) => {
                let message = "Item 'rs' of type 'reasoning' was provided without its required following item.";
                self.end_turn("failed", json!({ "message": message, "codexErrorInfo": "badRequest" }));
            }
            Response::Asked if choices.below(12) == 11 => {
                self.end_turn("failed", json!({ "message": "Try later.", "codexErrorInfo": "serverOverloaded" }));
            }
            Response::Asked => turn.response = Response::Open { items: 0 },
            Response::Open { items } if items == 0 || ends_in_reasoning || items < 5 && choices.below(2) == 1 => {
                turn.response = Response::Open { items: items + 1 };
                self.write_item(choices);
            }
            Response::Open { .. } => {
                turn.response = Response::Complete;
                let is_answer = turn.calls.is_empty() && turn.injected.is_empty();
                let usage = json!({ "inputTokens": 9, "cachedInputTokens": 0, "outputTokens": 1 });
                self.notify("rawResponse/completed", json!({ "usage": usage }));
                if is_answer {
                    self.end_turn("completed", Value::Null);
                }
            }
            Response::Complete | Response::Dropped => self.after_response(),
        }
    }

    /// Outputs are recorded in the calls' order, and only then is the model asked again.
    fn after_response(&mut self) {
        let turn = self.turn.as_mut().unwrap();
        if let Some(call) = turn.calls.front_mut() {
            let has_replies = call.asks.iter().all(|ask| matches!(ask.state, AskState::Replied(_)));
            let output = match (call.output.take(), &call.asks[..]) {
                (Some(output), _) => output,
                (None, _) if !has_replies => return,
                (None, asks) if call.item["name"] == "exec" => script_output(asks),
                (None, [Ask { state: AskState::Replied(text), .. }]) => text.clone(),
                (None, _) => "unsupported call: gone".to_owned(),
            };
            let call = turn.calls.pop_front().unwrap();
            return self.record_output(&call.item, output);
        }
        if std::mem::replace(&mut turn.response, Response::Asked) == Response::Dropped {
            let error = json!({ "message": "Reconnecting... 2/5", "additionalDetails": "stream disconnected" });
            self.notify("error", json!({ "error": error, "willRetry": true }));
        } else {
            std::mem::take(&mut turn.injected).into_iter().for_each(|item| self.record(item));
        }
    }

    fn record_output(&mut self, call: &Value, output: String) {
        let kind = format!("{}_output", call["type"].as_str().unwrap());
        self.record(json!({ "type": kind, "call_id": call["call_id"], "output": output }));
    }

    fn end_turn(&mut self, status: &str, error: Value) {
        let id = self.turn.as_ref().unwrap().id.clone();
        self.notify("turn/completed", json!({ "turn": { "id": id, "status": status, "error": error } }));
        self.turn = None;
    }

    fn begin_message(&mut self, text: &str) -> String {
        let id = self.fresh("msg");
        self.notify("item/started", json!({ "item": { "type": "agentMessage", "id": id } }));
        self.notify("item/agentMessage/delta", json!({ "itemId": id, "delta": text }));
        id
    }

    fn write_item(&mut self, choices: &mut Choices<'_>) {
        let (id, call_id) = (self.fresh("fc"), self.fresh("call"));
        let function = |name: &str, arguments: &str| {
            json!({
                "type": "function_call", "id": id, "call_id": call_id,
                "namespace": "deepseek_harness", "name": name, "arguments": arguments,
            })
        };
        let (item, asked) = match choices.below(8) {
            0 | 1 => {
                let text = self.fresh("words");
                let content = json!([{ "type": "output_text", "text": text }]);
                let id = self.begin_message(&text);
                return self.record(json!({ "type": "message", "id": id, "role": "assistant", "content": content }));
            }
            2 => {
                let id = self.fresh("rs");
                self.notify("item/started", json!({ "item": { "type": "reasoning", "id": id } }));
                return self.record(json!({ "type": "reasoning", "id": id, "summary": [], "encrypted_content": id }));
            }
            3 | 4 => (function("read", "{}"), vec![call_id.clone()]),
            5 => (function("harness_skill", r#"{"name":"unlisted"}"#), vec![call_id.clone()]),
            6 => (function("gone", "{}"), Vec::new()),
            _ => {
                let script = json!({ "type": "custom_tool_call", "call_id": call_id, "name": "exec", "input": "…" });
                (script, (0..choices.below(3)).map(|_| self.fresh("exec")).collect())
            }
        };
        self.record(item.clone());
        let asks = asked.into_iter().map(|call_id| Ask { call_id, state: AskState::Unsent }).collect();
        self.turn.as_mut().unwrap().calls.push_back(Pending { item, asks, output: None });
    }
}

/// A script prints each result that it has.
fn script_output(asks: &[Ask]) -> String {
    let printed =
        asks.iter().filter_map(|ask| if let AskState::Replied(text) = &ask.state { Some(&**text) } else { None });
    ["Script completed"].into_iter().chain(printed).collect::<Vec<_>>().join("\n")
}

pub fn has_dangling_reasoning(history: &[Value]) -> bool {
    let is_from_model = |item: &Value| item["role"] != "user" && item.get("output").is_none();
    let mut reasoning = history.iter().enumerate().filter(|(_, item)| item["type"] == "reasoning");
    reasoning.any(|(position, _)| !history.get(position + 1).is_some_and(is_from_model))
}
