//! What a running Codex says about itself.

use std::{path::PathBuf, sync::Arc};

use serde::{Deserialize, de::IgnoredAny};
use serde_json::json;

use super::{Config, Connection, Error, Thread, ThreadSpec};
use crate::catalog::{Catalog, Inventory, ToolSpec};

/// A Codex that has accepted a namespaced declaration.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// The binary that is running.
    pub binary: PathBuf,
    /// Its process id.
    pub pid: Option<u32>,
    /// Its version, such as `0.177.4`.
    pub version: String,
    /// Its `CODEX_HOME`.
    pub home: PathBuf,
    /// Whether its model provider needs a sign-in that it does not have.
    pub needs_sign_in: bool,
    /// Files whose text Codex adds to every prompt. `$CODEX_HOME/AGENTS.md` cannot be switched off.
    pub instruction_files: Vec<PathBuf>,
}

pub(crate) async fn status(connection: Arc<Connection>, config: &Config) -> Result<Status, Error> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Account {
        account: Option<IgnoredAny>,
        requires_openai_auth: bool,
    }
    let account: Account = connection.request("account/read", &json!({})).await?;

    let catalog = Catalog::new(&Inventory::new([ToolSpec::new("probe", "Never called.", json!({}))]), &[])?;
    let spec = ThreadSpec { catalog: &catalog, model: None, instructions: "", auxiliary: false };
    let thread = Thread::start(Arc::clone(&connection), config, &spec).await?;

    // The user agent is `<our name>/<Codex's version> (…)`.
    let version = connection.greeting.user_agent.split(['/', ' ']).nth(1).unwrap_or_default();
    Ok(Status {
        binary: connection.binary.clone(),
        pid: connection.pid,
        version: version.to_owned(),
        home: connection.greeting.codex_home.clone(),
        needs_sign_in: account.requires_openai_auth && account.account.is_none(),
        instruction_files: thread.started.instruction_sources.clone(),
    })
}
