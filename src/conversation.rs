//! The loop for programs that want this crate to run their tools: step, dispatch, repeat.

use std::sync::atomic::{AtomicU64, Ordering};

use serde_json::json;

use crate::{
    catalog::{Abilities, Selection},
    content::{Content, Output, ToolResult},
    history::{Entry, Log},
    provider::{Error, Event, Provider, Request},
    tools::{ApprovalRequest, CallError, Toolbox},
};

/// A session whose tools this crate runs.
///
/// Its state is its [`Log`], so it can be saved with serde and continued in another process with
/// [`with_log`](Conversation::with_log). The public fields may change between turns. Dropping a turn's future cancels
/// the model and the handlers, and leaves the conversation ready for the next turn.
pub struct Conversation {
    /// The tools and skills.
    pub toolbox: Toolbox,
    /// Which of them fit the next turn.
    pub selection: Selection,
    /// The model's id. `None` is Codex's default model.
    pub model: Option<String>,
    /// The reasoning effort. `None` is the model's default.
    pub effort: Option<String>,
    /// The service tier. `None` is the one that Codex is set up to use.
    pub service_tier: Option<String>,
    /// Everything so far. Edit or compact it as you like: the next turn then rebuilds its thread.
    pub log: Log,
    provider: Provider,
    session: String,
    observer: Box<dyn FnMut(&Event) + Send + Sync>,
}

impl Conversation {
    /// An empty conversation.
    pub fn new(provider: &Provider, toolbox: Toolbox) -> Self {
        static CONVERSATIONS: AtomicU64 = AtomicU64::new(1);
        Self {
            toolbox,
            selection: Selection::default(),
            model: None,
            effort: None,
            service_tier: None,
            log: Log::new(),
            provider: provider.clone(),
            session: format!("codex-dynamic-tools/conversation/{}", CONVERSATIONS.fetch_add(1, Ordering::Relaxed)),
            observer: Box::new(|_| ()),
        }
    }

    /// Sets the system prompt, and keeps the rest of the log.
    #[must_use]
    pub fn with_instructions(mut self, instructions: impl Into<String>) -> Self {
        let body = self.log.body().iter().map(|entry| Entry::clone(entry));
        self.log = [Entry::system(instructions)].into_iter().chain(body).collect();
        self
    }

    /// Replaces the log, as with a saved one.
    #[must_use]
    pub fn with_log(mut self, log: Log) -> Self {
        self.log = log;
        self
    }

    /// Shows `observer` every event of every step as it happens: text, reasoning, usage and Codex's actions.
    #[must_use]
    pub fn on_event(mut self, observer: impl FnMut(&Event) + Send + Sync + 'static) -> Self {
        self.observer = Box::new(observer);
        self
    }

    /// One turn: logs the prompt, runs whatever tools the model calls, and returns its [final answer](crate::history::Message::answer).
    ///
    /// # Errors
    ///
    /// If a step fails. The prompt and every result so far stay in the log; [`run`](Conversation::run) tries again from
    /// there.
    pub async fn send(&mut self, prompt: impl Into<Content>) -> Result<String, Error> {
        self.offer_skills();
        self.log.push(Entry::User(vec![prompt.into()]));
        self.run().await
    }

    /// Lets the model go on from the log as it stands: after a failure, or after entries that you pushed yourself.
    ///
    /// # Errors
    ///
    /// If a step fails. No tool that has a result in the log runs again.
    pub async fn run(&mut self) -> Result<String, Error> {
        self.offer_skills();
        loop {
            let request = Request::builder()
                .session(&self.session)
                .log(&self.log)
                .tools(self.toolbox.inventory())
                .model_opt(self.model.clone())
                .effort_opt(self.effort.clone())
                .service_tier_opt(self.service_tier.clone())
                .selection(self.selection.clone());
            let mut step = self.provider.step(request.build());
            while let Some(event) = step.next().await {
                (self.observer)(&event);
                if let Event::Approval(approval) = event {
                    let (method, details) = (approval.method().to_owned(), approval.details().clone());
                    if self.toolbox.ask(ApprovalRequest::Native { method, details }).await == Some(true) {
                        approval.approve();
                    }
                }
            }

            let outcome = step.finish().await?;
            let answer = outcome.message.answer();
            let abandoned = outcome.abandoned();
            self.log.push(outcome.message);
            if outcome.calls.is_empty() {
                return Ok(answer);
            }
            tokio::select! {
                () = self.toolbox.dispatch(outcome.calls, &mut self.log) => {}
                () = abandoned => {}
            }
        }
    }

    /// Loads a skill on the host's say, and logs its body for the next turn. The model need not be allowed to load it.
    ///
    /// Returns what the loader gave. If that is a failure, nothing is logged.
    ///
    /// # Errors
    ///
    /// If the toolbox has no such skill, or the skill does not fit the [selection](Conversation::selection).
    pub async fn load_skill(&mut self, name: &str) -> Result<Output, CallError> {
        let plan = self.toolbox.plan(&self.selection, Abilities::default())?;
        let ToolResult { output, .. } =
            self.toolbox.call_under(&plan, plan.mapping().skill_tool(), &json!({ "name": name })).await?;
        if !output.failed {
            let intro =
                Content::from(format!("Use the skill {} for the next request. Its instructions follow.", json!(name)));
            self.log.push(Entry::User([intro].into_iter().chain(output.content.clone()).collect()));
        }
        Ok(output)
    }

    /// Logs a new catalog if the skills have changed.
    fn offer_skills(&mut self) {
        let offered =
            self.toolbox.inventory().offered_skills(&self.selection).map(|skill| (&skill.name, &skill.description));
        if !offered.eq(self.log.skills().iter().map(|skill| (&skill.name, &skill.description))) {
            self.log.push(self.toolbox.skill_catalog(&self.selection));
        }
    }
}

impl Drop for Conversation {
    fn drop(&mut self) {
        self.provider.release(&self.session);
    }
}

impl std::fmt::Debug for Conversation {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Conversation")
            .field("entries", &self.log.len())
            .field("model", &self.model)
            .finish_non_exhaustive()
    }
}
