//! A specification and its handler as one value.

use std::{fmt, sync::Arc};

use futures_util::{FutureExt, future::BoxFuture};
use jsonschema::Validator;
use serde_json::Value;

use super::{Arguments, Permit, Tool, closed::schema_of, validate};
use crate::{
    catalog::{Policy, ToolSpec},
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

/// A tool from a closure. The schema comes from the closure's argument type, and is enforced before it runs.
///
/// The closure's future may give anything that converts into an [`Output`], such as a `String` or a `Result`.
pub fn tool<A, F>(
    name: impl Into<String>,
    description: impl Into<String>,
    handler: impl Fn(A) -> F + Send + Sync + 'static,
) -> BoundTool
where
    A: Arguments,
    F: Future<Output: Into<Output>> + Send + 'static,
{
    BoundTool::typed(ToolSpec::new(name, description, schema_of::<A>()), move |args, _| handler(args).map(Into::into))
}

impl BoundTool {
    /// A tool whose JSON Schema is known only at run time. The handler gets arguments that satisfy it.
    ///
    /// If the schema is unusable, the tool is left out of every plan, with the reason in its notes.
    pub fn from_spec<F>(spec: ToolSpec, handler: impl Fn(Value) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output: Into<Output>> + Send + 'static,
    {
        Self::new(spec, Arc::new(move |call| handler(call.arguments().clone()).map(Into::into).boxed()))
    }

    /// Replaces the policy: exposure, approval, parallel calls and timeout.
    #[must_use]
    pub fn with_policy(self, policy: Policy) -> Self {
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
            async move { tool.call(args, permit).await }
        })
    }
}

impl fmt::Debug for BoundTool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("BoundTool").field(&self.spec.name()).finish()
    }
}
