//! The limit on open files, which each VM and each client takes some of.

use std::fs;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::console::say;

/// For the template, KVM, signals and the pool's workers.
const FIXED: u64 = 24;
/// Two for each VM: one for code, one for commands, and as many that wait to be destroyed.
const PER_JOB: u64 = 8;
/// Starting a tool's program takes the most: four pipes.
const PER_JOB_FOR_TOOLS: u64 = 8;
/// The files that are kept open, and the folders on the way of a rename.
const PER_JOB_FOR_VOLUMES: u64 = abi::volume::MAX_OPEN as u64 + 6;

/// Raises it as far as it may go, and returns it. If that fails, there is only room for fewer.
pub fn raise_limit() -> u64 {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
}

/// How many of a batch's `jobs` can run at once, with the limit raised.
///
/// Trying a line again once it has lacked a descriptor would not do. It may have called a tool by
/// then, or a tool may be what lacked it, and the line would only see that its call has failed.
pub fn make_room(jobs: usize, has_tools: bool, has_volumes: bool) -> usize {
    let limit = raise_limit();
    let open = fs::read_dir("/proc/self/fd").map_or(0, Iterator::count) as u64;
    let each = PER_JOB
        + u64::from(has_tools) * PER_JOB_FOR_TOOLS
        + u64::from(has_volumes) * PER_JOB_FOR_VOLUMES;
    let most = (limit.saturating_sub(open + FIXED) / each).clamp(1, jobs as u64) as usize;
    if most < jobs {
        say(format_args!(
            "running {most} lines at once, and not {jobs}, within {limit} open files (`ulimit -n`)"
        ));
    }
    most
}
