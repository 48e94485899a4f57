//! The checked states: a call that is the host's, and one that may run.

use std::fmt;

use serde_json::Value;

use super::{Route, arguments::Arguments};
use crate::{
    catalog::{Catalog, PlannedTool, Skill, ToolIdentity, ToolSpec},
    content::{Output, ToolCall, ToolResult},
};

/// Proof that a call is the host's: its namespace and name were declared, its route is allowed, and any skill that it
/// names is in the catalog.
///
/// It is plain data, so it can be sent to another task or kept between steps. It is not `Clone`, and its result
/// consumes it. From here on the tool is an ordinary one of the host's, under the host's name.
#[derive(Debug)]
#[must_use = "the model waits for a result: call `finish`"]
pub struct HarnessOwned<T>(pub(super) T);

/// Proof that a checked call has the host's approval, by its tool's policy or from an approver. It says nothing of the
/// arguments: a [`Toolbox`](crate::tools::Toolbox) checks those before it runs the call.
#[derive(Debug)]
#[must_use = "the model waits for a result: call `finish`"]
pub struct Approved<T> {
    call: T,
    /// The toolbox approver that was asked, if one was.
    #[cfg(feature = "runtime")]
    pub(crate) approver: Option<u64>,
}

/// A checked call whose tool asks for approval.
#[derive(Debug)]
#[must_use = "the model waits for a result: call `approve` or `deny`"]
pub struct Undecided<T>(T);

/// What a tool's [`Approval`](crate::catalog::Approval) says about a call. One that is denied never passes the gate.
#[derive(Debug)]
#[must_use = "the model waits for a result"]
pub enum Verdict {
    /// It may run.
    Allowed(Approved<Call>),
    /// Someone must be asked.
    Ask(Undecided<Call>),
}

/// A call that has passed the gate. Each checked state dereferences to this, for reading only.
pub struct Call {
    pub(super) catalog: Catalog,
    pub(super) position: usize,
    pub(super) id: String,
    pub(super) arguments: Arguments,
    pub(super) route: Option<Route>,
    pub(super) skill: Option<usize>,
    pub(super) session: Option<String>,
}

/// Proof that a skill is in the catalog of the call that lent it. A skill loader takes one of these, never a string.
#[derive(Debug, Clone, Copy)]
pub struct CatalogEntry<'s>(pub(crate) &'s Skill);

impl<'s> CatalogEntry<'s> {
    /// The skill's name, as the catalog spells it.
    pub fn name(self) -> &'s str {
        &self.0.name
    }

    /// The skill's description.
    pub fn description(self) -> &'s str {
        &self.0.description
    }
}

impl Call {
    /// The id that ties the call to its result.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The tool's namespace, mapped name and host name.
    pub fn tool(&self) -> &ToolIdentity {
        self.planned().identity()
    }

    /// The specification by which the model chose the tool.
    pub fn spec(&self) -> &ToolSpec {
        self.planned().spec()
    }

    /// The arguments, as the gate read them. The gate does not check them against the tool's schema.
    pub fn arguments(&self) -> &Value {
        &self.arguments.value
    }

    /// The checked entry, if this is a call to the skill loader.
    pub fn skill(&self) -> Option<CatalogEntry<'_>> {
        self.skill.map(|position| CatalogEntry(&self.catalog.skills()[position].skill))
    }

    /// How the model made the call. `None` if the host's own code made it.
    pub fn route(&self) -> Option<Route> {
        self.route
    }

    /// The session whose step made the call, if its request named one.
    pub fn session(&self) -> Option<&str> {
        self.session.as_deref()
    }

    /// The plan of the step that made the call.
    pub fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    /// The call as a log holds it.
    pub fn record(&self) -> ToolCall {
        ToolCall::new(&self.id, self.tool(), self.arguments.text())
    }

    pub(super) fn planned(&self) -> &PlannedTool {
        &self.catalog.tools()[self.position]
    }

    fn finish(self, output: Output) -> ToolResult {
        ToolResult { tool: self.tool().clone(), id: self.id, output }
    }

    fn deny(self, cause: &dyn fmt::Display) -> ToolResult {
        let output = Output::failure(format_args!("`{}` was not run: {cause}", self.tool().mapped_name()));
        self.finish(output)
    }
}

impl HarnessOwned<Call> {
    /// Applies the approval policy that the call's catalog holds for its tool.
    pub fn verdict(self) -> Verdict {
        if self.spec().needs_approval(self.arguments()) {
            Verdict::Ask(Undecided(self.0))
        } else {
            Verdict::Allowed(Approved::new(self.0))
        }
    }

    #[cfg(feature = "runtime")]
    pub(crate) fn in_session(self, session: Option<&str>) -> Self {
        Self(Call { session: session.map(str::to_owned), ..self.0 })
    }

    /// Ends the call, and gives the log entry for its result. A host with approvals of its own calls this directly.
    pub fn finish(self, output: impl Into<Output>) -> ToolResult {
        self.0.finish(output.into())
    }

    /// Ends the call without running it. The model is told the cause.
    pub fn deny(self, cause: impl fmt::Display) -> ToolResult {
        self.0.deny(&cause)
    }
}

impl Undecided<Call> {
    /// The approver said yes.
    pub fn approve(self) -> Approved<Call> {
        Approved::new(self.0)
    }

    #[cfg(feature = "runtime")]
    pub(crate) fn approve_as(self, approver: Option<u64>) -> Approved<Call> {
        Approved { call: self.0, approver }
    }

    /// Spells out the defaults that the arguments' type would fill in, before anyone is asked.
    #[cfg(feature = "runtime")]
    pub(crate) fn with_defaults(mut self, arguments: Value) -> Self {
        self.0.arguments.value = arguments;
        self
    }

    /// The approver said no, or there was none. The model is told the cause.
    pub fn deny(self, cause: impl fmt::Display) -> ToolResult {
        self.0.deny(&cause)
    }
}

impl Approved<Call> {
    fn new(call: Call) -> Self {
        Self {
            call,
            #[cfg(feature = "runtime")]
            approver: None,
        }
    }

    /// Ends the call, and gives the log entry for its result.
    pub fn finish(self, output: impl Into<Output>) -> ToolResult {
        self.call.finish(output.into())
    }
}

macro_rules! read_as_call {
    ($($state:ident.$field:tt),+) => {$(
        impl std::ops::Deref for $state<Call> {
            type Target = Call;

            fn deref(&self) -> &Call {
                &self.$field
            }
        }
    )+};
}

read_as_call!(HarnessOwned.0, Undecided.0, Approved.call);

/// Leaves out the arguments, so that a log line does not leak them.
impl fmt::Debug for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Call").field("id", &self.id).field("tool", self.tool()).finish_non_exhaustive()
    }
}
