//! The provider itself: the handle that all sessions share.

use std::{
    fmt,
    sync::{Arc, Once},
    time::Duration,
};

use tokio::sync::OnceCell;

use super::{Config, Error, Model, Request, Status, Step, driver, launcher::Launcher, plans::Plans, pool::Pool};
use crate::client::{self, Connection};

/// Runs model steps for any number of sessions on one Codex process. Cheap to clone; use it inside a tokio runtime.
///
/// Codex is started again if it dies, and ends when the last clone is dropped.
#[derive(Clone)]
pub struct Provider(pub(super) Arc<Shared>);

pub(super) struct Shared {
    pub(super) config: Config,
    pub(super) pool: Pool,
    pub(super) plans: Plans,
    launcher: Launcher,
    models: OnceCell<Vec<Model>>,
    sweeper: Once,
}

impl Provider {
    /// A provider that starts Codex when it is first needed.
    pub fn new(config: Config) -> Self {
        let (pool, plans, launcher) = (Pool::new(config.max_leases), Plans::default(), Launcher::default());
        Self(Arc::new(Shared { config, pool, plans, launcher, models: OnceCell::new(), sweeper: Once::new() }))
    }

    /// A provider whose Codex is running, so that the first step does not wait for it.
    ///
    /// # Errors
    ///
    /// [`Error::CodexNotFound`] or [`Error::Start`].
    pub async fn start(config: Config) -> Result<Self, Error> {
        let provider = Self::new(config);
        provider.connection().await?;
        Ok(provider)
    }

    /// One model step. It continues the session's thread if the epoch is unchanged and the log has only grown, and
    /// otherwise rebuilds one from the log.
    pub fn step(&self, request: Request) -> Step {
        let provider = self.clone();
        Step::new(|events| async move { driver::run(&provider, request, events).await })
    }

    /// Frees a session's thread. A later step of that session rebuilds it.
    pub fn release(&self, session: &str) {
        self.0.pool.release(session);
    }

    /// The models that Codex offers. It is asked once.
    ///
    /// # Errors
    ///
    /// If Codex cannot be started, or does not answer.
    pub async fn models(&self) -> Result<&[Model], Error> {
        if !self.0.models.initialized() {
            self.detached(|provider| async move {
                let list = || async { client::list_models(&*provider.connection().await?, &provider.0.config).await };
                provider.0.models.get_or_try_init(list).await.map(drop)
            })
            .await?;
        }
        Ok(self.0.models.get().map_or(&[], Vec::as_slice))
    }

    /// The model whose window and abilities Codex assumes for `id`, or its default model for `None`. An unknown model
    /// gives `None`; it can still be used, with plain function calls.
    ///
    /// # Errors
    ///
    /// As for [`Provider::models`].
    pub async fn model(&self, id: Option<&str>) -> Result<Option<&Model>, Error> {
        let models = self.models().await?;
        Ok(id.map_or_else(|| client::default_of(models), |id| client::find_model(models, id)))
    }

    /// Checks, without a model request, that Codex runs and accepts a namespaced declaration.
    ///
    /// # Errors
    ///
    /// If Codex cannot be started, or refuses the declaration or its own configuration.
    pub async fn status(&self) -> Result<Status, Error> {
        client::status(self.connection().await?, &self.0.config).await
    }

    /// Ends Codex, and waits until its process and its folder are gone. Steps that are running, and any later ones,
    /// fail with [`Error::ShutDown`].
    pub async fn shutdown(&self) {
        self.0.launcher.shut_down().await;
    }

    pub(super) async fn connection(&self) -> Result<Arc<Connection>, Error> {
        self.0.sweeper.call_once(|| self.spawn_sweeper());
        self.detached(|Self(shared)| async move { shared.launcher.connection(&shared.config).await }).await
    }

    /// Runs work that other sessions may be waiting for in a task, so that it goes on if its own caller is not polled.
    async fn detached<T, F>(&self, work: impl FnOnce(Self) -> F) -> Result<T, Error>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, Error>> + Send + 'static,
    {
        tokio::spawn(work(self.clone())).await.unwrap_or(Err(Error::ShutDown))
    }

    fn spawn_sweeper(&self) {
        let (shared, idle_timeout) = (Arc::downgrade(&self.0), self.0.config.idle_timeout);
        let period = (idle_timeout / 4).clamp(Duration::from_millis(10), Duration::from_secs(30));
        tokio::spawn(async move {
            let mut was_idle = false;
            loop {
                tokio::time::sleep(period).await;
                let Some(shared) = shared.upgrade() else { return };
                // One period later, a Codex that frees its threads has done so.
                let is_idle = shared.pool.sweep(idle_timeout);
                if std::mem::replace(&mut was_idle, is_idle) && is_idle {
                    shared.launcher.retire_if_leaking();
                }
            }
        });
    }
}

impl fmt::Debug for Provider {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Provider").field(&self.0.config).finish()
    }
}
