//! `prctl`: the odd settings of a thread or its process.

use linux_raw_sys::prctl::*;

use super::identity::{change_credentials, control_capabilities};
use super::machine::padded;
use crate::prelude::*;
use crate::process::{MAX_NAME, Thread};

pub fn prctl(thread: &Thread, option: u32, argument: usize, rest: [usize; 3]) -> Result<u64> {
    let process = &thread.process;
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
            ensure(argument == 1 && rest == [0; 3], EINVAL).map(|()| it.no_new_privileges = true)
        })?,
        PR_GET_NO_NEW_PRIVS if argument == 0 && rest == [0; 3] => {
            return Ok(process.credentials().no_new_privileges.into());
        }
        PR_GET_TID_ADDRESS => thread.write(argument, &thread.clear_on_exit.get())?,
        PR_SET_DUMPABLE if argument <= 1 => process.is_dumpable.set(argument == 1),
        PR_GET_DUMPABLE => return Ok(process.is_dumpable.get().into()),
        PR_SET_TIMERSLACK => thread.set_timer_slack(argument as u64),
        PR_GET_TIMERSLACK => return Ok(thread.hints.get().timer_slack),
        PR_GET_SECCOMP => return Ok(thread.seccomp_mode().0.into()),
        PR_SET_SECCOMP => {
            return super::seccomp::set_mode(thread, argument, rest[0]).map(u64::from);
        }
        PR_GET_TIMING => {}
        PR_SET_TIMING => ensure(argument == PR_TIMING_STATISTICAL as usize, EINVAL)?,
        _ => return control_capabilities(thread, option, [argument, rest[0], rest[1], rest[2]]),
    }
    Ok(0)
}
