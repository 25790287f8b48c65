//! The `thawbox` command: its options, copies, signals, reports and errors.

mod attributes;
mod bad_input;
mod bench;
mod copies;
mod disk;
mod interrupts;
mod run;
mod stats;
#[path = "../support/mod.rs"]
mod support;
