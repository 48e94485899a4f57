use std::{
    fs,
    path::{Path, PathBuf},
};

pub use codex_dynamic_tools::{
    Conversation,
    catalog::*,
    sources::*,
    testing::{ModelRequest, Reply, TestKit},
    tools::*,
};
pub use serde_json::{Value, json};
pub use tempfile::tempdir;
use tokio::process::Command;

pub use crate::common::*;

pub fn say(text: &str) -> Reply {
    Reply::new().say(text)
}

/// Writes a file, with the folders above it.
pub fn write(folder: &Path, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
    let path = folder.join(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(&path, contents).unwrap();
    path
}

pub fn skill_file(name: &str, body: &str) -> String {
    format!("---\nname: {name}\ndescription: About {name}.\n---\n{body}\n")
}

pub fn problems(sources: &Sources) -> Vec<String> {
    sources.problems().map(ToString::to_string).collect()
}

pub fn plan(toolbox: &Toolbox) -> Catalog {
    toolbox.plan(&Selection::default(), Abilities::default()).unwrap()
}

/// A program in the kit's environment, which ends with the test.
pub fn in_kit(program: impl AsRef<std::ffi::OsStr>, kit: &TestKit) -> Command {
    let (mut command, config) = (Command::new(program), kit.config());
    command.envs(config.env).env("CODEX_BIN", config.codex.unwrap()).kill_on_drop(true);
    command
}

pub const BINARY: &str = env!("CARGO_BIN_EXE_codex-dynamic-tools");

pub struct Ran {
    pub ok: bool,
    pub out: String,
    pub err: String,
}

pub async fn run(command: &mut Command) -> Ran {
    let output = command.stdin(std::process::Stdio::null()).output().await.unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Ran { ok: output.status.success(), out: text(output.stdout), err: text(output.stderr) }
}

/// The processes that have the kit's home in their environment.
#[cfg(target_os = "linux")]
pub fn processes_of(kit: &TestKit) -> Vec<u32> {
    let mark = format!("CODEX_HOME={}\0", kit.home().display());
    let is_ours = |pid: &u32| {
        fs::read(format!("/proc/{pid}/environ")).is_ok_and(|env| String::from_utf8_lossy(&env).contains(&mark))
    };
    fs::read_dir("/proc")
        .unwrap()
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
        .filter(is_ours)
        .collect()
}

/// The Python that `python3` stands for. A version manager's shim does not work with another `HOME`.
pub fn python() -> String {
    let output = std::process::Command::new("python3").args(["-c", "import sys; print(sys.executable)"]).output();
    String::from_utf8(output.expect("these tests need `python3` on PATH").stdout).unwrap().trim().to_owned()
}

/// The settings of `tests/fixtures/mcp-server.py`, with `more` added.
pub fn fixture_server(mut more: Value) -> Value {
    (more["command"], more["args"]) = (json!(python()), json!([fixture("mcp-server.py")]));
    more
}

/// A package from npm, installed on first use. Returns its `node_modules`.
pub fn npm_package(folder_name: &str, package: &str) -> PathBuf {
    let install = |folder: &Path| {
        let mut npm = std::process::Command::new("npm");
        npm.args(["install", "--no-audit", "--no-fund", "--ignore-scripts", "--prefix"]).arg(folder).arg(package);
        vec![npm]
    };
    codex_dynamic_tools::testing::install_once(folder_name, install)
        .unwrap_or_else(|error| panic!("{error}"))
        .join("node_modules")
}
