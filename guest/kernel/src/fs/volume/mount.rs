//! Mounting volumes, and what is done to all of them at once.

use core::cell::OnceCell;

use abi::message::decode;
use abi::volume::{Action, Attributes, Mode, Mount, Room};

use super::file::VolumeFile;
use super::folder::Folder;
use super::{CACHED, Charge, DATA, Node, Volume};
use crate::prelude::*;
use crate::vfs::mount::{Instance, Maker};
use crate::vfs::{
    self, Caller, Capacity, FileSystem, Follow, Inode, NewInode, Pages, Path, Superblock, VFS,
};

frame::global! {
    /// Every volume that this host or an earlier one has mounted.
    static ALL: RefCell<Vec<Rc<Superblock>>> = RefCell::default();
    /// What was left in the caches when they were last emptied, since it is in use.
    static LEFT: Cell<usize> = Cell::new(0);
}

struct VolumeFs {
    volume: Rc<Volume>,
    path: Vec<u8>,
    root: OnceCell<Rc<Inode>>,
    /// The next host gets the same one, with the programs that are in it and what they have mounted.
    mount: OnceCell<Rc<vfs::Mount>>,
}

impl FileSystem for VolumeFs {
    fn name(&self) -> &'static str {
        "volume"
    }

    /// From this, programs know that files may change behind their back.
    fn magic(&self) -> u32 {
        FUSE_SUPER_MAGIC
    }

    fn root(&self, _: &Rc<Superblock>) -> Result<Rc<Inode>> {
        self.root.get().cloned().ok_or(ESTALE)
    }

    fn capacity(&self) -> Capacity {
        if self.volume.mode == Mode::Overlay {
            return crate::vfs::usage::disk_capacity();
        }
        let answer = self.volume.call(Vec::new(), Action::Measure, DATA);
        let Room { total, free } =
            answer.ok().and_then(|it| decode(&Volume::data(&it))).unwrap_or_default();
        Capacity { total, free, files: None }
    }

    fn stores_files(&self) -> bool {
        true
    }

    fn keeps_attributes(&self) -> bool {
        false
    }

    fn is_read_only(&self) -> bool {
        self.volume.mode == Mode::ReadOnly
    }

    fn evict(&self, inode: &Inode) {
        Node::of(inode).inspect(|node| node.note_gone());
    }
}

/// Mounts this host's volume with this number.
pub fn mount(number: u8, Mount { path, mode }: &Mount) -> Result {
    frame::memory::wipe_freed_heap();
    let volume = Volume::new(*mode);
    volume.number.set(Some(number));
    let attributes = volume.call(Vec::new(), Action::Describe { file: None }, DATA)?.attributes;
    let superblock = earlier(path, *mode, &attributes).unwrap_or_else(|| {
        let (volume, root, mount) = (Rc::new(volume), OnceCell::new(), OnceCell::new());
        let superblock = Superblock::new(VolumeFs { volume, path: path.clone(), root, mount });
        ALL.borrow_mut().push(superblock.clone());
        superblock
    });
    let VolumeFs { volume, root, mount, .. } = superblock.downcast().ok_or(EIO)?;
    volume.number.set(Some(number));
    volume.expire();
    let root = root.get_or_init(|| Node::root(volume, &superblock, attributes));
    let instance = Instance::new(&superblock, b"volume")?;
    // The times of access are the host's.
    let mount = mount.get_or_init(|| vfs::Mount::new(instance, MS_NOATIME, Maker::Host));
    VFS.attach(mount, mount_point(path, root.is_directory())?)
}

/// The volume that an earlier host had there, with the inodes that programs still use.
fn earlier(path: &[u8], mode: Mode, root: &Attributes) -> Option<Rc<Superblock>> {
    let is_folder = root.kind() == S_IFDIR;
    let fits = |old: &Rc<Inode>| match old.is_directory() {
        true => is_folder,
        false => Node::of(old).is_some_and(|node| node.id == root.id),
    };
    let is_same = |it: &VolumeFs| {
        let is_free = it.volume.number.get().is_none();
        is_free && it.path == path && it.volume.mode == mode && it.root.get().is_some_and(fits)
    };
    ALL.borrow().iter().find(|it| it.downcast().is_some_and(is_same)).cloned()
}

/// What is at `path`, made if it is missing. Inside another volume it exists only here.
fn mount_point(path: &[u8], is_folder: bool) -> Result<Path> {
    let mut caller = Caller { umask: 0o022, ..Caller::kernel() };
    let mut names = path.split(|&byte| byte == b'/').filter(|name| !name.is_empty()).peekable();
    while let Some(name) = names.next() {
        let is_last = names.peek().is_none();
        let (mode, new) = match is_folder || !is_last {
            true => (S_IFDIR | 0o777, NewInode::Directory),
            false => (S_IFREG | 0o666, NewInode::File(Pages::default())),
        };
        let at = caller.locate(name)?;
        let made = |inode| Path { inode, mount: at.parent.mount.clone() };
        caller.start = match (caller.reach(name, Follow::Yes), at.parent.downcast::<Folder>()) {
            (Err(ENOENT), None) => made(caller.create(&at, mode, new)?),
            (Err(ENOENT), Some(folder)) => made(folder.stand_in(&at, mode, new, is_last)),
            // The host may replace its own, and the mount would go with that.
            (Ok(_), Some(folder)) if is_last => made(folder.stand_in(&at, mode, new, true)),
            (found, _) => found?,
        };
    }
    Ok(caller.start)
}

fn volumes() -> Vec<Rc<Volume>> {
    ALL.borrow().iter().filter_map(|it| Some(it.downcast::<VolumeFs>()?.volume.clone())).collect()
}

/// The host has gone, and the next may have other volumes. What programs still hold of these fails
/// with `ESTALE`.
pub fn unmount_all() {
    if ALL.borrow().is_empty() {
        return;
    }
    for superblock in ALL.borrow().iter().rev() {
        let Some(VolumeFs { volume, mount, .. }) = superblock.downcast() else { continue };
        let mount_point = mount.get().and_then(|mount| mount.mount_point());
        mount.get().inspect(|mount| VFS.detach(mount));
        volume.number.set(None);
        volume.closed.take();
        if let Some((parent, name)) = mount_point.and_then(|it| it.place()) {
            parent.downcast::<Folder>().inspect(|folder| folder.remove_stand_in(&name));
        }
    }
}

/// The host may have changed anything since its last request.
#[inline]
pub fn expire_all() {
    ALL.borrow()
        .iter()
        .filter_map(|it| it.downcast::<VolumeFs>())
        .for_each(|it| it.volume.expire());
}

/// Empties the caches of names, if they have outgrown their budget.
pub(super) fn trim_caches() {
    if CACHED.get() > LEFT.get() + Charge::budget() {
        volumes().iter().for_each(|volume| volume.forget_names());
        LEFT.set(CACHED.get());
    }
}

/// Gives the host what mappings have written. What it will not take is dropped if this `gives_up`,
/// and the first such file is named.
pub fn flush_all(gives_up: bool) -> Result<(), (Vec<u8>, Errno)> {
    let mut outcome = Ok(());
    for volume in volumes() {
        let dirty = Vec::from_iter(volume.dirty.borrow().values().cloned());
        for inode in dirty {
            let Some(file) = inode.downcast::<VolumeFile>() else { continue };
            if let Err(errno) = file.flush() {
                outcome = outcome.and(Err((inode.path(), errno)));
                if gives_up {
                    file.abandon_changes();
                }
            }
        }
        volume.close_now();
    }
    outcome
}

/// Leaves nothing of the volumes in RAM but what programs hold themselves. The caller then clears the
/// free frames.
pub fn prepare_snapshot() {
    if ALL.borrow().is_empty() {
        return;
    }
    // The host has asked for this before, and has heard of any failure.
    let _ = flush_all(false);
    for volume in volumes() {
        volume.forget_names();
        for inode in volume.all_inodes() {
            inode.downcast::<VolumeFile>().inspect(|file| file.forget_pages(&inode));
        }
    }
    frame::host::wipe_traces();
}
