//! The guest's kernel behaves as Linux does: small cases, real programs, and extremes.

mod accounting;
mod cases;
mod isolation;
mod machine;
mod privileged;
mod programs;
mod rewriting;
mod stress;
#[path = "../support/mod.rs"]
mod support;
