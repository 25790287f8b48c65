//! Mapping memory, and changing what is mapped.

use super::memory_limits::{ensure_room, is_within};
use crate::exec;
use crate::fs::{dev, tmpfs};
use crate::mm::{Area, Backing, Intent, Lock, Placement, can_promise, page_floor, page_range};
use crate::prelude::*;
use crate::process::{Quirk, Resource, Thread};
use crate::vfs::{Direction, File};

const PROTECTIONS: u32 = PROT_READ | PROT_WRITE | PROT_EXEC;
/// What `MAP_SHARED_VALIDATE` lets pass, with the sizes of huge pages.
const KNOWN_FLAGS: u32 = MAP_TYPE
    | MAP_FIXED
    | MAP_ANONYMOUS
    | MAP_32BIT
    | MAP_GROWSDOWN
    | MAP_DENYWRITE
    | MAP_EXECUTABLE
    | MAP_LOCKED
    | MAP_NORESERVE
    | MAP_POPULATE
    | MAP_NONBLOCK
    | MAP_STACK
    | MAP_HUGETLB
    | MAP_FIXED_NOREPLACE
    | MAP_HUGE_MASK << MAP_HUGE_SHIFT;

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
    ensure(flags & MAP_TYPE != MAP_SHARED_VALIDATE || file.is_some(), EINVAL)?;
    ensure(flags & MAP_TYPE != MAP_SHARED_VALIDATE || !has(!KNOWN_FLAGS), EOPNOTSUPP)?;
    ensure(!has(MAP_GROWSDOWN) || file.is_none() && !has(MAP_SHARED), EINVAL)?;
    ensure(!has(MAP_HUGETLB), if file.is_some() { EINVAL } else { ENOMEM })?;
    let is_promise = !has(MAP_SHARED | MAP_NORESERVE) && protection & PROT_WRITE != 0;
    ensure(!is_promise || can_promise(length), ENOMEM)?;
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
    let mut area = Area {
        is_shared: has(MAP_SHARED),
        grows_down: has(MAP_GROWSDOWN),
        ..Area::new(range.clone(), effective(thread, protection), Backing::Anonymous)
    };
    let lock = has(MAP_LOCKED).then_some(Lock::AtOnce).or(memory.future_lock.get());
    let growth = || range.len() - memory.bytes_in(range.clone(), &|_| true);
    ensure_room(thread, &memory, &growth, area.is_data(), lock.is_some())?;
    if let Some(file) = &file {
        check_rights(&mut area, file)?;
    }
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
    if lock.is_some() {
        // As in Linux, the mapping stands even if its pages cannot be had.
        let _ = memory.set_lock(range.clone(), lock);
    } else if has(MAP_POPULATE) && crate::mm::can_populate(range.len()) {
        memory.populate(
            range.clone(),
            if protection & PROT_WRITE != 0 { Intent::Write } else { Intent::Read },
        );
    }
    Ok(range.start)
}

/// Holds `area` to what `file` was opened for.
fn check_rights(area: &mut Area, file: &File) -> Result {
    ensure(file.allows(Direction::Read), EACCES)?;
    area.may_execute = file.may_execute();
    ensure(area.may_execute || area.protection & PROT_EXEC == 0, EPERM)?;
    let is_sealed = file.inode.seals() & (F_SEAL_WRITE | F_SEAL_FUTURE_WRITE) != 0;
    area.may_write = !area.is_shared || file.allows(Direction::Write) && !is_sealed;
    ensure(
        area.may_write || area.protection & PROT_WRITE == 0,
        if is_sealed { EPERM } else { EACCES },
    )
}

fn back_with(area: &mut Area, file: &File, offset: u64) -> Result {
    ensure(file.inode.content().is_some(), ENODEV)?;
    let end = offset.checked_add(area.range.len() as u64);
    ensure(end.is_some_and(|end| end <= i64::MAX as u64), EOVERFLOW)?;
    area.awaits_write = area.is_shared && file.inode.metadata().links > 0;
    area.backing =
        Backing::File { inode: file.inode.clone(), first_page: offset / PAGE_SIZE as u64 };
    Ok(())
}

/// What a program gets when it asks for `protection`.
fn effective(thread: &Thread, protection: u32) -> u32 {
    let executes =
        protection & PROT_READ != 0 && thread.process.has_quirk(Quirk::ReadImpliesExecute);
    protection & PROTECTIONS | if executes { PROT_EXEC } else { 0 }
}

pub fn munmap(thread: &Thread, address: usize, length: usize) -> Result {
    let range = page_range(address, length).ok().filter(|range| !range.is_empty()).ok_or(EINVAL)?;
    let memory = thread.memory();
    let splits = |area: Area| area.range.start < range.start && range.end < area.range.end;
    ensure(
        memory.ensure_area_to_spare().is_ok() || !memory.area_at(address).is_some_and(splits),
        ENOMEM,
    )?;
    memory.give_back(range);
    Ok(())
}

pub fn mprotect(thread: &Thread, address: usize, length: usize, protection: u32) -> Result {
    only_flags(protection, PROTECTIONS | PROT_SEM | PROT_GROWSDOWN)?;
    let (memory, mut range) = (thread.memory(), page_range(address, length)?);
    if protection & PROT_GROWSDOWN != 0 {
        range.start = memory
            .area_at(address)
            .filter(|area| area.grows_down || matches!(area.backing, Backing::Stack))
            .ok_or(EINVAL)?
            .range
            .start;
    }
    let becomes_data =
        |area: &Area| !area.is_data() && Area { protection, ..area.clone() }.is_data();
    let growth = || memory.bytes_in(range.clone(), &becomes_data);
    ensure(
        is_within(thread, Resource::Data, memory.totals().data, &growth) || growth() == 0,
        ENOMEM,
    )?;
    if range.is_empty() { Ok(()) } else { memory.protect(range, effective(thread, protection)) }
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
    let (memory, growth) = (thread.memory(), length.saturating_sub(old_length));
    ensure(can_promise(growth), ENOMEM)?;
    if let Some(area) = memory.area_at(address).filter(|_| growth > 0) {
        ensure_room(thread, &memory, &|| growth, area.is_data(), area.is_locked)?;
    }
    let destination =
        if has(MREMAP_FIXED) { Placement::Replacing(target) } else { Placement::Near(0) };
    let old = page_range(address, old_length).map_err(|_| EINVAL)?;
    memory.remap(old, length, has(MREMAP_MAYMOVE).then_some(destination), has(MREMAP_DONTUNMAP))
}

/// Returns the break, which is the old one if it could not be moved.
pub fn brk(thread: &Thread, wanted: usize) -> Result<usize> {
    let memory = thread.memory();
    let old = memory.heap.borrow().end;
    let growth = wanted.saturating_sub(old);
    let moved = ensure(can_promise(growth), ENOMEM)
        .and_then(|()| {
            if growth == 0 {
                Ok(())
            } else {
                ensure_room(thread, &memory, &|| growth, true, memory.future_lock.get().is_some())
            }
        })
        .and_then(|()| memory.set_break(wanted));
    Ok(moved.map_or(old, |()| wanted))
}

pub fn madvise(thread: &Thread, address: usize, length: usize, advice: u32) -> Result {
    thread.memory().advise(page_range(address, length).or(Err(EINVAL))?, advice)
}

/// Shared mappings are the file's own pages, so there is nothing to write back.
pub fn msync(thread: &Thread, address: usize, length: usize, flags: u32) -> Result {
    only_flags(flags, MS_ASYNC | MS_INVALIDATE | MS_SYNC)?;
    ensure(flags & (MS_ASYNC | MS_SYNC) != MS_ASYNC | MS_SYNC, EINVAL)?;
    let (memory, range) = (thread.memory(), page_range(address, length)?);
    memory.ensure_mapped(range.clone())?;
    ensure(
        flags & MS_INVALIDATE == 0 || memory.bytes_in(range.clone(), &|area| area.is_locked) == 0,
        EBUSY,
    )?;
    if flags & MS_SYNC != 0 {
        memory.watch_for_writes(range.clone());
    }
    memory.shared_files(range).iter().try_for_each(|inode| inode.ops().sync(inode))
}

pub fn mincore(thread: &Thread, address: usize, length: usize, vector: usize) -> Result {
    let (memory, range) = (thread.memory(), page_range(address, length)?);
    memory.ensure_mapped(range.clone())?;
    range
        .step_by(PAGE_SIZE)
        .zip(vector..)
        .try_for_each(|(at, slot)| thread.write(slot, &u8::from(memory.is_at_hand(at))))
}

/// Shows other pages of its file in a part of a shared mapping.
pub fn remap_file_pages(
    thread: &Thread,
    address: usize,
    length: usize,
    protection: u32,
    first_page: u64,
) -> Result {
    let (memory, range) = (thread.memory(), page_range(page_floor(address), page_floor(length)));
    let range = range.ok().filter(|range| !range.is_empty() && protection == 0).ok_or(EINVAL)?;
    let areas = memory.areas_in(range.clone());
    let shared_file =
        |area: &Area| Some(area.file_page(area.range.start).filter(|_| area.is_shared)?.0.clone());
    let inode = areas.first().and_then(shared_file).ok_or(EINVAL)?;
    let is_alike = |area: &Area| {
        area.protection == areas[0].protection
            && shared_file(area).is_some_and(|it| Rc::ptr_eq(&it, &inode))
    };
    ensure(memory.ensure_mapped(range.clone()).is_ok() && areas.iter().all(is_alike), EINVAL)?;
    ensure(first_page < i64::MAX as u64 / PAGE_SIZE as u64 - range.len() as u64, EINVAL)?;
    memory.ensure_area_to_spare()?;
    memory.map(Area { range, backing: Backing::File { inode, first_page }, ..areas[0] });
    Ok(())
}

/// Faults in system calls never reach a handler, so every user may have one.
pub fn userfaultfd(thread: &Thread, flags: u32) -> Result<i32> {
    crate::mm::UserFaults::open(thread, flags)
}

/// There are no protection keys but the default one, as on a CPU without them.
pub fn pkey_alloc(_: &Thread, flags: u64, rights: u64) -> Result {
    Err(if flags == 0 && rights & !u64::from(PKEY_ACCESS_MASK) == 0 { ENOSPC } else { EINVAL })
}

pub fn pkey_free(_: &Thread) -> Result {
    Err(EINVAL)
}

pub fn pkey_mprotect(
    thread: &Thread,
    address: usize,
    length: usize,
    protection: u32,
    key: i32,
) -> Result {
    ensure(matches!(key, -1 | 0), EINVAL)?;
    mprotect(thread, address, length, protection)
}

/// A thread passes a barrier whenever it leaves its program.
pub fn membarrier(thread: &Thread, command: u32, flags: u32) -> Result<u32> {
    const COMMANDS: u32 = 0x7f;
    /// The private barriers. The command that registers for each is the next bit.
    const PRIVATE: u32 = 1 << 3 | 1 << 5;
    only_flags(flags, 0)?;
    ensure(command == 0 || command.is_power_of_two() && command & COMMANDS != 0, EINVAL)?;
    let registered = &thread.memory().barriers;
    ensure(command & PRIVATE == 0 || registered.get() & command << 1 != 0, EPERM)?;
    registered.update(|commands| commands | command);
    if command != 0 {
        frame::cpus::recall_all();
    }
    Ok(if command == 0 { COMMANDS } else { 0 })
}
