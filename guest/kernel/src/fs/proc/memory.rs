//! `mem` and `pagemap`: a process's memory by its addresses, and which of its pages are present.

use super::task::Id;
use crate::io::{Sink, Source, copy_in_steps};
use crate::mm::{Memory, Reach};
use crate::prelude::*;
use crate::vfs::{FileOps, Inode, InodeOps};

/// Which of the two files it is.
#[derive(Clone, Copy)]
pub enum View {
    Bytes,
    Pages,
}

pub struct MemoryFile(pub Id, pub View);

impl InodeOps for MemoryFile {
    fn open(&self, _: &Inode, _: u32) -> Result<Box<dyn FileOps>> {
        let memory = self.0.inspected()?.process.memory();
        Ok(Box::new(Open(memory.as_ref().map(Rc::downgrade).unwrap_or_default(), self.1)))
    }
}

/// It stays with the address space that it was opened on, and is empty once that has gone.
struct Open(Weak<Memory>, View);

impl FileOps for Open {
    fn read(&self, position: u64, sink: &mut dyn Sink) -> Result<usize> {
        let (Some(memory), position) = (self.0.upgrade(), position as usize) else { return Ok(0) };
        match self.1 {
            View::Bytes => memory.peek(position, usize::MAX, sink, Reach::AsDebugger).or(Err(EIO)),
            View::Pages => read_page_map(&memory, position, sink),
        }
    }

    fn write(&self, position: u64, source: &mut dyn Source) -> Result<usize> {
        ensure(matches!(self.1, View::Bytes), EINVAL)?;
        let Some(memory) = self.0.upgrade() else { return Ok(0) };
        memory.poke(position as usize, usize::MAX, source, Reach::AsDebugger).or(Err(EIO))
    }

    fn is_seekable(&self) -> bool {
        true
    }
}

/// A word for each page. Only an administrator learns its frame.
fn read_page_map(memory: &Memory, position: usize, sink: &mut dyn Sink) -> Result<usize> {
    const WORD: usize = size_of::<u64>();
    const EXCLUSIVE: u64 = 1 << 56;
    const OF_FILE: u64 = 1 << 61;
    const PRESENT: u64 = 1 << 63;
    ensure(position.is_multiple_of(WORD) && sink.room().is_multiple_of(WORD), EINVAL)?;
    let shows_frames =
        crate::process::current().is_some_and(|it| it.process.credentials().can(CAP_SYS_ADMIN));
    let rest = (frame::space::USER_END / PAGE_SIZE * WORD).saturating_sub(position);
    copy_in_steps(sink.room().min(rest), |done| {
        let at = (position + done) / WORD * PAGE_SIZE;
        let (is_exclusive, page) =
            (memory.space.borrow().is_exclusive(at), memory.space.borrow().get(at));
        let word = page.zip(memory.area_at(at)).map_or(0, |((page, _), area)| {
            let bit = |bit, condition| if condition { bit } else { 0 };
            PRESENT
                | bit(EXCLUSIVE, is_exclusive)
                | bit(OF_FILE, !area.owns(at, &page))
                | bit(page.id(), shows_frames)
        });
        sink.put_some(word.as_bytes())
    })
}
