//! One tool's permit does not open another.

use codex_dynamic_tools::tools::{Permit, Tool};

async fn run<Mine: Tool, Other: Tool>(permit: Permit<'_, Mine>, other: Other, args: Other::Args) {
    let _ = other.call(args, permit).await;
}

fn main() {}
