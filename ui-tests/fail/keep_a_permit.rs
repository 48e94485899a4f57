//! A permit cannot be kept for a later call with other arguments.

use codex_dynamic_tools::tools::Permit;

fn keep<T>(permit: Permit<'_, T>, kept: &mut Vec<Permit<'static, T>>) {
    kept.push(permit);
}

fn main() {}
