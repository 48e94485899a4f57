//! The ways in which a thread comes to differ from what the log would rebuild.

/// Why a thread is out of step with the log. Such a thread is not continued.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Drift {
    /// The model wrote an item that the service will not take back: an odd name, a used id or huge arguments.
    RefusableItem,
    /// Codex made up an output for a call that the host is to run.
    AnsweredByCodex,
    /// The model keeps making calls that are refused.
    RefusalLoop,
    /// The model's server drops the namespace from each call.
    NoNamespaces,
    /// A result of the host's has not reached the model: its script gave up on it, or the turn ended first.
    ResultUnread,
    /// The turn completed while the host was still running its calls.
    CallsAbandoned,
    /// The turn ended with a call or an injected message that Codex had not added to the history, or with a response
    /// that Codex is still reading.
    LeftUnfinished,
    /// The history ends in reasoning that led to nothing.
    DanglingReasoning,
    /// Codex changed the history by itself, as when it compacts or reacts to a content filter.
    ChangedByCodex,
    /// The service refused the history, or Codex sent something about it that cannot be read.
    Unusable,
}

impl Drift {
    /// Whether Codex must not make another model request on the thread. Its callbacks then get no reply.
    pub(super) fn halts_the_turn(self) -> bool {
        self.consequence() >= Consequence::TurnHalts
    }

    pub(super) fn consequence(self) -> Consequence {
        match self {
            Self::RefusalLoop | Self::NoNamespaces => Consequence::StepFails,
            Self::RefusableItem | Self::AnsweredByCodex => Consequence::TurnHalts,
            _ => Consequence::NextStepRebuilds,
        }
    }
}

/// From the mildest to the gravest. Each includes those before it.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Consequence {
    NextStepRebuilds,
    TurnHalts,
    StepFails,
}
