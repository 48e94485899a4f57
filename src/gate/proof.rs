//! A bound that makes the compiler name the missing check.

use super::{Approved, Call, HarnessOwned};

/// A function that takes `impl Proves<State>` takes exactly a `State`. The bound exists for its compiler error, which
/// names the way there, and cannot be implemented.
#[diagnostic::on_unimplemented(
    message = "this call has not passed the checks that are needed here",
    label = "a check is missing",
    note = "`Unvalidated<Callback>` and `Unvalidated<SkillCall>` become `HarnessOwned<Call>` with `.validate()`",
    note = "`HarnessOwned<Call>` becomes `Approved<Call>` with `toolbox.approve(call).await` or `.verdict()`",
    note = "`Pending::answer` gives its handler a `Cleared<Call>`, and so does `.check_arguments()?.approve(..).await`",
    note = "a `CodexOwned<Callback>` can only be refused, and a logged `ToolCall` is a record and not a call",
    note = "for a name that came from the model or the log, use `toolbox.relay(..)` or `Unvalidated::relayed(..)`",
    note = "only for a name that the host itself chose, use `toolbox.call(..)` or `Unvalidated::from_host(..)`"
)]
pub trait Proves<State>: sealed::Is<State> {}

pub(crate) mod sealed {
    pub trait Is<State> {
        fn proof(self) -> State;
        fn peek(&self) -> &State;
    }
}

macro_rules! proves_itself {
    ($($state:ty),+) => {$(
        #[diagnostic::do_not_recommend]
        impl $crate::gate::Proves<$state> for $state {}

        impl $crate::gate::sealed::Is<$state> for $state {
            fn proof(self) -> Self {
                self
            }

            fn peek(&self) -> &Self {
                self
            }
        }
    )+};
}

#[cfg(feature = "runtime")]
pub(crate) use proves_itself;

proves_itself!(HarnessOwned<Call>, Approved<Call>);
