//! A permit passes only to a tool that its own tool wraps.

use codex_dynamic_tools::tools::{Permit, Tool};

async fn run<Mine: Tool, Other: Tool>(permit: Permit<'_, Mine>, other: Other, args: Other::Args) {
    let _ = other.call(args, permit.pass_on::<Other>()).await;
}

fn main() {}
