//! The real Codex in a fresh home, pointed at a scripted model.

use std::{
    env, fs, io,
    path::{Path, PathBuf},
};

use tempfile::TempDir;

use super::{CODEX_VERSION, ScriptedModel, install_codex};
use crate::provider::{Config, Provider};

/// A fresh `CODEX_HOME` whose only model provider is a [`ScriptedModel`], and the real Codex to run in it.
///
/// Keep it for as long as its providers are used. The home is removed with it.
#[derive(Debug)]
pub struct TestKit {
    /// The model: give it a script, and read what it was sent.
    pub model: ScriptedModel,
    codex: PathBuf,
    home: TempDir,
}

impl TestKit {
    /// A kit for the Codex in `CODEX_BIN`, or else for [`CODEX_VERSION`], which npm installs under `target/` on first
    /// use.
    ///
    /// # Errors
    ///
    /// If Codex cannot be installed, or the home or the model's socket cannot be made.
    pub async fn start() -> io::Result<Self> {
        let codex = match env::var_os("CODEX_BIN").filter(|path| !path.is_empty()) {
            Some(path) => path.into(),
            None => tokio::task::spawn_blocking(|| install_codex(CODEX_VERSION)).await??,
        };
        let (model, home) = (ScriptedModel::start().await?, tempfile::Builder::new().prefix("codex-home-").tempdir()?);
        let settings = format!(
            "model_provider = \"scripted\"\n\n\
             [model_providers.scripted]\nname = \"scripted\"\nbase_url = \"{}\"\nwire_api = \"responses\"\n\
             request_max_retries = 0\nstream_max_retries = 0\n",
            model.base_url()
        );
        fs::write(home.path().join("config.toml"), settings)?;
        Ok(Self { model, codex, home })
    }

    /// The settings of a provider that runs this kit's Codex. For a child process, pass on its `codex` and `env`.
    pub fn config(&self) -> Config {
        // `HOME` too, since Codex reads skills from there.
        let homes = ["CODEX_HOME", "HOME", "USERPROFILE"].map(|name| (name, self.home().as_os_str()));
        let no_proxy = ["NO_PROXY", "no_proxy"].map(|name| (name, "127.0.0.1".as_ref()));
        Config::builder().codex(&self.codex).env(homes.into_iter().chain(no_proxy)).build()
    }

    /// A new provider with [`config`](TestKit::config).
    pub fn provider(&self) -> Provider {
        Provider::new(self.config())
    }

    /// The `CODEX_HOME`, for a test that adds to `config.toml` or gives Codex skills of its own.
    pub fn home(&self) -> &Path {
        self.home.path()
    }
}
