//! Keeps the list of Codex's models, and asks again when it may have changed.

use std::{
    sync::{Arc, Mutex, OnceLock, Weak},
    time::{Duration, Instant},
};

use super::{Config, Error, Model};
use crate::client::{self, Connection, FileStamp, Listing, lock};

/// Codex keeps the service's list for as long.
const FRESH_FOR: Duration = Duration::from_secs(300);
/// A `codex debug models` that keeps failing is run again at doubling intervals, from this one.
const FIRST_PAUSE: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(super) struct Models {
    /// Callers borrow a list for as long as they borrow the provider, so each different one is kept.
    first: OnceLock<Box<Edition>>,
    last_asked: Mutex<Option<Asked>>,
    asking: tokio::sync::Mutex<()>,
}

struct Edition {
    models: Vec<Model>,
    next: OnceLock<Box<Edition>>,
}

struct Asked {
    at: Instant,
    /// A new process may have another sign-in, and so other models.
    connection: Weak<Connection>,
    config_file: FileStamp,
    /// How often in a row `codex debug models` has failed.
    failures: u32,
}

#[derive(PartialEq, Eq)]
pub(super) enum Freshness {
    Fresh,
    /// Good enough for a step, which should not wait for a newer list.
    Old,
    Invalid,
}

impl Models {
    pub(super) fn latest(&self) -> &[Model] {
        self.last_edition().map_or(&[], |edition| &edition.models)
    }

    fn last_edition(&self) -> Option<&Edition> {
        std::iter::successors(self.first.get(), |edition| edition.next.get()).last().map(Box::as_ref)
    }

    pub(super) fn freshness(&self, connection: &Arc<Connection>) -> Freshness {
        let Some(asked) = &*lock(&self.last_asked) else { return Freshness::Invalid };
        if !Weak::ptr_eq(&asked.connection, &Arc::downgrade(connection)) || asked.config_file != config_file(connection)
        {
            return Freshness::Invalid;
        }
        let age = asked.at.elapsed();
        match asked.failures {
            0 if age < FRESH_FOR => Freshness::Fresh,
            0 => Freshness::Old,
            1 => Freshness::Invalid,
            failures if age < (FIRST_PAUSE * 2_u32.pow(failures.min(16))).min(FRESH_FOR) => Freshness::Fresh,
            _ => Freshness::Invalid,
        }
    }

    /// Asks Codex, unless another caller has had an answer since this one called.
    pub(super) async fn refresh(&self, connection: &Arc<Connection>, config: &Config) -> Result<(), Error> {
        let called = Instant::now();
        let _asking = self.asking.lock().await;
        let failures = match &*lock(&self.last_asked) {
            Some(asked) if asked.at > called && Weak::ptr_eq(&asked.connection, &Arc::downgrade(connection)) => {
                return Ok(());
            }
            Some(asked) => asked.failures,
            None => 0,
        };

        let config_file = config_file(connection);
        let failures = match client::list_models(connection, config).await? {
            Listing::Complete(models) => {
                self.publish(models);
                0
            }
            Listing::NamesOnly(models) => {
                tracing::warn!(
                    "`codex debug models` failed, so what is known of the models' tools may be missing or old"
                );
                if self.latest().is_empty() || connection.refuses_model_catalog() {
                    self.publish(models);
                }
                failures + 1
            }
        };
        let connection = Arc::downgrade(connection);
        *lock(&self.last_asked) = Some(Asked { at: Instant::now(), connection, config_file, failures });
        Ok(())
    }

    fn publish(&self, models: Vec<Model>) {
        if self.latest() != models {
            let end = self.last_edition().map_or(&self.first, |edition| &edition.next);
            end.get_or_init(|| Box::new(Edition { models, next: OnceLock::new() }));
        }
    }
}

fn config_file(connection: &Connection) -> FileStamp {
    FileStamp::of(&connection.home.join("config.toml"))
}
