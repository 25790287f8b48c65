//! Who a process is: its ids, its group and session, and its users and groups.

use linux_raw_sys::prctl::*;

use crate::prelude::*;
use crate::process::capabilities::KEEP;
use crate::process::{self, Capabilities, Credentials, IdKind, Ids, Process, Thread};

fn change_ids(thread: &Thread, kind: IdKind, change: &dyn Fn(&mut Ids, bool) -> Result) -> Result {
    change_credentials(thread, |credentials| credentials.change_ids(kind, change))
}

/// The real, effective and saved ids, as the process sees them.
fn shown_ids(thread: &Thread, kind: IdKind) -> [u32; 3] {
    let credentials = thread.process.credentials();
    let Ids { real, effective, saved, .. } = credentials.ids(kind);
    [real, effective, saved].map(|id| credentials.id_shown(kind, id))
}

pub(super) fn change_credentials(
    thread: &Thread,
    change: impl FnOnce(&mut Credentials) -> Result,
) -> Result {
    thread.process.hide_if_ids_change(|| {
        change(Rc::make_mut(&mut thread.process.caller.borrow_mut().credentials))
    })
}

/// The process that has the process or thread id `pid`, with zero for the caller's.
pub(super) fn process(thread: &Thread, pid: i32) -> Result<Rc<Process>> {
    let id = thread.process.pid_meant(pid as u32);
    let of_thread = || process::find_thread(id).map(|thread| thread.process.clone());
    if pid == 0 {
        Ok(thread.process.clone())
    } else {
        process::find(id).or_else(of_thread).ok_or(ESRCH)
    }
}

pub fn getpid(thread: &Thread) -> Result<u32> {
    Ok(if thread.feigns_fork.get() {
        process::ID_LIMIT
    } else {
        thread.process.pid_shown(thread.process.pid)
    })
}

pub fn gettid(thread: &Thread) -> Result<u32> {
    Ok(thread.own_tid())
}

pub fn getppid(thread: &Thread) -> Result<u32> {
    Ok(thread.process.parent().map_or(0, |parent| thread.process.pid_shown(parent.pid)))
}

pub fn getpgid(thread: &Thread, pid: i32) -> Result<u32> {
    Ok(thread.process.pid_shown(process(thread, pid)?.group.get()))
}

pub fn setpgid(thread: &Thread, pid: i32, group: i32) -> Result {
    ensure(group >= 0, EINVAL)?;
    let target = process(thread, pid)?;
    thread.process.move_to_group(
        &target,
        if group == 0 { target.pid } else { thread.process.pid_meant(group as u32) },
    )
}

pub fn getsid(thread: &Thread, pid: i32) -> Result<u32> {
    Ok(thread.process.pid_shown(process(thread, pid)?.session_id()))
}

pub fn setsid(thread: &Thread) -> Result<u32> {
    thread.process.lead_session().map(|()| thread.process.pid_shown(thread.process.pid))
}

pub fn real(thread: &Thread, kind: IdKind) -> Result<u32> {
    Ok(shown_ids(thread, kind)[0])
}

pub fn effective(thread: &Thread, kind: IdKind) -> Result<u32> {
    Ok(shown_ids(thread, kind)[1])
}

pub fn get_three(thread: &Thread, kind: IdKind, addresses: [usize; 3]) -> Result {
    addresses
        .into_iter()
        .zip(shown_ids(thread, kind))
        .try_for_each(|(at, id)| thread.write(at, &id))
}

pub fn set(thread: &Thread, kind: IdKind, id: u32) -> Result {
    let id = thread.process.credentials().id_meant(kind, id)?;
    change_ids(thread, kind, &|ids, is_privileged| ids.set(id, is_privileged))
}

pub fn set_two(thread: &Thread, kind: IdKind, real: u32, effective: u32) -> Result {
    let meant = |id| thread.process.credentials().optional_id_meant(kind, id);
    let (real, effective) = (meant(real)?, meant(effective)?);
    change_ids(thread, kind, &|ids, is_privileged| ids.set_two(real, effective, is_privileged))
}

pub fn set_three(thread: &Thread, kind: IdKind, [real, effective, saved]: [u32; 3]) -> Result {
    let meant = |id| thread.process.credentials().optional_id_meant(kind, id);
    let new = [meant(real)?, meant(effective)?, meant(saved)?];
    change_ids(thread, kind, &|ids, is_privileged| ids.set_three(new, is_privileged))
}

/// Returns the old id whether or not it could be changed.
pub fn set_for_files(thread: &Thread, kind: IdKind, id: u32) -> Result<u32> {
    let old = thread.process.credentials();
    if let Ok(id) = old.id_meant(kind, id) {
        let _ =
            change_ids(thread, kind, &|ids, is_privileged| ids.set_for_files(id, is_privileged));
    }
    Ok(old.id_shown(kind, old.ids(kind).for_files))
}

pub fn getgroups(thread: &Thread, room: i32, address: usize) -> Result<usize> {
    let credentials = thread.process.credentials();
    let groups =
        credentials.supplementary.iter().map(|&id| credentials.id_shown(IdKind::Group, id));
    if room != 0 {
        ensure(room >= groups.len() as i32, EINVAL)?;
        thread.write(address, &Vec::from_iter(groups)[..])?;
    }
    Ok(credentials.supplementary.len())
}

pub fn setgroups(thread: &Thread, count: u32, address: usize) -> Result {
    let old = thread.process.credentials();
    ensure(old.has(CAP_SETGID) && old.namespace.can_set_groups(), EPERM)?;
    ensure(count <= NGROUPS_MAX, EINVAL)?;
    let mut groups = thread.memory().read_array::<u32>(address, count as usize)?;
    groups
        .iter_mut()
        .try_for_each(|id| old.id_meant(IdKind::Group, *id).map(|meant| *id = meant))?;
    groups.sort_unstable();
    change_credentials(thread, |credentials| {
        credentials.supplementary = groups;
        Ok(())
    })
}

/// The options of `prctl` that are about capabilities.
pub fn control_capabilities(
    thread: &Thread,
    option: u32,
    [first, second, rest @ ..]: [usize; 4],
) -> Result<u64> {
    let credentials = thread.process.credentials();
    let (mut held, is_privileged) = (credentials.capabilities, credentials.has(CAP_SETPCAP));
    ensure(option != PR_CAP_AMBIENT || rest == [0; 2], EINVAL)?;
    match (option, u32::try_from(first)) {
        (PR_CAPBSET_READ, _) => return Ok((held.bounding & Capabilities::bit(first)? != 0).into()),
        (PR_GET_KEEPCAPS, _) => return Ok(held.is_secured(KEEP).into()),
        (PR_GET_SECUREBITS, _) => return Ok(held.secure_bits.into()),
        (PR_CAPBSET_DROP | PR_SET_SECUREBITS, _) if !is_privileged => return Err(EPERM),
        (PR_CAPBSET_DROP, _) => held.bounding &= !Capabilities::bit(first)?,
        (PR_SET_SECUREBITS, _) => held.set_secure_bits(first.try_into().map_err(|_| EPERM)?)?,
        (PR_SET_KEEPCAPS, Ok(0 | 1)) if held.is_secured(KEEP << 1) => return Err(EPERM),
        (PR_SET_KEEPCAPS, Ok(0)) => held.secure_bits &= !KEEP,
        (PR_SET_KEEPCAPS, Ok(1)) => held.secure_bits |= KEEP,
        (PR_CAP_AMBIENT, Ok(PR_CAP_AMBIENT_IS_SET)) => {
            return Ok((held.ambient & Capabilities::bit(second)? != 0).into());
        }
        (PR_CAP_AMBIENT, Ok(PR_CAP_AMBIENT_RAISE)) => {
            held.raise_ambient(Capabilities::bit(second)?)?
        }
        (PR_CAP_AMBIENT, Ok(PR_CAP_AMBIENT_LOWER)) => held.ambient &= !Capabilities::bit(second)?,
        (PR_CAP_AMBIENT, Ok(PR_CAP_AMBIENT_CLEAR_ALL)) if second == 0 => held.ambient = 0,
        _ => return Err(EINVAL),
    }
    Rc::make_mut(&mut thread.process.caller.borrow_mut().credentials).capabilities = held;
    Ok(0)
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
    ensure(pid >= 0, EINVAL)?;
    let held = process(thread, pid)?.credentials().capabilities;
    let sets = [held.effective, held.permitted, held.inheritable];
    let halves = [0, 32].map(|shift| sets.map(|set| (set >> shift) as u32));
    thread.write_optional(address, &halves[..words])
}

pub fn capset(thread: &Thread, header: usize, address: usize) -> Result {
    let (words, pid) = capability_header(thread, header)?;
    ensure(pid == 0 || pid as u32 == thread.own_tid(), EPERM)?;
    let halves = thread.memory().read_array::<[u32; 3]>(address, words)?;
    let join =
        |index: usize| halves.iter().rfold(0, |set, half| set << 32 | u64::from(half[index]));
    change_credentials(thread, |it| it.capabilities.set(core::array::from_fn(join)))
}
