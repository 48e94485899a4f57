//! The layers that do no I/O. These tests need neither Codex nor any feature.

mod catalog;
mod gate;
mod history;
mod proofs;
mod properties;
mod protocol;
mod schemas;
mod simulation;
mod support;
mod turn;
