//! Volumes: folders and files of the host's that are mounted here.
//!
//! A [call](abi::volume) to the host costs as much as a hundred system calls, so names, attributes
//! and pages are cached. They are trusted for a second, and never from one of the host's requests to
//! the next. Writes are not cached, except those through a mapping.
//!
//! ```text
//! Inode ─┬─ Folder ─────┬─ Names      what the host has said
//!        │              ├─ OwnNames   what exists only here
//!        │              └─ Node ── Volume
//!        ├─ VolumeFile ─┬─ Cache ── HostPages ── Node
//!        │              └─ a file of tmpfs, once it has been copied
//!        └─ Leaf ────────── Node      a link, a pipe, a socket or a device
//! ```
//!
//! The host knows a file by its path, which is found from the inode's place. So an inode outlives a
//! snapshot, and works again if the next host mounts a volume at the same path in the same mode.

mod ahead;
mod changes;
mod file;
mod folder;
mod host_pages;
mod leaf;
mod listing;
mod mount;
mod names;
mod node;
mod own_names;
mod watch;

use abi::message::{decode, encode};
use abi::volume::{Action, Answer, FileId, MAX_MESSAGE, MAX_OPEN, MAX_PATH, Mode, Reply, Request};
use frame::clock::monotonic;
use frame::window::{self, Slot};

pub use self::mount::{expire_all, flush_all, mount, prepare_snapshot, unmount_all};
use self::node::Node;
use crate::prelude::*;
use crate::time::SECOND;
use crate::vfs::Inode;

/// How long what the host has said is trusted.
const LIFETIME: u64 = SECOND;

/// Where data that is not a file's pages lies in the message's slot. No page fault uses that part,
/// so it can be filled from a program's memory.
const DATA: usize = MAX_MESSAGE;

frame::global! {
    /// The bytes of the heap that hold cached names and inodes.
    static CACHED: Cell<usize> = Cell::new(0);
}

/// What all the inodes of one mount share.
struct Volume {
    mode: Mode,
    /// By which this host knows it, if it does.
    number: Cell<Option<u8>>,
    /// What was learnt before this time is out of date.
    expired: Cell<u64>,
    /// Each inode that stands for something of the host's, by that and by its serial number.
    inodes: RefCell<BTreeMap<(FileId, u64), Weak<Inode>>>,
    /// Those that are worth keeping though nothing uses them, by serial number.
    kept: RefCell<BTreeMap<u64, (Rc<Inode>, Charge)>>,
    /// In an overlay, those that have lost a name here and have others on the host.
    linked: RefCell<BTreeMap<u64, Rc<Inode>>>,
    /// Those that a mapping has written to.
    dirty: RefCell<BTreeMap<u64, Rc<Inode>>>,
    /// The files that the host is to close, which can wait for the next call.
    closed: RefCell<Vec<FileId>>,
    credit: ahead::Credit,
}

impl Volume {
    fn new(mode: Mode) -> Self {
        let (number, expired, inodes, kept, linked, dirty, closed, credit) = Default::default();
        Self { mode, number, expired, inodes, kept, linked, dirty, closed, credit }
    }

    /// `data` is the offset in the window of what is given or taken.
    fn call(&self, path: Vec<u8>, action: Action, data: usize) -> Result<Answer> {
        let volume = self.number.get().ok_or(ESTALE)?;
        ensure(path.len() <= MAX_PATH, ENAMETOOLONG)?;
        let closed = self.closed.take();
        let mut message = encode(&Request { volume, path, action, data: data as u32, closed });
        ensure(message.len() <= MAX_MESSAGE, ENAMETOOLONG)?;
        window::write(Slot::MESSAGE, 0, &message);
        let len = window::call(abi::doorbell::Call::Volume, message.len() as u64);
        message.resize(len as usize, 0);
        window::read(Slot::MESSAGE, 0, &mut message);
        let outcome = decode::<Reply>(&message).ok_or(ESTALE)?.map_err(Errno);
        if outcome == Err(ESTALE) {
            self.expire();
        }
        outcome
    }

    /// The data that came with `answer`.
    fn data(answer: &Answer) -> Vec<u8> {
        let mut bytes = vec![0; answer.len as usize];
        window::read(Slot::MESSAGE, DATA, &mut bytes);
        bytes
    }

    /// Whether what was learnt at `time` is still trusted.
    fn is_fresh(&self, time: u64) -> bool {
        time > self.expired.get() && monotonic().saturating_sub(time) < LIFETIME
    }

    fn expire(&self) {
        self.expired.set(monotonic());
    }

    fn close_later(&self, file: FileId) {
        let mut closed = self.closed.borrow_mut();
        // The host has no more open, so it has closed the first by itself.
        if closed.len() == MAX_OPEN {
            closed.remove(0);
        }
        closed.push(file);
    }

    fn close_now(&self) {
        if !self.closed.borrow().is_empty() {
            let _ = self.call(Vec::new(), Action::Close, DATA);
        }
    }

    fn all_inodes(&self) -> Vec<Rc<Inode>> {
        self.inodes.borrow().values().filter_map(Weak::upgrade).collect()
    }

    /// The first inode that stands for this file and `fits`.
    fn find_inode(&self, id: FileId, fits: impl Fn(&Rc<Inode>) -> bool) -> Option<Rc<Inode>> {
        let inodes = self.inodes.borrow();
        let of_file = inodes.range((id, 0)..).take_while(|&(key, _)| key.0 == id);
        of_file.filter_map(|(_, inode)| inode.upgrade()).find(fits)
    }

    /// Forgets all cached names, and the inodes that nothing else needs.
    fn forget_names(&self) {
        let inodes = self.all_inodes();
        inodes.iter().filter_map(|it| it.downcast()).for_each(folder::Folder::forget_names);
        let has_own = |it: &Inode| it.downcast().is_some_and(folder::Folder::has_own_names);
        self.kept.borrow_mut().retain(|_, (inode, _)| has_own(inode));
    }
}

/// Counts bytes of the heap as cached, for as long as it lives.
struct Charge(usize);

impl Charge {
    fn new(bytes: usize) -> Self {
        CACHED.update(|cached| cached + bytes);
        Self(bytes)
    }

    /// How many there may be in all.
    fn budget() -> usize {
        frame::memory::usage().limit as usize / 16
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        CACHED.update(|cached| cached - self.0);
    }
}
