//! Mapping memory, and changing what is mapped.

use crate::exec;
use crate::fs::{dev, tmpfs};
use crate::mm::{Area, Backing, Intent, Placement, page_floor, page_range};
use crate::prelude::*;
use crate::process::{Resource, Thread};
use crate::vfs::{Direction, File};

const PROTECTIONS: u32 = PROT_READ | PROT_WRITE | PROT_EXEC;
/// Memory is promised freely and runs out when it is touched. Only a request that no machine could
/// meet is refused, so that a program which asks for nonsense is told so.
const OVERCOMMIT_LIMIT: usize = 1 << 38;

pub fn mmap(
    thread: &Thread,
    address: usize,
    length: usize,
    protection: u32,
    flags: u32,
    fd: i32,
    offset: u64,
) -> Result<usize> {
    let (memory, has) = (thread.memory(), |flag| flags & flag != 0);
    ensure(offset.is_multiple_of(PAGE_SIZE as u64), EINVAL)?;
    let file = (!has(MAP_ANONYMOUS)).then(|| thread.file(fd)).transpose()?;
    ensure(
        length > 0 && matches!(flags & MAP_TYPE, MAP_SHARED | MAP_PRIVATE | MAP_SHARED_VALIDATE),
        EINVAL,
    )?;
    ensure(!has(MAP_HUGETLB), ENOMEM)?;
    let is_promise = !has(MAP_SHARED | MAP_NORESERVE) && protection & PROT_WRITE != 0;
    ensure(!is_promise || length <= OVERCOMMIT_LIMIT, ENOMEM)?;
    let placement = match &file {
        _ if has(MAP_FIXED_NOREPLACE) => Placement::Exactly(address),
        _ if has(MAP_FIXED) => Placement::Replacing(address),
        _ if has(MAP_32BIT) => Placement::Low,
        Some(file) if has(MAP_DENYWRITE) && address == 0 => {
            Placement::for_library(&file.inode, length)
        }
        _ => Placement::Near(address),
    };
    let range = memory.place(placement, length)?;
    ensure_room(thread, if has(MAP_FIXED) { 0 } else { range.len() })?;

    let mut area = Area {
        is_shared: has(MAP_SHARED),
        ..Area::new(range.clone(), protection & PROTECTIONS, Backing::Anonymous)
    };
    match file.filter(|file| file.inode.ops().device() != dev::ZERO) {
        Some(file) => back_with(&mut area, &file, offset)?,
        None if area.is_shared => {
            let inode = tmpfs::unnamed_file(b"dev/zero");
            inode.truncate(range.len() as u64)?;
            area.backing = Backing::File { inode, first_page: 0 };
        }
        None => {}
    }
    // glibc's loader, which alone says MAP_DENYWRITE, maps a whole library and then each segment
    // but the first over it. Pages mapped in the first step would only have to be taken back.
    match (has(MAP_DENYWRITE), has(MAP_FIXED)) {
        (true, false) => {
            let is_one_step = memory.space.borrow().is_recycled()
                && area
                    .file_page(range.start)
                    .is_none_or(|(it, _)| !exec::has_several_segments(it));
            memory.reserve(area);
            if is_one_step {
                memory.sweep(range.clone());
            }
        }
        (true, true) => {
            memory.map(area);
            memory.prefault_at(range.start - 1);
        }
        (false, _) => memory.map(area),
    }
    if has(MAP_POPULATE) && crate::mm::can_populate(range.len()) {
        memory.populate(
            range.clone(),
            if protection & PROT_WRITE != 0 { Intent::Write } else { Intent::Read },
        );
    }
    Ok(range.start)
}

fn back_with(area: &mut Area, file: &File, offset: u64) -> Result {
    ensure(file.allows(Direction::Read), EACCES)?;
    area.may_execute = file.may_execute();
    ensure(area.may_execute || area.protection & PROT_EXEC == 0, EPERM)?;
    ensure(file.inode.content().is_some(), ENODEV)?;
    ensure(
        offset.checked_add(area.range.len() as u64).is_some_and(|end| end <= i64::MAX as u64),
        EOVERFLOW,
    )?;
    if area.is_shared {
        let is_sealed = file.inode.seals() & (F_SEAL_WRITE | F_SEAL_FUTURE_WRITE) != 0;
        area.may_write = file.allows(Direction::Write) && !is_sealed;
        ensure(
            area.may_write || area.protection & PROT_WRITE == 0,
            if is_sealed { EPERM } else { EACCES },
        )?;
    }
    area.backing =
        Backing::File { inode: file.inode.clone(), first_page: offset / PAGE_SIZE as u64 };
    Ok(())
}

fn ensure_room(thread: &Thread, growth: usize) -> Result {
    let total = thread.memory().mapped_bytes().saturating_add(growth);
    ensure(total as u64 <= thread.process.limit(Resource::AddressSpace), ENOMEM)
}

pub fn munmap(thread: &Thread, address: usize, length: usize) -> Result {
    let range = page_range(address, length).ok().filter(|range| !range.is_empty()).ok_or(EINVAL)?;
    thread.memory().give_back(range);
    Ok(())
}

pub fn mprotect(thread: &Thread, address: usize, length: usize, protection: u32) -> Result {
    only_flags(protection, PROTECTIONS | PROT_SEM | PROT_GROWSDOWN)?;
    let (memory, mut range) = (thread.memory(), page_range(address, length)?);
    if protection & PROT_GROWSDOWN != 0 {
        range.start = memory
            .area_at(address)
            .filter(|area| matches!(area.backing, Backing::Stack))
            .ok_or(EINVAL)?
            .range
            .start;
    }
    if range.is_empty() { Ok(()) } else { memory.protect(range, protection & PROTECTIONS) }
}

pub fn mremap(
    thread: &Thread,
    address: usize,
    old_length: usize,
    length: usize,
    flags: u32,
    target: usize,
) -> Result<usize> {
    let has = |flag| flags & flag != 0;
    only_flags(flags, MREMAP_MAYMOVE | MREMAP_FIXED | MREMAP_DONTUNMAP)?;
    ensure(
        length > 0
            && (flags == 0 || has(MREMAP_MAYMOVE))
            && (!has(MREMAP_DONTUNMAP) || length == old_length),
        EINVAL,
    )?;
    ensure(length.saturating_sub(old_length) <= OVERCOMMIT_LIMIT, ENOMEM)?;
    ensure_room(thread, length.saturating_sub(old_length))?;
    let destination =
        if has(MREMAP_FIXED) { Placement::Replacing(target) } else { Placement::Near(0) };
    let old = page_range(address, old_length).map_err(|_| EINVAL)?;
    thread.memory().remap(
        old,
        length,
        has(MREMAP_MAYMOVE).then_some(destination),
        has(MREMAP_DONTUNMAP),
    )
}

/// Returns the break, which is the old one if it could not be moved.
pub fn brk(thread: &Thread, wanted: usize) -> Result<usize> {
    let memory = thread.memory();
    let old = memory.heap.borrow().end;
    let growth = wanted.saturating_sub(old);
    let moved = ensure(growth <= OVERCOMMIT_LIMIT, ENOMEM)
        .and_then(|()| ensure_room(thread, growth))
        .and_then(|()| memory.set_break(wanted));
    Ok(moved.map_or(old, |()| wanted))
}

pub fn madvise(thread: &Thread, address: usize, length: usize, advice: u32) -> Result {
    let (memory, range) = (thread.memory(), page_range(address, length).map_err(|_| EINVAL)?);
    match advice {
        _ if range.is_empty() => Ok(()),
        MADV_DONTNEED | MADV_DONTNEED_LOCKED | MADV_FREE => memory.discard(range),
        MADV_DONTFORK | MADV_WIPEONFORK => {
            if advice == MADV_WIPEONFORK {
                memory.note_wiped_area();
            }
            memory.alter(range, |area| area.fork_advice = Some(advice))
        }
        MADV_DOFORK | MADV_KEEPONFORK => memory.alter(range, |area| area.fork_advice = None),
        MADV_HUGEPAGE | MADV_NOHUGEPAGE => {
            memory.alter(range, |area| area.refuses_huge_pages = advice == MADV_NOHUGEPAGE)
        }
        MADV_REMOVE => {
            let area =
                memory.area_at(address).filter(|area| range.end <= area.range.end).ok_or(ENOMEM)?;
            let (inode, page) = area.file_page(address).ok_or(EINVAL)?;
            ensure(area.is_shared && area.may_write, EACCES)?;
            inode.punch_hole(page * PAGE_SIZE as u64..page * PAGE_SIZE as u64 + range.len() as u64)
        }
        MADV_POPULATE_READ | MADV_POPULATE_WRITE => {
            let intent = if advice == MADV_POPULATE_READ { Intent::Read } else { Intent::Write };
            memory.ensure_mapped(range.clone())?;
            range
                .step_by(PAGE_SIZE)
                .try_for_each(|at| memory.resolve(at, intent).map_err(|_| EFAULT))
        }
        // Hints about paging, merging and core dumps, none of which happen here.
        MADV_NORMAL..=MADV_WILLNEED | MADV_MERGEABLE..=MADV_DODUMP | MADV_COLD | MADV_PAGEOUT => {
            memory.ensure_mapped(range)
        }
        _ => Err(EINVAL),
    }
}

/// Shared mappings are the file's own pages, so there is nothing to write back.
pub fn msync(thread: &Thread, address: usize, length: usize, flags: u32) -> Result {
    only_flags(flags, MS_ASYNC | MS_INVALIDATE | MS_SYNC)?;
    ensure(flags & (MS_ASYNC | MS_SYNC) != MS_ASYNC | MS_SYNC, EINVAL)?;
    let (memory, range) = (thread.memory(), page_range(address, length)?);
    memory.ensure_mapped(range.clone())?;
    memory.shared_files(range).iter().try_for_each(|inode| inode.ops().sync(inode))
}

/// There is no swap, so every page is as good as locked.
pub fn mlock(thread: &Thread, address: usize, length: usize) -> Result {
    thread
        .memory()
        .ensure_mapped(page_range(page_floor(address), length.saturating_add(address % PAGE_SIZE))?)
}

pub fn mlockall(_: &Thread, flags: u32) -> Result {
    ensure(flags & (MCL_CURRENT | MCL_FUTURE) != 0, EINVAL)
        .and(only_flags(flags, MCL_CURRENT | MCL_FUTURE | MCL_ONFAULT))
}

pub fn mincore(thread: &Thread, address: usize, length: usize, vector: usize) -> Result {
    let (memory, range) = (thread.memory(), page_range(address, length)?);
    memory.ensure_mapped(range.clone())?;
    range.step_by(PAGE_SIZE).zip(vector..).try_for_each(|(at, slot)| {
        let is_present = memory.space.borrow().access(at).is_some();
        thread.write(slot, &u8::from(is_present))
    })
}

/// With one CPU, every thread has passed a barrier since it last ran.
pub fn membarrier(_: &Thread, command: u32) -> Result<u32> {
    const COMMANDS: u32 = 0x7f;
    ensure(command == 0 || command.is_power_of_two() && command & COMMANDS != 0, EINVAL)?;
    Ok(if command == 0 { COMMANDS } else { 0 })
}
