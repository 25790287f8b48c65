//! Handles: names for files that last as long as the files do, wherever those are moved.

use super::Tmpfs;
use crate::prelude::*;
use crate::vfs::Inode;

frame::global! {
    /// The files for which a handle has been made. Nothing else finds an inode by its number.
    static KNOWN: RefCell<Vec<Weak<Inode>>> = RefCell::default();
    /// Where the last search for a place of one that has gone ended.
    static CURSOR: Cell<usize> = Cell::new(0);
}

/// A place among those that are known, and the inode's number, which is never used again.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Handle {
    index: u64,
    number: u64,
}

impl Handle {
    pub fn of(inode: &Rc<Inode>) -> Result<Self> {
        const TRIES: usize = 4;
        ensure(inode.superblock.downcast::<Tmpfs>().is_some(), EOPNOTSUPP)?;
        let index = *inode.extras().handle.get_or_init(|| {
            let mut known = KNOWN.borrow_mut();
            let mut next =
                (0..TRIES.min(known.len())).map(|_| CURSOR.replace(CURSOR.get() + 1) % known.len());
            let index = next.find(|&index| known[index].strong_count() == 0).unwrap_or(known.len());
            let length = known.len().max(index + 1);
            known.resize(length, Weak::new());
            known[index] = Rc::downgrade(inode);
            index as u32
        });
        Ok(Self { index: index.into(), number: inode.number })
    }

    /// Its file, if that is still in the file system of `neighbour`.
    pub fn find(self, neighbour: &Inode) -> Result<Rc<Inode>> {
        let inode = KNOWN.borrow().get(self.index as usize).and_then(Weak::upgrade);
        let is_it =
            |it: &Rc<Inode>| it.number == self.number && it.shares_file_system_with(neighbour);
        inode.filter(|it| is_it(it) && it.metadata().links > 0).ok_or(ESTALE)
    }
}
