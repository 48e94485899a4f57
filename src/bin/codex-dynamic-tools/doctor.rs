//! `doctor`: checks the user's Codex, and says what to do about each fault. It makes no model request.

use std::io::{Write, stdout};

use codex_dynamic_tools::provider::{Config, Error, Provider, Status};

use crate::Result;

const OLDEST_TESTED: &str = "0.147.0";
const NEWEST_TESTED: &str = "0.177.4";
const UPGRADE: &str = "run `npm install -g @openai/codex@latest`";

enum Finding {
    Fine(String),
    Note(String),
    /// What is wrong, and what to do.
    Fault(String, String),
}

pub async fn run(config: Config) -> Result {
    let provider = Provider::new(config);
    let findings = match provider.status().await {
        Ok(status) => {
            let mut findings = examine(&status);
            findings.push(("models", models(&provider).await));
            findings
        }
        Err(error) => vec![diagnose(error)],
    };
    provider.shutdown().await;

    for (topic, finding) in &findings {
        match finding {
            Finding::Fine(text) => writeln!(stdout(), "ok     {topic:13}{text}")?,
            Finding::Note(text) => writeln!(stdout(), "note   {topic:13}{text}")?,
            Finding::Fault(text, fix) => writeln!(stdout(), "FAULT  {topic:13}{text}\n       {:13}{fix}", "to fix")?,
        }
    }
    match findings.iter().filter(|(_, finding)| matches!(finding, Finding::Fault(..))).count() {
        0 => Ok(()),
        faults => Err(format!("{faults} of the checks failed").into()),
    }
}

fn numbers(version: &str) -> Vec<u64> {
    version.split(['.', '-']).map_while(|part| part.parse().ok()).collect()
}

fn examine(status: &Status) -> Vec<(&'static str, Finding)> {
    let Status { binary, version, home, .. } = status;
    let age = match numbers(version) {
        found if found < numbers(OLDEST_TESTED) => Finding::Fault(
            format!("{version} is older than {OLDEST_TESTED}, the oldest that is tested"),
            UPGRADE.into(),
        ),
        found if found > numbers(NEWEST_TESTED) => {
            Finding::Note(format!("{version} is newer than {NEWEST_TESTED}, the newest that is tested"))
        }
        _ => Finding::Fine(version.clone()),
    };
    let sign_in = if status.needs_sign_in {
        Finding::Fault(
            format!("Codex is not signed in (its home is {})", home.display()),
            "run `codex login`, or name another provider with --model-provider".into(),
        )
    } else {
        Finding::Fine("signed in, or its model provider needs no sign-in".into())
    };
    let mut findings = vec![
        ("binary", Finding::Fine(binary.display().to_string())),
        ("version", age),
        ("sign-in", sign_in),
        ("declaration", Finding::Fine("a namespace of dynamic tools is accepted".into())),
    ];
    findings.extend(status.instruction_files.iter().map(|file| {
        let note =
            format!("Codex adds {} to every prompt; to avoid that, move it or use another CODEX_HOME", file.display());
        ("instructions", Finding::Note(note))
    }));
    findings
}

async fn models(provider: &Provider) -> Finding {
    match provider.model(None).await.map(|model| model.map(|model| (&model.id, model.context_window))) {
        Ok(Some((id, Some(window)))) => Finding::Fine(format!("the default is {id}, with a window of {window} tokens")),
        Ok(Some((id, None))) => Finding::Note(format!(
            "the window of {id} is unknown; set `model_context_window` in config.toml for a host to compact in time"
        )),
        Ok(None) => Finding::Note("Codex has no default model; set `model` in config.toml".into()),
        Err(error) => Finding::Fault(error.to_string(), UPGRADE.into()),
    }
}

fn diagnose(error: Error) -> (&'static str, Finding) {
    let (topic, fix) = match &error {
        Error::CodexNotFound(_) => ("binary", "install Codex, or give its path with --codex".to_owned()),
        Error::Refused { message, .. } if message.contains("ynamic") => ("declaration", UPGRADE.to_owned()),
        Error::ManagedFeatures(_) => {
            ("requirements", "ask whoever manages Codex's requirements.toml, or accept them as above".to_owned())
        }
        Error::Refused { .. } => {
            ("settings", "correct config.toml in Codex's home, or the --model-provider".to_owned())
        }
        _ => ("start", format!("correct what Codex reports above, or {UPGRADE}")),
    };
    (topic, Finding::Fault(error.to_string(), fix))
}
