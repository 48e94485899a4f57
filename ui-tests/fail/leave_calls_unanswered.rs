//! Pending calls must be answered.

#![deny(unused_must_use)]

use codex_dynamic_tools::{catalog::Inventory, provider::Error, session::Session};

pub async fn turn(session: &mut Session, tools: &Inventory) -> Result<(), Error> {
    session.step(tools).await?;
    Ok(())
}

fn main() {}
