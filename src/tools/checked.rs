//! The states between the gate and a handler: valid arguments, and then approval.

use std::{any::TypeId, ops::Deref};

use serde_json::Value;

use super::{ApprovalRequest, Arguments, closed::schema_of, defaults};
use crate::{
    catalog::{ArgumentType, ToolSpec, schema::validate},
    content::{Output, ToolResult},
    gate::{Approved, Call, HarnessOwned, Undecided, Verdict, proves_itself},
};

/// Proof that a call's arguments satisfy its tool's full schema, and parse as the tool's type if it has one.
#[derive(Debug)]
#[must_use = "the model waits for a result: call `approve`"]
pub struct Valid<T>(HarnessOwned<T>);

/// Proof that a call is the host's, is [valid](Valid) and is approved. Nothing is left to check before it runs.
#[derive(Debug)]
#[must_use = "the model waits for a result: call `finish`"]
pub struct Cleared<T>(pub(super) Approved<T>);

proves_itself!(Cleared<Call>);

impl ToolSpec {
    /// A tool whose schema comes from the type of its arguments. A call is valid only if it parses as that type.
    pub fn of<A: Arguments>(name: impl Into<String>, description: impl Into<String>) -> Self {
        Self::new(name, description, schema_of::<A>()).with_argument_type(ArgumentType {
            id: TypeId::of::<A>(),
            check: |arguments| validate::parse::<A>(arguments).map(drop),
            schema: schema_of::<A>,
        })
    }

    /// Tells scripts that the tool's [JSON results](Output::json) have this type.
    #[must_use]
    pub fn returns<T: schemars::JsonSchema>(self) -> Self {
        let generator = schemars::generate::SchemaSettings::default().for_serialize().into_generator();
        self.with_output_schema(generator.into_root_schema_for::<T>().to_value())
    }
}

impl HarnessOwned<Call> {
    /// Checks the arguments against the tool's full schema, and against its type if it has one.
    ///
    /// # Errors
    ///
    /// The call's result, which tells the model the field and what was expected.
    pub fn check_arguments(self) -> Result<Valid<Call>, ToolResult> {
        let spec = self.spec();
        let fits_type = |()| spec.argument_type().map_or(Ok(()), |typed| (typed.check)(self.arguments()));
        match check_schema(spec, self.arguments()).and_then(fits_type) {
            Ok(()) => Ok(Valid(self)),
            Err(problems) => Err(self.finish(invalid(&problems))),
        }
    }
}

pub(super) fn check_schema(spec: &ToolSpec, arguments: &Value) -> Result<(), String> {
    let validator = spec.validator().map_err(|cause| format!("- the tool's schema is unusable: {cause}"))?;
    validate::check(validator, arguments)
}

pub(super) fn invalid(problems: &str) -> Output {
    Output::failure(format_args!("the arguments are invalid, so the tool was not run:\n{problems}"))
}

/// What a tool's policy says about a valid call.
pub(super) enum Standing {
    Settled(Result<Cleared<Call>, ToolResult>),
    Open(Undecided<Call>),
}

impl Valid<Call> {
    /// Applies the tool's approval, and asks `approver` if that says to. It sees what the handler will get, with the
    /// defaults of the arguments' type filled in.
    ///
    /// # Errors
    ///
    /// The call's result, if it may not run.
    pub async fn approve(
        self,
        approver: impl AsyncFnOnce(ApprovalRequest) -> bool,
    ) -> Result<Cleared<Call>, ToolResult> {
        match self.standing() {
            Standing::Settled(outcome) => outcome,
            Standing::Open(call) => {
                let is_approved = approver(ApprovalRequest::of(&call)).await;
                settle(call, is_approved, None)
            }
        }
    }

    pub(super) fn standing(self) -> Standing {
        let call = match self.0.verdict() {
            Verdict::Allowed(call) => return Standing::Settled(Ok(Cleared(call))),
            Verdict::Ask(call) => call,
        };
        let Some(typed) = call.spec().argument_type() else { return Standing::Open(call) };
        // The schema is made anew, since a default may be a time or a fresh id.
        let complete = defaults::fill(&(typed.schema)(), call.arguments());
        match complete.and_then(|arguments| (typed.check)(&arguments).map(|()| arguments)) {
            Ok(arguments) => Standing::Open(call.with_defaults(arguments)),
            Err(problems) => Standing::Settled(Err(ToolResult::new(call.id(), call.tool(), invalid(&problems)))),
        }
    }
}

/// `approver` identifies a toolbox's approver, whose word holds for that toolbox only.
pub(super) fn settle(
    call: Undecided<Call>,
    is_approved: bool,
    approver: Option<u64>,
) -> Result<Cleared<Call>, ToolResult> {
    if is_approved {
        Ok(Cleared(call.approve_as(approver)))
    } else {
        Err(call.deny("it needs approval, which was not given."))
    }
}

impl Cleared<Call> {
    /// The arguments as this type.
    ///
    /// # Errors
    ///
    /// If they do not parse as it, which cannot happen for the type that the tool was [declared with](ToolSpec::of).
    pub fn parse<A: Arguments>(&self) -> Result<A, crate::content::ToolError> {
        Ok(validate::parse(self.arguments())?)
    }

    /// Ends the call, and gives the log entry for its result.
    pub fn finish(self, output: impl Into<Output>) -> ToolResult {
        self.0.finish(output)
    }
}

impl Deref for Valid<Call> {
    type Target = Call;

    fn deref(&self) -> &Call {
        &self.0
    }
}

impl Deref for Cleared<Call> {
    type Target = Call;

    fn deref(&self) -> &Call {
        &self.0
    }
}
