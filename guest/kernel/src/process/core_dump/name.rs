//! What a core is called.

use crate::prelude::*;
use crate::process::{Process, Resource};
use crate::time::SECOND;

frame::global! {
    /// `kernel.core_pattern`.
    pub static PATTERN: RefCell<Vec<u8>> = RefCell::new(b"core".into());
    /// `kernel.core_uses_pid`.
    pub static USES_PID: Cell<u64> = Cell::new(0);
}

/// The path for the core of `process`, whose thread `tid` has taken `signal`.
pub fn expand(process: &Process, signal: u32, tid: u32) -> Vec<u8> {
    let (pattern, credentials) = (PATTERN.borrow(), process.credentials());
    let number = |number: u64| format!("{number}").into_bytes();
    let program = || process.executable.borrow().as_ref().map(|it| it.path()).unwrap_or_default();
    let (mut bytes, mut path, mut has_pid) = (pattern.iter().copied(), Vec::new(), false);
    while let Some(byte) = bytes.next() {
        let Some(letter) = (byte == b'%').then(|| bytes.next().unwrap_or(0)) else {
            path.push(byte);
            continue;
        };
        has_pid |= letter == b'p';
        let text = match letter {
            b'%' => vec![letter],
            b'p' => number(process.pid_shown(process.pid).into()),
            b'P' => number(process.pid.into()),
            b'i' => number(process.pid_shown(tid).into()),
            b'I' => number(tid.into()),
            b'u' => number(credentials.user.real.into()),
            b'g' => number(credentials.group.real.into()),
            b'd' => number(1),
            b's' => number(signal.into()),
            b't' => number(frame::clock::realtime() / SECOND),
            b'c' => number(process.limit(Resource::CoreSize)),
            b'h' => process.machine_names().host.borrow().clone(),
            b'e' => process.name.borrow().clone(),
            b'E' => program(),
            b'f' => program().rsplit(|&it| it == b'/').next().unwrap_or_default().into(),
            _ => Vec::new(),
        };
        path.extend(text.into_iter().map(|it| if it == b'/' { b'!' } else { it }));
    }
    if USES_PID.get() != 0 && !has_pid {
        path.extend(format!(".{}", process.pid_shown(process.pid)).bytes());
    }
    path
}
