//! What a process tries once it is in a jail. Each attempt is on the test's own folder and process.

#![allow(unsafe_code, reason = "some of the calls have no safe wrapper")]

use std::fs::{self, File, Permissions};
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::os::unix::net::{UnixDatagram, UnixStream};
use std::os::unix::process::{CommandExt, parent_id};
use std::process::Command;

use rustix::fs::{CWD, FileType, Mode, OFlags};

/// What an attempt finds ready, from before the jail.
pub struct Held {
    pub datagrams: UnixDatagram,
    pub parent: u32,
}

impl Held {
    pub fn new() -> Self {
        Self { datagrams: UnixDatagram::unbound().unwrap(), parent: parent_id() }
    }
}

/// `what` is a verb, and then a path if it needs one.
pub fn attempt(what: &str, held: &Held) -> io::Result<()> {
    let (verb, path) = what.split_once(' ').unwrap_or((what, ""));
    let write = || File::options().write(true).clone();
    match verb {
        "exec" => Err(Command::new(path).exec()),
        "connect" => UnixStream::connect(path).map(drop),
        "send" => held.datagrams.send_to(b"x", path).map(drop),
        "pair" => UnixDatagram::pair().map(drop),
        "read" => File::open(path)?.read(&mut [0]).map(drop),
        "list" => fs::read_dir(path).map(drop),
        "change" => write().open(path).map(drop),
        "rewrite" => write().read(true).open(path).map(drop),
        "truncate" => Ok(rustix::fs::open(path, OFlags::TRUNC, Mode::empty()).map(drop)?),
        "create" => write().create_new(true).open(path).map(drop),
        "setuid" => write().create_new(true).mode(0o4700).open(path).map(drop),
        "remove" => fs::remove_file(path),
        "link" => fs::hard_link(path, "out/link"),
        "chmod" => fs::set_permissions(path, Permissions::from_mode(0o600)),
        "mkfifo" => Ok(rustix::fs::mknodat(CWD, path, FileType::Fifo, Mode::RUSR, 0)?),
        _ => match raw(verb, held) {
            0.. => Ok(()),
            _ => Err(io::Error::last_os_error()),
        },
    }
}

fn raw(verb: &str, held: &Held) -> libc::c_long {
    let mut zeros = [0_u64; 32];
    let (zeros, socket) = (zeros.as_mut_ptr(), held.datagrams.as_raw_fd());
    // SAFETY: `zeros` is larger than any of these calls' structures, a forked child only exits, and
    // the mapping is a new one.
    unsafe {
        match verb {
            "fork" => match libc::fork() {
                0 => libc::_exit(0),
                child => child.into(),
            },
            "socket" => libc::socket(libc::AF_INET, libc::SOCK_STREAM, 0).into(),
            "io_uring" => libc::syscall(libc::SYS_io_uring_setup, 1, zeros),
            "ioctl" => libc::ioctl(socket, libc::FIONREAD, zeros).into(),
            // The signal 0 is never delivered.
            "kill" => libc::kill(held.parent.cast_signed(), 0).into(),
            "tgkill" => libc::syscall(libc::SYS_tgkill, held.parent, held.parent, 0),
            // It gives the parent the cores that this has inherited from it.
            "pin" => {
                let cores = rustix::thread::sched_getaffinity(None).unwrap();
                libc::syscall(libc::SYS_sched_setaffinity, held.parent, size_of_val(&cores), &cores)
            }
            "own" => libc::fcntl(socket, libc::F_SETOWN, libc::getpid()).into(),
            "map_code" => {
                let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
                libc::mmap(std::ptr::null_mut(), 1, libc::PROT_EXEC, flags, -1, 0) as libc::c_long
            }
            _ => panic!("{verb} is no attempt"),
        }
    }
}
