//! Calls about the machine, and the odd settings of a thread.

use linux_raw_sys::prctl::*;

use super::identity::change_credentials;
use crate::arch;
use crate::fs::dev;
use crate::prelude::*;
use crate::process::{self, Capabilities, Hints, MAX_NAME, Thread};
use crate::system::{DOMAIN_NAME, HOST_NAME, RELEASE, VERSION};
use crate::time::SECOND;

const NAME_FIELD: usize = 65;
const SECBIT_KEEP_CAPS: u64 = 1 << 4;

/// `struct sysinfo`.
#[derive(Default, IntoBytes, Immutable)]
#[repr(C)]
struct Summary {
    uptime: u64,
    loads: [u64; 3],
    total: u64,
    free: u64,
    shared: u64,
    buffers_and_swap: [u64; 3],
    processes: u64,
    high_memory: [u64; 2],
    unit: u64,
}

fn padded<const SIZE: usize>(text: &[u8]) -> [u8; SIZE] {
    core::array::from_fn(|index| text.get(index).copied().unwrap_or(0))
}

pub fn uname(thread: &Thread, address: usize) -> Result {
    let (host, domain) = (HOST_NAME.borrow().clone(), DOMAIN_NAME.borrow().clone());
    thread.write(
        address,
        &[b"Linux", &host[..], RELEASE.as_bytes(), VERSION.as_bytes(), arch::MACHINE, &domain]
            .map(padded::<NAME_FIELD>),
    )
}

pub fn set_name(thread: &Thread, name: &RefCell<Vec<u8>>, address: usize, length: u32) -> Result {
    ensure(thread.process.credentials().can(CAP_SYS_ADMIN), EPERM)?;
    ensure((length as usize) < NAME_FIELD, EINVAL)?;
    thread.memory().read_array(address, length as usize).map(|new| drop(name.replace(new)))
}

pub fn sysinfo(thread: &Thread, address: usize) -> Result {
    let usage = crate::mm::usage_to_report();
    let summary = Summary {
        uptime: frame::clock::monotonic().div_ceil(SECOND),
        total: usage.limit,
        free: usage.limit.saturating_sub(usage.used),
        shared: crate::vfs::usage::stored_bytes(),
        processes: process::all().len().min(u16::MAX.into()) as u64,
        unit: 1,
        ..Summary::default()
    };
    thread.write(address, &summary)
}

pub fn getrandom(thread: &Thread, address: usize, length: usize, flags: u32) -> Result<usize> {
    only_flags(flags, GRND_NONBLOCK | GRND_RANDOM | GRND_INSECURE)?;
    dev::read_random(&mut thread.buffer(address, length)?)
}

/// There is one personality, and addresses are never randomised, so asking for that is granted.
pub fn personality(_: &Thread, persona: u32) -> Result<u32> {
    const ADDR_NO_RANDOMIZE: u32 = 0x4_0000;
    ensure(matches!(persona, 0 | ADDR_NO_RANDOMIZE | u32::MAX), EINVAL).map(|()| ADDR_NO_RANDOMIZE)
}

pub fn prctl(thread: &Thread, option: u32, argument: usize) -> Result<u64> {
    let process = &thread.process;
    let capabilities = || process.credentials().capabilities;
    match option {
        PR_SET_NAME => thread.rename(thread.memory().read_string(argument, MAX_NAME)?),
        PR_GET_NAME => {
            thread.write(argument, &padded::<{ MAX_NAME + 1 }>(&thread.name.borrow()))?
        }
        PR_SET_PDEATHSIG if argument <= crate::signal::LAST as usize => {
            process.parent_death_signal.set(argument as u32)
        }
        PR_GET_PDEATHSIG => thread.write(argument, &process.parent_death_signal.get())?,
        PR_SET_CHILD_SUBREAPER => process.is_subreaper.set(argument != 0),
        PR_GET_CHILD_SUBREAPER => thread.write(argument, &u32::from(process.is_subreaper.get()))?,
        PR_SET_NO_NEW_PRIVS => change_credentials(thread, |it| {
            ensure(argument == 1, EINVAL).map(|()| it.gains_nothing = true)
        })?,
        PR_GET_NO_NEW_PRIVS => return Ok(process.credentials().gains_nothing.into()),
        PR_GET_TID_ADDRESS => thread.write(argument, &thread.clear_on_exit.get())?,
        PR_CAPBSET_READ => {
            return Ok((capabilities().bounding & Capabilities::bit(argument)? != 0).into());
        }
        PR_CAPBSET_DROP => change_credentials(thread, |it| {
            ensure(it.can(CAP_SETPCAP), EPERM)?;
            Capabilities::bit(argument).map(|bit| it.capabilities.bounding &= !bit)
        })?,
        PR_SET_KEEPCAPS => change_credentials(thread, |it| {
            ensure(argument <= 1, EINVAL).map(|()| it.capabilities.are_kept = argument == 1)
        })?,
        PR_GET_KEEPCAPS => return Ok(capabilities().are_kept.into()),
        PR_GET_SECUREBITS => return Ok(if capabilities().are_kept { SECBIT_KEEP_CAPS } else { 0 }),
        PR_SET_DUMPABLE if argument <= 1 => process.is_dumpable.set(argument == 1),
        PR_GET_DUMPABLE => return Ok(process.is_dumpable.get().into()),
        PR_SET_TIMERSLACK => {
            let timer_slack =
                if argument == 0 { Hints::default().timer_slack } else { argument as u64 };
            thread.hints.update(|hints| Hints { timer_slack, ..hints });
        }
        PR_GET_TIMERSLACK => return Ok(thread.hints.get().timer_slack),
        PR_GET_SECCOMP => {}
        _ => return Err(EINVAL),
    }
    Ok(0)
}

/// For calls that ask for what already holds.
pub fn nothing_to_do(_: &Thread) -> Result {
    Ok(())
}

/// For calls that Linux refuses to a container's root in the same way.
pub fn refuse(_: &Thread) -> Result {
    Err(EPERM)
}
