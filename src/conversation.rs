//! The loop for programs that want this crate to run their tools: step, dispatch, repeat.

use serde_json::json;

use crate::{
    catalog::{Abilities, Inventory, Selection},
    content::{Content, Output, ToolResult},
    history::{Entry, Log},
    provider::{Error, Event, Provider},
    session::{Next, Session, Stepping},
    tools::{ApprovalRequest, Arguments, CallError, Toolbox},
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
    /// It has the log only while a turn runs.
    session: Session,
    observer: Box<dyn FnMut(&Event) + Send + Sync>,
}

impl Conversation {
    /// An empty conversation.
    pub fn new(provider: &Provider, toolbox: Toolbox) -> Self {
        Self {
            toolbox,
            selection: Selection::default(),
            model: None,
            effort: None,
            service_tier: None,
            log: Log::new(),
            session: Session::new(provider),
            observer: Box::new(|_| ()),
        }
    }

    /// Sets the system prompt, and keeps the rest of the log.
    #[must_use]
    pub fn with_instructions(mut self, instructions: impl Into<String>) -> Self {
        self.log = self.log.under_instructions_of(&Log::from_iter([Entry::system(instructions)]));
        self
    }

    /// Replaces the log, as with a saved one. A system prompt that has been set is kept.
    #[must_use]
    pub fn with_log(mut self, log: Log) -> Self {
        self.log = log.under_instructions_of(&self.log);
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
        self.log_prompt(prompt.into());
        self.run().await
    }

    /// As [`send`](Conversation::send), for a final answer that is a `T`.
    ///
    /// # Errors
    ///
    /// If a step fails, or with [`Error::InvalidAnswer`] if the model keeps giving something else.
    pub async fn ask<T: Arguments>(&mut self, prompt: impl Into<Content>) -> Result<T, Error> {
        self.log_prompt(prompt.into());
        self.turn(Session::ask).await
    }

    fn log_prompt(&mut self, prompt: Content) {
        self.offer_skills();
        self.log.push(Entry::User(vec![prompt]));
    }

    /// Lets the model go on from the log as it stands: after a failure, or after entries that you pushed yourself.
    ///
    /// # Errors
    ///
    /// If a step fails. No tool that has a result in the log runs again.
    pub async fn run(&mut self) -> Result<String, Error> {
        self.turn(Session::step).await
    }

    async fn turn<T: Send>(
        &mut self,
        step: for<'s> fn(&'s mut Session, &Inventory) -> Stepping<'s, T>,
    ) -> Result<T, Error> {
        self.offer_skills();
        self.session.selection.clone_from(&self.selection);
        self.session.model.clone_from(&self.model);
        self.session.effort.clone_from(&self.effort);
        self.session.service_tier.clone_from(&self.service_tier);
        let lent = Lent::new(&mut self.log, &mut self.session);

        loop {
            let mut stepping = step(lent.session, self.toolbox.inventory());
            while let Some(event) = stepping.next().await {
                (self.observer)(&event);
                if let Event::Approval(approval) = event {
                    let question = ApprovalRequest::Native {
                        request: approval.request(),
                        method: approval.method().to_owned(),
                        details: approval.details().clone(),
                    };
                    if self.toolbox.ask(question).await == Some(true) {
                        approval.approve();
                    }
                }
            }
            match stepping.await? {
                Next::Answer(answer) => return Ok(answer),
                Next::Calls(pending) => pending.dispatch(&self.toolbox).await,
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

/// A session that has a conversation's log, and gives it back however the turn ends.
struct Lent<'a> {
    home: &'a mut Log,
    session: &'a mut Session,
}

impl<'a> Lent<'a> {
    fn new(home: &'a mut Log, session: &'a mut Session) -> Self {
        session.log = std::mem::take(home);
        Self { home, session }
    }
}

impl Drop for Lent<'_> {
    fn drop(&mut self) {
        *self.home = std::mem::take(&mut self.session.log);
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
