//! The sizes of a process's address space, for `statm` and `status`.

use super::task::Task;
use crate::mm::{Backing, Totals};
use crate::prelude::*;

/// In bytes.
#[derive(Default)]
struct Sizes {
    totals: Totals,
    stack: usize,
    /// The program's own code, and all other.
    code: usize,
    libraries: usize,
    page_tables: usize,
    /// What is present, and the parts of that which are files' and shared memory.
    resident: usize,
    of_files: usize,
    shared: usize,
}

impl Task {
    fn sizes(&self) -> Option<Sizes> {
        let memory = self.process.memory()?;
        let [of_files, shared] = memory.resident_of_files();
        let mut sizes = Sizes {
            totals: memory.totals(),
            page_tables: memory.space.borrow().tables() * PAGE_SIZE,
            resident: memory.footprint().resident,
            of_files,
            shared,
            ..Sizes::default()
        };
        for area in memory.areas() {
            *match &area.backing {
                Backing::Stack => &mut sizes.stack,
                _ if area.access().write || !area.access().execute => continue,
                Backing::File { inode, .. } if self.process.runs(inode) => &mut sizes.code,
                _ => &mut sizes.libraries,
            } += area.range.len();
        }
        Some(sizes)
    }

    /// Where the program's own code lies, and where its data does.
    pub fn program_ranges(&self) -> [Range<usize>; 2] {
        let program = self.process.executable.borrow().clone();
        let areas = self.process.memory().zip(program).map(|(memory, it)| memory.areas_of(&it));
        [PROT_EXEC, PROT_WRITE].map(|bit| {
            let suitable = areas.iter().flatten().filter(|area| area.protection & bit != 0);
            let ranges = suitable.map(|area| area.range.clone());
            ranges.reduce(|first, last| first.start..last.end).unwrap_or_default()
        })
    }
}

pub fn statm(task: &Task) -> Vec<u8> {
    let Sizes { totals, stack, code, resident, of_files, shared, .. } =
        task.sizes().unwrap_or_default();
    let [mapped, resident, shared, code, data] =
        [totals.mapped, resident, of_files + shared, code, totals.data + stack]
            .map(|it| it / PAGE_SIZE);
    format!("{mapped} {resident} {shared} {code} 0 {data} 0\n").into()
}

/// The lines of `status` about memory, if the process has any.
pub fn lines(task: &Task) -> String {
    let Some(sizes) = task.sizes() else { return String::new() };
    let amounts = [
        ("VmPeak", sizes.totals.peak),
        ("VmSize", sizes.totals.mapped),
        ("VmLck", sizes.totals.locked),
        ("VmPin", 0),
        ("VmHWM", task.process.usage().peak_resident.max(sizes.resident)),
        ("VmRSS", sizes.resident),
        ("RssAnon", sizes.resident - sizes.of_files - sizes.shared),
        ("RssFile", sizes.of_files),
        ("RssShmem", sizes.shared),
        ("VmData", sizes.totals.data),
        ("VmStk", sizes.stack),
        ("VmExe", sizes.code),
        ("VmLib", sizes.libraries),
        ("VmPTE", sizes.page_tables),
        ("VmSwap", 0),
    ];
    amounts.iter().map(|(label, bytes)| format!("{label}:\t{:8} kB\n", bytes / 1024)).collect()
}
