//! Which session holds which thread, bounded by count and by idle time.

use std::{collections::HashMap, sync::Mutex, time::Duration};

use tokio::time::Instant;

use super::{Error, lease::Parked};
use crate::client::lock;

/// How long a thread waits for its host's tools. A person may be slow to approve one.
const PENDING_TIMEOUT: Duration = Duration::from_secs(24 * 60 * 60);

pub(super) struct Pool {
    max_leases: usize,
    state: Mutex<State>,
}

struct State {
    /// Sessions with a step running, and whether each has been released meanwhile.
    busy: HashMap<String, bool>,
    /// `None` stands for a thread that went with a failed step, so that the next one can say so.
    resting: HashMap<String, (Instant, Option<Parked>)>,
    last_step: Instant,
}

/// What a session had before this step.
pub(super) enum Previous {
    Nothing,
    Failed,
    Parked(Box<Parked>),
}

/// A session's right to run one step. Dropping it frees the session, however the step ended.
pub(super) struct Seat<'a> {
    pool: &'a Pool,
    session: String,
    pub(super) parked: Option<Parked>,
}

impl Pool {
    pub(super) fn new(max_leases: usize) -> Self {
        Self {
            max_leases,
            state: Mutex::new(State { busy: HashMap::new(), resting: HashMap::new(), last_step: Instant::now() }),
        }
    }

    pub(super) fn take(&self, session: &str) -> Result<(Seat<'_>, Previous), Error> {
        let mut state = lock(&self.state);
        if state.busy.contains_key(session) {
            return Err(Error::SessionBusy(session.to_owned()));
        }
        state.busy.insert(session.to_owned(), false);
        let previous = match state.resting.remove(session) {
            None => Previous::Nothing,
            Some((_, None)) => Previous::Failed,
            Some((_, Some(parked))) => Previous::Parked(Box::new(parked)),
        };
        Ok((Seat { pool: self, session: session.to_owned(), parked: None }, previous))
    }

    pub(super) fn release(&self, session: &str) {
        let mut state = lock(&self.state);
        state.resting.remove(session);
        if let Some(released) = state.busy.get_mut(session) {
            *released = true;
        }
    }

    /// Frees the threads that have rested too long. Returns whether no session has taken a step for that long either.
    pub(super) fn sweep(&self, idle_timeout: Duration) -> bool {
        let mut state = lock(&self.state);
        let patience =
            |parked: &Option<Parked>| if is_pending(parked) { PENDING_TIMEOUT.max(idle_timeout) } else { idle_timeout };
        state.resting.retain(|_, (since, parked)| since.elapsed() < patience(parked));
        state.busy.is_empty() && state.last_step.elapsed() >= idle_timeout
    }
}

fn is_pending(parked: &Option<Parked>) -> bool {
    parked.as_ref().is_some_and(|parked| parked.turn.is_pending())
}

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        let mut state = lock(&self.pool.state);
        state.last_step = Instant::now();
        if state.busy.remove(&self.session) == Some(false) {
            state.resting.insert(std::mem::take(&mut self.session), (Instant::now(), self.parked.take()));
        }
        if state.resting.len() > self.pool.max_leases {
            // A session that waits for a tool is sure to come back, so it goes last.
            let least_needed =
                state.resting.iter().min_by_key(|(_, (since, parked))| (is_pending(parked), parked.is_some(), *since));
            if let Some(session) = least_needed.map(|(session, _)| session.clone()) {
                state.resting.remove(&session);
            }
        }
    }
}
