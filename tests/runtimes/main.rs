//! The warm runtimes, through `thawbox eval` and `thawbox batch`.

mod batch;
mod cold;
mod eval;
mod exit;
mod fresh;
mod held;
mod parity;
#[path = "../support/mod.rs"]
mod support;
mod varied;

use std::sync::OnceLock;

use serde_json::Value;
use support::{Finished, Home, finish_with_input};

/// The name of a template whose runtime is Node.
fn node() -> &'static str {
    static BUILT: OnceLock<String> = OnceLock::new();
    BUILT.get_or_init(|| Home::shared().thawbox(&["build", "node", "--runtime", "node"]).stdout());
    "node"
}

fn eval(arguments: &[&str]) -> Finished {
    Home::shared().thawbox(&[&["eval"], arguments].concat())
}

fn batch(options: &[&str], input: impl AsRef<[u8]>) -> Finished {
    finish_with_input(Home::shared().command(&["batch"]).args(options), input.as_ref())
}

fn to_lines(values: &[Value]) -> String {
    values.iter().map(|value| format!("{value}\n")).collect()
}

#[track_caller]
fn parse_lines(text: &str) -> Vec<Value> {
    let parse = |line| serde_json::from_str(line).unwrap_or_else(|why| panic!("{why}: {line}"));
    text.lines().map(parse).collect()
}
