//! A bound that makes the compiler name the missing check.

use super::{Approved, Call, HarnessOwned};

/// A function that takes `impl Proves<State>` takes exactly a `State`. The bound exists for its compiler error, which
/// names the way there, and cannot be implemented.
#[diagnostic::on_unimplemented(
    message = "this call has not passed the checks that are needed here",
    label = "a check is missing",
    note = "`Unvalidated<Callback>` and `Unvalidated<SkillCall>` become `HarnessOwned<Call>` with `.validate()`",
    note = "`HarnessOwned<Call>` becomes `Approved<Call>` with `toolbox.approve(call).await` or `.verdict()`",
    note = "a `CodexOwned<Callback>` can only be refused, and a logged `ToolCall` never runs again",
    note = "the host's own code starts a call with `toolbox.call(..)` or `Unvalidated::from_host(..)`"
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
        impl Proves<$state> for $state {}

        impl sealed::Is<$state> for $state {
            fn proof(self) -> Self {
                self
            }

            fn peek(&self) -> &Self {
                self
            }
        }
    )+};
}

proves_itself!(HarnessOwned<Call>, Approved<Call>);
