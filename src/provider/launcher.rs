//! Keeps one Codex process for all sessions, and replaces it when it dies or has leaked too many threads.

use std::{sync::Arc, time::Duration};

use tokio::{sync::Mutex, time::Instant};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{Config, Error};
use crate::client::Connection;

/// Codex 0.147.0 never frees a thread. After this many, new threads go to a new process, and the old one ends with its
/// last lease.
const MAX_UNFREED_THREADS: usize = 512;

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
    pub(super) async fn connection(&self, config: &Config) -> Result<Arc<Connection>, Error> {
        let mut state = self.state.lock().await;
        let pause = match &*state {
            _ if self.shutdown.is_cancelled() => return Err(Error::ShutDown),
            State::Running(connection)
                if connection.is_open() && connection.thread_counts().1 < MAX_UNFREED_THREADS =>
            {
                return Ok(Arc::clone(connection));
            }
            State::Failed { error, retry_at, .. } if Instant::now() < *retry_at => return Err(error.clone()),
            State::Failed { pause, .. } => (*pause * 2).min(LONGEST_PAUSE),
            State::Stopped | State::Running(_) => FIRST_PAUSE,
        };
        let opened = Connection::open(config, &self.tasks, &self.shutdown).await.map(Arc::new);
        *state = match &opened {
            Ok(connection) => State::Running(Arc::clone(connection)),
            Err(error) => State::Failed { error: error.clone(), pause, retry_at: Instant::now() + pause },
        };
        opened
    }

    /// Ends a process that nothing uses and that holds threads which it will not free.
    pub(super) fn retire_if_leaking(&self) {
        if let Ok(mut state) = self.state.try_lock()
            && matches!(&*state, State::Running(connection) if matches!(connection.thread_counts(), (0, 1..)))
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
