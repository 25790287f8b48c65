//! The system calls that a jailed process may make.
//!
//! The lists have each form of a call that std or glibc may choose, and not only the one that
//! this host's do. A jail has only the lists that it needs: each entry costs start-up time.

use std::collections::BTreeSet;
use std::thread;

#[allow(clippy::wildcard_imports, reason = "this file is a list of the kernel's names")]
use libc::*;
use thawbox_vm::ioctls as kvm;

use super::bpf::Argument::{Is, IsNot, IsNull, Masked};
use super::bpf::{Rules, argument, load};
use super::ioctls;
use crate::jailed::REFUSAL;
use crate::{Error, Result};

const NAMESPACES: c_int = CLONE_NEWCGROUP
    | CLONE_NEWIPC
    | CLONE_NEWNET
    | CLONE_NEWNS
    | CLONE_NEWPID
    | CLONE_NEWUSER
    | CLONE_NEWUTS;

/// The flag by itself: `O_TMPFILE` includes `O_DIRECTORY`.
const UNNAMED: c_int = O_TMPFILE & !O_DIRECTORY;

const SETUID: c_int = (S_ISUID | S_ISGID).cast_signed();

/// A kind of work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    RunVm,
    /// Making a VM and loading its state, which a rewind does too.
    StartVm,
    AddCpu,
    /// Finding what a guest has changed, to rewind or save it.
    TrackVm,
    ServeFaults,
    Prefetch,
    ServePool,
    WakeWorker,
    SetTerminal,
    /// Serving the clients of sockets that listen already.
    Accept,
    Read,
    /// Making files, folders and links. No file that exists can be opened for writing.
    Add,
    Remove,
    KeepStore,
    KeepDisk,
    /// What a volume needs besides opening files.
    ServeVolume,
    /// Changing a volume's files by their descriptors.
    WriteVolume,
    /// Opening files that exist for writing.
    Rewrite,
}

pub fn confine(needs: &BTreeSet<Need>) -> Result<()> {
    let mut rules = Rules::default();
    allow_any_program(&mut rules);
    needs.iter().for_each(|need| need.allow(&mut rules));
    let mut program = rules.compile(REFUSAL);
    // Linux tries a new filter on every call's number, to cache the verdicts that depend on nothing
    // else, and gives up where it loads an argument. The trials take longer than all the rest of
    // the jail, and would save a few dozen comparisons a call.
    program.insert(0, load(argument(0)));
    seccompiler::apply_filter_all_threads(&program).map_err(refused)
}

/// Checks that the kernel enforces a seccomp filter, on a thread that is made for the purpose.
pub fn seccomp() -> Result<()> {
    let try_filter = || {
        let mut rules = Rules::default();
        allow_any_program(&mut rules);
        seccompiler::apply_filter(&rules.compile(REFUSAL)).map_err(refused)?;
        match std::fs::File::open("/").map_err(|cause| cause.raw_os_error()) {
            Err(Some(REFUSAL)) => Ok(()),
            _ => Err(Error::Jail("the kernel takes a seccomp filter, and ignores it".into())),
        }
    };
    let trial =
        thread::Builder::new().spawn(try_filter).map_err(Error::system("start a thread"))?;
    trial.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

fn refused(cause: seccompiler::Error) -> Error {
    Error::Jail(match cause {
        seccompiler::Error::Seccomp(cause) | seccompiler::Error::Prctl(cause) => {
            format!("the kernel refuses a seccomp filter: {cause}")
        }
        other => other.to_string(),
    })
}

/// Memory, threads, time, signals within the process, and the descriptors that it has.
fn allow_any_program(rules: &mut Rules) {
    rules.allow(&[SYS_brk, SYS_mremap, SYS_munmap]);
    for call in [SYS_mmap, SYS_mprotect] {
        rules.allow_if(call, &[Masked(2, PROT_EXEC, 0)]);
    }
    // These two would let root take the host's pages out of use.
    let poisons = [MADV_HWPOISON, MADV_SOFT_OFFLINE];
    rules.allow_if(SYS_madvise, &poisons.map(|advice| IsNot(2, advice as u32)));

    // `clone3` has its flags in memory, where no filter can see them.
    rules.allow_if(SYS_clone, &[Masked(0, CLONE_THREAD | NAMESPACES, CLONE_THREAD)]);
    rules.allow_if(SYS_prctl, &[Is(0, PR_SET_NAME as u32)]);
    rules.allow(&[SYS_futex, SYS_rseq, SYS_set_robust_list, SYS_sched_getaffinity]);
    // A thread may move only itself.
    rules.allow_if(SYS_sched_setaffinity, &[Is(0, 0)]);
    rules.allow(&[SYS_sched_yield, SYS_getpid, SYS_gettid, SYS_exit, SYS_exit_group]);

    // Clocks need a call where the vDSO cannot read them.
    rules.allow(&[SYS_clock_gettime, SYS_clock_nanosleep, SYS_nanosleep, SYS_getrandom]);
    rules.allow_if(SYS_getrusage, &[Is(0, RUSAGE_THREAD as u32)]);

    rules.allow(&[SYS_rt_sigaction, SYS_rt_sigprocmask, SYS_rt_sigreturn, SYS_sigaltstack]);
    // The kernel makes this call for a sleeper that was stopped and continued.
    rules.allow(&[SYS_restart_syscall]);
    rules.allow_if(SYS_tgkill, &[Is(0, std::process::id())]);
    // A signal handler wakes a thread through such a pair, which can reach no other socket.
    let stream = Masked(1, !(SOCK_CLOEXEC | SOCK_NONBLOCK), SOCK_STREAM);
    rules.allow_if(SYS_socketpair, &[Is(0, AF_UNIX as u32), stream]);
    rules.allow_if(SYS_sendto, &[IsNull(4)]);

    rules.allow(&[SYS_read, SYS_pread64, SYS_recvfrom, SYS_write, SYS_writev, SYS_pwritev2]);
    rules.allow(&[SYS_poll, SYS_ppoll, SYS_lseek, SYS_close, SYS_getpgrp]);
    // std and glibc ask about a descriptor by the calls that also take a path.
    rules.allow(&[SYS_fstat, SYS_newfstatat, SYS_statx]);
    for command in [F_GETFD, F_DUPFD_CLOEXEC] {
        rules.allow_if(SYS_fcntl, &[Is(1, command as u32)]);
    }
    rules.allow_requests(ioctls::SEE_TERMINAL);
}

impl Need {
    fn allow(self, rules: &mut Rules) {
        match self {
            Self::RunVm => {
                rules.allow_requests(&kvm::RUN.concat());
                rules.allow(&[SYS_timer_create, SYS_timer_settime, SYS_timer_delete]);
                rules.allow(&[SYS_rt_sigtimedwait, SYS_signalfd4]);
            }
            Self::StartVm => {
                rules.allow_requests(&kvm::START.concat());
                rules.allow(&[SYS_memfd_create, SYS_ftruncate, SYS_pwrite64]);
                rules.allow(&[SYS_mincore, SYS_fadvise64]);
            }
            Self::AddCpu => rules.allow_requests(&kvm::ADD_CPU.concat()),
            Self::TrackVm => rules.allow_requests(&kvm::TRACK.concat()),
            Self::ServeFaults => {
                rules.allow_requests(thawbox_sys::userfaultfd::REQUESTS);
                rules.allow(&[SYS_pwrite64]);
            }
            // No ring can be made or changed, and the snapshotter's can only read.
            Self::Prefetch => rules.allow(&[SYS_io_uring_enter, SYS_fadvise64]),
            Self::ServePool => rules.allow(&[SYS_recvmsg]),
            // With that flag, it would connect a TCP socket to an address that no filter can see.
            Self::WakeWorker => rules.allow_if(SYS_sendmsg, &[Masked(2, MSG_FASTOPEN, 0)]),
            Self::Accept => {
                rules.allow(&[SYS_accept4]);
                rules.allow_if(SYS_shutdown, &[Is(1, SHUT_WR as u32)]);
                rules
                    .allow_if(SYS_setsockopt, &[Is(1, SOL_SOCKET as u32), Is(2, SO_LINGER as u32)]);
            }
            Self::SetTerminal => rules.allow_requests(ioctls::SET_TERMINAL),
            // `O_TRUNC` works without the right to write, and Landlock sees it only from Linux 6.2.
            Self::Read => allow_open(rules, O_ACCMODE | O_CREAT | O_TRUNC | UNNAMED, O_RDONLY),
            Self::Add => {
                for flags in [O_PATH, O_CREAT | O_EXCL, UNNAMED] {
                    allow_open(rules, flags, flags);
                }
                rules.allow(&[SYS_mkdir, SYS_mkdirat, SYS_symlinkat, SYS_linkat]);
                rules.allow(&[SYS_access, SYS_faccessat, SYS_faccessat2, SYS_getcwd]);
                rules.allow(&[SYS_readlink, SYS_readlinkat, SYS_stat, SYS_lstat]);
                // Landlock does not guard times, so they are set only by descriptor.
                rules.allow_if(SYS_utimensat, &[IsNull(1)]);
            }
            Self::KeepDisk => {
                allow_open(rules, UNNAMED, UNNAMED);
                rules.allow(&[SYS_pwrite64, SYS_fallocate, SYS_fstatfs]);
            }
            Self::ServeVolume => rules.allow(&[SYS_getdents64, SYS_readlinkat, SYS_fstatfs]),
            Self::WriteVolume => {
                rules.allow(&[SYS_ftruncate, SYS_fallocate, SYS_fsync, SYS_flock]);
                // Landlock guards neither modes nor times, so they are set only by descriptor.
                rules.allow_if(SYS_fchmod, &[Masked(1, SETUID, 0)]);
                rules.allow_if(SYS_utimensat, &[IsNull(1)]);
            }
            Self::Rewrite => allow_open(rules, O_ACCMODE | O_CREAT | O_TRUNC | UNNAMED, O_RDWR),
            Self::Remove => {
                rules.allow(&[SYS_unlink, SYS_unlinkat, SYS_rename, SYS_renameat, SYS_renameat2]);
            }
            Self::KeepStore => {
                allow_open(rules, O_ACCMODE, O_WRONLY);
                rules.allow(&[SYS_getdents64, SYS_rmdir, SYS_flock, SYS_fsync, SYS_fdatasync]);
                rules.allow(&[SYS_pwrite64, SYS_ftruncate, SYS_sendfile, SYS_fadvise64]);
                // For `fdopendir`.
                for command in [F_GETFL, F_SETFD] {
                    rules.allow_if(SYS_fcntl, &[Is(1, command as u32)]);
                }
            }
        }
    }
}

/// Allows opening with flags whose bits in `mask` are as in `value`, but making no setuid file.
fn allow_open(rules: &mut Rules, mask: c_int, value: c_int) {
    for (call, flags) in [(SYS_open, 1), (SYS_openat, 2)] {
        // Where nothing can be made, the mode may be whatever the register last held.
        let can_make = value & (O_CREAT | UNNAMED | O_WRONLY) != 0;
        let tests = [Masked(flags, mask, value), Masked(flags + 1, SETUID, 0)];
        rules.allow_if(call, &tests[..1 + usize::from(can_make)]);
    }
}
