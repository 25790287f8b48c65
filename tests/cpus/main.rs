//! Sandboxes with several CPUs.

mod branches;
mod languages;
mod machine;
mod stress;
#[path = "../support/mod.rs"]
mod support;

/// Ends a guest that hangs. It is no target for speed.
const PATIENCE: &str = "120s";

/// Runs a command with so many CPUs.
fn run(cpus: u32, command: &[&str]) -> support::Finished {
    let options = ["--cpus", &cpus.to_string(), "--timeout", PATIENCE, "--"];
    support::run(&[&options, command].concat())
}
