//! What messages and tool results are made of.

mod image;
mod output;
mod record;

pub use image::{Image, ImageError};
pub(crate) use image::{Images, Pixels};
pub(crate) use output::Part;
pub use output::{Content, Output, ToolError};
pub use record::{Identifies, ToolCall, ToolResult};
