//! Waiting for children, and for traced threads.

use super::processes::of_pidfd;
use super::resources::Rusage;
use crate::prelude::*;
use crate::process::{Collected, Selector, Thread};
use crate::signal::Info;

/// The options that every kind of wait takes.
const WAIT_OPTIONS: u32 = WNOHANG | WSTOPPED | WCONTINUED | __WNOTHREAD | __WCLONE | __WALL;

async fn collect(
    thread: &Thread,
    selector: Selector,
    options: u32,
    usage: usize,
) -> Result<Option<Collected>> {
    let attempt = || thread.process.collect(selector, options);
    let outcome = if options & WNOHANG != 0 {
        attempt()
    } else {
        thread.block(&thread.process.queue, None, attempt).await
    };
    if matches!(outcome, Err(EAGAIN)) {
        return Ok(None);
    }
    let found = outcome?;
    thread.write_optional(usage, &Rusage::from(found.process.usage_with_children()))?;
    Ok(Some(found))
}

pub async fn wait4(
    thread: &Thread,
    pid: i32,
    status: usize,
    options: u32,
    usage: usize,
) -> Result<u32> {
    only_flags(options, WAIT_OPTIONS)?;
    let selector = match pid {
        -1 => Selector::Any,
        0 => Selector::Group(thread.process.group.get()),
        1.. => Selector::Process(thread.process.pid_meant(pid as u32)),
        i32::MIN => return Err(ESRCH),
        _ => Selector::Group(thread.process.pid_meant(pid.unsigned_abs())),
    };
    let Some(found) = collect(thread, selector, options | WEXITED, usage).await? else {
        return Ok(0);
    };
    thread
        .write_optional(status, &found.report.to_word())
        .map(|()| thread.process.pid_shown(found.id))
}

pub async fn waitid(
    thread: &Thread,
    kind: u32,
    id: i32,
    address: usize,
    options: u32,
    usage: usize,
) -> Result {
    only_flags(options, WAIT_OPTIONS | WEXITED | WNOWAIT)?;
    ensure(options & (WEXITED | WSTOPPED | WCONTINUED) != 0, EINVAL)?;
    let (selector, never_waits) = match (kind, id) {
        (P_ALL, _) => (Selector::Any, false),
        (P_PID, 1..) => (Selector::Process(thread.process.pid_meant(id as u32)), false),
        (P_PGID, 0) => (Selector::Group(thread.process.group.get()), false),
        (P_PGID, 1..) => (Selector::Group(thread.process.pid_meant(id as u32)), false),
        (P_PIDFD, 0..) => {
            (Selector::Process(of_pidfd(thread, id)?.pid), thread.file(id)?.has_flag(O_NONBLOCK))
        }
        _ => return Err(EINVAL),
    };
    let found =
        collect(thread, selector, options | if never_waits { WNOHANG } else { 0 }, usage).await?;
    ensure(found.is_some() || options & WNOHANG != 0, EAGAIN)?;
    let info = found.map_or(Info::default(), |it| {
        Info::from_child(SIGCHLD, &it.process, it.report).with_id(it.id).shown_to(&thread.process)
    });
    thread.write_optional(address, &info)
}
