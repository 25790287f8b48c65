//! The names of terminals: `/dev/ptmx`, `/dev/tty` and `/dev/pts`.

use super::end::End;
use super::terminal::{Side, Terminal};
use crate::prelude::*;
use crate::process;
use crate::vfs::synthetic::{Listing, Site, number_named, numbered_names};
use crate::vfs::{FileOps, FileSystem, Inode, InodeOps, Metadata, Path, Superblock, device};

/// The device that stands for the controlling terminal.
pub const CONTROLLING: u32 = device::number(5, 0);
/// The device that makes a terminal, and opens as its master.
pub const MULTIPLEXER: u32 = device::number(5, 2);
/// How many terminals there can be.
pub const LIMIT: u32 = 4096;

const SLAVE_MAJOR: u32 = 136;
/// The group `tty`.
const GROUP: u32 = 5;

frame::global! {
    /// What is mounted at `/dev/pts`.
    pub static DEVPTS: Rc<Superblock> = Superblock::new(Devpts::default());
    /// An index is taken until both sides are closed, so that an old slave never gets a new master.
    static TERMINALS: RefCell<BTreeMap<u32, Weak<Terminal>>> = RefCell::default();
}

/// A directory of terminals. Each mount shows only those that were made through it.
pub struct Devpts {
    /// The group of a new terminal, or none for that of its maker.
    pub group: Option<u32>,
    pub mode: u32,
    pub multiplexer_mode: u32,
    pub directory: RefCell<Weak<Inode>>,
}

impl Default for Devpts {
    fn default() -> Self {
        Self {
            group: Some(GROUP),
            mode: 0o620,
            multiplexer_mode: 0o666,
            directory: RefCell::default(),
        }
    }
}

impl FileSystem for Devpts {
    fn name(&self) -> &'static str {
        "devpts"
    }

    fn magic(&self) -> u32 {
        DEVPTS_SUPER_MAGIC
    }

    fn root(&self, superblock: &Rc<Superblock>) -> Result<Rc<Inode>> {
        let slaves = Slaves { device: superblock.device, multiplexer_mode: self.multiplexer_mode };
        let directory = Site::root(superblock).directory(0o755, slaves);
        self.directory.replace(Rc::downgrade(&directory));
        Ok(directory)
    }

    fn options(&self) -> String {
        let group = self.group.map_or_else(String::new, |gid| format!(",gid={gid}"));
        format!("{group},mode={:03o},ptmxmode={:03o}", self.mode, self.multiplexer_mode)
    }
}

/// A `ptmx` outside devpts makes its terminals in the `pts` beside it, if that is not the usual one.
pub fn multiplexer_beside(path: &Path) -> Option<Path> {
    let is_stray = path.kind() == S_IFCHR
        && path.ops().device() == MULTIPLEXER
        && path.superblock.downcast::<Devpts>().is_none();
    let path = is_stray.then(|| {
        path.mount.mount_point().filter(|_| path.is_mount_root()).unwrap_or(path.clone())
    })?;
    let beside = Path { inode: path.place()?.0, ..path }.enter(b"pts").ok()?;
    let is_other = beside.superblock.downcast::<Devpts>().is_some()
        && beside.superblock.device != DEVPTS.device;
    beside.enter(b"ptmx").ok().filter(|_| is_other)
}

/// A device in `/dev/pts`, by its number.
struct Node(u32);

impl InodeOps for Node {
    fn open(&self, inode: &Inode, flags: u32) -> Result<Box<dyn FileOps>> {
        Ok(Box::new(open(inode, self.0, flags)?))
    }

    fn device(&self) -> u32 {
        self.0
    }
}

/// Opens the device `number`, whose node is `inode`, if it is a terminal.
pub fn open(inode: &Inode, number: u32, flags: u32) -> Result<End> {
    let process = process::current().map(|thread| thread.process.clone());
    let terminal = match (number, device::parts(number)) {
        (MULTIPLEXER, _) if inode.superblock.downcast::<Devpts>().is_some() => {
            return create_in(&inode.superblock);
        }
        (MULTIPLEXER, _) => return create(),
        (CONTROLLING, _) => {
            process.as_ref().and_then(|process| process.session.borrow().terminal()).ok_or(ENXIO)?
        }
        (_, (SLAVE_MAJOR, index)) => {
            find(index).filter(|terminal| core::ptr::eq(&*terminal.inode, inode)).ok_or(EIO)?
        }
        _ => return Err(ENXIO),
    };
    ensure(!terminal.is_locked.get(), EIO)?;
    if let Some(process) = process {
        ensure(!terminal.is_exclusive.get() || process.credentials().can(CAP_SYS_ADMIN), EBUSY)?;
        if flags & O_NOCTTY == 0 && flags & O_ACCMODE != O_WRONLY {
            // Only a leader with no terminal takes one, and for the others that is no failure.
            let _ = terminal.attach(&process, false);
        }
    }
    Ok(End::new(terminal, Side::Slave))
}

/// Makes a terminal with the lowest free index, and returns its master.
pub(super) fn create() -> Result<End> {
    create_in(&DEVPTS)
}

fn create_in(superblock: &Rc<Superblock>) -> Result<End> {
    let devpts = superblock.downcast::<Devpts>().ok_or(ENODEV)?;
    let mut terminals = TERMINALS.borrow_mut();
    let gap = (0..).zip(terminals.keys()).find(|(index, taken)| index != *taken);
    let index = gap.map_or(terminals.len() as u32, |(index, _)| index);
    ensure(index < LIMIT, ENOSPC)?;
    let mut metadata = Metadata::fresh(S_IFCHR | devpts.mode);
    metadata.gid = devpts.group.unwrap_or(metadata.gid);
    let node = Box::new(Node(device::number(SLAVE_MAJOR, index)));
    let inode = Inode::new(superblock, u64::from(index) + 3, metadata, node);
    if let Some(directory) = devpts.directory.borrow().upgrade() {
        inode.set_place(&directory, &format!("{index}").as_bytes().into());
    }
    let terminal = Rc::new(Terminal::new(index, inode));
    terminals.insert(index, Rc::downgrade(&terminal));
    Ok(End::new(terminal, Side::Master))
}

fn find(index: u32) -> Option<Rc<Terminal>> {
    TERMINALS.borrow().get(&index)?.upgrade().filter(|terminal| !terminal.is_hung_up.get())
}

impl Terminal {
    /// The slave's device number.
    pub fn device(&self) -> u32 {
        device::number(SLAVE_MAJOR, self.index)
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        TERMINALS.borrow_mut().remove(&self.index);
    }
}

struct Slaves {
    /// That of their file system.
    device: u32,
    multiplexer_mode: u32,
}

impl Listing for Slaves {
    fn find(&self, site: Site, name: &[u8]) -> Option<Rc<Inode>> {
        if name == b"ptmx" {
            return Some(site.inode(S_IFCHR | self.multiplexer_mode, Node(MULTIPLEXER)));
        }
        let inode = find(number_named(name)?)?.inode.clone();
        (inode.superblock.device == self.device).then_some(inode)
    }

    fn names(&self) -> Vec<(u64, Vec<u8>)> {
        let slaves = numbered_names(1, TERMINALS.borrow().keys().copied().collect());
        [vec![(0, b"ptmx".into())], slaves].concat()
    }
}
