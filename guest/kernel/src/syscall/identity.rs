//! Who a process is: its ids, its group and session, and its users and groups.

use crate::prelude::*;
use crate::process::{self, Credentials, Ids, Process, Thread};

/// Every capability that Linux 6.1 has.
const ALL_CAPABILITIES: u64 = (1 << 41) - 1;

/// Which ids a call is about.
#[derive(Clone, Copy)]
pub enum Whose {
    User,
    Group,
}

impl Whose {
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
            let is_privileged = credentials.is_root();
            change(self.of(credentials), is_privileged)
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
    Ok(thread.process.pid)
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

pub fn real(thread: &Thread, whose: Whose) -> Result<u32> {
    Ok(whose.get(thread).real)
}

pub fn effective(thread: &Thread, whose: Whose) -> Result<u32> {
    Ok(whose.get(thread).effective)
}

pub fn get_three(thread: &Thread, whose: Whose, addresses: [usize; 3]) -> Result {
    let Ids { real, effective, saved } = whose.get(thread);
    addresses
        .into_iter()
        .zip([real, effective, saved])
        .try_for_each(|(address, id)| thread.write(address, &id))
}

pub fn set(thread: &Thread, whose: Whose, id: u32) -> Result {
    whose
        .change(thread, |ids, is_privileged| ids.set(optional_id(id).ok_or(EINVAL)?, is_privileged))
}

pub fn set_two(thread: &Thread, whose: Whose, real: u32, effective: u32) -> Result {
    whose.change(thread, |ids, is_privileged| {
        ids.set_two(optional_id(real), optional_id(effective), is_privileged)
    })
}

pub fn set_three(thread: &Thread, whose: Whose, new: [u32; 3]) -> Result {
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
        ensure(credentials.is_root(), EPERM).map(|()| credentials.supplementary = groups)
    })
}

/// The effective, permitted and inheritable sets, as two `__user_cap_data_struct`.
fn capabilities(credentials: &Credentials) -> [[u32; 3]; 2] {
    let Ids { real, effective, saved } = credentials.user;
    let sets = [effective == 0, [real, effective, saved].contains(&0), false]
        .map(|has| if has { ALL_CAPABILITIES } else { 0 });
    [sets.map(|set| set as u32), sets.map(|set| (set >> 32) as u32)]
}

pub fn capget(thread: &Thread, header: usize, address: usize) -> Result {
    let [version, pid] = thread.read::<[u32; 2]>(header)?;
    let words = match version {
        _LINUX_CAPABILITY_VERSION_1 => 1,
        _LINUX_CAPABILITY_VERSION_2 | _LINUX_CAPABILITY_VERSION_3 => 2,
        _ => {
            return thread
                .write(header, &_LINUX_CAPABILITY_VERSION_3)
                .and(ensure(address == 0, EINVAL));
        }
    };
    thread.write_optional(
        address,
        &capabilities(&process(thread, pid as i32)?.credentials())[..words],
    )
}

/// Capabilities follow the user id, so only a call that changes nothing can succeed.
pub fn capset(thread: &Thread, _header: usize, address: usize) -> Result {
    ensure(
        thread.read::<[[u32; 3]; 2]>(address)? == capabilities(&thread.process.credentials()),
        EPERM,
    )
}
