//! System V shared memory. A segment is a file without a name, and attaching it is mapping that.

use super::{Kind, Object, Permissions, Table, now, pair};
use crate::mm::{self, Area, Backing, Memory, Placement};
use crate::prelude::*;
use crate::process::Thread;
use crate::process::pid_shown;
use crate::vfs::{Inode, PAGE};

// Bits of a segment's mode.
const REMOVED: u32 = 0o1000;
const LOCKED: u32 = 0o2000;

const LABEL: &str = "SYSV";
const NO_LIMIT: u64 = u64::MAX - (1 << 24);

pub struct Limits {
    /// In bytes.
    pub segment: Cell<u64>,
    pub total_pages: Cell<u64>,
}

impl Default for Limits {
    fn default() -> Self {
        Self { segment: Cell::new(NO_LIMIT), total_pages: Cell::new(NO_LIMIT) }
    }
}

pub struct Segment {
    pub size: u64,
    file: Weak<Inode>,
    /// Keeps the file until the segment is removed. From then on it goes with its last mapping.
    hold: Cell<Option<Rc<Inode>>>,
    pub creator: u32,
    /// The process that last attached or detached it.
    pub last_user: Cell<u32>,
    pub attached: Cell<u64>,
    pub detached: Cell<u64>,
}

impl Segment {
    /// `make_file` makes an empty file that is shown with a label.
    pub fn new(
        table: &Table<Self>,
        creator: u32,
        key: i32,
        size: u64,
        make_file: fn(&[u8]) -> Rc<Inode>,
    ) -> Result<Self> {
        ensure((1..=table.limits.segment.get()).contains(&size), EINVAL)?;
        let pages = size.div_ceil(PAGE);
        ensure(total_pages(table) + pages <= table.limits.total_pages.get(), ENOSPC)?;
        ensure(size <= frame::space::USER_END as u64, ENOMEM)?;
        let inode = make_file(format!("{LABEL}{key:08x}").as_bytes());
        inode.truncate(pages * PAGE)?;
        let (file, hold) = (Rc::downgrade(&inode), Cell::new(Some(inode)));
        let (last_user, attached, detached) = Default::default();
        Ok(Self { size, file, hold, creator, last_user, attached, detached })
    }

    /// How many areas map it.
    pub fn attachments(&self) -> u64 {
        let Some(file) = self.file.upgrade() else { return 0 };
        let mut seen: Vec<Rc<Memory>> = Vec::new();
        for memory in mm::all_memories().filter(|memory| !memory.areas_of(&file).is_empty()) {
            if !seen.iter().any(|other| Rc::ptr_eq(other, &memory)) {
                seen.push(memory);
            }
        }
        seen.iter().map(|memory| memory.areas_of(&file).len() as u64).sum()
    }

    pub fn resident_bytes(&self) -> u64 {
        self.file.upgrade().and_then(|file| Some(file.content()?.allocated())).unwrap_or(0)
    }

    pub fn attach(&self, thread: &Thread, placement: Placement, protection: u32) -> Result<usize> {
        let (memory, inode) = (thread.memory(), self.file.upgrade().ok_or(EIDRM)?);
        let range = memory.place(placement, self.size as usize);
        let range = range.map_err(|errno| if errno == ENOMEM { ENOMEM } else { EINVAL })?;
        let area = Area::new(range.clone(), protection, Backing::File { inode, first_page: 0 });
        memory.map(Area { is_shared: true, may_write: protection & PROT_WRITE != 0, ..area });
        self.note(thread, &self.attached);
        Ok(range.start)
    }

    fn note(&self, thread: &Thread, time: &Cell<u64>) {
        self.last_user.set(thread.process.pid);
        time.set(now());
    }
}

impl Object<Segment> {
    /// There is no swap, so only the mode shows it.
    pub fn set_locked(&self, is_locked: bool) {
        self.change_mode(|mode| mode & !LOCKED | if is_locked { LOCKED } else { 0 });
    }

    fn change_mode(&self, change: impl FnOnce(u32) -> u32) {
        let mut permissions: Permissions = self.permissions.get();
        permissions.mode = change(permissions.mode);
        self.permissions.set(permissions);
    }
}

/// Unmaps what is left of the segment that was attached at `address`.
pub fn detach(table: &Table<Segment>, thread: &Thread, address: usize) -> Result {
    let memory = thread.memory();
    let attached_file = |area: &Area| {
        let (file, page) = area.file_page(area.range.start)?;
        let starts_there = area.range.start.checked_sub(page as usize * PAGE_SIZE) == Some(address);
        let is_segment = || file.path().get(1..).is_some_and(|it| it.starts_with(LABEL.as_bytes()));
        (starts_there && file.metadata().links == 0 && is_segment()).then(|| file.clone())
    };
    let file = memory.areas().iter().find_map(attached_file).ok_or(EINVAL)?;
    for segment in table.all().iter().filter(|it| it.file.as_ptr() == Rc::as_ptr(&file)) {
        segment.note(thread, &segment.detached);
    }
    for area in memory.areas_of(&file).iter().filter(|area| attached_file(area).is_some()) {
        memory.unmap(area.range.clone());
    }
    Ok(())
}

fn total_pages(table: &Table<Segment>) -> u64 {
    table.all().iter().map(|segment| segment.size.div_ceil(PAGE)).sum()
}

impl Kind for Segment {
    type Limits = Limits;
    const USUAL_MOST: u64 = 4096;
    const STAT_BY_INDEX: u32 = 13;

    fn status(it: &Object<Self>) -> Vec<u64> {
        let [attached, detached, changed] =
            [&it.attached, &it.detached, &it.changed].map(Cell::get);
        let pids = pair(pid_shown(it.creator), pid_shown(it.last_user.get()));
        vec![it.size, attached, detached, changed, pids, it.attachments(), 0, 0]
    }

    fn summary(table: &Table<Self>, is_of_use: bool) -> Vec<u8> {
        let (all, most, limits) = (table.all(), table.most.get(), &table.limits);
        if is_of_use {
            let resident = all.iter().map(|segment| segment.resident_bytes() / PAGE).sum();
            [all.len() as u64, total_pages(table), resident, 0, 0, 0].as_bytes().into()
        } else {
            [limits.segment.get(), 1, most, most, limits.total_pages.get(), 0, 0, 0, 0]
                .as_bytes()
                .into()
        }
    }

    fn remove(it: &Object<Self>) {
        it.change_mode(|mode| mode | REMOVED);
        it.hold.take();
    }

    fn is_gone(&self) -> bool {
        self.file.strong_count() == 0
    }
}
