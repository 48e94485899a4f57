//! Remembers that WebSockets fail on this network, so that later threads do not wait for them to fail again.

use std::{
    sync::Mutex,
    time::{Duration, Instant},
};

use crate::{client::lock, turn::SocketHealth};

/// Codex counts failures for one turn only, and a step that has shown text ends its turn at the first.
const DROPS_IN_A_ROW: u32 = 3;
const AVOIDED_FOR: Duration = Duration::from_secs(30 * 60);

#[derive(Default)]
pub(super) struct Sockets(Mutex<State>);

enum State {
    InUse { drops: u32 },
    Avoided { since: Instant },
}

impl Default for State {
    fn default() -> Self {
        Self::InUse { drops: 0 }
    }
}

impl Sockets {
    pub(super) fn are_avoided(&self) -> bool {
        matches!(*lock(&self.0), State::Avoided { since } if since.elapsed() < AVOIDED_FOR)
    }

    /// Notes how a step ended. Returns whether its thread should be given up for one that uses HTTP.
    pub(super) fn note(&self, health: SocketHealth, has_succeeded: bool) -> bool {
        let mut state = lock(&self.0);
        let drops = match *state {
            State::Avoided { since } if since.elapsed() < AVOIDED_FOR => return health == SocketHealth::Dropped,
            State::Avoided { .. } => 0,
            State::InUse { drops } => drops,
        };
        *state = match (health, has_succeeded) {
            // If HTTP failed too, the service is at fault and not the transport.
            (SocketHealth::GivenUp, true) => State::Avoided { since: Instant::now() },
            (SocketHealth::Dropped, false) if drops + 1 >= DROPS_IN_A_ROW => State::Avoided { since: Instant::now() },
            (SocketHealth::Dropped, false) => State::InUse { drops: drops + 1 },
            (_, true) => State::InUse { drops: 0 },
            (_, false) => State::InUse { drops },
        };
        matches!(*state, State::Avoided { .. })
    }
}
