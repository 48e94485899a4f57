//! A step may end in calls.

use codex_dynamic_tools::{
    catalog::Inventory,
    provider::Error,
    session::{Next, Session},
};

async fn turn(session: &mut Session, tools: &Inventory) -> Result<String, Error> {
    match session.step(tools).await? {
        Next::Answer(answer) => Ok(answer),
    }
}

fn main() {}
