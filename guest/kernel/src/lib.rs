//! Thawbox's guest kernel: the Linux x86-64 system-call interface, in safe Rust over the frame.
//!
//! [`syscall`] decodes what programs ask for, and is thin: the logic lives with the objects, in
//! [`fs`], [`mm`], [`process`] and the rest. [`sched`] runs it all, and [`host`] takes its orders.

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
    sched::set_interrupt_handler(host::receive);
    loop {
        host::resume();
        while sched::step() {}
        frame::host::idle(sched::deadline());
    }
}
