//! A result consumes its call.

use codex_dynamic_tools::{gate::*, history::Log};

fn finish(call: HarnessOwned<Call>, log: &mut Log) {
    log.push(call.finish("once"));
    log.push(call.finish("twice"));
}

fn main() {}
