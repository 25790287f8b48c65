//! The notes of a core: the threads' registers, the signal, and which file lies where.

use crate::arch::RegisterSet;
use crate::mm::{Area, Memory};
use crate::prelude::*;
use crate::process::{MAX_NAME, Process, Thread};
use crate::signal::Info;
use crate::time::Timeval;

const PROCESS: u32 = 3;
const AUXILIARY_VECTOR: u32 = 6;
const SIGNAL: u32 = u32::from_be_bytes(*b"SIGI");
const FILES: u32 = u32::from_be_bytes(*b"FILE");

/// How much of the command line is kept, with its zero.
const COMMAND_SIZE: usize = 80;

/// The thread `tid` comes first, since a debugger takes that one to have had the signal.
pub fn all(process: &Process, memory: &Memory, areas: &[Area], cause: Info, tid: u32) -> Vec<u8> {
    let (mut notes, layout) = (Vec::new(), memory.layout.borrow().clone());
    let bytes_at = |range: Range<usize>| memory.read_array::<u8>(range.start, range.len());
    let mut add = |kind: u32, parts: &[&[u8]]| {
        let (owner, content): (&[u8], _) = (
            if kind == RegisterSet::Vector as u32 { b"LINUX\0" } else { b"CORE\0" },
            parts.concat(),
        );
        notes.extend([owner.len() as u32, content.len() as u32, kind].as_bytes());
        for part in [owner, &content] {
            notes.extend(part);
            notes.resize(notes.len().next_multiple_of(4), 0);
        }
    };
    let command =
        layout.arguments.start..layout.arguments.end.min(layout.arguments.start + COMMAND_SIZE);
    add(PROCESS, &[&describe(process, bytes_at(command).unwrap_or_default())]);
    add(AUXILIARY_VECTOR, &[&bytes_at(layout.auxiliary).unwrap_or_default()]);
    add(FILES, &[&files(areas)]);

    let mut threads = process.threads();
    if let Some(index) = threads.iter().position(|thread| thread.tid() == tid) {
        threads[..=index].rotate_right(1);
    }
    for thread in threads {
        for set in RegisterSet::ALL {
            let registers = set.read(&thread);
            if set == RegisterSet::General {
                let has_floating_point = 1u64.as_bytes();
                add(set as u32, &[&status(&thread, cause.signal), &registers, has_floating_point]);
            } else {
                add(set as u32, &[&registers]);
            }
        }
        if thread.tid() == tid {
            add(SIGNAL, &[&cause.padded()]);
        }
    }
    notes
}

/// An id, and those of the process's parent, group and session.
fn relations(process: &Process, id: u32) -> [u32; 4] {
    [id, process.parent().map_or(0, |it| it.pid), process.group.get(), process.session_id()]
        .map(|id| process.pid_shown(id))
}

/// `struct elf_prstatus`, up to the registers.
fn status(thread: &Thread, signal: u32) -> Vec<u8> {
    let (own, children) = (thread.usage(), thread.process.spent_by_children.get());
    let times = [own.user, own.system, children.user, children.system];
    [
        [signal, 0, 0, signal].as_bytes(),
        [thread.signals.pending.set(), thread.signals.mask()].as_bytes(),
        relations(&thread.process, thread.tid()).as_bytes(),
        times.map(Timeval::from_nanoseconds).as_bytes(),
    ]
    .concat()
}

/// `struct elf_prpsinfo`.
fn describe(process: &Process, mut command: Vec<u8>) -> Vec<u8> {
    let (credentials, mut name) = (process.credentials(), process.name.borrow().clone());
    name.resize(MAX_NAME + 1, 0);
    command.pop();
    command.iter_mut().filter(|byte| **byte == 0).for_each(|byte| *byte = b' ');
    command.resize(COMMAND_SIZE, 0);
    let mut state = [0; 16];
    state[1] = b'R';
    let owner = [credentials.user.real, credentials.group.real];
    [&state, owner.as_bytes(), relations(process, process.pid).as_bytes(), &name, &command].concat()
}

/// The count and the size of a page, the place of each area of a file, and then their names.
fn files(areas: &[Area]) -> Vec<u8> {
    let (mut places, mut names) = (vec![0, PAGE_SIZE], Vec::new());
    for area in areas {
        if let Some((inode, first_page)) = area.file_page(area.range.start) {
            places[0] += 1;
            places.extend([area.range.start, area.range.end, first_page as usize]);
            names.extend(inode.path());
            names.push(0);
        }
    }
    [places.as_bytes(), &names].concat()
}
