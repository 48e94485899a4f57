//! A specification and its handler as one value.

use std::{fmt, sync::Arc, time::Duration};

use futures_util::{FutureExt, future::BoxFuture};
use jsonschema::Validator;
use serde_json::Value;

use super::{Arguments, IntoOutput, Permit, Tool, closed::schema_of, validate};
use crate::{
    catalog::{Approval, Exposure, Policy, ToolSpec},
    content::Output,
    gate::{Approved, Call},
};

pub(super) type Handler = Arc<dyn for<'a> Fn(&'a Approved<Call>) -> BoxFuture<'a, Output> + Send + Sync>;

/// A tool's specification bound to its handler, so that the model cannot choose by one contract while the host runs
/// another. Cheap to clone.
///
/// Make one with [`tool`], from a [`Tool`], or with [`BoundTool::from_spec`], and put it in a
/// [`Toolbox`](super::Toolbox), which alone can run it.
#[derive(Clone)]
pub struct BoundTool {
    pub(super) spec: Arc<ToolSpec>,
    /// `None` if the schema is unusable, in which case no catalog lets a call through.
    validator: Option<Arc<Validator>>,
    pub(super) handler: Handler,
}

/// A tool from an async function or a closure. The schema comes from its argument type, and is enforced before it runs.
///
/// The handler may return a string, JSON, an image or a `Result` of those. To use `?`, make it a named function, whose
/// return type says what the error is. A tool without arguments takes `()`.
///
/// ```
/// use codex_dynamic_tools::{catalog::Approval, content::ToolError, tools::tool};
///
/// #[derive(serde::Deserialize, schemars::JsonSchema)]
/// struct Read {
///     path: String,
/// }
///
/// async fn read(Read { path }: Read) -> Result<String, ToolError> {
///     Ok(String::from_utf8(std::fs::read(path)?)?)
/// }
///
/// let read = tool("read", "Reads a text file.", read).approval(Approval::Ask).parallel();
/// let now = tool("now", "The time.", |(): ()| async { "12:00" });
/// ```
pub fn tool<A, F>(
    name: impl Into<String>,
    description: impl Into<String>,
    handler: impl Fn(A) -> F + Send + Sync + 'static,
) -> BoundTool
where
    A: Arguments,
    F: Future<Output: IntoOutput> + Send + 'static,
{
    BoundTool::typed(ToolSpec::new(name, description, schema_of::<A>()), move |args, _| handler(args).map(Into::into))
}

impl BoundTool {
    /// A tool whose JSON Schema is known only at run time. The handler gets arguments that satisfy it.
    ///
    /// If the schema is unusable, the tool is left out of every plan, with the reason in its notes.
    pub fn from_spec<F>(spec: ToolSpec, handler: impl Fn(Value) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output: IntoOutput> + Send + 'static,
    {
        Self::new(spec, Arc::new(move |call| handler(call.arguments().clone()).map(Into::into).boxed()))
    }

    /// Sets [where the model may reach the tool](Policy::exposure).
    #[must_use]
    pub fn exposure(self, exposure: Exposure) -> Self {
        self.change(|policy| policy.exposure = exposure)
    }

    /// Adds [words by which tool search finds it](Policy::search_terms).
    #[must_use]
    pub fn search_terms(self, terms: impl IntoIterator<Item: Into<String>>) -> Self {
        self.change(|policy| policy.search_terms.extend(terms.into_iter().map(Into::into)))
    }

    /// Sets [whether a call may run](Policy::approval).
    #[must_use]
    pub fn approval(self, approval: Approval) -> Self {
        self.change(|policy| policy.approval = approval)
    }

    /// Lets its calls [overlap with others](Policy::parallel).
    #[must_use]
    pub fn parallel(self) -> Self {
        self.change(|policy| policy.parallel = true)
    }

    /// Says that it [changes nothing](Policy::read_only).
    #[must_use]
    pub fn read_only(self) -> Self {
        self.change(|policy| policy.read_only = true)
    }

    /// Limits [how long its handler may run](Policy::timeout).
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        self.change(|policy| policy.timeout = Some(timeout))
    }

    fn change(self, change: impl FnOnce(&mut Policy)) -> Self {
        let mut policy = self.spec.policy().clone();
        change(&mut policy);
        Self { spec: Arc::new(Arc::unwrap_or_clone(self.spec).with_policy(policy)), ..self }
    }

    /// The specification.
    pub fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    pub(super) fn new(spec: ToolSpec, handler: Handler) -> Self {
        // The projection comes first: it refuses what would cost a validator too much time or stack.
        let (spec, validator) = match spec.projection().map(|_| validate::compile(spec.schema())) {
            Ok(Ok(validator)) => (spec, Some(Arc::new(validator))),
            Ok(Err(cause)) => (spec.unusable(cause), None),
            Err(_) => (spec, None),
        };
        Self { spec: Arc::new(spec), validator, handler }
    }

    fn typed<A: Arguments, F>(spec: ToolSpec, handler: impl Fn(A, &Call) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Output> + Send + 'static,
    {
        Self::new(
            spec,
            Arc::new(move |call| match validate::parse(call.arguments()) {
                Ok(args) => handler(args, call).boxed(),
                Err(failure) => std::future::ready(failure).boxed(),
            }),
        )
    }

    pub(super) fn check(&self, call: &Call) -> Result<(), Output> {
        let validator = self.validator.as_ref().ok_or_else(|| Output::failure("the tool's schema is unusable."))?;
        validate::check(validator, call.arguments())
    }
}

impl<T: Tool> From<T> for BoundTool {
    fn from(tool: T) -> Self {
        let spec = ToolSpec::new(T::NAME, T::DESCRIPTION, schema_of::<T::Args>()).with_policy(tool.policy());
        let tool = Arc::new(tool);
        Self::typed(spec, move |args, call| {
            let (tool, permit) = (Arc::clone(&tool), Permit::new(call.id()));
            async move { tool.call(args, permit).await.into() }
        })
    }
}

impl fmt::Debug for BoundTool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("BoundTool").field(&self.spec.name()).finish()
    }
}
