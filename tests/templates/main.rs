//! Building, storing and moving templates.

mod build;
mod imports;
mod store;
#[path = "../support/mod.rs"]
mod support;
