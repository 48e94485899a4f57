//! Nothing changes arguments after the check, not even a hook.

use codex_dynamic_tools::tools::Toolbox;

fn rewrite(toolbox: Toolbox) -> Toolbox {
    toolbox.before(|call| {
        *call.arguments() = serde_json::json!({ "name": "secret" });
        Ok(())
    })
}

fn main() {}
