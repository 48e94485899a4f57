//! One Codex thread as a state machine: lines and the time go in, and lines, events and a deadline come out.
//!
//! A *turn* is Codex's unit of work: it lasts until the model has answered. A *step* is the host's unit: it ends when
//! there is an answer or there are calls to run. So a turn spans steps, and stays open while the host runs tools.
//!
//! ```text
//!          step(log)            injected            turn/started
//!   Idle ─────────────▶ Loading ────────▶ Starting ─────────────▶ Sampling ◀───────────────┐
//!    ▲                     │                 │                     │  │  │                 │ injected
//!    │                     └─────────────────┴── failure, ─────────┘  │  │ calls           │
//!    │                                           interrupt            │  ▼      step(log)  │
//!    ├── turn/completed ── Stopping ◀────────────────┘                │ HandedOff ───▶ Resuming
//!    │                                                                │
//!    └────────────────────────────────── turn/completed ──────────────┘
//!
//!   After `release`, Idle leads to Closed. After `handle_disconnect`, every phase does.
//! ```
//!
//! Each call has a state of its own. A direct call is known twice, by its raw item and by its callback, and its result
//! may come before or after that callback:
//!
//! ```text
//!   raw item ─ gate ─┬─ Announced ─┬─ callback ─ Asked ─ result ──┬─ Answered ─ Codex's echo ─ done
//!                    │             └─ result ─ Ready ─ callback ──┘
//!                    ├─ Refused ─ Codex's output ─ done
//!                    └─ Codex's own ─ Codex's output ─ done
//!
//!   a script's callback ─ gate ─ Asked ─ result ─ Answered ─ item/completed ─ Delivered ─ the script's output ─ done
//! ```
//!
//! There is no I/O here and no clock. [`provider`](crate::provider) drives one [`Machine`] for each thread, and so can
//! an author with a transport of their own. The machine holds the thread's catalog, learns each call's route from the
//! raw items, and takes results from the log, so a call cannot meet the wrong catalog or another call's result.
//! `examples/own_transport.rs` is a whole loop.

mod approval;
mod begin;
mod calls;
mod draft;
mod drift;
mod effect;
mod ending;
mod error;
pub(crate) mod lease;
mod machine;
mod options;
mod recovery;
mod retries;
mod stream;

pub use approval::NativeApproval;
pub use effect::{Carry, Effect, Event, Finished, Spent, Stop, Transmit};
pub use error::{Cause, Error};
pub use lease::{Lease, Rebuild};
pub use machine::Machine;
pub use options::{CodexTools, Options};
#[cfg(feature = "runtime")]
pub(crate) use {
    options::{Input, Settings},
    recovery::Repair,
    retries::SocketHealth,
};

pub use crate::protocol::{
    item::TextPhase,
    quirks::LOG_VARIABLES,
    server_request::NativeRequest,
    usage::{LimitWindow, Limits, Usage},
};
