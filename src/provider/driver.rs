//! The one path of a step: log and tools, then plan, lease, Codex and handoff.

use std::sync::Arc;

use super::{
    Error, Event, Lease, Outcome, Provider, Rebuild, Request, images, lease::Parked, plans::Plan, pool::Previous,
    recorder::Recorder, step::Events, turn::Turn,
};
use crate::{
    catalog::{Abilities, Catalog, Inventory},
    client::{Thread, ThreadSpec},
    history::{
        Entry,
        rebuild::{self, Item, Replay},
    },
};

pub(super) async fn run(provider: &Provider, mut request: Request, events: Events) -> Result<Outcome, Error> {
    let shared = &*provider.0;
    let session = request.session.as_deref().filter(|_| request.purpose.is_none());
    let (mut seat, previous) = match session.map(|session| shared.pool.take(session)).transpose()? {
        Some((seat, previous)) => (Some(seat), previous),
        None => (None, Previous::Nothing),
    };

    let plan = plan(provider, &mut request, &previous).await?;
    let catalog = &plan.catalog;
    let continued = match previous {
        Previous::Parked(mut parked) => {
            parked.turn.catch_up();
            match parked.tail(&request, &plan) {
                Ok(tail) => resume(provider, *parked, tail, &request, catalog).await?,
                Err(reason) => Err(reason),
            }
        }
        Previous::Failed => Err(Rebuild::Retry),
        Previous::Nothing => Err(Rebuild::NoThread),
    };
    let is_new = || request.purpose.is_some() || !request.log.iter().any(|entry| matches!(entry, Entry::Assistant(_)));
    let lease = match continued {
        Ok(_) => Lease::Continued,
        Err(Rebuild::NoThread) if is_new() => Lease::New,
        Err(reason) => Lease::Rebuilt(reason),
    };
    tracing::debug!(session = request.session, %lease, "step");
    let _ = events.send(Event::Started(lease));
    let mut turn = match continued {
        Ok(turn) => turn,
        Err(_) => start(provider, &request, catalog, Replay::Use).await?,
    };

    let (mut recorder, batch_timeout) = (Recorder::new(events), shared.config.batch_timeout);
    let calls = match turn.run(catalog, &mut recorder, batch_timeout).await {
        // Encrypted reasoning is only good for the service and the account that made it.
        Err(Error::Model(cause))
            if lease != Lease::New && recorder.is_blank() && cause.to_lowercase().contains("encrypted") =>
        {
            tracing::warn!("the model's service refused the session's replay state, so the log alone is sent");
            turn = start(provider, &request, catalog, Replay::SetAside).await?;
            turn.run(catalog, &mut recorder, batch_timeout).await?
        }
        calls => calls?,
    };
    let (message, calls, usage) = recorder.finish(calls);
    let outcome =
        Outcome { message, calls, usage, lease, catalog: catalog.clone(), turn_completed: turn.thread.completed() };
    if let Some(seat) = &mut seat {
        seat.parked =
            Some(Parked { turn, plan, model: request.model, log: request.log, answer: outcome.message.clone() });
    }
    Ok(outcome)
}

async fn plan(provider: &Provider, request: &mut Request, previous: &Previous) -> Result<Arc<Plan>, Error> {
    if request.purpose.is_some() {
        // Its history still names tools by the host's mapping.
        request.tools = Inventory::default().with_mapping(request.tools.mapping().clone());
    }
    let mut abilities = Abilities::default();
    if request.tools.needs_abilities()
        && let Some(model) = provider.model(request.model.as_deref()).await?
    {
        // The plan holds for this model only, whatever becomes Codex's default meanwhile.
        request.model.get_or_insert_with(|| model.id.clone());
        abilities = model.abilities;
    }
    let previous = if let Previous::Parked(parked) = previous { Some(&parked.plan) } else { None };
    provider.0.plans.get(request, abilities, previous)
}

/// Gives a live thread the entries that follow its last message. Several of them cost one model request.
async fn resume(
    provider: &Provider,
    Parked { mut turn, answer, .. }: Parked,
    tail: &[Arc<Entry>],
    request: &Request,
    catalog: &Catalog,
) -> Result<Result<Turn, Rebuild>, Error> {
    let images = images::load(tail, request.images.as_ref()).await?;
    turn.thread.begin_step();
    if !turn.is_pending() {
        // Codex keeps a thread's last effort, so going back to the default means naming it.
        let effort = match request.effort.clone() {
            None if turn.has_effort => match default_effort(provider, &turn).await? {
                None => return Ok(Err(Rebuild::ModelChanged)),
                default => default,
            },
            effort => effort,
        };
        match turn.thread.inject(&rebuild::items(tail, catalog, Some(&images), Replay::Use)).await {
            Err(Error::Refused { .. }) => return Ok(Err(Rebuild::LogChanged)),
            injected => injected?,
        }
        turn.has_effort = request.effort.is_some();
        turn.thread.start_turn(effort.as_deref()).await?;
        return Ok(Ok(turn));
    }

    // Codex echoes what is injected during a turn, and only a message from the host can be told from the model's
    // output.
    let (outputs, rest) = rebuild::pair(answer.calls(), tail);
    if rest.iter().any(|entry| matches!(entry, Entry::Assistant(_) | Entry::Result(_))) {
        return Ok(Err(Rebuild::LogChanged));
    }
    // The rest of that response was written before these messages. Its calls must not run as if they answered them.
    if turn.is_mid_response() && !rest.is_empty() {
        return Ok(Err(Rebuild::OutOfStep));
    }
    // Before the replies: the last of them sets off the model request.
    turn.thread.inject(&rebuild::additions(&rest, catalog, Some(&images))).await?;
    turn.answer(answer.calls().map(|call| call.id.as_str()).zip(outputs), images).await?;
    Ok(Ok(turn))
}

/// Starts a thread, and gives it the whole log.
async fn start(provider: &Provider, request: &Request, catalog: &Catalog, replay: Replay) -> Result<Turn, Error> {
    let (instructions, entries) = (request.log.instructions(), request.log.body());
    let spec = ThreadSpec {
        catalog,
        model: request.model.as_deref(),
        instructions: &instructions,
        auxiliary: request.purpose.is_some(),
    };
    let images = match images::load(entries, request.images.as_ref()).await {
        // The host's compaction must get through, since it is the way out of this very error.
        Err(Error::ContextOverflow(_)) if spec.auxiliary => images::load(entries, None).await?,
        images => images?,
    };
    let thread = Thread::start(provider.connection().await?, &provider.0.config, &spec).await?;

    let items = rebuild::items(entries, catalog, Some(&images), replay);
    match thread.inject(&items).await {
        // Damage inside a replayed item shows only when Codex reads it.
        Err(Error::Refused { .. }) if items.iter().any(|item| matches!(item, Item::Replayed(_))) => {
            tracing::warn!("Codex refused the session's replay state, so the history is rebuilt from the log alone");
            thread.inject(&rebuild::items(entries, catalog, Some(&images), Replay::SetAside)).await?;
        }
        injected => injected?,
    }
    thread.start_turn(request.effort.as_deref()).await?;
    Ok(Turn::new(thread, request.effort.is_some()))
}

async fn default_effort(provider: &Provider, turn: &Turn) -> Result<Option<String>, Error> {
    let started = &turn.thread.started;
    let model = provider.model(Some(&started.model)).await?;
    Ok(started.reasoning_effort.clone().or_else(|| model?.default_effort.clone()))
}
