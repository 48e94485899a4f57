//! Keeps one Codex process for all sessions, and replaces it when it dies, leaks threads or has an old sign-in.

use std::{sync::Arc, time::Duration};

use tokio::{sync::Mutex, time::Instant};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{Config, Error};
use crate::{client::Connection, protocol::quirks::MAX_UNFREED_THREADS};

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct Launcher {
    state: Mutex<State>,
    tasks: TaskTracker,
    shutdown: CancellationToken,
}

#[derive(Default)]
enum State {
    #[default]
    Stopped,
    Running(Arc<Connection>),
    /// Until `retry_at`, everyone gets this error without another start.
    Failed {
        error: Error,
        pause: Duration,
        retry_at: Instant,
    },
}

impl Launcher {
    /// The running process, if nothing has to be done before it is used.
    pub(super) fn ready(&self) -> Option<Arc<Connection>> {
        match &*self.state.try_lock().ok()? {
            State::Running(connection) if is_usable(connection) && !connection.sign_in.may_have_changed() => {
                Some(Arc::clone(connection))
            }
            _ => None,
        }
    }

    /// A process that is replaced ends with its last lease.
    pub(super) async fn connection(&self, config: &Config) -> Result<Arc<Connection>, Error> {
        let mut state = self.state.lock().await;
        let pause = match &*state {
            _ if self.shutdown.is_cancelled() => return Err(Error::ShutDown),
            State::Running(connection) if is_usable(connection) && !connection.sign_in.may_have_changed() => {
                return Ok(Arc::clone(connection));
            }
            State::Failed { error, retry_at, .. } if Instant::now() < *retry_at => return Err(error.clone()),
            State::Failed { pause, .. } => (*pause * 2).min(LONGEST_PAUSE),
            State::Stopped | State::Running(_) => FIRST_PAUSE,
        };
        let opened = Connection::open(config, &self.tasks, &self.shutdown).await.map(Arc::new);
        if let (State::Running(running), Ok(fresh)) = (&*state, &opened)
            && is_usable(running)
            && running.still_has_sign_in_of(fresh).await
        {
            return Ok(Arc::clone(running));
        }
        *state = match &opened {
            Ok(connection) => State::Running(Arc::clone(connection)),
            Err(error) => State::Failed { error: error.clone(), pause, retry_at: Instant::now() + pause },
        };
        opened
    }

    /// Ends a process that nothing uses and that holds threads which it will not free.
    pub(super) fn retire_if_leaking(&self) {
        if let Ok(mut state) = self.state.try_lock()
            && let State::Running(connection) = &*state
            && connection.threads_in_use() == 0
            && connection.unfreed_threads() > 0
        {
            *state = State::Stopped;
        }
    }

    /// Ends every process, and waits until they and their folders are gone.
    pub(super) async fn shut_down(&self) {
        self.shutdown.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }
}

fn is_usable(connection: &Connection) -> bool {
    connection.is_open() && connection.unfreed_threads() < MAX_UNFREED_THREADS
}
