//! A handler needs a permit that only a toolbox makes.

use codex_dynamic_tools::tools::{Permit, Tool};

async fn run<T: Tool>(tool: T, args: T::Args) {
    let _ = tool.call(args, Permit::new("id")).await;
}

fn main() {}
