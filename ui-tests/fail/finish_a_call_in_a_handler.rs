//! A handler's result is its return value, so it cannot go to another log.

use codex_dynamic_tools::{history::Log, session::Pending};

async fn run(pending: Pending<'_>) {
    pending
        .answer(
            async |_| false,
            async |call| {
                Log::new().push(call.finish("paid 50"));
                Ok(())
            },
        )
        .await;
}

fn main() {}
