//! Short programs such as agents send, on which a template's snapshots are tuned.
//!
//! The benchmarks measure other programs of the same kinds, which nothing is tuned on.

use crate::Runtime;

/// The programs for a runtime.
pub fn programs(runtime: Runtime) -> impl Iterator<Item = &'static str> {
    let all = match runtime {
        Runtime::None => include_str!("../../../guest/runtimes/typical/shell.txt"),
        Runtime::Python => include_str!("../../../guest/runtimes/typical/python.txt"),
        Runtime::Node => include_str!("../../../guest/runtimes/typical/node.txt"),
    };
    // Each follows a line `=== NAME`.
    all.split("\n=== ").filter_map(|named| Some(named.split_once('\n')?.1))
}
