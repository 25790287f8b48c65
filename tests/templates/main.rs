//! Building, storing and moving templates.

mod build;
mod imports;
mod programs;
mod store;
#[path = "../support/mod.rs"]
mod support;
