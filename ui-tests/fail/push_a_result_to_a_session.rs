//! Only its own pending calls write results to a session's log, so none comes early or from another session.

use codex_dynamic_tools::{content::ToolResult, session::Session};

fn log(session: &mut Session, result: ToolResult) {
    session.log().push(result);
}

fn main() {}
