//! A file's pages in RAM.

use core::cell::Ref;

use frame::memory::Page;

use super::{Content, usage};
use crate::io::copy_in_steps;
use crate::mm::oom;
use crate::prelude::*;

/// The size of a page, as an offset in a file.
pub const PAGE: u64 = PAGE_SIZE as u64;

/// The page that holds `position`, and the part of it that up to `length` bytes from there cover.
pub fn span(position: u64, length: usize) -> (u64, Range<usize>) {
    let start = (position % PAGE) as usize;
    (position / PAGE, start..PAGE_SIZE.min(start + length))
}

/// A file's size, and its pages by their index. They count towards the [`usage`] of files.
#[derive(Default)]
pub struct Pages {
    pub size: Cell<u64>,
    pages: RefCell<BTreeMap<u64, Page>>,
}

impl Pages {
    pub fn get(&self, index: u64) -> Option<Page> {
        self.pages.borrow().get(&index).cloned()
    }

    pub fn all(&self) -> Ref<'_, BTreeMap<u64, Page>> {
        self.pages.borrow()
    }

    /// There must be no page at `index` yet.
    pub fn insert(&self, index: u64, page: Page) {
        self.pages.borrow_mut().insert(index, page);
        usage::PAGES.update(|pages| pages + 1);
    }

    pub fn remove(&self, range: Range<u64>) {
        let removed = self.pages.borrow_mut().extract_if(range, |_, _| true).count();
        usage::PAGES.update(|pages| pages - removed as u64);
    }

    pub fn swap(&self, other: &Self) {
        self.size.swap(&other.size);
        self.pages.swap(&other.pages);
    }

    /// Adds to pages that have no hole, and that no file has yet.
    pub fn append(&self, bytes: &[u8]) -> Result<usize> {
        copy_in_steps(bytes.len(), |done| {
            let (index, part) = span(self.size.get(), bytes.len() - done);
            if part.start == 0 {
                oom::make_room_for_file()?;
                self.insert(index, Page::zeroed().map_err(|_| ENOSPC)?);
            }
            self.all()[&index].write(part.start, &bytes[done..done + part.len()]);
            self.size.update(|size| size + part.len() as u64);
            Ok(part.len())
        })
    }

    /// Whether these pages, which have no hole, hold the same bytes as `content`.
    pub fn equals(&self, content: &dyn Content) -> bool {
        let is_same = |(&index, page): (&u64, &Page)| {
            let length = (self.size.get() - index * PAGE).min(PAGE) as usize;
            let own = &mut [0; PAGE_SIZE][..length];
            page.read(0, own);
            content.read_vec(index * PAGE, length) == own
        };
        self.size.get() == content.size() && self.all().iter().all(is_same)
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        usage::PAGES.update(|pages| pages - self.pages.get_mut().len() as u64);
    }
}
