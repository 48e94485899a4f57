//! The traits that an author implements.

use std::{fmt, marker::PhantomData};

use schemars::JsonSchema;
use serde::de::DeserializeOwned;

use crate::{
    catalog::Policy,
    content::{Output, ToolError},
    gate::CatalogEntry,
};

/// A type that gives both a tool's schema and its parser, so that the two cannot differ.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be a tool's arguments: it needs a schema and a parser",
    note = "add `#[derive(serde::Deserialize, schemars::JsonSchema)]` to it",
    note = "for a schema that is known only at run time, use `BoundTool::from_spec`"
)]
pub trait Arguments: DeserializeOwned + JsonSchema + Send + 'static {}

#[diagnostic::do_not_recommend]
impl<T: DeserializeOwned + JsonSchema + Send + 'static> Arguments for T {}

/// What a handler may return: anything that converts into an [`Output`].
#[diagnostic::on_unimplemented(
    message = "a tool cannot return `{Self}`",
    note = "return a string, a `serde_json::Value`, an `Image`, `()`, or a `Result` of one of those",
    note = "for any `Serialize` type, return `Output::json(value)`"
)]
pub trait IntoOutput: Into<Output> {}

#[diagnostic::do_not_recommend]
impl<T: Into<Output>> IntoOutput for T {}

/// A tool with state of its own. For one without, [`tool`](super::tool) takes a closure.
///
/// ```
/// use codex_dynamic_tools::{content::{Output, ToolError}, tools::{Permit, Tool, Toolbox}};
///
/// struct Greeter {
///     greeting: String,
/// }
///
/// #[derive(serde::Deserialize, schemars::JsonSchema)]
/// struct Greet {
///     /// Who to greet.
///     name: String,
/// }
///
/// impl Tool for Greeter {
///     const NAME: &str = "greet";
///     const DESCRIPTION: &str = "Greets someone.";
///     type Args = Greet;
///
///     async fn call(&self, args: Greet, _: Permit<Self>) -> Result<Output, ToolError> {
///         Ok(format!("{}, {}!", self.greeting, args.name).into())
///     }
/// }
///
/// let toolbox = Toolbox::new().with(Greeter { greeting: "Hello".into() });
/// ```
pub trait Tool: Send + Sync + Sized + 'static {
    /// The host's name for the tool.
    const NAME: &str;
    /// What the model reads when it chooses a tool.
    const DESCRIPTION: &str;
    /// The arguments. Doc comments and `#[schemars(…)]` bounds reach the model, and the bounds are enforced.
    type Args: Arguments;

    /// How the tool is exposed, approved and run.
    fn policy(&self) -> Policy {
        Policy::default()
    }

    /// Runs one call. The future is dropped if the turn is cancelled or the tool's timeout passes.
    fn call(&self, args: Self::Args, permit: Permit<Self>) -> impl Future<Output = Result<Output, ToolError>> + Send;
}

/// Proof that a call to the tool `T` has passed the gate, its approval and its schema.
///
/// Only a [`Toolbox`](super::Toolbox) makes one, from an [`Approved`](crate::gate::Approved) call, so [`Tool::call`]
/// cannot be called around the gate. It is good for one call, and for no other tool. To call a tool from the host's own
/// code or from a test, use [`Toolbox::call`](super::Toolbox::call).
pub struct Permit<T> {
    call_id: String,
    tool: PhantomData<fn(T) -> T>,
}

impl<T> Permit<T> {
    pub(super) fn new(call_id: &str) -> Self {
        Self { call_id: call_id.to_owned(), tool: PhantomData }
    }

    /// The id of the call in the log.
    pub fn call_id(&self) -> &str {
        &self.call_id
    }
}

impl<T> fmt::Debug for Permit<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Permit").field(&self.call_id).finish()
    }
}

/// Gives the body of a skill. It takes a checked entry, never a string.
///
/// For a loader that need not await, [`Toolbox::with_skills`](super::Toolbox::with_skills) takes a closure.
pub trait SkillLoader: Send + Sync + 'static {
    /// What the model reads when it loads this skill.
    fn load(&self, entry: CatalogEntry<'_>) -> impl Future<Output = Result<Output, ToolError>> + Send;
}
