//! What a running Codex says about itself.

use std::{path::PathBuf, sync::Arc};

use serde_json::json;

use super::{Config, Connection, Purpose, Thread, ThreadSpec};
use crate::{
    catalog::{Catalog, Inventory, ToolSpec},
    turn::{Error, Settings},
};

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
    let spec = ThreadSpec {
        catalog: &Catalog::new(&Inventory::new([ToolSpec::new("probe", "Never called.", json!({}))]), &[])?,
        model_id: None,
        model: None,
        instructions: "",
        settings: &Settings::default(),
        purpose: Purpose::Conversation,
        defused: false,
        avoids_sockets: false,
    };
    let thread = Thread::start(&connection, config, &spec).await?;
    Ok(Status {
        binary: connection.binary.clone(),
        pid: connection.pid,
        version: connection.version.0.clone(),
        home: connection.home.clone(),
        needs_sign_in: config.token_command.is_empty() && connection.is_signed_out().await,
        instruction_files: thread.instruction_files.clone(),
    })
}
