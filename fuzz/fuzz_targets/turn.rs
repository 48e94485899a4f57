//! Any ordering of item, callback, result, give-up, drop, interrupt and timeout: each callback gets one reply, each call
//! has one owner, and a live history equals its rebuild.
#![no_main]

#[expect(dead_code, reason = "only the test counts what was checked")]
#[path = "../../tests/core/simulation/mod.rs"]
mod simulation;

libfuzzer_sys::fuzz_target!(|choices: &[u8]| {
    simulation::run(choices);
});
