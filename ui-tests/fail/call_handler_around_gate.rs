//! A handler needs a permit that only a toolbox makes.

use codex_dynamic_tools::{
    gate::Call,
    tools::{Permit, Tool, Toolbox},
};

async fn run<T: Tool>(tool: T, args: T::Args, call: &Call, toolbox: &Toolbox) {
    let _ = tool.call(args, Permit::new(call, toolbox)).await;
}

fn main() {}
