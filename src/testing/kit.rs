//! The real Codex in a fresh home, pointed at a scripted model.

use std::{
    env,
    ffi::OsString,
    fs, io,
    path::{Path, PathBuf},
};

use tempfile::TempDir;

use super::{CODEX_VERSION, ScriptedModel, SignIn, install_codex, server::Certificates};
use crate::provider::{Config, Provider};

/// A fresh `CODEX_HOME` whose only model is a [`ScriptedModel`], and the real Codex to run in it.
///
/// The Codex is the one in `CODEX_BIN`, or else [`CODEX_VERSION`], which npm installs under `target/` on first use.
/// Keep the kit for as long as its providers are used. The home is removed with it.
#[derive(Debug)]
pub struct TestKit {
    /// The model: give it a script, and read what it was sent.
    pub model: ScriptedModel,
    codex: PathBuf,
    home: TempDir,
    /// The variables that point a hosted kit's Codex at the stand-in.
    variables: Vec<(&'static str, OsString)>,
}

impl TestKit {
    /// Codex on its built-in `openai` provider, with a made-up ChatGPT sign-in, against a stand-in for the service.
    ///
    /// The stand-in speaks WebSocket and compressed HTTP over TLS. It refuses what the service is known to refuse, and
    /// fails a script that the real model could not have written. [`ScriptedModel::configure`] changes how it behaves.
    ///
    /// # Errors
    ///
    /// If Codex cannot be installed, or the home, the certificates or the model's socket cannot be made.
    pub async fn hosted() -> io::Result<Self> {
        let certificates = Certificates::generate().map_err(io::Error::other)?;
        let mut kit = Self::new(ScriptedModel::hosted(certificates.acceptor).await?).await?;
        let origin = kit.model.origin();

        let authority = kit.home().join("stand-in-ca.pem");
        fs::write(&authority, certificates.authority_pem)?;
        kit.variables = vec![
            ("CODEX_CA_CERTIFICATE", authority.into()),
            ("CODEX_REFRESH_TOKEN_URL_OVERRIDE", format!("{origin}/oauth/token").into()),
            ("CODEX_REVOKE_TOKEN_URL_OVERRIDE", format!("{origin}/oauth/revoke").into()),
            ("CODEX_APP_SERVER_LOGIN_ISSUER", origin.as_str().into()),
        ];
        let settings =
            format!("openai_base_url = \"{}\"\nchatgpt_base_url = \"{origin}/backend-api/\"\n", kit.model.base_url());
        fs::write(kit.home().join("config.toml"), settings)?;
        kit.sign_in(&SignIn::ChatGpt("made-up".to_owned()))?;
        Ok(kit)
    }

    /// Codex on a custom model provider over plain HTTP. It needs no sign-in, never retries, and accepts any request.
    ///
    /// # Errors
    ///
    /// If Codex cannot be installed, or the home or the model's socket cannot be made.
    pub async fn start() -> io::Result<Self> {
        let kit = Self::new(ScriptedModel::start().await?).await?;
        let settings = format!(
            "model_provider = \"scripted\"\n\n\
             [model_providers.scripted]\nname = \"scripted\"\nbase_url = \"{}\"\nwire_api = \"responses\"\n\
             request_max_retries = 0\nstream_max_retries = 0\n",
            kit.model.base_url()
        );
        fs::write(kit.home().join("config.toml"), settings)?;
        Ok(kit)
    }

    async fn new(model: ScriptedModel) -> io::Result<Self> {
        let codex = match env::var_os("CODEX_BIN").filter(|path| !path.is_empty()) {
            Some(path) => path.into(),
            None => tokio::task::spawn_blocking(|| install_codex(CODEX_VERSION)).await??,
        };
        let home = tempfile::Builder::new().prefix("codex-home-").tempdir()?;
        Ok(Self { model, codex, home, variables: Vec::new() })
    }

    /// Changes the sign-in of a [hosted](TestKit::hosted) kit, as `codex login` and `codex logout` would.
    ///
    /// # Errors
    ///
    /// If the home's `auth.json` cannot be written or removed.
    pub fn sign_in(&self, sign_in: &SignIn) -> io::Result<()> {
        let file = self.home().join("auth.json");
        match sign_in.auth_json() {
            Some(credentials) => fs::write(file, credentials.to_string()),
            None if file.exists() => fs::remove_file(file),
            None => Ok(()),
        }
    }

    /// The settings of a provider that runs this kit's Codex. For a child process, pass on its `codex` and `env`.
    pub fn config(&self) -> Config {
        // `HOME` too, since Codex reads skills from there.
        let homes = ["CODEX_HOME", "HOME", "USERPROFILE"].map(|name| (name, self.home().into()));
        let no_proxy = ["NO_PROXY", "no_proxy"].map(|name| (name, "127.0.0.1".into()));
        let variables = homes.into_iter().chain(no_proxy).chain(self.variables.iter().cloned());
        Config::builder().codex(&self.codex).env(variables).build()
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
