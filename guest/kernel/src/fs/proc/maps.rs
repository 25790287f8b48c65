//! `maps`, `smaps` and `smaps_rollup`: a process's address space.

use frame::space::USER_END;

use super::task::Task;
use crate::mm::{Area, Backing, Memory, Residence, oom};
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
        in_kilobytes(&sizes) + &residence(memory, core::slice::from_ref(area)) + &flags(area)
    })
}

pub fn rollup(task: &Task) -> Vec<u8> {
    let Some(memory) = memory_of(task) else { return Vec::new() };
    let start = memory.areas().first().map_or(0, |area| area.range.start);
    let whole = Area::new(start..USER_END, PROT_NONE, Backing::Kernel("[rollup]"));
    [heading(&memory, &whole), residence(&memory, &memory.areas()).into()].concat()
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

/// The pages that `areas` have, together.
fn residence(memory: &Memory, areas: &[Area]) -> String {
    let mut sum = Residence::default();
    areas.iter().for_each(|area| memory.add_residence(area, &mut sum));
    let amounts = [
        ("Rss:", sum.total()),
        ("Pss:", sum.proportional),
        ("Shared_Clean:", sum.shared_clean),
        ("Shared_Dirty:", sum.shared_dirty),
        ("Private_Clean:", sum.private_clean),
        ("Private_Dirty:", sum.private_dirty),
        ("Referenced:", sum.total()),
        ("Anonymous:", sum.anonymous),
        ("Swap:", 0),
        ("SwapPss:", 0),
        ("Locked:", sum.locked),
    ];
    in_kilobytes(&amounts.map(|(label, bytes)| (label, bytes as u64)))
}

fn flags(area: &Area) -> String {
    let has = |bit| area.protection & bit != 0;
    let flags = [
        ("rd ", has(PROT_READ)),
        ("wr ", has(PROT_WRITE)),
        ("ex ", has(PROT_EXEC)),
        ("sh ", area.is_shared && area.may_write),
        ("mr ", true),
        ("mw ", area.may_write),
        ("me ", true),
        ("ms ", area.is_shared),
        ("gd ", area.grows_down || matches!(area.backing, Backing::Stack)),
        ("lo ", area.is_locked),
        ("dc ", area.fork_advice == Some(MADV_DONTFORK)),
        ("wf ", area.fork_advice == Some(MADV_WIPEONFORK)),
        ("dd ", area.is_left_out_of_core),
        ("nh ", area.refuses_huge_pages),
    ];
    let names: String = flags.iter().filter(|(_, is_set)| *is_set).map(|&(name, _)| name).collect();
    format!("VmFlags: {names}\n")
}
