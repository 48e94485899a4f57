//! Starts Codex quietly, in a private empty folder, and leaves nothing behind.

use std::{collections::VecDeque, path::PathBuf, process::Stdio, time::Duration};

use tempfile::TempDir;
use tokio::{
    io::AsyncReadExt,
    process::{Child, ChildStderr, Command},
};

use super::{Config, Error, locate::locate, redact::redact};
use crate::protocol::to_line;

/// With these, Codex calls no outside host but the model's. Thread settings come too late for them.
const QUIET: [&str; 6] =
    ["--disable", "plugins", "-c", "features.api_key_model_discovery=false", "-c", "analytics.enabled=false"];

/// Codex exits about 0.1 s after its stdin closes.
const GRACE: Duration = Duration::from_secs(2);
const STDERR_KEPT: usize = 1500;

pub(super) struct Process {
    pub(super) child: Child,
    pub(super) binary: PathBuf,
    /// After `child`, so that it is removed second.
    _folder: TempDir,
}

impl Process {
    /// Runs `codex <arguments>` with pipes for stdin and stderr. Dropping it kills the process.
    pub(super) fn spawn(config: &Config, arguments: &[&str], stdout: impl Into<Stdio>) -> Result<Self, Error> {
        let binary = locate(config)?;
        let failed = |error: std::io::Error| Error::Start(format!("{}: {error}", binary.display()));
        let folder = tempfile::Builder::new().prefix("codex-dynamic-tools-").tempdir().map_err(failed)?;

        let mut command = Command::new(&binary);
        command.args(arguments).args(QUIET);
        if let Some(provider) = &config.model_provider {
            // A JSON string is a TOML string, so the id cannot become other settings.
            command.arg("-c").arg(format!("model_provider={}", to_line(provider)));
        }
        command.envs(config.env.iter().cloned());
        // A relative home would otherwise be looked for in the private folder.
        let given = config.env.iter().rfind(|(name, _)| name == "CODEX_HOME").map(|(_, home)| home.clone());
        if let Some(home) =
            given.or_else(|| std::env::var_os("CODEX_HOME")).and_then(|home| std::path::absolute(home).ok())
        {
            command.env("CODEX_HOME", home);
        }
        command.current_dir(&folder).kill_on_drop(true);
        let child = command.stdin(Stdio::piped()).stdout(stdout).stderr(Stdio::piped()).spawn().map_err(failed)?;
        Ok(Self { child, binary, _folder: folder })
    }

    /// Waits for a process whose stdin is closed, and kills one that outstays its grace. Says how it ended.
    pub(super) async fn reap(&mut self) -> String {
        if let Ok(Ok(status)) = tokio::time::timeout(GRACE, self.child.wait()).await {
            return format!("it ended with {status}");
        }
        // This fails only if the process has gone after all.
        let _ = self.child.kill().await;
        "it had to be killed".to_owned()
    }
}

/// The end of what Codex wrote to stderr.
#[derive(Default)]
pub(crate) struct StderrTail(VecDeque<u8>);

impl StderrTail {
    /// Reads until the pipe closes, so that Codex never blocks on it.
    pub(crate) async fn fill(&mut self, stderr: &mut ChildStderr) {
        let mut chunk = [0; 4096];
        while let Ok(read @ 1..) = stderr.read(&mut chunk).await {
            self.0.extend(&chunk[..read]);
            self.0.drain(..self.0.len().saturating_sub(STDERR_KEPT));
        }
    }

    pub(crate) fn text(&mut self) -> String {
        redact(String::from_utf8_lossy(self.0.make_contiguous()).trim())
    }
}
