//! What the `landlock` crate lacks: the kernel's version, and confining the process's other threads
//! on a kernel where a thread can confine only itself.
#![allow(unsafe_code, reason = "a signal handler makes raw system calls")]

use std::collections::HashSet;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Mutex;
use std::sync::atomic::{AtomicI32, Ordering::SeqCst};
use std::time::{Duration, Instant};
use std::{fs, io, mem, ptr, thread};

use libc::{c_int, pid_t};

use crate::kick::{SIGNAL, signal_thread, this_thread};

/// Long enough for a thread that is waiting for a slow disk.
const PATIENCE: Duration = Duration::from_secs(10);
const LOOK_AGAIN: Duration = Duration::from_micros(20);

/// `PF_IO_WORKER` and `PF_USER_WORKER`, which mark the threads that io_uring and KVM add to a
/// process. They take no signals, and never run its code.
const KERNELS_OWN: u32 = 0x10 | 0x4000;

/// The handler's arguments and result. `ASKED` is a thread's id until it has answered.
static RULESET: AtomicI32 = AtomicI32::new(-1);
static ASKED: AtomicI32 = AtomicI32::new(0);
static ERRNO: AtomicI32 = AtomicI32::new(0);
static TURN: Mutex<()> = Mutex::new(());

/// The version of Landlock that the kernel has, if it has any and it is enabled.
pub fn version() -> io::Result<u32> {
    const ASK_VERSION: libc::c_uint = 1;
    let nothing = ptr::null::<u8>();
    // SAFETY: with this flag the call reads no memory and makes no descriptor.
    let version =
        unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, nothing, 0_usize, ASK_VERSION) };
    crate::check(version).map(|version| version as u32)
}

/// Confines every thread but this one. Each in turn is sent `SIGURG`, and does so in the handler.
pub fn restrict_others(ruleset: OwnedFd) -> io::Result<()> {
    let _turn = crate::lock(&TURN);
    RULESET.store(ruleset.as_raw_fd(), SeqCst);
    let _handler = Handler::install();
    let mut done = HashSet::from([this_thread()]);
    // A thread may start another before its own turn comes.
    loop {
        let count = done.len();
        for thread in all_threads()? {
            if done.insert(thread) {
                ask(thread)?;
            }
        }
        if done.len() == count {
            return Ok(());
        }
    }
}

fn all_threads() -> io::Result<Vec<pid_t>> {
    let names = fs::read_dir("/proc/self/task")
        .and_then(|entries| entries.map(|entry| Ok(entry?.file_name())).collect());
    let names: Vec<_> =
        names.map_err(|cause| io::Error::other(format!("cannot list them in /proc: {cause}")))?;
    Ok(names.iter().filter_map(|name| name.to_str()?.parse().ok()).collect())
}

fn ask(thread: pid_t) -> io::Result<()> {
    ASKED.store(thread, SeqCst);
    signal_thread(thread);
    let started = Instant::now();
    while ASKED.load(SeqCst) == thread {
        match fs::read(format!("/proc/self/task/{thread}/stat")) {
            Ok(status) if flags_in(&status).is_some_and(|flags| flags & KERNELS_OWN != 0) => {
                return Ok(());
            }
            Err(cause) if matches!(cause.raw_os_error(), Some(libc::ENOENT | libc::ESRCH)) => {
                return Ok(());
            }
            _ if started.elapsed() > PATIENCE => {
                return Err(io::Error::other("one blocks SIGURG, or is running a guest"));
            }
            _ => thread::sleep(LOOK_AGAIN),
        }
    }
    match ERRNO.load(SeqCst) {
        0 => Ok(()),
        errno => Err(io::Error::from_raw_os_error(errno)),
    }
}

/// They are the seventh field after the thread's name, which may hold anything.
fn flags_in(status: &[u8]) -> Option<u32> {
    let fields = status.rsplit(|&byte| byte == b')').next()?;
    str::from_utf8(fields).ok()?.split_ascii_whitespace().nth(6)?.parse().ok()
}

extern "C" fn restrict_this_thread(_: c_int) {
    let thread = this_thread();
    if ASKED.load(SeqCst) != thread {
        return;
    }
    // SAFETY: these are plain system calls that take no pointers, and `errno` is this thread's.
    unsafe {
        let (errno, none) = (libc::__errno_location(), 0_usize);
        let interrupted = errno.read();
        let has_failed = libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1_usize, none, none, none) != 0
            || libc::syscall(libc::SYS_landlock_restrict_self, RULESET.load(SeqCst), none) != 0;
        ERRNO.store(if has_failed { errno.read() } else { 0 }, SeqCst);
        errno.write(interrupted);
        let _ = ASKED.compare_exchange(thread, 0, SeqCst, SeqCst);
    }
}

/// Holds the signal's former action, and puts it back when dropped.
struct Handler(libc::sigaction);

impl Handler {
    fn install() -> Self {
        // SAFETY: zeros are a valid action. The handler is safe in any context, and with a valid
        // signal and pointers the call cannot fail.
        unsafe {
            let [mut action, mut former]: [libc::sigaction; 2] = mem::zeroed();
            action.sa_sigaction = restrict_this_thread as extern "C" fn(c_int) as usize;
            action.sa_flags = libc::SA_RESTART;
            libc::sigaction(SIGNAL, &action, &mut former);
            Self(former)
        }
    }
}

impl Drop for Handler {
    fn drop(&mut self) {
        ASKED.store(0, SeqCst);
        // SAFETY: the action is the one that the process had.
        unsafe { libc::sigaction(SIGNAL, &self.0, ptr::null_mut()) };
    }
}
