//! `maps`, `smaps` and `smaps_rollup`: a process's address space.

use frame::space::USER_END;

use super::task::Task;
use crate::mm::{Area, Backing, Memory, oom};
use crate::prelude::*;

/// The column in which an area's name starts.
const NAME_COLUMN: usize = 73;

pub fn maps(task: &Task) -> Vec<u8> {
    describe_areas(task, |_, _| String::new())
}

pub fn smaps(task: &Task) -> Vec<u8> {
    describe_areas(task, |memory, area| {
        let page = PAGE_SIZE as u64;
        let sizes =
            [("Size:", area.range.len() as u64), ("KernelPageSize:", page), ("MMUPageSize:", page)];
        in_kilobytes(&sizes) + &residence(memory, area.range.clone())
    })
}

pub fn rollup(task: &Task) -> Vec<u8> {
    let Some(memory) = memory_of(task) else { return Vec::new() };
    let start = memory.areas().first().map_or(0, |area| area.range.start);
    let whole = Area::new(start..USER_END, PROT_NONE, Backing::Kernel("[rollup]"));
    [heading(&memory, &whole), residence(&memory, whole.range).into()].concat()
}

/// Lines as `meminfo` has them, from amounts in bytes.
pub fn in_kilobytes(amounts: &[(&str, u64)]) -> String {
    amounts.iter().map(|(label, bytes)| format!("{label:15} {:8} kB\n", bytes / 1024)).collect()
}

/// Here, room is lacking only if the reader has been killed, so it does not matter what it reads.
fn memory_of(task: &Task) -> Option<Rc<Memory>> {
    task.process.memory().filter(|memory| memory.make_room_for_areas().is_ok())
}

fn describe_areas(task: &Task, details: fn(&Memory, &Area) -> String) -> Vec<u8> {
    let Some(memory) = memory_of(task) else { return Vec::new() };
    let mut text = Vec::new();
    for area in memory.areas() {
        if oom::make_room_in_heap(2 * text.len()).is_err() {
            return Vec::new();
        }
        text.extend(heading(&memory, &area));
        text.extend(details(&memory, &area).bytes());
    }
    text
}

fn heading(memory: &Memory, area: &Area) -> Vec<u8> {
    let (Range { start, end }, heap) = (area.range.clone(), memory.heap.borrow().clone());
    let (name, offset, device, number) = match &area.backing {
        Backing::File { inode, first_page } => {
            (inode.path(), first_page * PAGE_SIZE as u64, inode.superblock.device, inode.number)
        }
        Backing::Kernel(name) => (name.as_bytes().into(), 0, 0, 0),
        Backing::Stack => (b"[stack]".into(), 0, 0, 0),
        Backing::Anonymous if start < heap.end && heap.start < end => (b"[heap]".into(), 0, 0, 0),
        Backing::Anonymous => (Vec::new(), 0, 0, 0),
    };
    let [read, write, execute] = [(PROT_READ, 'r'), (PROT_WRITE, 'w'), (PROT_EXEC, 'x')]
        .map(|(bit, letter)| if area.protection & bit != 0 { letter } else { '-' });
    let sharing = if area.is_shared { 's' } else { 'p' };
    let mut line = format!(
        "{start:08x}-{end:08x} {read}{write}{execute}{sharing} {offset:08x} 00:{device:02x} {number} "
    )
    .into_bytes();
    if !name.is_empty() {
        line.resize(line.len().max(NAME_COLUMN), b' ');
    }
    for byte in &name {
        line.extend(if *byte == b'\n' { b"\\012" } else { core::slice::from_ref(byte) });
    }
    line.push(b'\n');
    line
}

/// A page does not say how many share it, so the proportional size counts each in full.
fn residence(memory: &Memory, range: Range<usize>) -> String {
    let (mut image, mut private, mut shared) = (0, 0, 0);
    memory.space.borrow_mut().update(range, |_, page, access| {
        *match (page.is_image(), page.is_exclusive()) {
            (true, _) => &mut image,
            (_, true) => &mut private,
            _ => &mut shared,
        } += PAGE_SIZE as u64;
        access
    });
    let all = image + private + shared;
    in_kilobytes(&[
        ("Rss:", all),
        ("Pss:", all),
        ("Shared_Clean:", image),
        ("Shared_Dirty:", shared),
        ("Private_Clean:", 0),
        ("Private_Dirty:", private),
        ("Referenced:", all),
        ("Anonymous:", private + shared),
        ("Swap:", 0),
    ])
}
