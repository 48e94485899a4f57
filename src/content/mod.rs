//! What messages and tool results are made of.

mod image;
mod output;
mod record;

pub(crate) use image::Images;
#[cfg(feature = "runtime")]
pub(crate) use image::Pixels;
pub use image::{Image, ImageError};
pub(crate) use output::Part;
pub use output::{Content, Output, ToolError};
pub use record::{Identifies, ToolCall, ToolResult};
