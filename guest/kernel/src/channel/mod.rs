//! The guest's end of the channel: the replies, notices and streams that go to the host.

pub mod stream;

use abi::message::{self, Notice, Reply, Shortage};
use abi::packet::Kind;

use crate::prelude::*;

frame::global! {
    static UNKNOWN_SYSCALLS: RefCell<BTreeSet<u32>> = RefCell::default();
    static SHORTAGE: Cell<Option<Shortage>> = Cell::new(None);
}

/// Ends the request `id`.
pub fn reply(id: u32, reply: Reply) {
    frame::host::send(Kind::Reply, id, &message::encode(&reply));
}

/// Tells the host something about the request `id`, or with 0 about the guest.
pub fn notify(id: u32, notice: &Notice) {
    frame::host::send(Kind::Notice, id, &message::encode(notice));
}

/// Tells the host that a process is being killed for lack of RAM.
pub fn report_out_of_memory(pid: u32, name: Vec<u8>) {
    notify(0, &Notice::OutOfMemory { name, pid });
}

/// Tells the host why a file cannot grow, unless it has just been told.
pub fn report_no_space(shortage: Shortage) {
    if SHORTAGE.replace(Some(shortage)) != Some(shortage) {
        notify(0, &Notice::NoSpace(shortage));
    }
}

/// Has the next shortage reported, whatever the last one was.
pub fn forget_shortage() {
    // A word that is only read costs a restored guest no copy of its page.
    if SHORTAGE.get().is_some() {
        SHORTAGE.set(None);
    }
}

/// Tells the host that the link at `path` in a volume has not reached it.
pub fn report_kept_link(mut path: Vec<u8>) {
    path.truncate(PATH_MAX as usize);
    notify(0, &Notice::KeptLink { path });
}

/// Tells the host of a system call that the kernel lacks, the first time that it is made.
pub fn report_unknown_syscall(number: u32) {
    const MOST_REPORTED: usize = 512;
    let mut reported = UNKNOWN_SYSCALLS.borrow_mut();
    if reported.len() < MOST_REPORTED && reported.insert(number) {
        notify(0, &Notice::UnknownSyscall { number });
    }
}

/// Has each be reported again, since the next host may be another.
pub fn forget_unknown_syscalls() {
    UNKNOWN_SYSCALLS.take();
}
