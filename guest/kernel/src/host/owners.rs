//! Telling the host what pages of RAM hold.

use abi::message::{MAX_REPLY, Notice, Owner};
use frame::memory::Page;

use crate::channel;
use crate::fs::tmpfs::Tmpfs;
use crate::mm::{Area, Backing, Memory};
use crate::prelude::*;
use crate::process;
use crate::vfs::{Inode, VFS};

/// The pages that nothing has claimed yet.
struct Unclaimed {
    request: u32,
    pages: BTreeSet<u32>,
}

/// A page that several processes map goes to the oldest. Those that go untold are the kernel's.
pub fn identify(request: u32, pages: Vec<u32>) {
    let (free, used): (Vec<_>, Vec<_>) =
        pages.into_iter().partition(|&page| frame::memory::is_free(page));
    tell(request, &free, Owner::Nobody);
    let mut unclaimed = Unclaimed { request, pages: used.into_iter().collect() };
    for process in process::all() {
        let Some(memory) = process.memory() else { continue };
        for area in memory.areas() {
            let mut found = Vec::new();
            memory.space.borrow_mut().update(area.range.clone(), |_, page, access| {
                found.extend(unclaimed.claim(page));
                access
            });
            let (pid, name) = (process.pid, process.name.borrow().clone());
            tell(request, &found, Owner::Process { pid, name, area: name_of(&memory, &area) });
        }
    }
    unclaimed.offer_to_files();
}

impl Unclaimed {
    fn claim(&mut self, page: &Page) -> Option<u32> {
        page.ram_index().filter(|index| self.pages.remove(index))
    }

    /// What has been written to a file is in RAM, and so are the copies of the image's pages.
    fn offer_to_files(&mut self) {
        let mut pending = Vec::new();
        for root in VFS.mounts().iter().map(|mount| &mount.instance.root) {
            let is_new = !pending.iter().any(|it| Rc::ptr_eq(it, root));
            pending.extend(
                (is_new && root.superblock.downcast::<Tmpfs>().is_some()).then(|| root.clone()),
            );
        }
        while let Some(inode) = pending.pop() {
            if let Some(content) = inode.content() {
                let mut found = Vec::new();
                content.visit_pages(0..u64::MAX, &mut |_, page| found.extend(self.claim(&page)));
                if !found.is_empty() {
                    tell(self.request, &found, Owner::File { path: path_of(&inode) });
                }
            } else if inode.is_directory() {
                let children = inode.names().into_iter().flatten().flat_map(|it| inode.child(&it));
                pending.extend(children);
            }
        }
    }
}

/// As in `/proc/PID/maps`, but never empty.
fn name_of(memory: &Memory, area: &Area) -> Vec<u8> {
    let heap = memory.heap.borrow();
    let name = match &area.backing {
        Backing::File { inode, .. } => return path_of(inode),
        Backing::Kernel(name) => name,
        Backing::Stack => "[stack]",
        _ if area.range.start < heap.end && heap.start < area.range.end => "[heap]",
        _ => "[anonymous]",
    };
    name.into()
}

fn path_of(inode: &Inode) -> Vec<u8> {
    let mut path = inode.path();
    path.truncate(PATH_MAX as usize);
    path
}

fn tell(request: u32, pages: &[u32], owner: Owner) {
    // An encoded number takes at most five bytes, which leaves room for a path.
    for pages in pages.chunks(MAX_REPLY / 8) {
        channel::notify(request, &Notice::Owned { pages: pages.into(), owner: owner.clone() });
    }
}
