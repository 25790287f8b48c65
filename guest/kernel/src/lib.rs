//! Thawbox's guest kernel: the Linux x86-64 system-call interface, in safe Rust over the frame.
//!
//! A module uses only those in the layers below its own:
//!
//! | Layer | Modules | Their job |
//! |---|---|---|
//! | Requests | [`host`] | What the host asks for: jobs, copies, snapshots |
//! | | [`syscall`] | Decoding what programs ask for. The logic lives below |
//! | Services | [`fs`], [`exec`], [`event`] | The kinds of file system, loading programs, epoll and its like |
//! | | [`net`] | Sockets |
//! | Core | [`process`], [`signal`], [`mm`], [`vfs`], [`tty`], [`time`], [`ipc`], [`arch`] | These need each other, as in any Unix |
//! | Base | [`channel`], [`system`] | Streams and notices to the host; the machine's names and log |
//! | | [`sched`], [`io`], [`random`] | The executor, and what needs no process |
//!
//! `tests/structure.rs` checks that, and that only [`arch`] names a register.

#![no_std]
#![forbid(unsafe_code)]
#![allow(rustdoc::private_intra_doc_links, reason = "the readers are those who work on it")]

extern crate alloc;
#[cfg(test)]
extern crate std;

mod arch;
mod channel;
mod errno;
mod event;
mod exec;
mod fs;
mod host;
mod io;
mod ipc;
mod mm;
mod net;
mod prelude;
mod process;
mod random;
mod sched;
mod signal;
mod syscall;
mod system;
#[cfg(test)]
mod testing;
mod time;
mod tty;
mod vfs;

#[cfg(feature = "fuzzing")]
pub use {exec::fuzzing::*, fs::fuzzing::*};

/// Mounts the root, then works and idles for ever.
pub fn main() -> ! {
    fs::mount_all().expect("the image is an EROFS file system");
    process::init();
    fs::proc::name_calls_with(syscall::name_of);
    sched::set_interrupt_handler(host::receive);
    sched::set_start_handler(arch::rewrite::redirect_stubs);
    frame::cpus::set_main(help);
    loop {
        host::resume();
        work();
        if frame::cpus::is_alone() {
            let next_trim = mm::trim::when_quiet();
            frame::host::idle(sched::deadline().into_iter().chain(next_trim).min());
        } else {
            sched::rest();
        }
    }
}

/// What each further CPU does.
fn help() -> ! {
    loop {
        work();
        sched::rest();
    }
}

/// Runs threads until none is left that this CPU may run.
fn work() {
    while sched::step() || !sched::spread() {}
}
