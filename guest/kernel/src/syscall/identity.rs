//! Who a process is: its ids, its group and session, and its users and groups.

use crate::prelude::*;
use crate::process::{self, Credentials, Ids, Process, Thread};

/// Which ids a call is about.
#[derive(Clone, Copy)]
pub enum IdKind {
    User,
    Group,
}

impl IdKind {
    fn of(self, credentials: &mut Credentials) -> &mut Ids {
        match self {
            Self::User => &mut credentials.user,
            Self::Group => &mut credentials.group,
        }
    }

    fn get(self, thread: &Thread) -> Ids {
        *self.of(&mut Credentials::clone(&thread.process.credentials()))
    }

    fn change(self, thread: &Thread, change: impl FnOnce(&mut Ids, bool) -> Result) -> Result {
        change_credentials(thread, |credentials| {
            let needed = if matches!(self, Self::User) { CAP_SETUID } else { CAP_SETGID };
            let (old, is_privileged) = (credentials.user, credentials.can(needed));
            change(self.of(credentials), is_privileged)?;
            credentials.capabilities.follow_user(old, credentials.user);
            Ok(())
        })
    }
}

pub(super) fn change_credentials(
    thread: &Thread,
    change: impl FnOnce(&mut Credentials) -> Result,
) -> Result {
    change(Rc::make_mut(&mut thread.process.caller.borrow_mut().credentials))
}

/// An id, or none for the -1 that leaves one as it is.
pub(super) fn optional_id(id: u32) -> Option<u32> {
    (id != u32::MAX).then_some(id)
}

/// The process that has the process or thread id `pid`, with zero for the caller's.
pub(super) fn process(thread: &Thread, pid: i32) -> Result<Rc<Process>> {
    let of_thread = || process::find_thread(pid as u32).map(|thread| thread.process.clone());
    if pid == 0 {
        Ok(thread.process.clone())
    } else {
        process::find(pid as u32).or_else(of_thread).ok_or(ESRCH)
    }
}

pub fn getpid(thread: &Thread) -> Result<u32> {
    Ok(if thread.feigns_fork.get() { process::ID_LIMIT } else { thread.process.pid })
}

pub fn gettid(thread: &Thread) -> Result<u32> {
    Ok(thread.tid())
}

pub fn getppid(thread: &Thread) -> Result<u32> {
    Ok(thread.process.parent().map_or(0, |parent| parent.pid))
}

pub fn getpgid(thread: &Thread, pid: i32) -> Result<u32> {
    Ok(process(thread, pid)?.group.get())
}

pub fn setpgid(thread: &Thread, pid: i32, group: i32) -> Result {
    ensure(group >= 0, EINVAL)?;
    let target = process(thread, pid)?;
    thread.process.move_to_group(&target, if group == 0 { target.pid } else { group as u32 })
}

pub fn getsid(thread: &Thread, pid: i32) -> Result<u32> {
    Ok(process(thread, pid)?.session_id())
}

pub fn setsid(thread: &Thread) -> Result<u32> {
    thread.process.lead_session().map(|()| thread.process.pid)
}

pub fn real(thread: &Thread, whose: IdKind) -> Result<u32> {
    Ok(whose.get(thread).real)
}

pub fn effective(thread: &Thread, whose: IdKind) -> Result<u32> {
    Ok(whose.get(thread).effective)
}

pub fn get_three(thread: &Thread, whose: IdKind, addresses: [usize; 3]) -> Result {
    let Ids { real, effective, saved } = whose.get(thread);
    addresses
        .into_iter()
        .zip([real, effective, saved])
        .try_for_each(|(address, id)| thread.write(address, &id))
}

pub fn set(thread: &Thread, whose: IdKind, id: u32) -> Result {
    whose
        .change(thread, |ids, is_privileged| ids.set(optional_id(id).ok_or(EINVAL)?, is_privileged))
}

pub fn set_two(thread: &Thread, whose: IdKind, real: u32, effective: u32) -> Result {
    whose.change(thread, |ids, is_privileged| {
        ids.set_two(optional_id(real), optional_id(effective), is_privileged)
    })
}

pub fn set_three(thread: &Thread, whose: IdKind, new: [u32; 3]) -> Result {
    whose.change(thread, |ids, is_privileged| ids.set_three(new.map(optional_id), is_privileged))
}

pub fn getgroups(thread: &Thread, room: i32, address: usize) -> Result<usize> {
    let groups = &thread.process.credentials().supplementary;
    if room != 0 {
        ensure(room >= groups.len() as i32, EINVAL)?;
        thread.write(address, &groups[..])?;
    }
    Ok(groups.len())
}

pub fn setgroups(thread: &Thread, count: u32, address: usize) -> Result {
    ensure(count <= NGROUPS_MAX, EINVAL)?;
    let mut groups = thread.memory().read_array::<u32>(address, count as usize)?;
    groups.sort_unstable();
    change_credentials(thread, |credentials| {
        ensure(credentials.can(CAP_SETGID), EPERM).map(|()| credentials.supplementary = groups)
    })
}

/// How many words each set has under the `__user_cap_header_struct` at `header`, and whose they are.
fn capability_header(thread: &Thread, header: usize) -> Result<(usize, i32)> {
    let [version, pid] = thread.read::<[u32; 2]>(header)?;
    match version {
        _LINUX_CAPABILITY_VERSION_1 => Ok((1, pid as i32)),
        _LINUX_CAPABILITY_VERSION_2 | _LINUX_CAPABILITY_VERSION_3 => Ok((2, pid as i32)),
        _ => thread.write(header, &_LINUX_CAPABILITY_VERSION_3).and(Err(EINVAL)),
    }
}

pub fn capget(thread: &Thread, header: usize, address: usize) -> Result {
    let (words, pid) = match capability_header(thread, header) {
        // This is how programs ask for the version.
        Err(EINVAL) if address == 0 => return Ok(()),
        outcome => outcome?,
    };
    let held = process(thread, pid)?.credentials().capabilities;
    let sets = [held.effective, held.permitted, held.inheritable];
    let halves = [0, 32].map(|shift| sets.map(|set| (set >> shift) as u32));
    thread.write_optional(address, &halves[..words])
}

pub fn capset(thread: &Thread, header: usize, address: usize) -> Result {
    let (words, pid) = capability_header(thread, header)?;
    ensure(pid == 0 || pid as u32 == thread.tid(), EPERM)?;
    let halves = thread.memory().read_array::<[u32; 3]>(address, words)?;
    let join =
        |index: usize| halves.iter().rfold(0, |set, half| set << 32 | u64::from(half[index]));
    change_credentials(thread, |it| it.capabilities.set(core::array::from_fn(join)))
}
