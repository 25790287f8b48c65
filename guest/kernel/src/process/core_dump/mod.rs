//! Core dumps: a dying process as an ELF file, which a debugger can read.
//!
//! A signal can end a process in the midst of anything, so it only notes that a core is due. The first
//! thread to reach its end writes it, while all the others still have their registers.

mod name;
mod notes;

pub use name::{PATTERN, USES_PID};

use super::{Process, Resource, Thread};
use crate::arch::elf::MACHINE_NUMBER;
use crate::mm::{Area, Backing, Memory};
use crate::prelude::*;
use crate::signal::{Info, SignalSet};
use crate::vfs::File;

const DUMPING: SignalSet = SignalSet::of(&[
    SIGQUIT, SIGILL, SIGTRAP, SIGABRT, SIGBUS, SIGFPE, SIGSEGV, SIGXCPU, SIGXFSZ, SIGSYS,
]);

/// The bits of `coredump_filter`: the kinds of area that are dumped.
const OWN_PAGES: u32 = 1;
const SHARED_MEMORY: u32 = 1 << 1;
const PRIVATE_FILES: u32 = 1 << 2;
const SHARED_FILES: u32 = 1 << 3;
const ELF_HEADERS: u32 = 1 << 4;
pub(super) const USUAL_FILTER: u32 = 0x33;

const HEADER_SIZE: usize = 64;
const SEGMENT_SIZE: usize = 56;
/// More would need a section header to hold their number.
const MOST_SEGMENTS: usize = 0xfffe;

/// Where a process is with its core.
#[derive(Default)]
pub(super) enum Core {
    #[default]
    None,
    /// With the signal, and the id of the thread that took it.
    Due(Box<(Info, u32)>),
    Written,
}

impl Process {
    /// Has a core written, if the signal of which `thread` is about to die calls for one.
    pub fn plan_core(&self, info: Info, thread: &Thread) {
        if DUMPING.contains(info.signal)
            && self.limit(Resource::CoreSize) >= PAGE_SIZE as u64
            && self.is_dumpable.get()
            && !self.is_exiting()
        {
            self.core.replace(Core::Due(Box::new((info, thread.tid()))));
        }
    }

    #[inline]
    pub fn has_core_due(&self) -> bool {
        matches!(*self.core.borrow(), Core::Due(_))
    }

    /// Whether a core is due, and some thread has yet to bring its registers back from another CPU.
    pub(super) fn core_awaits_registers(&self) -> bool {
        self.has_core_due() && self.pick_thread(|it| it.away_since.get().is_some()).is_some()
    }
}

impl Thread {
    /// Writes the process's core, if one is due.
    #[inline]
    pub(super) fn dump_core(&self) {
        if self.process.has_core_due()
            && let Core::Due(cause) = self.process.core.take()
            && let Ok(file) = create(self, &name::expand(&self.process, cause.0.signal, cause.1))
        {
            // As in Linux, a core that has been cut short counts too.
            let _ = write(self, file, cause.0, cause.1);
            self.process.core.replace(Core::Written);
        }
    }
}

/// A file that takes only so many bytes. Holes do not count.
struct Output {
    file: Rc<File>,
    room: u64,
}

impl Output {
    fn put(&mut self, mut position: usize, mut bytes: &[u8]) -> Result {
        self.room = self.room.checked_sub(bytes.len() as u64).ok_or(EFBIG)?;
        while !bytes.is_empty() {
            let count = self.file.try_write(Some(position as u64), &mut bytes)?;
            ensure(count > 0, ENOSPC)?;
            position += count;
        }
        Ok(())
    }
}

#[cold]
fn write(thread: &Thread, file: Rc<File>, cause: Info, tid: u32) -> Result {
    let (process, memory) = (&thread.process, thread.memory());
    let mut output = Output { file, room: process.limit(Resource::CoreSize) };
    memory.make_room_for_areas()?;
    let mut areas = memory.areas();
    areas.truncate(MOST_SEGMENTS - 1);
    let notes = notes::all(process, &memory, &areas, cause, tid);
    let notes_start = HEADER_SIZE + (areas.len() + 1) * SEGMENT_SIZE;

    let mut head = header(areas.len() + 1).as_bytes().to_vec();
    head.extend([4, notes_start, 0, 0, notes.len(), 0, 4].as_bytes());
    let (mut end, mut parts) =
        ((notes_start + notes.len()).next_multiple_of(PAGE_SIZE), Vec::new());
    for area in &areas {
        let size = dumped_size(&memory, area, process.core_filter.get());
        // ELF numbers the permissions in the opposite order.
        let kind = 1 | ((area.protection.reverse_bits() >> 29) as usize) << 32;
        head.extend([kind, end, area.range.start, 0, size, area.range.len(), PAGE_SIZE].as_bytes());
        parts.push((end, area.range.start..area.range.start + size));
        end += size;
    }
    output.put(0, &head)?;
    output.put(notes_start, &notes)?;
    for (area, (start, range)) in areas.iter().zip(parts) {
        let mut bytes = [0; PAGE_SIZE];
        memory.visit_content(area, range.clone(), &mut |at, page| {
            page.read(0, &mut bytes);
            if page.is_zeros() { Ok(()) } else { output.put(start + (at - range.start), &bytes) }
        })?;
    }
    output.file.inode.truncate(end as u64)
}

/// An old core is replaced, but nothing that a name merely leads to.
fn create(thread: &Thread, path: &[u8]) -> Result<Rc<File>> {
    let file = thread.caller().open(path, O_CREAT | O_WRONLY | O_NOFOLLOW | O_NONBLOCK, 0o600)?;
    let (metadata, credentials) = (file.inode.metadata(), thread.process.credentials());
    ensure(metadata.links == 1 && file.inode.is_owned_by(&credentials), EPERM)?;
    file.inode.truncate(0).map(|()| file)
}

fn header(segments: usize) -> [u64; HEADER_SIZE / 8] {
    const IDENTITY: u64 = u64::from_le_bytes(*b"\x7fELF\x02\x01\x01\0");
    const CORE: u64 = 4;
    let (kind, size) = (CORE | u64::from(MACHINE_NUMBER) << 16 | 1 << 32, HEADER_SIZE as u64);
    [IDENTITY, 0, kind, 0, size, 0, size << 32 | (SEGMENT_SIZE as u64) << 48, segments as u64]
}

/// How much of `area` goes into the core, from its start. A debugger finds the rest in the files.
fn dumped_size(memory: &Memory, area: &Area, filter: u32) -> usize {
    let (wants, whole) = (|kind| filter & kind != 0, area.range.len());
    let is_wanted = match &area.backing {
        Backing::Kernel(_) => area.access().execute,
        _ if area.is_left_out_of_core => return 0,
        Backing::File { inode, .. } if area.is_shared => {
            wants(if inode.metadata().links == 0 { SHARED_MEMORY } else { SHARED_FILES })
        }
        _ if wants(OWN_PAGES) && memory.has_own_pages(area) => true,
        Backing::File { .. } if wants(PRIVATE_FILES) => true,
        Backing::File { inode, first_page: 0 } if wants(ELF_HEADERS) => {
            let is_elf = inode.content().is_some_and(|it| it.read_vec(0, 4) == b"\x7fELF");
            return if is_elf { PAGE_SIZE } else { 0 };
        }
        _ => false,
    };
    if is_wanted { whole } else { 0 }
}
