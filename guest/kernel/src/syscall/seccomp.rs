//! Installing filters of system calls.

use linux_raw_sys::ptrace::*;

use crate::prelude::*;
use crate::process::Thread;
use crate::process::seccomp::{ACTIONS, bpf};

pub fn seccomp(thread: &Thread, operation: u32, flags: u32, address: usize) -> Result<u32> {
    match operation {
        SECCOMP_SET_MODE_STRICT if flags == 0 && address == 0 => {
            thread.enter_strict_mode().map(|()| 0)
        }
        SECCOMP_SET_MODE_FILTER => add_filter(thread, flags, address),
        SECCOMP_GET_ACTION_AVAIL if flags == 0 => {
            ensure(ACTIONS.contains(&thread.read(address)?), EOPNOTSUPP).map(|()| 0)
        }
        _ => Err(EINVAL),
    }
}

/// As `PR_SET_SECCOMP`.
pub fn set_mode(thread: &Thread, mode: usize, address: usize) -> Result<u32> {
    match u32::try_from(mode) {
        Ok(SECCOMP_MODE_STRICT) => thread.enter_strict_mode().map(|()| 0),
        Ok(SECCOMP_MODE_FILTER) => add_filter(thread, 0, address),
        _ => Err(EINVAL),
    }
}

fn add_filter(thread: &Thread, flags: u32, address: usize) -> Result<u32> {
    // There is no log, and no defence against speculation to switch off.
    const IGNORED: u32 = SECCOMP_FILTER_FLAG_LOG | SECCOMP_FILTER_FLAG_SPEC_ALLOW;
    only_flags(flags, SECCOMP_FILTER_FLAG_TSYNC | SECCOMP_FILTER_FLAG_TSYNC_ESRCH | IGNORED)?;
    let [length, instructions] = thread.read::<[usize; 2]>(address)?;
    let length = usize::from(length as u16);
    ensure(length <= bpf::MAX_LENGTH, EINVAL)?;
    let program = bpf::Program::new(&thread.memory().read_array(instructions, length)?)?;
    match thread.add_filter(program, flags & SECCOMP_FILTER_FLAG_TSYNC != 0)? {
        Some(_) if flags & SECCOMP_FILTER_FLAG_TSYNC_ESRCH != 0 => Err(ESRCH),
        apart => Ok(apart.unwrap_or(0)),
    }
}
