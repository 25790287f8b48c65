//! System calls as lines of text, in the manner of `strace`.

use super::Call;
use super::table::SERVED;
use crate::prelude::*;
use crate::process::Thread;

/// How much of a string is shown.
const SHOWN: usize = 256;
/// How many of a program's arguments are shown.
const SHOWN_ARGUMENTS: usize = 16;

/// The name of a system call, whether or not it is served.
pub fn name_of(number: u64) -> Option<&'static str> {
    let served = SERVED.iter().find(|entry| entry.number == number);
    served.map(|entry| entry.name).or_else(|| super::table::missing_name(number))
}

/// The call and its arguments. The table's name for an argument decides how it is shown.
pub fn describe(thread: &Thread, call: Call) -> String {
    let Some(entry) = SERVED.iter().find(|entry| entry.number == call.number) else {
        return super::table::missing_name(call.number)
            .map_or(format!("syscall_{}()", call.number), |name| format!("{name}()"));
    };
    let show = |(name, value): (&&str, u64)| match name.rsplit('_').next().unwrap_or(name) {
        "path" | "name" => string(thread, value as usize),
        "argv" => strings(thread, value as usize),
        "dirfd" if value as i32 == AT_FDCWD => "AT_FDCWD".into(),
        "fd" | "dirfd" | "pid" | "tid" | "id" | "uid" | "gid" | "signal" | "code" | "clock"
        | "milliseconds" => format!("{}", value as i32),
        "count" | "length" | "offset" | "size" | "seconds" => format!("{}", value as i64),
        "mode" => format!("0{:o}", value as u32),
        _ => format!("{value:#x}"),
    };
    format!(
        "{}({})",
        entry.name,
        entry.arguments.iter().zip(call.arguments).map(show).collect::<Vec<_>>().join(", ")
    )
}

/// The whole line, once the call is over.
pub fn conclude(thread: &Thread, call: Call, description: String, outcome: Result<u64>) -> String {
    let outcome = match outcome {
        _ if thread.is_dying() => "?".into(),
        Ok(address) if [__NR_mmap, __NR_mremap, __NR_brk].contains(&(call.number as u32)) => {
            format!("{address:#x}")
        }
        Ok(value) => format!("{}", value as i64),
        Err(errno) => format!("-1 {errno:?}"),
    };
    format!("[{}] {description} = {outcome}\n", thread.tid())
}

fn string(thread: &Thread, address: usize) -> String {
    match thread.memory().read_string(address, SHOWN) {
        Ok(text) => {
            format!("\"{}\"{}", text.escape_ascii(), if text.len() == SHOWN { "..." } else { "" })
        }
        Err(_) => format!("{address:#x}"),
    }
}

fn strings(thread: &Thread, address: usize) -> String {
    let pointers = (address..usize::MAX)
        .step_by(size_of::<usize>())
        .map_while(|at| thread.read(at).ok().filter(|&it| it != 0));
    let mut shown: Vec<_> =
        pointers.take(SHOWN_ARGUMENTS + 1).map(|pointer| string(thread, pointer)).collect();
    shown.iter_mut().skip(SHOWN_ARGUMENTS).for_each(|last| *last = "...".into());
    format!("[{}]", shown.join(", "))
}
