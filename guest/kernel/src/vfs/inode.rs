//! Inodes: everything that a name can stand for, and the nameless things that descriptors hold.

use core::any::Any;
use core::cell::{OnceCell, RefMut};

use super::dependencies::Dependency;
use super::place::Place;
use super::{Content, Directory, FileOps, Link, Metadata, Superblock, inotify, locks};
use crate::mm::Code;
use crate::prelude::*;
use crate::time::Timespec;

/// The numbers that are [handed out](Inode::new_number) start here, above those of the image.
const FIRST_NEW_NUMBER: u64 = 1 << 30;

frame::global! {
    static LAST_NUMBER: Cell<u64> = Cell::new(FIRST_NEW_NUMBER);
}

/// The part of an inode that its file system supplies. Each method's default suits an inode that is
/// not of that kind.
pub trait InodeOps: Any {
    /// Every inode of the kind `S_IFDIR` has this, and no other.
    fn as_directory(&self) -> Option<&dyn Directory> {
        None
    }

    /// A regular file has this, unless its text is made as it is read.
    fn as_content(&self) -> Option<&dyn Content> {
        None
    }

    /// Looks a name up in the directory. There is no need to replace this: it is here so that a step
    /// of a path costs one indirect call and not two.
    fn child(&self, inode: &Rc<Inode>, name: &[u8]) -> Result<Rc<Inode>> {
        self.as_directory().ok_or(ENOTDIR)?.lookup(inode, name)
    }

    /// Where a symbolic link leads.
    fn follow_link(&self) -> Result<Link<'_>> {
        Err(EINVAL)
    }

    /// Opens what has neither names nor content, such as a device.
    fn open(&self, _inode: &Inode, _flags: u32) -> Result<Box<dyn FileOps>> {
        Err(ENXIO)
    }

    /// `st_size`.
    fn size(&self) -> u64 {
        self.as_content().map_or(0, Content::size)
    }

    /// `st_rdev`.
    fn device(&self) -> u32 {
        0
    }

    /// Brings the size and the metadata up to date, where others may change them.
    fn refresh(&self, _inode: &Inode) {}

    /// A program is about to give the inode this mode, owner and times.
    fn change_metadata(&self, _inode: &Inode, _new: &Metadata) -> Result {
        Ok(())
    }

    /// A regular file is being opened with these flags. `ESTALE` has its name looked up again.
    fn opened(&self, _inode: &Inode, _flags: u32) -> Result {
        Ok(())
    }

    /// What was [opened](Self::opened) has gained `O_APPEND`, or lost it.
    fn set_appending(&self, _appends: bool) {}

    /// What was [opened](Self::opened) has lost its last descriptor.
    fn closed(&self, _inode: &Inode, _flags: u32) {}

    /// A program has begun to watch the inode, and wants to hear of others' changes too.
    fn watched(&self, _inode: &Rc<Inode>) {}

    /// `fsync`. What goes with the guest has nowhere safer to be.
    fn sync(&self, _inode: &Inode) -> Result {
        Ok(())
    }
}

/// A device and a number, which no two files share.
pub type InodeId = (u32, u64);

/// Tells an inode from all others that exist, and does not keep it alive.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct FileKey(usize);

/// What few inodes have.
#[derive(Default)]
pub struct Extras {
    pub locks: locks::Locks,
    pub watches: inotify::Watches,
    pub attributes: RefCell<Vec<abi::archive::Attribute>>,
    /// Whether `O_TMPFILE` made the file, and it may still be given its first name.
    pub awaits_name: Cell<bool>,
    /// Its place among the files that have a handle.
    pub handle: OnceCell<u32>,
    /// The `F_SEAL_` bits of a memfd that allows sealing.
    pub seals: Cell<Option<u32>>,
}

/// A file of any kind.
pub struct Inode {
    pub number: u64,
    pub superblock: Rc<Superblock>,
    ops: Box<dyn InodeOps>,
    kind: u16,
    metadata: RefCell<Metadata>,
    pub(super) place: RefCell<Option<Place>>,
    is_pristine: Cell<bool>,
    /// False spares a lookup the search for a mount.
    pub(super) was_mounted_on: Cell<bool>,
    pub(super) was_mapped: Cell<bool>,
    /// How many open files that were reached by a name can write to it.
    pub(super) writers: Cell<u32>,
    pub(super) dependency: Cell<Dependency>,
    /// Whether a new name in this directory may matter to the standby.
    pub(super) is_searched: Cell<bool>,
    code: RefCell<Option<Box<Code>>>,
    extras: OnceCell<Box<Extras>>,
}

impl Inode {
    pub fn new(
        superblock: &Rc<Superblock>,
        number: u64,
        metadata: Metadata,
        ops: Box<dyn InodeOps>,
    ) -> Rc<Self> {
        Rc::new(Self {
            number,
            superblock: superblock.clone(),
            ops,
            kind: (metadata.mode & S_IFMT) as u16,
            metadata: RefCell::new(metadata),
            place: RefCell::new(None),
            is_pristine: Cell::new(false),
            was_mounted_on: Cell::new(false),
            was_mapped: Cell::new(false),
            writers: Cell::new(0),
            dependency: Cell::new(Dependency::None),
            is_searched: Cell::new(false),
            code: RefCell::new(None),
            extras: OnceCell::new(),
        })
    }

    /// An inode with a new number, made now by the running process.
    pub fn fresh(superblock: &Rc<Superblock>, mode: u32, ops: impl InodeOps) -> Rc<Self> {
        Self::new(superblock, Self::new_number(), Metadata::fresh(mode), Box::new(ops))
    }

    /// A number that no inode has had, for a file system that has none of its own.
    pub fn new_number() -> u64 {
        LAST_NUMBER.update(|number| number + 1);
        LAST_NUMBER.get()
    }

    pub fn id(&self) -> InodeId {
        (self.superblock.device, self.number)
    }

    pub fn shares_file_system_with(&self, other: &Inode) -> bool {
        Rc::ptr_eq(&self.superblock, &other.superblock)
    }

    pub fn key(&self) -> FileKey {
        FileKey(core::ptr::from_ref(self).addr())
    }

    pub fn ops(&self) -> &dyn InodeOps {
        &*self.ops
    }

    /// The file system's part, if it is a `T`.
    pub fn downcast<T: InodeOps>(&self) -> Option<&T> {
        (self.ops() as &dyn Any).downcast_ref()
    }

    /// The `S_IFMT` bits of the mode.
    pub fn kind(&self) -> u32 {
        self.kind.into()
    }

    pub fn is_directory(&self) -> bool {
        self.kind() == S_IFDIR
    }

    pub fn size(&self) -> u64 {
        self.ops.size()
    }

    pub fn metadata(&self) -> Metadata {
        *self.metadata.borrow()
    }

    /// Changes the metadata, whose change time is already set to now when `edit` sees it.
    pub fn change(&self, edit: impl FnOnce(&mut Metadata)) {
        let mut metadata = self.metadata.borrow_mut();
        metadata.changed = Timespec::now();
        edit(&mut metadata);
        self.is_pristine.set(false);
    }

    /// The same for a change to the mode, owner or times, which the file system may refuse.
    pub fn try_change(&self, edit: impl FnOnce(&mut Metadata)) -> Result {
        self.ensure_changeable()?;
        self.refresh();
        let mut new = Metadata { changed: Timespec::now(), ..self.metadata() };
        edit(&mut new);
        self.ops.change_metadata(self, &new).map(|()| self.change(|metadata| *metadata = new))
    }

    pub fn ensure_changeable(&self) -> Result {
        ensure(!self.superblock.file_system.is_read_only(), EROFS)
    }

    /// See [`InodeOps::refresh`].
    #[inline]
    pub fn refresh(&self) {
        self.ops.refresh(self);
    }

    /// Takes the metadata of what lies under the inode, which has changed by itself.
    pub fn set_pristine_metadata(&self, metadata: Metadata) {
        self.metadata.replace(metadata);
        self.mark_pristine();
    }

    /// Records that the content has changed.
    pub fn touch(&self) {
        self.note_change();
        self.change(|metadata| metadata.modified = metadata.changed);
    }

    /// Records that it has been read, as far as these flags of its mount ask for that. This is no change
    /// to what the image has. Only an open file's first read asks whether a day has passed, which spares
    /// the others the clock.
    #[inline]
    pub fn note_read(&self, mount_flags: u32, is_first: bool) {
        const DAY: i64 = 24 * 60 * 60;
        if mount_flags & (MS_NOATIME | if self.is_directory() { MS_NODIRATIME } else { 0 }) != 0 {
            return;
        }
        let Metadata { accessed, modified, changed, .. } = self.metadata();
        let is_behind =
            |it: Timespec| (accessed.seconds, accessed.fraction) <= (it.seconds, it.fraction);
        let is_old = || is_first && accessed.seconds <= Timespec::now().seconds - DAY;
        if mount_flags & MS_RELATIME == 0 || is_behind(modified) || is_behind(changed) || is_old() {
            self.metadata.borrow_mut().accessed = Timespec::now();
        }
    }

    /// Whether the inode is as the image has it.
    pub fn is_pristine(&self) -> bool {
        self.is_pristine.get()
    }

    pub fn mark_pristine(&self) {
        self.is_pristine.set(true);
    }

    /// What is kept about a file that is run. From now on this is one.
    pub fn code(&self) -> RefMut<'_, Code> {
        RefMut::map(self.code.borrow_mut(), |code| &mut **code.get_or_insert_default())
    }

    /// The same, if it is one already.
    pub fn known_code(&self) -> Option<RefMut<'_, Code>> {
        RefMut::filter_map(self.code.borrow_mut(), Option::as_deref_mut).ok()
    }

    pub fn extras(&self) -> &Extras {
        self.extras.get_or_init(Box::default)
    }

    pub fn extras_if_any(&self) -> Option<&Extras> {
        self.extras.get().map(Box::as_ref)
    }
}
