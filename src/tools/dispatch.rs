//! From a checked call to its one result: approval, validation, hooks and the handler.

use std::{
    panic::AssertUnwindSafe,
    sync::atomic::{AtomicU64, Ordering},
};

use futures_util::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use serde_json::Value;

use super::Toolbox;
use crate::{
    catalog::{Catalog, CatalogError, Source, ToolIdentity},
    content::{Output, ToolResult},
    gate::{Approved, Call, HarnessOwned, Proves, Refusal, Unvalidated, Verdict},
    history::Log,
};

/// What an approver is asked.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum ApprovalRequest {
    /// A valid call to one of the host's tools.
    #[non_exhaustive]
    Tool {
        /// The tool.
        tool: ToolIdentity,
        /// Where the tool comes from.
        source: Source,
        /// Exactly what the handler will get.
        arguments: Value,
    },
    /// Codex wants to leave its sandbox with one of its own tools.
    #[non_exhaustive]
    Native {
        /// The JSON-RPC method, such as `item/commandExecution/requestApproval`.
        method: String,
        /// Codex's parameters, such as `command`, `cwd` and `reason`.
        details: Value,
    },
}

/// Why a call by the host's own code did not reach a tool. A tool that ran and failed gives a failed result instead.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum CallError {
    /// The gate refused the call: there is no such tool or skill, or it does not fit the turn.
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// The toolbox cannot be planned.
    #[error(transparent)]
    Catalog(#[from] CatalogError),
}

const NOT_THIS_TOOLBOX: &str = "the host's tool of that name has changed or gone since the call was checked.";

impl Toolbox {
    /// Applies the tool's approval, and asks the approver if that says to. Nobody is asked about an invalid call.
    ///
    /// # Errors
    ///
    /// The call's result, if it may not run.
    pub fn approve(&self, call: impl Proves<HarnessOwned<Call>>) -> BoxFuture<'_, Result<Approved<Call>, ToolResult>> {
        // Boxed because an `async fn` makes the compiler report a wrong argument three times.
        self.decide(call.proof()).boxed()
    }

    async fn decide(&self, call: HarnessOwned<Call>) -> Result<Approved<Call>, ToolResult> {
        let call = match call.verdict() {
            Verdict::Allowed(call) => return Ok(call),
            Verdict::Denied(result) => return Err(result),
            Verdict::Ask(call) => call,
        };
        match self.tool_for(&call).map(|tool| tool.check(&call)) {
            Some(Ok(())) => {}
            Some(Err(invalid)) => return Err(ToolResult::new(call.id(), call.tool(), invalid)),
            None => return Err(call.deny(NOT_THIS_TOOLBOX)),
        }
        let (tool, source, arguments) = (call.tool().clone(), call.spec().source().clone(), call.arguments().clone());
        match self.ask(ApprovalRequest::Tool { tool, source, arguments }).await {
            Some(true) => Ok(call.approve()),
            Some(false) => Err(call.deny("it needs approval, which was not given.")),
            None => Err(call.deny("it needs approval, and there is nobody to ask.")),
        }
    }

    /// Checks the arguments against the full schema, and runs the hooks and the handler.
    ///
    /// Invalid arguments, a denial by a hook, a timeout and a panic are each a failed result.
    pub fn run(&self, call: impl Proves<Approved<Call>>) -> BoxFuture<'_, ToolResult> {
        let call = call.proof();
        Box::pin(async move {
            // The panic's message is not passed on: the hook that would have redacted it may be what panicked.
            let output = AssertUnwindSafe(self.output_of(&call)).catch_unwind().await;
            call.finish(output.unwrap_or_else(|_| Output::failure("the tool panicked.")))
        })
    }

    /// Approves and runs the calls of one step, and appends one result for each to the log, in the calls' order.
    ///
    /// Neighbouring calls to [parallel](crate::catalog::Policy::parallel) tools overlap; any other call runs alone. If
    /// this future is dropped, the handlers are cancelled and the log still gets every result, finished or cancelled.
    pub fn dispatch<'a>(
        &'a self,
        calls: Vec<HarnessOwned<Call>>,
        log: &'a mut Log,
    ) -> impl Future<Output = ()> + Send + 'a {
        let not_run = |call: &HarnessOwned<Call>| {
            ToolResult::new(call.id(), call.tool(), Output::failure("it was cancelled before it ran."))
        };
        let mut ledger = Ledger { results: calls.iter().map(not_run).collect(), log };
        async move {
            let (results, mut calls) = (&mut ledger.results, calls.into_iter().enumerate().peekable());
            while let Some((position, first)) = calls.next() {
                let is_parallel = |call: &Call| call.spec().policy().parallel;
                let overlaps = is_parallel(&first);
                let neighbours = std::iter::from_fn(|| calls.next_if(|(_, call)| overlaps && is_parallel(call)));

                // One question at a time: a person answers them.
                let mut approved = Vec::new();
                for (position, call) in [(position, first)].into_iter().chain(neighbours).collect::<Vec<_>>() {
                    match self.approve(call).await {
                        Ok(call) => approved.push((position, call)),
                        Err(result) => results[position] = result,
                    }
                }
                let mut running = FuturesUnordered::new();
                for (position, call) in approved {
                    results[position].output =
                        Output::failure("it was cancelled while it ran, and may have done part of its work.");
                    running.push(self.run(call).map(move |result| (position, result)));
                }
                while let Some((position, result)) = running.next().await {
                    results[position] = result;
                }
            }
        }
    }

    /// Calls a tool from the host's own code, through the same gate, validation, approval and hooks as a call of the
    /// model's. This is how a hidden tool is run, and how a test runs any tool.
    ///
    /// # Errors
    ///
    /// If there is no such tool or skill, or if the toolbox cannot be planned.
    pub async fn call(&self, host_name: &str, arguments: &Value) -> Result<ToolResult, CallError> {
        self.call_under(self.host_plan()?, host_name, arguments).await
    }

    pub(crate) async fn call_under(
        &self,
        plan: &Catalog,
        host_name: &str,
        arguments: &Value,
    ) -> Result<ToolResult, CallError> {
        static CALLS: AtomicU64 = AtomicU64::new(1);
        let id = format!("host-{}", CALLS.fetch_add(1, Ordering::Relaxed));
        Ok(match self.approve(Unvalidated::from_host(id, host_name, arguments, plan).validate()?).await {
            Ok(call) => self.run(call).await,
            Err(result) => result,
        })
    }

    /// The approver's answer, if there is an approver. One that panics has not said yes.
    pub(crate) async fn ask(&self, request: ApprovalRequest) -> Option<bool> {
        let approver = self.contents().approver.as_ref()?;
        Some(AssertUnwindSafe(async { approver(request).await }).catch_unwind().await.unwrap_or(false))
    }

    async fn output_of(&self, call: &Approved<Call>) -> Output {
        let Some(tool) = self.tool_for(call) else { return Output::failure(NOT_THIS_TOOLBOX) };
        if let Err(invalid) = tool.check(call) {
            return invalid;
        }
        if let Err(cause) = self.contents().before.iter().try_for_each(|hook| hook(call)) {
            return Output::failure(format_args!("`{}` was not run: {cause}", call.tool().mapped_name()));
        }

        let running = (tool.handler)(call);
        let mut output = match tool.spec.policy().timeout {
            None => running.await,
            Some(limit) => Box::pin(tokio::time::timeout(limit, running)).await.unwrap_or_else(|_| {
                Output::failure(format_args!(
                    "it was stopped after its time limit of {limit:?}, and may have done part of its work."
                ))
            }),
        };
        for hook in &self.contents().after {
            let before = output.structured.is_some().then(|| output.clone());
            hook(call, &mut output);
            if before.is_some_and(|before| before.content != output.content && before.structured == output.structured) {
                output.structured = None;
            }
        }
        output
    }
}

/// One result for each call of a step. It goes to the log when it is dropped, so a cancelled step loses none.
struct Ledger<'a> {
    results: Vec<ToolResult>,
    log: &'a mut Log,
}

impl Drop for Ledger<'_> {
    fn drop(&mut self) {
        self.log.extend(self.results.drain(..));
    }
}
