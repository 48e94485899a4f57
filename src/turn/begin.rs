//! The start of a step: gives the thread what it lacks of the log.

use std::{sync::Arc, time::Instant};

use super::{
    Carry, Machine, Rebuild,
    draft::Draft,
    lease::{Continuation, continuation},
    machine::{Held, Last, Phase},
    options::{Input, Settings},
    retries::SocketHealth,
};
use crate::{
    content::Output,
    history::{
        Entry, Log, Message,
        rebuild::{self, Context},
        repairs::Repairs,
        replay::Record,
    },
    protocol::{input::InputItem, item::Item, outgoing::ThreadRequest},
};

impl Machine {
    /// Begins a step with the whole log so far. Pending calls are answered from their results in it.
    ///
    /// # Errors
    ///
    /// Why this thread cannot take the log. Release it, and give the log to the machine of a new thread.
    pub fn step(&mut self, log: &Log, now: Instant) -> Result<(), Rebuild> {
        self.take_own_step(log, None, now)
    }

    /// Goes on with a step that another machine gave up as [`Effect::Move`](super::Effect::Move), on the same log.
    ///
    /// # Errors
    ///
    /// If this machine has taken a step before.
    pub fn take_over(&mut self, carry: Carry, log: &Log, now: Instant) -> Result<(), Rebuild> {
        self.take_own_step(log, Some(carry), now)
    }

    /// A step with the catalog and the settings that the thread has.
    fn take_own_step(&mut self, log: &Log, carry: Option<Carry>, now: Instant) -> Result<(), Rebuild> {
        if self.held.as_ref().is_some_and(|held| held.log.skills() != log.skills()) {
            return Err(Rebuild::CatalogChanged);
        }
        let catalog = self.catalog.clone();
        let options = self.options.clone();
        let input = Input {
            log,
            catalog: &catalog,
            model: options.model.as_deref(),
            settings: &options.settings,
            images: None,
        };
        self.begin(&input, carry, now)
    }

    pub(crate) fn begin(&mut self, input: &Input<'_>, carry: Option<Carry>, now: Instant) -> Result<(), Rebuild> {
        if carry.is_some() && self.held.is_some() {
            return Err(Rebuild::Retry);
        }
        let continuation = continuation(self, input)?;
        self.effects.clear();
        self.bytes = 0;
        self.retries.health = SocketHealth::Fine;
        self.stream.note_activity(now);

        let context =
            Context { catalog: input.catalog, images: input.images, needs_encrypted_reasoning: self.options.is_openai };
        let mut held = Held { log: input.log.clone(), last: Last::Unfinished, replayable: Vec::new() };
        let mut last = Last::Unfinished;
        let mut position = 0;
        if let Some(earlier) = self.held.take() {
            held.replayable = earlier.replayable;
            last = earlier.last;
            position = earlier.log.body().len();
        }

        match (continuation, &last) {
            (Continuation::Everything, _) => self.load_everything(input, &context, carry),
            (Continuation::AfterAnswer(entries), Last::Finished { missing, .. }) => {
                self.load(missing.as_deref().map(InputItem::Replayed), entries, &context, input.settings);
            }
            (Continuation::Results { outputs, added }, Last::Finished { message, .. }) => {
                self.resume(message, outputs, &added, &context);
            }
            (Continuation::AfterPartialText { kept_items, logged, missing_text, entries }, _) => {
                let missing = (!missing_text.is_empty()).then(|| self.draft.begun_message_as(&missing_text));
                let mut items = self.draft.record.items.split_off(kept_items);
                items.extend(missing.clone());
                let state = Record { items, ..Record::default() }.to_state(Vec::new(), &Repairs::default());
                held.replayable.push((position, Message::new(logged.blocks.clone(), Some(state))));
                self.take_over_failed_step(kept_items);
                self.load(missing.as_deref().map(InputItem::Replayed), entries, &context, input.settings);
            }
            (Continuation::AfterFailure { kept_items, entries }, _) => {
                self.take_over_failed_step(kept_items);
                self.load(None, entries, &context, input.settings);
            }
            (Continuation::AfterAnswer(_) | Continuation::Results { .. }, Last::Unfinished) => {
                unreachable!("`continuation` gives these only after a finished step")
            }
        }
        if let Last::Finished { message, .. } = last
            && input.log.body()[position].message().is_some_and(|logged| logged.replay.is_none())
        {
            held.replayable.push((position, message));
        }
        self.held = Some(held);
        self.advance();
        Ok(())
    }

    fn load_everything(&mut self, input: &Input<'_>, context: &Context<'_>, carry: Option<Carry>) {
        let mut entries = input.log.body().to_vec();
        if let Some(Carry(draft)) = carry {
            // The step's own replay state says what is set aside, as it will for every later rebuild.
            entries.push(Arc::new(draft.message(&Vec::new()).into()));
            self.draft = *draft;
        }
        self.draft.repairs.defused |= input.log.is_defused();
        self.load(None, &entries, context, input.settings);
    }

    /// Starts a fresh draft with what the failed step left in the thread, so that the next replay state has it.
    fn take_over_failed_step(&mut self, kept_items: usize) {
        let next = self.draft.next();
        let failed: Draft = std::mem::replace(&mut self.draft, next);
        self.draft.repairs = failed.repairs;
        self.draft.record = failed.record;
        self.draft.record.items.truncate(kept_items);
        if kept_items == 0 {
            self.draft.record.actions.clear();
        }
    }

    /// Injects `first` and the entries, and then starts a turn. Any number of them costs one model request.
    fn load(
        &mut self,
        first: Option<InputItem<'_>>,
        entries: &[Arc<Entry>],
        context: &Context<'_>,
        settings: &Settings,
    ) {
        if let Some(InputItem::Replayed(json)) = &first
            && let Some(item) = Item::parse(json)
        {
            self.ids.admit(&item, self.options.is_openai);
        }
        let mut items = rebuild::items(entries, context, &self.draft.repairs, &mut self.ids);
        items.splice(..0, first);
        self.next_settings = settings.clone();
        // Codex refuses an empty list.
        if items.is_empty() {
            return self.start_turn();
        }
        self.phase = Phase::Loading(self.request(&ThreadRequest::Inject { items: &items }));
    }

    pub(super) fn start_turn(&mut self) {
        let wanted = self.next_settings.clone();
        let current = std::mem::replace(&mut self.options.settings, wanted.clone());
        let request = ThreadRequest::StartTurn {
            input: [],
            effort: if wanted.effort == current.effort { None } else { wanted.effort.as_deref() },
            service_tier: (wanted.service_tier != current.service_tier).then_some(wanted.service_tier.as_deref()),
            output_schema: wanted.output_schema.as_deref(),
            environments: (!self.options.has_raw_events).then_some([]),
        };
        self.phase = Phase::Starting(self.request(&request));
    }

    fn resume(&mut self, message: &Message, outputs: Vec<&Output>, added: &[&Entry], context: &Context<'_>) {
        let turn_id = self.phase.turn_id().unwrap_or_default().to_owned();
        let results = message.calls().map(|call| call.id.as_str()).zip(outputs);
        self.calls.answer(results, context.images, &mut self.draft);

        let items = rebuild::additions(added, context, &mut self.ids);
        self.stream.unechoed_inputs += items.len();
        self.phase = if items.is_empty() {
            Phase::Sampling { turn_id }
        } else {
            let request = self.request(&ThreadRequest::Inject { items: &items });
            Phase::Resuming { turn_id, request, replies: std::mem::take(&mut self.calls.replies) }
        };
    }
}

/// What a provider asks between steps.
#[cfg(feature = "runtime")]
impl Machine {
    pub(crate) fn can_take(&self, input: &Input<'_>) -> Result<(), Rebuild> {
        continuation(self, input).map(drop)
    }

    /// The log of the last step.
    pub(crate) fn log(&self) -> Option<&Log> {
        self.held.as_ref().map(|held| &held.log)
    }

    /// The message that the last step ended in.
    pub(crate) fn last_message(&self) -> Option<&Message> {
        match &self.held.as_ref()?.last {
            Last::Finished { message, .. } => Some(message),
            Last::Unfinished => None,
        }
    }

    /// `log`, with our replay state on each message of this thread's that lacks it, so that it rebuilds as the thread is.
    pub(crate) fn with_own_replay_state(&self, log: &Log) -> Log {
        let mut log = log.clone();
        let Some(held) = &self.held else { return log };
        let pairs = held.log.body().iter().zip(log.body());
        let shared = pairs.take_while(|(ours, theirs)| super::lease::is_same_entry(ours, theirs)).count();
        for (position, message) in held.replayable.iter().filter(|(position, _)| *position < shared) {
            log.replace_message(*position, message.clone());
        }
        log
    }

    pub(crate) fn model(&self) -> Option<&str> {
        self.options.model.as_deref()
    }

    pub(crate) fn settings(&self) -> &Settings {
        &self.options.settings
    }

    pub(crate) fn socket_health(&self) -> SocketHealth {
        self.retries.health
    }

    /// Why the thread is out of step with the log, for a diagnostic.
    pub(crate) fn drift(&self) -> impl std::fmt::Debug + use<> {
        self.drift
    }
}
