//! The unchecked states, and the two checks that lead out of them.

use std::fmt;

use serde_json::{Value, json};

use super::{Call, HarnessOwned, Proves, Refusal, Responder, arguments::Arguments};
use crate::{
    catalog::{
        Approval, Catalog, PlannedSkill,
        schema::{Shape, WRAPPER},
    },
    protocol::{RAW_ITEM, RequestId, Strict, TOOL_CALL, ToolCallRequest},
};

/// Something that came from outside and has not been checked. It shows neither arguments nor a host name.
#[must_use = "nothing can be done with it until it is validated"]
pub struct Unvalidated<T>(pub(crate) T);

/// A call that is not the host's: it has no namespace, another one, or a name that this step did not declare.
#[must_use = "Codex waits for a reply: call `refuse()`"]
pub struct CodexOwned<T>(T);

/// How the model made a call.
///
/// It is [`Direct`](Route::Direct) exactly if the turn has a raw `function_call` item with the callback's call id. The
/// spelling of the id proves nothing, since the model chooses it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Route {
    /// With a function call.
    Direct,
    /// From a Code Mode script.
    Script,
}

/// The state of a request to run a tool, bound to the catalog of the model request that it came from.
pub struct Callback {
    pub(super) catalog: Catalog,
    pub(super) call_id: String,
    pub(super) namespace: Option<String>,
    pub(super) tool: String,
    pub(super) arguments: Arguments,
    /// Why the arguments have no single reading.
    flaw: Option<String>,
    /// `None` for a call made by the host's own code.
    pub(super) route: Option<Route>,
    /// The message that told us of the call.
    pub(super) event: &'static str,
}

/// The state of a call to the host's skill loader, before its `name` has been found in the catalog.
pub struct SkillCall(Call, &'static str);

/// Whose call a callback is.
#[derive(Debug)]
#[must_use = "Codex waits for a reply"]
pub enum Owner {
    /// The host's, and ready for its approval.
    Host(HarnessOwned<Call>),
    /// The host's skill loader's. The skill is still to be checked.
    Skill(Unvalidated<SkillCall>),
    /// Not the host's.
    Codex(CodexOwned<Callback>),
    /// The host's, but its tool is denied, it came by a route that the plan forbids, or its arguments have no single reading.
    Refused(Refusal),
}

impl Unvalidated<Callback> {
    /// Binds a decoded callback to the catalog that was declared for its thread. The [`Responder`] makes its one reply.
    pub fn receive(id: RequestId, request: ToolCallRequest<'_>, route: Route, catalog: &Catalog) -> (Self, Responder) {
        let responder = Responder::new(id, route, request.takes_structured_results());
        let ToolCallRequest { call_id, namespace, tool, arguments: Strict { value, flaw }, .. } = request;
        let (catalog, arguments, route) = (catalog.clone(), Arguments { value, spelling: None }, Some(route));
        (Self(Callback { catalog, call_id, namespace, tool, arguments, flaw, route, event: TOOL_CALL }), responder)
    }

    /// A call whose name came from the model or from the log, as in a `batch` tool. It has the model's rights under this
    /// catalog: it reaches no hidden or unselected tool, and no skill that is for the host alone.
    pub fn relayed(call_id: impl Into<String>, host_name: &str, arguments: &Value, catalog: &Catalog) -> Self {
        let tool = catalog.tool(host_name);
        let is_wrapped = tool.is_some_and(|tool| tool.shape() == Shape::Wrapped);
        let arguments = if is_wrapped { &json!({ WRAPPER: arguments }) } else { arguments };
        // The model has whichever route the tool is open to.
        let route = if tool.is_some_and(|tool| !tool.callers().model) { Route::Script } else { Route::Direct };
        let Self(callback) = Self::from_host(call_id, host_name, arguments, catalog);
        Self(Callback { route: Some(route), ..callback })
    }

    /// A call that the host's own code has decided on. It passes the same checks as the model's, and may reach hidden
    /// tools. For a name that came from the model or the log, use [`relayed`](Self::relayed).
    pub fn from_host(call_id: impl Into<String>, host_name: &str, arguments: &Value, catalog: &Catalog) -> Self {
        let (namespace, tool) = (catalog.mapping().namespace(), catalog.mapping().mapped_name(host_name));
        let Self(callback) = Self::announced(&call_id.into(), Some(namespace), &tool, &arguments.to_string(), catalog);
        Self(Callback { route: None, event: TOOL_CALL, ..callback })
    }

    /// A direct call, as the raw item that precedes its callback gives it.
    pub(crate) fn announced(
        call_id: &str,
        namespace: Option<&str>,
        tool: &str,
        arguments: &str,
        catalog: &Catalog,
    ) -> Self {
        let Strict { value, flaw } = Strict::parse(arguments);
        Self(Callback {
            catalog: catalog.clone(),
            call_id: call_id.to_owned(),
            namespace: namespace.map(str::to_owned),
            tool: tool.to_owned(),
            arguments: Arguments { value, spelling: Some(arguments.into()) },
            flaw,
            route: Some(Route::Direct),
            event: RAW_ITEM,
        })
    }

    /// The first check: the namespace and the mapped name must both be in the catalog. The arguments play no part in
    /// it.
    pub fn owner(self) -> Owner {
        let Self(mut callback) = self;
        let catalog = &callback.catalog;
        let in_namespace = callback.namespace.as_deref() == Some(catalog.mapping().namespace());
        let position = catalog.position(&callback.tool).filter(|_| in_namespace);
        let Some(position) = position.filter(|&at| catalog.tools()[at].is_declared() || callback.route.is_none())
        else {
            return Owner::Codex(CodexOwned(callback));
        };

        let tool = &catalog.tools()[position];
        let forbidden = match (callback.route, tool.script_name()) {
            (Some(Route::Direct), Some(name)) if !tool.callers().model => {
                Some(format!("call it from a script, as `tools.{name}`"))
            }
            (Some(Route::Direct), None) if !tool.callers().model => Some("only a script may call it".to_owned()),
            (Some(Route::Script), _) if !tool.callers().script => {
                Some("a script may not call it; call it directly".to_owned())
            }
            (None, _) if !tool.callers().host => Some(tool.notes().join("; ")),
            _ if tool.spec().policy().approval == Approval::Deny => Some("the host does not allow it".to_owned()),
            _ => None,
        };
        if let Some(cause) = forbidden {
            let message = format!("`{}` was not run: {cause}.", callback.tool);
            return Owner::Refused(Refusal::in_words(callback, message));
        }

        // The host's own code gives arguments as the full schema has them, without the wrapper that a model is shown.
        let shape =
            if callback.route.is_none() && tool.shape() == Shape::Wrapped { Shape::Object } else { tool.shape() };
        let loads_skills = tool.loads_skills();
        if let Some(flaw) = callback.flaw.take() {
            return Owner::Refused(Refusal::in_words(callback, format!("the arguments are not valid JSON: {flaw}.")));
        }
        let Callback { catalog, call_id: id, arguments, route, event, .. } = callback;
        let arguments = arguments.for_host(shape);
        let call = Call { catalog, position, id, arguments, route, skill: None, session: None };
        if loads_skills { Owner::Skill(Unvalidated(SkillCall(call, event))) } else { Owner::Host(HarnessOwned(call)) }
    }

    /// Both checks: [the owner](Self::owner), and for a skill call [the enum](Unvalidated::<SkillCall>::validate).
    ///
    /// # Errors
    ///
    /// A [`Refusal`] if the call is not the host's, or is the host's but wrong.
    pub fn validate(self) -> Result<HarnessOwned<Call>, Refusal> {
        self.owner().resolve()
    }
}

impl Owner {
    /// Whatever check is left.
    pub(crate) fn resolve(self) -> Result<HarnessOwned<Call>, Refusal> {
        match self {
            Self::Host(call) => Ok(call),
            Self::Skill(call) => call.validate(),
            Self::Codex(callback) => Err(callback.refuse()),
            Self::Refused(refusal) => Err(refusal),
        }
    }
}

impl Unvalidated<SkillCall> {
    /// The second check: `name` must be an entry of the catalog. Only then is the alias the host's skill tool again.
    ///
    /// # Errors
    ///
    /// A [`Refusal`] that tells the model the valid names.
    pub fn validate(self) -> Result<HarnessOwned<Call>, Refusal> {
        let Self(SkillCall(call, event)) = self;
        let may_load = |row: &PlannedSkill| if call.route.is_some() { row.offered } else { row.left_out.is_none() };
        let name = call.arguments.value.get("name").and_then(Value::as_str);
        let position = name.and_then(|name| call.catalog.skill_position(name));
        if let Some(position) = position.filter(|&at| may_load(&call.catalog.skills()[at])) {
            return Ok(HarnessOwned(Call { skill: Some(position), ..call }));
        }

        let valid = call.catalog.skills().iter().filter(|row| may_load(row)).map(|row| row.skill.name.as_str());
        let message = super::refusal::unknown_skill(name, valid);
        let tool = call.planned().identity();
        let (namespace, tool) = (Some(tool.namespace().to_owned()), tool.mapped_name().to_owned());
        let Call { catalog, id: call_id, arguments, route, .. } = call;
        Err(Refusal::in_words(
            Callback { catalog, call_id, namespace, tool, arguments, flaw: None, route, event },
            message,
        ))
    }
}

impl<T> Unvalidated<T> {
    /// Can never be called. It is here so that the compiler's error says how to get at the arguments.
    #[doc(hidden)]
    pub fn arguments(&self) -> &Value
    where
        Self: Proves<HarnessOwned<Call>>,
    {
        super::proof::sealed::Is::peek(self).arguments()
    }

    /// Can never be called. It is here so that the compiler's error says how to get at the skill.
    #[doc(hidden)]
    pub fn skill(&self) -> Option<super::CatalogEntry<'_>>
    where
        Self: Proves<HarnessOwned<Call>>,
    {
        super::proof::sealed::Is::peek(self).skill()
    }
}

impl CodexOwned<Callback> {
    /// Turns the callback down with a JSON-RPC error. The turn goes on, and its status alone decides the outcome.
    pub fn refuse(self) -> Refusal {
        Refusal::not_ours(self.0)
    }
}

impl<T> fmt::Debug for Unvalidated<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Unvalidated").finish_non_exhaustive()
    }
}

impl<T> fmt::Debug for CodexOwned<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("CodexOwned").finish_non_exhaustive()
    }
}

impl fmt::Debug for Callback {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Callback").field("call_id", &self.call_id).finish_non_exhaustive()
    }
}

impl fmt::Debug for SkillCall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SkillCall").field("call_id", &self.0.id).finish_non_exhaustive()
    }
}
