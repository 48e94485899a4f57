//! The decoded request does not show them either.

use codex_dynamic_tools::protocol::ToolCallRequest;

fn peek(request: ToolCallRequest<'_>) {
    println!("{}", request.arguments);
}

fn main() {}
