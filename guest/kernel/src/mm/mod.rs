//! Virtual memory: what a process has mapped, and the pages behind it.
//!
//! A fault into the kernel costs as much as copying fifty pages, and far more under shadow paging.
//! So pages are mapped ahead of use wherever that is cheap, and while RAM is plentiful they are
//! copied early rather than on write.

mod advice;
mod areas;
mod churn;
mod code;
mod fault;
mod foreign;
mod fork;
mod gather;
mod guard;
mod huge;
pub mod layout;
mod lock;
mod map;
pub mod observe;
pub mod oom;
mod prefault;
pub mod recycle;
mod remap;
mod residence;
pub mod trim;
mod user;
mod userfault;

pub use areas::{Area, Backing, Totals};
pub use code::{Code, file_changed};
pub use fault::{Fault, Intent, zeros};
pub use foreign::Reach;
pub use fork::wipe_for_copy;
use frame::space::{AddressSpace, USER_END};
pub use gather::gather;
pub use layout::{LOWEST_ADDRESS, STACK_TOP};
pub use lock::Lock;
pub use map::{MAX_AREAS, Placement, alignment_for};
pub use residence::Residence;
pub use user::UserBuffer;
pub use userfault::UserFaults;

use crate::prelude::*;
use crate::vfs::{FileKey, Inode};

/// An address space, shared by the threads of a process.
pub struct Memory {
    pub space: RefCell<AddressSpace>,
    areas: RefCell<areas::Areas>,
    /// From the end of the program's data to the break.
    pub heap: RefCell<Range<usize>>,
    /// Where `execve` put things, for `/proc`.
    pub layout: RefCell<Layout>,
    /// Its pages are a snapshot's, so the host would have to restore each one that a fork copies.
    pub is_costly_to_copy: Cell<bool>,
    /// Without one, its space is not recycled.
    origin: Cell<Option<recycle::Origin>>,
    /// Its loader may still find a use for recycled entries.
    is_loading: Cell<bool>,
    churn: RefCell<churn::Churn>,
    huge_pages: Cell<huge::Use>,
    /// Its contexts for asynchronous I/O, which end with it.
    pub aio_contexts: RefCell<Vec<Rc<crate::vfs::aio::Context>>>,
    /// Set by `MCL_FUTURE`.
    pub future_lock: Cell<Option<Lock>>,
    /// The commands of `membarrier` by which it has registered.
    pub barriers: Cell<u32>,
}

/// What a program found on its stack.
#[derive(Clone, Default)]
pub struct Layout {
    pub arguments: Range<usize>,
    pub environment: Range<usize>,
    pub auxiliary: Range<usize>,
}

/// How many bytes of an address space are of each sort.
#[derive(Clone, Copy, Default)]
pub struct Footprint {
    /// Present in RAM, or in the image.
    pub resident: usize,
    /// Present in RAM.
    pub in_ram: usize,
}

impl Memory {
    /// An address space with nothing in it.
    pub fn new() -> Result<Rc<Self>> {
        Self::with(None, None)
    }

    fn with(origin: Option<recycle::Origin>, recycled: Option<AddressSpace>) -> Result<Rc<Self>> {
        Ok(Rc::new(Self {
            space: RefCell::new(recycled.map_or_else(|| oom::retry(AddressSpace::new), Ok)?),
            origin: Cell::new(origin),
            is_loading: Cell::new(false),
            churn: RefCell::default(),
            huge_pages: Cell::default(),
            aio_contexts: RefCell::default(),
            future_lock: Cell::new(None),
            barriers: Cell::new(0),
            areas: RefCell::default(),
            heap: RefCell::default(),
            layout: RefCell::default(),
            is_costly_to_copy: Cell::new(false),
        }))
    }

    /// The area that holds `address`.
    pub fn area_at(&self, address: usize) -> Option<Area> {
        self.areas.borrow().at(address).cloned()
    }

    /// Every area, from the lowest up.
    pub fn areas(&self) -> Vec<Area> {
        self.areas_in(0..USER_END)
    }

    /// The areas that `range` touches.
    pub fn areas_in(&self, range: Range<usize>) -> Vec<Area> {
        self.areas.borrow().overlapping(range).cloned().collect()
    }

    /// How many bytes of `range` lie in areas that suit.
    pub fn bytes_in(&self, range: Range<usize>, suits: &dyn Fn(&Area) -> bool) -> usize {
        let areas = self.areas.borrow();
        let suitable = areas.overlapping(range.clone()).filter(|area| suits(area));
        suitable.map(|area| area.clamp(range.clone()).len()).sum()
    }

    /// Whether no area lies in `range`.
    pub fn is_free(&self, range: Range<usize>) -> bool {
        self.areas.borrow().is_free(range)
    }

    /// The areas that map `inode`.
    pub fn areas_of(&self, inode: &Inode) -> Vec<Area> {
        self.areas.borrow().of_file(inode.key()).cloned().collect()
    }

    /// The files that are mapped shared in `range`.
    pub fn shared_files(&self, range: Range<usize>) -> Vec<Rc<Inode>> {
        let areas = self.areas.borrow();
        let shared = areas.overlapping(range).filter(|area| area.is_shared);
        shared.filter_map(|area| Some(area.file_page(area.range.start)?.0.clone())).collect()
    }

    /// Finds the RAM for a few copies of the list of areas.
    pub fn make_room_for_areas(&self) -> Result {
        let count = self.areas.borrow().len();
        oom::make_room_in_heap(count * 4 * size_of::<Area>())
    }

    /// The bytes that are mapped.
    pub fn mapped_bytes(&self) -> usize {
        self.totals().mapped
    }

    pub fn totals(&self) -> Totals {
        self.areas.borrow().totals
    }

    fn unmap_image_pages(&self, range: Range<usize>) {
        self.space.borrow_mut().unmap_where(range, |page| page.is_image());
    }

    pub fn footprint(&self) -> Footprint {
        let space = self.space.borrow();
        let [resident, in_ram] = [space.resident(), space.in_ram()].map(|pages| pages * PAGE_SIZE);
        Footprint { resident, in_ram }
    }

    /// The bytes of RAM that nothing else holds. This looks at every page.
    fn exclusive_bytes(&self) -> usize {
        let mut bytes = 0;
        self.space.borrow_mut().update(0..USER_END, |_, page, access| {
            bytes += if page.is_exclusive() { PAGE_SIZE } else { 0 };
            access
        });
        bytes
    }
}

/// Rounds down to the start of a page.
pub const fn page_floor(address: usize) -> usize {
    address & !(PAGE_SIZE - 1)
}

/// The whole pages from `start`, which must begin one, that hold `length` bytes.
pub fn page_range(start: usize, length: usize) -> Result<Range<usize>> {
    ensure(start.is_multiple_of(PAGE_SIZE), EINVAL)?;
    let end =
        length.checked_next_multiple_of(PAGE_SIZE).and_then(|length| start.checked_add(length));
    Ok(start..end.filter(|&end| end <= STACK_TOP).ok_or(ENOMEM)?)
}

frame::global! {
    /// `vm.overcommit_memory`. With zero, one request for more than all of RAM is refused.
    pub static OVERCOMMITS: Cell<u64> = Cell::new(1);
}

/// Whether a program may be promised `bytes` at once. Memory runs out only when it is touched, so
/// as a rule only a request that no machine could meet is refused.
#[inline]
pub fn can_promise(bytes: usize) -> bool {
    const SMALL: usize = 1 << 20;
    const NONSENSE: usize = 1 << 38;
    let fits = || OVERCOMMITS.get() == 1 || bytes as u64 <= frame::memory::usage().limit;
    bytes <= SMALL || bytes <= NONSENSE && fits()
}

/// How much RAM is in use, for a program to read. Dead address spaces are no part of it.
pub fn usage_to_report() -> frame::memory::Usage {
    recycle::release();
    frame::memory::usage()
}

/// Whether so many bytes can be given pages ahead of use, and leave room for a shell to start.
pub fn can_populate(bytes: usize) -> bool {
    let fits = || crate::vfs::usage::room_in_ram() >= bytes as u64;
    fits() || recycle::release() && fits()
}

/// Whether RAM is so plentiful that it may be spent on pages that nobody has asked for yet.
fn is_plentiful() -> bool {
    let usage = frame::memory::usage();
    usage.used < usage.limit / 4
}

/// Takes pages of a file out of every address space, because the file no longer has them. With
/// `only_stand_ins`, only the image's pages and the zeros go: the file has made its own, and
/// private copies stay.
pub fn revoke(inode: &Inode, pages: Range<u64>, only_stand_ins: bool) {
    for memory in all_memories() {
        for area in memory.areas.borrow().of_file(inode.key()) {
            match area.addresses_of(pages.clone()) {
                Some(range) if only_stand_ins => {
                    memory.space.borrow_mut().unmap_where(range, fault::is_stand_in)
                }
                Some(range) => memory.space.borrow_mut().unmap(range),
                None => {}
            }
        }
    }
}

/// Takes the pages with these ids, which are the file's `indices`, out of every address space, so that
/// they can leave RAM. A space that is in use keeps them.
pub fn withdraw(file: FileKey, indices: Range<u64>, mut ids: Vec<u64>) {
    ids.sort_unstable();
    for memory in all_memories() {
        if let (Ok(areas), Ok(mut space)) =
            (memory.areas.try_borrow(), memory.space.try_borrow_mut())
        {
            for range in areas.of_file(file).filter_map(|area| area.addresses_of(indices.clone())) {
                space.unmap_where(range, |page| ids.binary_search(&page.id()).is_ok());
            }
        }
    }
}

/// Whether any process could write to the file through a shared mapping.
pub fn is_mapped_for_writing(file: FileKey) -> bool {
    let writes = |area: &Area| area.is_shared && area.may_write;
    all_memories().any(|memory| memory.areas.borrow().of_file(file).any(writes))
}

/// Whether any process has mapped the file as programs and libraries are.
pub fn is_mapped_privately(inode: &Inode) -> bool {
    all_memories()
        .any(|memory| memory.areas.borrow().of_file(inode.key()).any(|area| !area.is_shared))
}

pub fn all_memories() -> impl Iterator<Item = Rc<Memory>> {
    crate::process::all().into_iter().filter_map(|process| process.memory())
}

#[cfg(test)]
mod tests;
