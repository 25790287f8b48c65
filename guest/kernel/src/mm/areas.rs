//! The areas of an address space, and the gaps between them.

use frame::space::{Access, USER_END};

use super::guard::Guard;
use super::layout::ARENA;
use crate::prelude::*;
use crate::vfs::{FileKey, Inode};

/// Where an area's pages come from.
#[derive(Clone)]
pub enum Backing {
    /// Zeros.
    Anonymous,
    /// Zeros, for the first thread's stack.
    Stack,
    /// A file, from this page of it on. Shared anonymous memory is a file without a name.
    File { inode: Rc<Inode>, first_page: u64 },
    /// The vDSO's pages, all mapped from the start.
    Kernel(&'static str),
}

/// A run of pages with one backing and one protection.
#[derive(Clone)]
pub struct Area {
    pub range: Range<usize>,
    /// `PROT_` bits.
    pub protection: u32,
    pub backing: Backing,
    pub is_shared: bool,
    /// False where the file was not opened for writing, so `mprotect` cannot allow it either.
    pub may_write: bool,
    /// False where the file's mount is `noexec`.
    pub may_execute: bool,
    /// `MADV_DONTFORK` or `MADV_WIPEONFORK`, if a child is not to get the content.
    pub fork_advice: Option<u32>,
    /// Set by `MADV_NOHUGEPAGE`.
    pub refuses_huge_pages: bool,
    /// Set by `MADV_DONTDUMP`.
    pub is_left_out_of_core: bool,
    /// Set by `mlock`.
    pub is_locked: bool,
    /// Set by `MAP_GROWSDOWN`.
    pub grows_down: bool,
    /// It is a shared mapping of a file, whose times must change at the first write through it. So
    /// until then, none of its pages is writable.
    pub awaits_write: bool,
    /// What `mbind` was given.
    pub memory_policy: u16,
    pub guard: Option<Guard>,
}

impl Area {
    /// A private area.
    pub fn new(range: Range<usize>, protection: u32, backing: Backing) -> Self {
        Self {
            range,
            protection,
            backing,
            is_shared: false,
            may_write: true,
            may_execute: true,
            fork_advice: None,
            refuses_huge_pages: false,
            is_left_out_of_core: false,
            is_locked: false,
            grows_down: false,
            awaits_write: false,
            memory_policy: 0,
            guard: None,
        }
    }

    /// What the protection allows. The hardware cannot write or execute without reading.
    pub fn access(&self) -> Access {
        let has = |bits| self.protection & bits != 0;
        Access {
            read: has(PROT_READ | PROT_WRITE | PROT_EXEC),
            write: has(PROT_WRITE),
            execute: has(PROT_EXEC),
        }
    }

    /// The file, and the page of it, that lies behind `address`.
    pub fn file_page(&self, address: usize) -> Option<(&Rc<Inode>, u64)> {
        let Backing::File { inode, first_page } = &self.backing else { return None };
        Some((inode, first_page + ((address - self.range.start) / PAGE_SIZE) as u64))
    }

    /// Where this area shows `pages` of its file, if it shows any.
    pub fn addresses_of(&self, pages: Range<u64>) -> Option<Range<usize>> {
        let (_, first) = self.file_page(self.range.start)?;
        let count = (self.range.len() / PAGE_SIZE) as u64;
        let address = |page: u64| {
            self.range.start + page.saturating_sub(first).min(count) as usize * PAGE_SIZE
        };
        Some(address(pages.start)..address(pages.end)).filter(|range| !range.is_empty())
    }

    /// The part of `range` that lies in this area.
    pub fn clamp(&self, range: Range<usize>) -> Range<usize> {
        range.start.max(self.range.start)..range.end.min(self.range.end)
    }

    /// The same mapping over `range`, which starts inside this area.
    pub fn over(&self, range: Range<usize>) -> Self {
        let backing = match self.file_page(range.start) {
            Some((inode, first_page)) => Backing::File { inode: inode.clone(), first_page },
            None => self.backing.clone(),
        };
        Self { range, backing, ..*self }
    }

    /// Whether it counts against `RLIMIT_DATA`.
    pub fn is_data(&self) -> bool {
        let is_stack = self.grows_down || matches!(self.backing, Backing::Stack);
        self.protection & PROT_WRITE != 0 && !self.is_shared && !is_stack
    }

    fn file_key(&self) -> Option<(FileKey, usize)> {
        let (inode, _) = self.file_page(self.range.start)?;
        Some((inode.key(), self.range.start))
    }

    fn is_continued_by(&self, next: &Self) -> bool {
        let traits = |area: &Self| {
            (
                area.protection,
                area.is_shared,
                area.may_write,
                area.may_execute,
                area.fork_advice,
                area.refuses_huge_pages,
                area.is_left_out_of_core,
                area.is_locked,
                area.grows_down,
                area.awaits_write,
                area.memory_policy,
                area.guard,
            )
        };
        let backing_goes_on = match (&self.backing, &next.backing) {
            (Backing::Anonymous, Backing::Anonymous) | (Backing::Stack, Backing::Stack) => true,
            (_, Backing::File { inode, first_page }) => self
                .file_page(self.range.end)
                .is_some_and(|(it, page)| Rc::ptr_eq(it, inode) && page == *first_page),
            _ => false,
        };
        self.range.end == next.range.start && traits(self) == traits(next) && backing_goes_on
    }
}

/// The bytes in the areas of an address space.
#[derive(Clone, Copy, Default)]
pub struct Totals {
    pub mapped: usize,
    /// The most that has been mapped.
    pub peak: usize,
    pub data: usize,
    pub locked: usize,
}

impl Totals {
    /// Applies `change` to each total that `area` counts towards, and its length.
    fn count(&mut self, area: &Area, change: impl Fn(usize, usize) -> usize) {
        let length = area.range.len();
        self.mapped = change(self.mapped, length);
        self.data = change(self.data, length * usize::from(area.is_data()));
        self.locked = change(self.locked, length * usize::from(area.is_locked));
        self.peak = self.peak.max(self.mapped);
    }
}

/// Areas that do not overlap. Every operation takes logarithmic time in their number.
#[derive(Clone)]
pub struct Areas {
    by_start: BTreeMap<usize, Area>,
    /// The file and the start of each area that has one.
    by_file: BTreeSet<(FileKey, usize)>,
    /// The length and start of each gap in the arena.
    gaps: BTreeSet<(usize, usize)>,
    pub totals: Totals,
}

impl Default for Areas {
    fn default() -> Self {
        let (by_start, by_file, totals) = Default::default();
        Self { by_start, by_file, gaps: [(ARENA.len(), ARENA.start)].into(), totals }
    }
}

impl Areas {
    pub fn len(&self) -> usize {
        self.by_start.len()
    }

    pub fn at(&self, address: usize) -> Option<&Area> {
        self.last_before(address.saturating_add(1)).filter(|area| address < area.range.end)
    }

    pub fn overlapping(&self, range: Range<usize>) -> impl Iterator<Item = &Area> {
        let first = self.at(range.start).map_or(range.start, |area| area.range.start);
        self.by_start.range(first..range.end).map(|(_, area)| area)
    }

    /// The areas that map `inode`.
    pub fn of_file(&self, file: FileKey) -> impl Iterator<Item = &Area> {
        self.by_file.range((file, 0)..=(file, usize::MAX)).map(|(_, start)| &self.by_start[start])
    }

    pub fn is_free(&self, range: Range<usize>) -> bool {
        self.overlapping(range).next().is_none()
    }

    /// Whether every page of `range` is in some area.
    pub fn covers(&self, range: Range<usize>) -> bool {
        self.overlapping(range.clone()).map(|area| area.clamp(range.clone()).len()).sum::<usize>()
            == range.len()
    }

    /// Finds room for `length` bytes at the top of the smallest gap that has it, which keeps
    /// mappings on few page tables.
    pub fn find_room(&self, length: usize) -> Option<usize> {
        let best = self.gaps.range((length, 0)..).next().map(|(size, start)| start + size - length);
        best.or_else(|| self.find_room_in(super::LOWEST_ADDRESS..ARENA.end, length))
    }

    /// Finds the highest room for `length` bytes inside `bounds`, by walking the areas there.
    pub fn find_room_in(&self, bounds: Range<usize>, length: usize) -> Option<usize> {
        let mut end = bounds.end;
        for area in self.by_start.range(..bounds.end).rev().map(|(_, area)| area) {
            if end.saturating_sub(area.range.end) >= length {
                break;
            }
            end = area.range.start;
        }
        end.checked_sub(length).filter(|&start| start >= bounds.start)
    }

    /// Adds `area` where nothing is, joining it to the neighbours that it continues.
    pub fn insert(&mut self, mut area: Area) {
        let before =
            self.last_before(area.range.start).filter(|before| before.is_continued_by(&area));
        if let Some(before) = before.map(|it| it.range.start).and_then(|start| self.take(start)) {
            area = before.over(before.range.start..area.range.end);
        }
        if self.by_start.get(&area.range.end).is_some_and(|next| area.is_continued_by(next)) {
            area.range.end =
                self.take(area.range.end).map_or(area.range.end, |next| next.range.end);
        }
        self.put(area);
    }

    /// Takes out whatever lies in `range`, splitting areas at its ends.
    pub fn remove(&mut self, range: Range<usize>) -> Vec<Area> {
        let starts: Vec<_> = self.overlapping(range.clone()).map(|area| area.range.start).collect();
        let cut = |start| {
            let area = self.take(start)?;
            let inside = area.clamp(range.clone());
            for rest in [area.range.start..inside.start, inside.end..area.range.end] {
                if !rest.is_empty() {
                    self.put(area.over(rest));
                }
            }
            Some(area.over(inside))
        };
        starts.into_iter().filter_map(cut).collect()
    }

    pub fn last_before(&self, address: usize) -> Option<&Area> {
        self.by_start.range(..address).next_back().map(|(_, area)| area)
    }

    fn put(&mut self, area: Area) {
        let [whole, below, above] = self.gaps_around(&area.range);
        self.change_gaps(&[whole], &[below, above]);
        self.totals.count(&area, |total, length| total + length);
        self.by_file.extend(area.file_key());
        self.by_start.insert(area.range.start, area);
    }

    fn take(&mut self, start: usize) -> Option<Area> {
        let area = self.by_start.remove(&start)?;
        let [whole, below, above] = self.gaps_around(&area.range);
        self.change_gaps(&[below, above], &[whole]);
        self.totals.count(&area, |total, length| total - length);
        area.file_key().inspect(|key| _ = self.by_file.remove(key));
        Some(area)
    }

    /// For a free `range`: the gap that holds it, and the parts of that below and above it.
    fn gaps_around(&self, range: &Range<usize>) -> [Range<usize>; 3] {
        let start = self.last_before(range.start).map_or(0, |area| area.range.end);
        let end = self.by_start.range(range.start..).next().map_or(USER_END, |(&start, _)| start);
        [start..end, start..range.start, range.end..end]
    }

    fn change_gaps(&mut self, old: &[Range<usize>], new: &[Range<usize>]) {
        let key = |gap: &Range<usize>| {
            let (start, end) = (gap.start.max(ARENA.start), gap.end.min(ARENA.end));
            (end > start).then(|| (end - start, start))
        };
        for gap in old.iter().filter_map(key) {
            self.gaps.remove(&gap);
        }
        self.gaps.extend(new.iter().filter_map(key));
    }
}
