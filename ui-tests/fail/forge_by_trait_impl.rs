//! The bound that stands for a state is sealed.

use codex_dynamic_tools::gate::*;

struct Forged;

impl Proves<Approved<Call>> for Forged {}

fn main() {}
