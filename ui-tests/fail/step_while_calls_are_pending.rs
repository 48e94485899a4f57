//! Pending calls hold their session.

use codex_dynamic_tools::{
    catalog::Inventory,
    provider::Error,
    session::{Next, Session},
};

async fn turn(session: &mut Session, tools: &Inventory) -> Result<(), Error> {
    let Next::Calls(pending) = session.step(tools).await? else { return Ok(()) };
    let _ = session.step(tools).await?;
    pending.answer(async |_| false, async |_| Ok("done")).await;
    Ok(())
}

fn main() {}
