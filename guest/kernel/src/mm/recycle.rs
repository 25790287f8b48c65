//! Which dead address space a new process gets, and when the last program's entries go from it.
//!
//! A shell forks the same image again and again, and a build runs the same compiler. In a
//! [recycled](frame::space::AddressSpace::recycle) space they take hardly any faults.
//!
//! A fork knows all its pages at once, and sweeps the rest away before the child runs. A new program
//! does not: its loader has yet to map the libraries. glibc's touches only what it has mapped, so for
//! that one the old entries stay where nothing is, and each mapping sweeps its own addresses. They all
//! go at its first `mprotect`, which comes before any code of the program's.

use frame::space::{AddressSpace, USER_END};

use super::layout::{ARENA, LIBRARIES};
use super::{Memory, is_plentiful};
use crate::prelude::*;
use crate::vfs::Inode;

const MOST_SPACES: usize = 8;
const MOST_PAGES: usize = 2048;
const MOST_TABLES: usize = 512;

frame::global! {
    /// The oldest first.
    static SPACES: RefCell<VecDeque<Dead>> = RefCell::default();
}

struct Dead {
    origin: Origin,
    space: AddressSpace,
    /// The most pages that it can hold.
    pages: usize,
}

/// How an address space was made, and for which program. Two of one origin are much alike.
#[derive(Clone, Copy, PartialEq)]
pub struct Origin {
    /// Its address in the kernel. If another file comes to have that, only time is lost.
    program: usize,
    is_fork: bool,
}

impl Origin {
    pub(super) fn forked(self) -> Self {
        Self { is_fork: true, ..self }
    }
}

/// Frees the dead spaces, and says whether there were any.
pub fn release() -> bool {
    !SPACES.take().is_empty()
}

/// The most RAM that the dead spaces can hold, in bytes.
pub(super) fn held_bytes() -> usize {
    SPACES.borrow().iter().map(|dead| dead.pages * PAGE_SIZE).sum()
}

/// The latest dead space of this origin.
pub(super) fn take(origin: Origin) -> Option<AddressSpace> {
    let mut spaces = SPACES.borrow_mut();
    let index = spaces.iter().rposition(|dead| dead.origin == origin)?;
    spaces.remove(index).map(|dead| dead.space)
}

/// The oldest dead space of any program, which is likely to have the C library.
fn take_any() -> Option<AddressSpace> {
    let origin = SPACES.borrow().iter().map(|dead| dead.origin).find(|it| !it.is_fork)?;
    take(origin)
}

impl Memory {
    /// An address space to load `program` into, after which it must be [swept](Self::sweep_loaded).
    pub fn for_program(program: &Inode) -> Result<Rc<Self>> {
        let origin = Origin { program: core::ptr::from_ref(program).addr(), is_fork: false };
        // Programs that take turns would take each other's space for ever.
        let is_new = !core::mem::replace(&mut program.code().has_run, true);
        Self::with(Some(origin), take(origin).or_else(|| is_new.then(take_any)?))
    }

    /// Removes the last program's entries, but for those that glibc's loader may find a use for.
    pub fn sweep_loaded(&self, has_glibc_loader: bool) {
        let mut space = self.space.borrow_mut();
        if !has_glibc_loader {
            return space.sweep(0..USER_END);
        }
        self.is_loading.set(true);
        space.sweep(0..ARENA.start);
        space.sweep(LIBRARIES.end..super::STACK_TOP);
        let areas = self.areas.borrow();
        areas.overlapping(ARENA.start..LIBRARIES.end).for_each(|it| space.sweep(it.range.clone()));
    }

    /// Removes the rest of them, once the loader has mapped the libraries.
    pub(super) fn finish_loading(&self) {
        if self.is_loading.take() {
            self.sweep(0..USER_END);
        }
    }

    /// Removes the recycled entries from `range`.
    pub fn sweep(&self, range: Range<usize>) {
        self.space.borrow_mut().sweep(range);
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        let Some(origin) = self.origin.get().filter(|_| is_plentiful()) else { return };
        let space = self.space.get_mut();
        if space.in_ram() > MOST_PAGES && !origin.is_fork {
            space.unmap(self.heap.get_mut().start..ARENA.end);
        }
        if space.in_ram() <= MOST_PAGES && space.tables() <= MOST_TABLES {
            let mut spaces = SPACES.borrow_mut();
            if spaces.len() == MOST_SPACES {
                spaces.pop_front();
            }
            let pages = space.in_ram() + space.tables();
            spaces.push_back(Dead { origin, space: space.recycle(), pages });
        }
    }
}
