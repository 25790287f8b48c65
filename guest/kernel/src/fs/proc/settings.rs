//! The files through which a process or a thread is changed.

use super::task::Task;
use crate::mm::oom::{self, MOST_ADJUSTMENT};
use crate::prelude::*;
use crate::process::{self, MAX_NAME};
use crate::vfs::synthetic::{line, parse_number};

/// What reads a setting, and what takes a new value.
#[derive(Clone, Copy)]
pub struct Setting(pub fn(&Task) -> Vec<u8>, pub fn(&Task, &[u8]) -> Result);

/// `comm`, through which `pthread_setname_np` names a thread other than the caller.
pub const NAME: Setting = Setting(
    |task| line(&task.name()),
    |task, value| {
        let thread = task.thread.as_ref().ok_or(ESRCH)?;
        ensure(process::current().is_some_and(|it| it.process.pid == thread.process.pid), EINVAL)?;
        thread.rename(value.iter().copied().take(MAX_NAME).take_while(|&it| it != 0).collect());
        Ok(())
    },
);

pub const CORE_FILTER: Setting = Setting(
    |task| format!("{:08x}\n", task.process.core_filter.get()).into(),
    |task, value| {
        const KNOWN: u32 = 0x1ff;
        let text = str::from_utf8(value.trim_ascii()).or(Err(EINVAL))?;
        let (digits, radix) = match text.strip_prefix("0x") {
            Some(digits) => (digits, 16),
            None => (text, if text.starts_with('0') { 8 } else { 10 }),
        };
        let filter = u32::from_str_radix(digits, radix).or(Err(EINVAL))?;
        task.process.core_filter.set(filter & KNOWN);
        Ok(())
    },
);

pub const OOM_ADJUSTMENT: Setting = Setting(
    |task| format!("{}\n", task.process.oom_adjustment.get().value).into(),
    |task, value| adjust(task, parse_number(value)?),
);

/// `oom_adj`: the same on the older scale, from -17 to 15.
pub const OLD_OOM_ADJUSTMENT: Setting = Setting(
    |task| {
        let value = task.process.oom_adjustment.get().value;
        format!("{}\n", (value * 17 / MOST_ADJUSTMENT).min(15)).into()
    },
    |task, value| match parse_number(value)? {
        15 => adjust(task, MOST_ADJUSTMENT),
        value @ -17..15 => adjust(task, value * MOST_ADJUSTMENT / 17),
        _ => Err(EINVAL),
    },
);

fn adjust(task: &Task, value: i16) -> Result {
    let is_privileged =
        process::current().is_some_and(|it| it.process.credentials().can(CAP_SYS_RESOURCE));
    let adjustment = &task.process.oom_adjustment;
    adjustment.get().changed_to(value, is_privileged).map(|new| adjustment.set(new))
}

pub fn oom_score(task: &Task) -> Vec<u8> {
    format!("{}\n", oom::score(&task.process)).into()
}
