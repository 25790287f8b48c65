//! The host's regular files: opening and closing them, and keeping their cached pages true.

mod content;
mod copy;

use core::cell::OnceCell;

use abi::volume::{Action, Mode};
use frame::clock::monotonic;
use frame::window::Slot;

use super::host_pages::HostPages;
use super::{DATA, Node, watch};
use crate::mm;
use crate::prelude::*;
use crate::vfs::cache::Cache;
use crate::vfs::{Content, Inode, InodeOps, Metadata, PAGE};

/// A file of up to so many pages comes whole as it is opened.
const SMALL: u64 = 16;

pub struct VolumeFile {
    cache: Rc<Cache<HostPages>>,
    /// Its content in the sandbox, once it has been written in an overlay, or removed while in use.
    own: OnceCell<Box<dyn InodeOps>>,
    /// How many times it is open, and how many of those are for appending.
    opens: Cell<usize>,
    appenders: Cell<usize>,
    /// The host has just made it, and so has it open.
    is_new: Cell<bool>,
    /// Its pages have been dropped where rewritten code could not be.
    has_stale_code: Cell<bool>,
}

impl VolumeFile {
    pub fn new(node: Node) -> Self {
        let (is_open, is_doubtful) = Default::default();
        let cache = Cache::new(HostPages { node, is_open, is_doubtful });
        let (own, opens, appenders, is_new, has_stale_code) = Default::default();
        Self { cache, own, opens, appenders, is_new, has_stale_code }
    }

    pub fn node(&self) -> &Node {
        &self.cache.backing.node
    }

    pub fn is_copied(&self) -> bool {
        self.own.get().is_some()
    }

    /// The host closes it at the next call, unless it is opened first.
    pub fn note_made(&self) {
        self.is_new.set(true);
        self.node().volume.close_later(self.node().id);
    }

    /// See [`Node::adopt`].
    pub fn note_version(&self, has_changed: bool, settles_doubt: bool) {
        if has_changed || settles_doubt && self.cache.backing.is_doubtful.get() {
            // Changed pages stay. Were they stored now, what is being fetched would be older than they.
            self.cache.discard();
            self.cache.backing.is_doubtful.set(false);
            self.has_stale_code.set(true);
        }
    }

    /// Gives the host what mappings have written.
    pub fn flush(&self) -> Result {
        let Node { volume, serial, .. } = self.node();
        if volume.dirty.borrow().contains_key(serial) {
            self.cache.flush()?;
            let inode = volume.dirty.borrow_mut().remove(serial);
            drop(inode);
        }
        Ok(())
    }

    pub fn abandon_changes(&self) {
        self.cache.withdraw(0..u64::MAX);
        self.cache.remove(0..u64::MAX);
        let inode = self.node().volume.dirty.borrow_mut().remove(&self.node().serial);
        drop(inode);
    }

    /// Drops every copy of the host's content that can be fetched again.
    pub fn forget_pages(&self, inode: &Inode) {
        self.cache.discard();
        mm::file_changed(inode);
    }

    /// Shows the inode what is known, without asking the host.
    pub fn show(&self, inode: &Inode) {
        self.node().show(inode);
        if self.has_stale_code.take() {
            mm::file_changed(inode);
        }
    }

    /// Has the host open it, so that it stays this file whatever becomes of its name.
    fn open_on_host(&self, reads: bool, writes: bool) -> Result {
        let (host, node) = (&self.cache.backing, self.node());
        let pages = Content::size(self).div_ceil(PAGE);
        let is_whole = pages <= SMALL && (0..pages).all(|index| self.cache.has(index));
        if is_whole && node.is_fresh() && !writes {
            return Ok(());
        }
        let wanted = if reads && pages <= SMALL && !is_whole { pages } else { 0 };
        let open = |data, len| {
            let answer = host.call(Action::Open { file: node.id, writes, len }, data)?;
            node.confirm(answer.attributes, monotonic());
            Ok(answer)
        };
        if wanted == 0 {
            return open(DATA, 0).map(drop);
        }
        self.cache.fill(0..wanted, |slot: Slot| {
            open(slot.offset(), (wanted * PAGE) as u32).map(|it| host.take_pages(&it, slot))
        })
    }

    /// Before it loses one of several names, after which the host may not find it.
    pub fn hold_on_host(&self) {
        let host = &self.cache.backing;
        if self.opens.get() > 0 && !host.is_open.get() && !self.is_copied() {
            let _ = host.call(Action::Open { file: self.node().id, writes: false, len: 0 }, DATA);
        }
    }

    fn is_written_on_host(&self, flags: u32) -> bool {
        flags & O_ACCMODE != O_RDONLY && self.node().volume.mode == Mode::ReadWrite
    }
}

impl InodeOps for VolumeFile {
    fn as_content(&self) -> Option<&dyn Content> {
        self.own.get().map_or(Some(self), |own| own.as_content())
    }

    fn refresh(&self, inode: &Inode) {
        if !self.is_copied() {
            self.node().revalidate();
            self.show(inode);
        }
    }

    fn change_metadata(&self, inode: &Inode, new: &Metadata) -> Result {
        // Or a later store would undo a new time.
        self.flush()?;
        self.node().change_metadata(inode, new)
    }

    fn opened(&self, inode: &Inode, flags: u32) -> Result {
        let Node { volume, id, .. } = self.node();
        // It may be read-only from the start, and could then not be opened again.
        if self.is_new.take() && volume.closed.borrow_mut().pop_if(|it| it == id).is_some() {
            self.cache.backing.is_open.set(true);
        } else if !self.is_copied() {
            self.open_on_host(flags & O_ACCMODE != O_WRONLY, self.is_written_on_host(flags))?;
            self.show(inode);
        }
        self.opens.update(|count| count + 1);
        self.appenders.update(|count| count + usize::from(flags & O_APPEND != 0));
        Ok(())
    }

    fn set_appending(&self, appends: bool) {
        self.appenders.update(|count| if appends { count + 1 } else { count - 1 });
    }

    fn closed(&self, inode: &Inode, flags: u32) {
        self.opens.update(|count| count - 1);
        self.appenders.update(|count| count - usize::from(flags & O_APPEND != 0));
        let has_written = self.is_written_on_host(flags);
        if has_written {
            let _ = self.flush();
        }
        if self.opens.get() == 0 && (has_written || !inode.was_mapped()) {
            self.cache.backing.close();
        }
        // Until then the host could not run the file, and its watchers would wait.
        if has_written {
            self.node().volume.close_now();
        }
    }

    fn watched(&self, inode: &Rc<Inode>) {
        watch::add(inode);
    }

    fn sync(&self, _: &Inode) -> Result {
        if self.node().volume.mode != Mode::ReadWrite || self.is_copied() {
            return Ok(());
        }
        self.flush()?;
        match self.cache.backing.call(Action::Sync { file: Some(self.node().id) }, DATA) {
            // Nothing can have been written there.
            Err(EROFS) => Ok(()),
            outcome => outcome.map(drop),
        }
    }
}
