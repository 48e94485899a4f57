use std::{fs, io::Write, time::Duration};

pub use codex_dynamic_tools::{
    Conversation,
    catalog::*,
    content::*,
    history::*,
    provider::*,
    testing::{Meter, ModelRequest, Reply, SignIn, Sockets, TestKit},
    tools::*,
    trajectory::*,
};
pub use serde_json::{Value, json};

pub use crate::common::*;

pub const NAMESPACE: Option<&str> = Some("deepseek_harness");
pub const DIRECT_MODEL: &str = "gpt-5.5";
pub const CODE_MODE_MODEL: &str = "gpt-5.6-sol";

/// Each request of Codex's, the name of its response in Codex's schema, and what we must answer.
pub fn safe_answers() -> [(&'static str, &'static str, Value); 7] {
    let decline = || json!({ "decision": "decline" });
    let denied = || json!({ "decision": { "denied": { "rejection": "The host declined." } } });
    [
        ("item/commandExecution/requestApproval", "CommandExecutionRequestApprovalResponse", decline()),
        ("item/fileChange/requestApproval", "FileChangeRequestApprovalResponse", decline()),
        ("item/permissions/requestApproval", "PermissionsRequestApprovalResponse", json!({ "permissions": {} })),
        ("item/tool/requestUserInput", "ToolRequestUserInputResponse", json!({ "answers": {} })),
        ("mcpServer/elicitation/request", "McpServerElicitationRequestResponse", json!({ "action": "decline" })),
        ("execCommandApproval", "ExecCommandApprovalResponse", denied()),
        ("applyPatchApproval", "ApplyPatchApprovalResponse", denied()),
    ]
}

/// The hosted kit, or the custom provider if `TEST_KIT` is `custom`.
pub async fn kit() -> TestKit {
    let kit = if is_hosted() { TestKit::hosted().await } else { TestKit::start().await };
    kit.unwrap()
}

pub fn is_hosted() -> bool {
    std::env::var("TEST_KIT").as_deref() != Ok("custom")
}

/// A kit whose Codex sends a request again when its stream breaks. The hosted one always does.
pub async fn kit_with_retries() -> TestKit {
    with_stream_retries(kit().await)
}

pub fn with_stream_retries(kit: TestKit) -> TestKit {
    let file = kit.home().join("config.toml");
    let settings = fs::read_to_string(&file).unwrap().replace("stream_max_retries = 0", "stream_max_retries = 2");
    fs::write(file, settings).unwrap();
    kit
}

pub fn spec(name: &str) -> ToolSpec {
    ToolSpec::new(name, format!("Does {name}."), json!({ "type": "object" }))
}

pub fn exposed(exposure: Exposure) -> Policy {
    Policy::builder().exposure(exposure).build()
}

pub fn skills(names: &[&str]) -> SkillCatalog {
    SkillCatalog::new(names.iter().map(|name| Skill::new(*name, "A skill.")))
}

pub fn say(text: &str) -> Reply {
    Reply::new().say(text)
}

pub fn call(name: &str) -> Reply {
    Reply::new().call(name, json!({}))
}

/// A reply that may make several calls on any model, as a server other than OpenAI's may.
pub fn several() -> Reply {
    Reply::new().regardless()
}

pub fn append_config(kit: &TestKit, toml: &str) {
    writeln!(fs::OpenOptions::new().append(true).open(kit.home().join("config.toml")).unwrap(), "{toml}").unwrap();
}

/// Adds settings that belong to no table.
pub fn prepend_config(kit: &TestKit, toml: &str) {
    let file = kit.home().join("config.toml");
    fs::write(&file, format!("{toml}\n{}", fs::read_to_string(&file).unwrap())).unwrap();
}

/// Runs the kit's Codex behind a proxy that records the wire, and adds `declare` to every declaration.
pub fn proxied(kit: &TestKit, declare: Value) -> Config {
    let mut config = kit.config();
    let real = config.codex.replace(fixture("codex-proxy.py")).unwrap();
    config.env.push(("PROXY_CODEX".into(), real.into()));
    config.env.push(("PROXY_RECORD".into(), kit.home().join("wire.log").into()));
    config.env.push(("PROXY_DECLARE".into(), declare.to_string().into()));
    config
}

/// The recorded lines that we sent (`>`) or received (`<`).
pub fn wire(kit: &TestKit, direction: &str) -> Vec<Value> {
    let log = fs::read_to_string(kit.home().join("wire.log")).unwrap();
    log.lines().filter_map(|line| serde_json::from_str(line.strip_prefix(direction)?).ok()).collect()
}

/// What the model was sent, without item ids and with Codex's own wording of a failure made uniform.
pub fn conversation(request: &ModelRequest) -> Vec<Value> {
    let normalise = |item: &Value| {
        let mut item = item.clone();
        item.as_object_mut().unwrap().remove("id");
        item.as_object_mut().unwrap().remove("internal_chat_message_metadata_passthrough");
        item.as_object_mut().unwrap().retain(|_, value| !value.is_null());
        let failures = [
            "failed to parse",
            "unsupported call",
            "Tool call failed: the arguments are not",
            "Tool call failed: `deepseek",
        ];
        if item["output"].as_str().is_some_and(|text| failures.iter().any(|start| text.starts_with(start))) {
            item["output"] = "(failed)".into();
        }
        item
    };
    request.items().map(normalise).collect()
}

/// A host that keeps a log and runs steps, as a provider author would.
pub struct Host {
    pub kit: TestKit,
    pub provider: Provider,
    pub log: Log,
    pub tools: Inventory,
    pub model: Option<String>,
    pub effort: Option<String>,
    /// The events of the last step.
    pub events: Vec<Event>,
}

impl Host {
    pub async fn new(tools: &[&str]) -> Self {
        Self::with(tools, TestKit::config).await
    }

    /// On the custom provider, where Codex never retries.
    pub async fn custom(tools: &[&str]) -> Self {
        Self::on(TestKit::start().await.unwrap(), tools, TestKit::config)
    }

    /// On the hosted kit, whichever kit the rest of the suite runs on.
    pub async fn hosted(tools: &[&str]) -> Self {
        Self::on(TestKit::hosted().await.unwrap(), tools, TestKit::config)
    }

    pub async fn with(tools: &[&str], config: impl FnOnce(&TestKit) -> Config) -> Self {
        Self::on(kit().await, tools, config)
    }

    pub fn on(kit: TestKit, tools: &[&str], config: impl FnOnce(&TestKit) -> Config) -> Self {
        let provider = Provider::new(config(&kit));
        let (log, tools) = (
            Log::from_iter([Entry::system("Be brief."), Entry::user("Go.")]),
            tools.iter().map(|name| spec(name)).collect(),
        );
        Self { kit, provider, log, tools, model: None, effort: None, events: Vec::new() }
    }

    pub fn request(&self) -> Request {
        let request = Request::builder().session("session").log(&self.log).tools(&self.tools);
        request.model_opt(self.model.clone()).effort_opt(self.effort.clone()).build()
    }

    /// One step, whose message is logged.
    pub async fn try_step(&mut self, replies: impl IntoIterator<Item = Reply>) -> Result<Outcome, Error> {
        self.kit.model.script(replies);
        let mut step = self.provider.step(self.request());
        self.events.clear();
        let read = async {
            while let Some(event) = step.next().await {
                // Holding an approval would hold the turn.
                self.events.extend(Some(event).filter(|event| !matches!(event, Event::Approval(_))));
            }
        };
        tokio::time::timeout(Duration::from_secs(400), read).await.expect("the step hangs");
        step.finish().await.inspect(|outcome| self.log.push(outcome.message.clone()))
    }

    pub async fn step(&mut self, replies: impl IntoIterator<Item = Reply>) -> Outcome {
        self.try_step(replies).await.unwrap()
    }

    /// One step, whose calls are each answered with their tool's name and arguments. Returns those answers.
    pub async fn round(&mut self, replies: impl IntoIterator<Item = Reply>) -> Vec<String> {
        let answer =
            |call: &codex_dynamic_tools::gate::Call| format!("{} {}", call.tool().host_name(), call.arguments());
        let calls = self.step(replies).await.calls;
        let answers: Vec<_> = calls.iter().map(|call| answer(call)).collect();
        self.log.extend(calls.into_iter().zip(answers.clone()).map(|(call, answer)| call.finish(answer)));
        answers
    }

    /// Steps until the turn is over. Returns every answer.
    pub async fn turn(&mut self, replies: impl IntoIterator<Item = Reply>) -> Vec<String> {
        self.kit.model.script(replies);
        let mut all = Vec::new();
        loop {
            match self.round([]).await {
                answers if answers.is_empty() => return all,
                answers => all.extend(answers),
            }
        }
    }

    pub fn lease(&self) -> Lease {
        let Some(Event::Started(lease)) = self.events.first() else { panic!("no step has started") };
        *lease
    }

    pub fn actions(&self) -> Vec<&CodexAction> {
        self.events
            .iter()
            .filter_map(|event| if let Event::Action(action) = event { Some(action) } else { None })
            .collect()
    }

    pub fn streamed(&self) -> String {
        self.events
            .iter()
            .filter_map(|event| if let Event::Text(text) = event { Some(text.as_str()) } else { None })
            .collect()
    }

    pub fn sent(&self) -> ModelRequest {
        self.kit.model.requests().pop().unwrap()
    }

    pub fn requests(&self) -> usize {
        self.kit.model.requests().len()
    }

    pub async fn pid(&self) -> u32 {
        self.provider.status().await.unwrap().pid.unwrap()
    }

    /// The next step is on a new thread, as after a restart.
    pub fn restart(&mut self) {
        self.provider.release("session");
        self.log = Log::from_json(&json!(self.log).to_string(), &Mapping::default()).unwrap();
    }

    /// What the service has refused so far.
    pub fn refusals(&self) -> Vec<String> {
        self.kit.model.requests().iter().filter_map(|request| request.refusal().map(str::to_owned)).collect()
    }

    /// A step with a purpose on this log, as Harness sends a compaction.
    pub async fn compact(&mut self, replies: impl IntoIterator<Item = Reply>) -> Result<Outcome, Error> {
        self.kit.model.script(replies);
        let mut log = self.log.clone();
        log.push(Entry::user("Summarise."));
        let request = Request::builder().session("session").purpose("compaction").log(&log).tools(&self.tools);
        self.provider.step(request.model_opt(self.model.clone()).build()).finish().await
    }

    /// Interrupts a step at the first event for which `stops` holds.
    pub async fn stop_at(&mut self, reply: Reply, stops: impl Fn(&Event) -> bool) {
        self.kit.model.script([reply]);
        let mut step = self.provider.step(self.request());
        while !stops(&step.next().await.unwrap()) {}
    }

    /// Whether this is the oldest supported Codex, which lacks structured results and never frees a thread.
    pub async fn is_old_codex(&self) -> bool {
        self.provider.status().await.unwrap().version == "0.147.0"
    }
}

/// The kit's Codex with the quiet launch line, for what a provider does not ask of it.
pub fn codex_command(kit: &TestKit) -> std::process::Command {
    let config = kit.config();
    let mut command = std::process::Command::new(config.codex.unwrap());
    command.envs(config.env).args([
        "--disable",
        "plugins",
        "-c",
        "features.api_key_model_discovery=false",
        "-c",
        "analytics.enabled=false",
    ]);
    command
}
